"""What an HTTP client may see of a run, and how it is written.

All of it is listed here, so that a new field or kind of event stays private until it is added.
"""

from typing import Any

from pydantic_core import to_json, to_jsonable_python
from starlette.responses import Response

from .. import events
from .._types.json import Json, snapshot
from .._types.records import Result
from .._types.stored import Wait
from .._types.values import as_plain

_PLACE = ("round", "index", "call_id", "name")
_ENDED = (*_PLACE, "arguments", "status", "output", "duration_ms", "prefetched", "ahead_ms")
_CALL = (*_ENDED, "kind", "started_at")
_RESPONSE = ("round", "usage", "first_token_ms", "duration_ms")
_RESULT = ("run_id", "status", "text", "usage", "response_id", "prefetches")
_ASKED = ("id", "name", "arguments", "requested_at", "expires_at")
_APPROVAL = (*_ASKED, "edited", "approved", "reason", "by", "decided_at", "withdrawn", "lapsed")
_OF_A_MESSAGE = ("role", "phase", "content", "summary")
_OF_A_CALL = ("call_id", "name", "namespace", "arguments", "input", "output")
_OF_A_HOSTED_TOOL = ("action", "queries", "results", "result", "code", "outputs", "server_label")
_ITEM = {"type", "id", "status", *_OF_A_MESSAGE, *_OF_A_CALL, *_OF_A_HOSTED_TOOL}
# Any other status's reason may quote the model's endpoint, the journal, a tool or a hook.
_WITH_A_REASON = ("incomplete", "round_limit", "timeout", "token_limit", "stopped")
_EVENTS: dict[type[events.Event], tuple[str, tuple[str, ...]]] = {
    events.RoundStarted: ("round_started", ("round",)),
    events.ResponseEnded: ("response_ended", _RESPONSE),
    events.RoundDiscarded: ("round_discarded", ("round",)),
    events.CallStarted: ("call_started", (*_PLACE, "arguments")),
    events.CallEmitted: ("call_emitted", _PLACE),
    events.CallEnded: ("call_ended", _ENDED),
}


def public_result(result: Result[Any], show_reasoning: bool) -> Json:
    """Without `pending`, which depends on who asks."""
    shown = _fields(result, _RESULT) | {
        "output": as_plain(result.output),
        "reason": result.reason if result.status in _WITH_A_REASON else None,
        "items": public_items(result.items, show_reasoning),
        "calls": [_fields(call, _CALL) for call in result.calls],
        "responses": [_fields(response, _RESPONSE) for response in result.responses],
    }
    return dict(to_jsonable_python(shown, inf_nan_mode="null"))


def public_items(items: list[Json], show_reasoning: bool) -> list[Json]:
    shown = (item for item in items if _is_public(item, show_reasoning))
    return [{key: item[key] for key in item if key in _ITEM} for item in shown]


def _is_public(item: Json, show_reasoning: bool) -> bool:
    if item.get("type") == "reasoning":
        return show_reasoning  # it can quote the instructions
    return item.get("role") not in ("system", "developer")


def public_event(event: events.Event, show_reasoning: bool) -> tuple[str, Json] | None:
    # Nearly every event is one of these two, whose fields are JSON already.
    if isinstance(event, events.TextDelta):
        return "text_delta", {"round": event.round, "text": event.text}
    if isinstance(event, events.ReasoningDelta) and show_reasoning:
        return "reasoning_delta", {"round": event.round, "text": event.text}
    if isinstance(event, events.OutputDelta) and event.tool is None:
        return "output_delta", {"round": event.round, "value": event.value}
    if type(event) not in _EVENTS:
        return None
    name, fields = _EVENTS[type(event)]
    data = snapshot(_fields(event, fields))
    if isinstance(event, events.CallEmitted):
        if isinstance(event.data, events.Event):
            return None  # A sub-agent's events are as private as its conversation.
        data["data"] = as_plain(event.data)  # If it has no JSON form, the run logs the error.
    return name, data


def public_approval(wait: Wait) -> Json:
    """What became of a request for approval, for the run's owner and for its deciders alike."""
    call = wait.calls[-1]
    shown = _fields(wait.approval, _APPROVAL) | {"status": call.status, "output": call.output}
    if shown["withdrawn"] and call.status == "pending":  # Nothing has taken the call up since.
        shown["status"] = "cancelled"
    return shown


def public_place(wait: Wait | None) -> Json:
    """Which of the result's calls a wait belongs to. For a sub-agent's it is the call above."""
    if wait is None:
        return dict.fromkeys(("round", "index", "call_id", "late", "expires_at"))
    own = _fields(wait.calls[0], ("round", "index", "call_id"))
    return own | {"late": wait.is_late, "expires_at": wait.expires_at}


def _fields(record: object, names: tuple[str, ...]) -> Json:
    return {name: getattr(record, name) for name in names}


def json_response(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    always = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    text = to_json(body, inf_nan_mode="null")
    return Response(text, status, {**always, **(headers or {})}, "application/json")
