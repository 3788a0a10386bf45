"""A run's typed answer: the format that asks the model for it, and the check of what came.

The API takes only an object at the root of a schema, so any other type is asked for as
`{"value": ...}` and unwrapped afterwards. A run can also end with the value of a final tool, which
is checked against the same type but was never wrapped.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from .._types.errors import ToolError
from .._types.json import Json, snapshot
from .._types.records import Result
from .schemas import resolve
from .strict import NotStrict, strict_schema
from .tidy import Invalid, Tidier
from .validators import ToolSchema, TypeValidator, describe


class AnswerType:
    def __init__(self, kind: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        self._schema = schema = self._adapter.json_schema(schema_generator=ToolSchema)
        self.is_wrapped = resolve(schema, schema.get("$ref", "#")).get("type") != "object"
        if self.is_wrapped:
            schema = TypeValidator({"value": kind}).schema
        self._tidier = Tidier(self._schema, closed=True)
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", getattr(kind, "__name__", "answer"))[:64]
        try:
            schema = strict_schema(schema)
        except NotStrict as error:
            fix = "use a model whose fields all have precise types"
            raise TypeError(
                f"output {name}: {error}, which strict mode cannot express; {fix}"
            ) from None
        self.format: Json = {"type": "json_schema", "name": name, "schema": schema, "strict": True}

    def read(self, result: Result[Any]) -> bool:
        """Set the result's `output` from its text, or make its status `invalid_output`.

        Returns True if the model may be told the reason. It may not if the type's own code has
        crashed, since that error's text could hold anything.
        """
        if result.status not in ("completed", "round_limit"):
            return False
        final_value, result.output = result.output, None
        # `text` is JSON, unless a final tool returned a string: then it is that very string.
        is_text = final_value is not None and snapshot(final_value) == result.text
        try:
            answer = result.text if is_text else from_json(result.text, allow_inf_nan=False)
            result.output = self._unwrap(answer)
        except ValidationError as error:
            result.status, result.reason = "invalid_output", describe(error)
            return True
        except Exception as error:  # It is not JSON, or the type's own code has refused it.
            result.status, result.reason = "invalid_output", f"the answer does not fit: {error}"
            return isinstance(error, ValueError | Invalid | ToolError)
        return False

    def _unwrap(self, answer: Any) -> Any:
        """Validate an answer. `{"value": ...}` may be our wrapper, or a final tool's own value."""
        if self.is_wrapped and type(answer) is dict and answer.keys() == {"value"}:
            try:
                return self._validate(answer["value"])
            except (ValidationError, Invalid):
                with suppress(ValidationError, Invalid):
                    return self._validate(answer)
                raise
        return self._validate(answer)

    def _validate(self, value: Any) -> Any:
        return self._adapter.validate_json(to_json(self._tidier.tidy(value, self._schema)))


answer_type: Callable[[Any], AnswerType] = lru_cache(maxsize=128)(AnswerType)
