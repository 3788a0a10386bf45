"""Declares a tool: turns a function into a schema for the model and a validator for its calls.

A decorator (`decorators.py`) makes a `Tool` (`tool.py`) in three steps:

1. Read the function. `layers.py` sees through whatever wraps it, and `signature.py` sorts its
   parameters into the context, those that the application has fixed, and the model's arguments.
2. Build the validator: from the annotations (`validators.py`), or from a JSON Schema that was
   given in their place (`schema_validator.py`). Both first apply the same rules (`tidy.py`).
3. Rewrite the schema into a form that the API accepts, in strict mode (`strict.py`) or outside it
   (`loose.py`). `kinds.py` adds what custom, deferred and namespaced tools need.

Two rules hold throughout. A mistake in a declaration raises when the tool is declared, with the fix
in its message, and not at the first call. And the schema that the model sees only guides it:
arguments are always checked against the original types or schema, whatever the rewrite left out.

`answer_type.py` uses the same parts for a run's typed answer. `schemas.py` and `patterns.py` hold
what all of them need to know of JSON Schema. Nothing here does I/O or knows of a run.
"""
