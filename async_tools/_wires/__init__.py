"""Get one response from a model, over any of three wires.

The engine gives a wire a `Request` and gets a `Reply`, both spelled as the Responses API spells
them (`wire.py`). Each wire is a package: `responses/` over HTTP, `websocket/` and `chat/`. They
share the modules beside this one, which a request passes through in this order:

- `encoder.py` turns the history into JSON, each item once.
- `exchange.py` sends one HTTP request and feeds its response to the wire's reader. It reaches the
  SDK through `sdk.py`, which holds every use of the SDK's internals.
- `decoding.py` puts together the events and arguments that arrive in pieces.
- `failures.py` says of any error whether asking again, or asking another model, could help.

A wire works in plain dicts, because the SDK's typed layer costs more CPU time than all the rest
of a run. Its reader does no I/O, and trusts nothing that a server sends: when the parts of a
response disagree about a write, the reply is marked as cut short, and the engine runs no write
of such a reply. A wire only classifies a failure. The engine decides whether to ask again.
"""
