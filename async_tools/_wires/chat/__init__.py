"""The Chat Completions wire: a translation to and from the Responses spelling.

The rest of the library knows only Responses requests and items, so a run can move between wires.
On the way out, `request.py` translates a request's fields, `tools.py` its tools, and `messages.py`
its history. On the way back, `stream.py` and `calls.py` add a stream's chunks up to a completion,
and `reply.py` makes items of that. `wire.py` joins the two halves, with `typed_answer.py` for a
request that asks for JSON. `servers.py` says which server is at the other end.

Most servers that speak Chat run on a host that we cannot know, with a model's own chat template.
So an unknown server gets the form that the strictest of them accepts.

`Executor.execute` uses `messages.py`, `reply.py` and `tools.py` without a client, so neither they
nor this file may import `openai`.
"""
