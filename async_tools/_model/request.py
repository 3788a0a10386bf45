"""Build each round's request, and tell when the conversation is over. No I/O."""

from collections.abc import Mapping
from typing import Any

from openai import BaseModel, NotGiven, Omit
from pydantic_core import to_jsonable_python

from .._base.json import Json, scrub
from .._base.progress import Progress
from .._base.reply import Reply

_SERVER_STATE = ("previous_response_id", "conversation")
_NOT_FIELDS = {
    "input": "pass it to run()",
    "stream": "pass it to Runner()",
    "extra_body": "put its fields in `request` itself",
    "extra_headers": "use client.with_options()",
    "extra_query": "use client.with_options()",
    "timeout": "use client.with_options()",
}
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


def body_fields(request: Mapping[str, Any] | None, *, shared: bool) -> Json:
    """A checked, plain copy of a caller's `request`."""
    if not request:
        return {}
    fields: Json = _plain(request)
    for name, fix in _NOT_FIELDS.items():
        if name in fields:
            raise ValueError(f"`request` cannot hold {name!r}: {fix}")
    if fields.get("background"):
        raise ValueError(
            "`request` cannot ask for a background response: the runner waits for each"
        )
    state = [name for name in _SERVER_STATE if fields.get(name)]
    if state and shared:
        raise ValueError(f"{state[0]!r} would be shared by every user's runs: pass it to run()")
    if len(state) > 1:
        raise ValueError("`request` takes 'previous_response_id' or 'conversation', not both")
    return fields


def _plain(value: Any) -> Any:
    """As the SDK would send it: nothing omitted, and no field that was never set."""
    if isinstance(value, Mapping):
        return {k: _plain(v) for k, v in value.items() if not isinstance(v, Omit | NotGiven)}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return (
        value.to_dict(mode="json")
        if isinstance(value, BaseModel)
        else scrub(to_jsonable_python(value))
    )


def first_request(fields: Json) -> Json:
    request = {name: value for name, value in fields.items() if value is not None}
    if request.get("store") is False and _ENCRYPTED_REASONING not in request.get("include", ()):
        # Reasoning that the server does not keep can only be replayed whole.
        request["include"] = [*request.get("include", ()), _ENCRYPTED_REASONING]
    return request


def next_body(progress: Progress, *, must_answer: bool) -> Json:
    body = {**progress.request, "input": progress.items}
    if tools := [*progress.tools.values(), *body.pop("tools", ())]:
        body["tools"] = tools
    if not progress.rounds:
        return body
    if progress.has_server_state:
        body["input"] = progress.items[progress.sent :]
        if "previous_response_id" in body:
            body["previous_response_id"] = progress.response_id
    choice = body.get("tool_choice")
    if must_answer and "tools" in body:
        body["tool_choice"] = "none"
    elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        body["tool_choice"] = {**choice, "mode": "auto"}
    elif choice not in (None, "none"):
        body["tool_choice"] = "auto"  # a forced choice would have the model call for ever
    return body


def ending(reply: Reply, *, must_answer: bool) -> tuple[str, str | None] | None:
    """The run's status and its reason, or None if the model has outputs to read."""
    if reply.cut_short:
        return "incomplete", reply.cut_short
    if kind := reply.left_for_the_client():
        return "incomplete", f"the response has a {kind} item, which the caller must answer"
    if reply.calls() and not must_answer:
        return None
    if reply.is_refusal():
        return "refused", None
    if must_answer:
        return "round_limit", "the model used all its rounds of calls and was told to answer"
    return "completed", None
