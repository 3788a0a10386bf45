"""The JSON that a journal stores. Every field is named here, so the core's classes may change."""

from typing import Any

from pydantic_core import from_json, to_json

from .._base.json import Json
from .._base.progress import Progress
from .._base.records import Call, Pending, Result
from .._base.reply import Reply

_CALL = (
    "call_id",
    "name",
    "round",
    "index",
    "arguments",
    "status",
    "output",
    "started_at",
    "duration_ms",
)
_REPLY = ("items", "id", "usage", "cut_short")
_PENDING = ("id", "name", "arguments")
_PROGRESS = ("items", "rounds", "response_id", "sent", "usage")
_RESULT = ("status", "text", "items", "usage", "run_id", "response_id", "reason", "output")


def dump_call(call: Call) -> str:
    return _text(_fields(call, _CALL))


def load_call(text: str) -> Call:
    return Call(**from_json(text))


def dump_progress(progress: Progress) -> str:
    request = dict(progress.request)
    if tools := [*progress.tools.values(), *request.pop("tools", ())]:
        request["tools"] = tools
    return _text(
        {
            **_fields(progress, _PROGRESS),
            "request": request,
            "tools": list(progress.tools),
            "calls": [_fields(call, _CALL) for call in progress.calls],
            "reply": progress.reply and _fields(progress.reply, _REPLY),
            "unknown_writes": sorted(progress.unknown_writes),
        }
    )


def load_progress(text: str) -> Progress:
    stored = from_json(text)
    request, names = stored["request"], stored["tools"]
    schemas = request.pop("tools", [])
    return Progress(
        request={**request, "tools": schemas[len(names) :]},
        tools=dict(zip(names, schemas, strict=False)),
        calls=[Call(**call) for call in stored["calls"]],
        reply=stored["reply"] and Reply(**stored["reply"]),
        unknown_writes=set(stored["unknown_writes"]),
        **{name: stored[name] for name in _PROGRESS},
    )


def dump_result(result: Result[Any]) -> str:
    calls = [_fields(call, _CALL) for call in result.calls]
    pending = [_fields(each, _PENDING) for each in result.pending]
    return _text({**_fields(result, _RESULT), "calls": calls, "pending": pending})


def load_result(text: str) -> Result[Any]:
    stored = from_json(text)
    return Result(
        calls=[Call(**call) for call in stored["calls"]],
        pending=[Pending(**each) for each in stored["pending"]],
        **{name: stored[name] for name in _RESULT},
    )


def _fields(record: object, names: tuple[str, ...]) -> Json:
    return {name: getattr(record, name) for name in names}


def _text(value: Json) -> str:
    return to_json(value, inf_nan_mode="null").decode()
