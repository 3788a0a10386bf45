"""The JSON that a journal stores. Every field is named here, so the core's classes may change."""

import math
from contextlib import suppress
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from .._seams import Answered, Edited, Ending, Ledger, Verdict
from .._types.events import ResponseEnded
from .._types.json import Json, canonical, clip, copied, loads, scrub
from .._types.limits import Limits
from .._types.records import Call
from .._types.reply import Reply, text_of
from .._types.values import as_plain

PROGRESS = ("rounds", "offered", "response_id", "sent", "usage")
TURN = ("start", "heard", "state_heard")
"""Only a run in a chat has these."""
CALL = ("call_id", "name", "arguments", "status", "output", "started_at", "duration_ms", "kind")
PREFETCHED = ("prefetched", "ahead_ms")
"""Only a call that was prefetched has these."""
REPLY = ("items", "id", "usage", "cut_short", "model", "custom", "foreign")
RESPONSE = ("round", "model", "usage", "first_token_ms", "duration_ms")
LIMITS = (
    *("max_rounds", "max_calls", "max_concurrency", "timeout", "run_timeout"),
    *("max_argument_bytes", "max_output_bytes", "max_response_bytes", "max_tokens"),
    *("prefetch_age", "max_prefetches"),
)
_TITLE_LENGTH = 120


def dump(value: Any) -> str:
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except ValueError:  # a lone surrogate
        return to_json(scrub(value), inf_nan_mode="null").decode()


def load(text: str | None) -> Any:
    return None if text is None else loads(text.encode())


def dump_ledger(ledger: Ledger) -> str:
    """What is small, and changes often."""
    stored = _fields(ledger, PROGRESS)
    if ledger.prefetches["started"]:
        stored["prefetches"] = ledger.prefetches
    if ledger.usage_by_model != _all_by_one_model(ledger):
        stored["usage_by_model"] = ledger.usage_by_model
    if ledger.family.chat and not ledger.parent:
        stored |= {name: n for name, n in _fields(ledger, TURN).items() if n or name == "start"}
        stored["agents_pause"] = ledger.family.agents_pause
    if ledger.sent_back:
        stored["sent_back"] = ledger.sent_back
    if ledger.rejection:
        stored["rejection"] = ledger.rejection
    if ledger.limits:
        limits = _fields(ledger.limits, LIMITS).items()
        stored["limits"] = {name: "inf" if n == math.inf else n for name, n in limits}
    if ending := ledger.ending:
        stored["ending"] = {"status": ending.status, "reason": ending.reason}
        if not (ending.text and ending.text == text_of(ledger.items[-1:])):
            stored["ending"]["text"] = ending.text
        if ending.output is not None:
            stored["ending"]["output"] = _plain_output(ending)
    return dump(stored)


def load_ledger(
    text: str, run_id: str, request: Json, tools: dict[str, Json], items: list[Json]
) -> Ledger:
    stored = load(text)
    ledger = Ledger(run_id, request, tools, items, **{name: stored[name] for name in PROGRESS})
    ledger.prefetches = stored.get("prefetches", ledger.prefetches)
    ledger.sent_back = stored.get("sent_back", 0)
    ledger.usage_by_model = stored.get("usage_by_model") or copied(_all_by_one_model(ledger))
    ledger.start, ledger.heard = stored.get("start"), stored.get("heard", 0)
    ledger.state_heard = stored.get("state_heard", 0)
    ledger.family.agents_pause = stored.get("agents_pause", True)
    was_stopped = stored.get("ending", {}).get("status") == "stopped"
    ledger.rejection = stored.get("rejection", "hook" if was_stopped else None)
    if limits := stored.get("limits"):
        numbers: Json = {name: math.inf if n == "inf" else n for name, n in limits.items()}
        ledger.limits = Limits(**numbers)
    if ending := stored.get("ending"):
        said = ending["text"] if "text" in ending else text_of(items[-1:])
        ledger.ending = Ending(ending["status"], ending["reason"], said, ending.get("output"))
    return ledger


def _all_by_one_model(ledger: Ledger) -> dict[str, Json]:
    """The usual `usage_by_model`, which is not stored. Older formats did not count by model."""
    return {str(ledger.request.get("model") or ""): ledger.usage} if ledger.usage else {}


def _plain_output(ending: Ending) -> Any:
    """A final tool may return anything that it can be sent as."""
    with suppress(ValueError, TypeError):
        return as_plain(ending.output)
    return ending.text


def dump_call(call: Call, items: list[Json], positions: list[int]) -> str:
    """Arguments or an output that one of the items at `positions` holds are not stored again."""
    stored = _fields(call, CALL + PREFETCHED if call.prefetched else CALL)
    for position in positions:
        item = items[position]
        if "output" in stored and item.get("output") == call.output:
            stored["output_at"] = position
            del stored["output"]
        elif "arguments" in stored and _holds(item.get("arguments"), call.arguments):
            stored["arguments_at"] = position
            del stored["arguments"]
    return dump(stored)


def _holds(text: object, arguments: Json) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(text, str) and dump(load(text)) == dump(arguments)
    return False


def load_call(text: str, round: int, index: int, items: list[Json]) -> Call:
    stored = load(text)
    if "output_at" in stored:
        stored["output"] = items[stored["output_at"]]["output"]
    if "arguments_at" in stored:
        stored["arguments"] = load(items[stored["arguments_at"]]["arguments"])
    names = CALL + PREFETCHED if "prefetched" in stored else CALL
    return Call(round=round, index=index, **{name: stored[name] for name in names})


def dump_reply(reply: Reply) -> str:
    return dump({**_fields(reply, REPLY), "custom": list(reply.custom)})


def load_reply(text: str) -> Reply:
    return Reply(**load(text))


def dump_responses(responses: list[ResponseEnded]) -> str:
    return dump([[getattr(each, name) for name in RESPONSE] for each in responses])


def load_responses(text: str) -> list[ResponseEnded]:
    return [ResponseEnded(**dict(zip(RESPONSE, each, strict=True))) for each in load(text)]


def dump_verdict(verdict: Verdict) -> str:
    if isinstance(verdict, Edited):
        return dump({"fields": verdict.fields, "arguments": verdict.arguments})
    return dump(verdict)


def load_verdict(text: str | None) -> Verdict | None:
    stored = load(text)
    return Edited(stored["fields"], stored["arguments"]) if isinstance(stored, dict) else stored


def dump_answer(answer: Answered) -> str:
    return dump({"value": answer.value} if answer.error is None else {"error": answer.error})


def load_answer(text: str | None) -> Answered | None:
    return None if text is None else Answered(**load(text))


def hash_input(identity: Any) -> str:
    """What a run's row keeps of its input, to know a retry by."""
    return sha256(canonical(identity).encode()).hexdigest()


def dump_title(items: list[Json]) -> str:
    """The beginning of the last thing that the user said."""
    said = next((each.get("content") for each in reversed(items) if each.get("role") == "user"), "")
    if isinstance(said, list):
        texts = (part.get("text") for part in said if isinstance(part, dict))
        said = " ".join(text for text in texts if isinstance(text, str))
    return dump(clip(said, _TITLE_LENGTH) if isinstance(said, str) else "")


def _fields(record: object, names: tuple[str, ...]) -> Json:
    return {name: getattr(record, name) for name in names}
