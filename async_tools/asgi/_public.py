"""What an HTTP client may see of a run, and how it is written."""

import json
from typing import Any

from sse_starlette import ServerSentEvent
from starlette.responses import JSONResponse

from .. import events
from .._base.json import Json, snapshot
from .._base.records import Result

# Listed one by one, so that a new kind of event stays private until it is added here.
EVENT_NAMES: dict[type[events.Event], str] = {
    events.RoundStarted: "round_started",
    events.TextDelta: "text_delta",
    events.ResponseEnded: "response_ended",
    events.CallStarted: "call_started",
    events.CallEnded: "call_ended",
}
# JSON allows these raw, but clients that use `str.splitlines` would break an event at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def public_result(result: Result[Any]) -> Json:
    shown = result.to_dict()
    shown["items"] = [item for item in shown["items"] if not _is_private(item)]
    if result.status == "failed":
        shown["reason"] = None  # it quotes the model's endpoint, the journal or a tool
    return shown


def _is_private(item: Json) -> bool:
    # Reasoning can quote the instructions.
    return item.get("role") in ("system", "developer") or item.get("type") == "reasoning"


def json_response(
    body: Json, status: int = 200, headers: dict[str, str] | None = None
) -> JSONResponse:
    always = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return JSONResponse(body, status, {**always, **(headers or {})})


def public_event(event: events.Event, seconds: float) -> ServerSentEvent:
    data = {**snapshot(event), "elapsed_ms": round(seconds * 1000, 1)}
    return stream_event(EVENT_NAMES[type(event)], data)


def stream_event(name: str, data: Json) -> ServerSentEvent:
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return ServerSentEvent(text.translate(_LINE_BREAKS), event=name, sep="\n")
