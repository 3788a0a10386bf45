"""What travels between an executor and a worker.

Both directions travel as bytes that are encoded here, so their size is known before the server can
refuse them. A request is JSON. An answer is a line for each call, of its status, a space and its
output; outputs are JSON already, and quoting them inside more JSON would swell them. If the tool
raised `Abort`, the answer is instead the word "abort" and the message.

Executors and workers of different versions meet during a deploy, so a change to either format needs
a new name in `ACTIVITY`.
"""

from dataclasses import dataclass

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from .._seams import Tool
from .._types.errors import Abort
from .._types.json import Json, clip, scrub
from .._types.outcomes import Outcome, failure, too_large
from .._types.waiting import Later

ACTIVITY = "async_tools.call.v1"
UNAVAILABLE = "unavailable"

_ABORT = b"abort "
_STAND_IN_BYTES = 256  # Enough for the output that replaces one that is too large.


@dataclass(frozen=True, kw_only=True)
class Request:
    tool: str
    kind: str
    calls: list[Json]
    user: str | None
    idempotency_key: str | None
    timeout: float
    deadline: float
    """Unix time. Temporal's timeouts count from when the server gets a call, which may be late."""
    max_output_bytes: int
    max_payload_bytes: int
    ticket: str | None = None
    """A worker that is older than this field ignores it, and has no tool that needs it."""


REQUEST = TypeAdapter(Request)


def kind_of(tool: Tool) -> str:
    """The kind on which both sides must agree, since it decides whether a call may be retried."""
    return "idempotent write" if tool.idempotent else tool.kind


def unavailable(why: str, error: BaseException | None = None) -> Outcome:
    return failure(UNAVAILABLE, why, error)


def overflow(sizes: list[int], room: int, *, stand_in: int = 0) -> set[int]:
    """The fewest positions to leave out, largest first, so that the rest fit in `room`.

    Each one that is left out still takes `stand_in` bytes, for what replaces it.
    """
    excess, left_out = sum(sizes) - room, set()
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        if excess <= 0 or sizes[index] <= stand_in:
            break
        left_out.add(index)
        excess -= sizes[index] - stand_in
    return left_out


def pack(outcomes: list[Outcome], limit: int, *, is_write: bool) -> bytes:
    """Encode a worker's answer, with the largest outputs replaced if it would pass `limit`."""
    lines = [_line(outcome) for outcome in outcomes]
    for index in overflow([len(line) for line in lines], limit, stand_in=_STAND_IN_BYTES):
        if len(lines[index]) > limit:
            stand_in = too_large(len(lines[index]), limit, is_write=is_write)
        else:
            why = f"The results of these calls together pass the limit of {limit} bytes."
            stand_in = failure(
                "output_too_large", f"{why} Make this call again, with fewer others."
            )
        lines[index] = _line(stand_in)
    return b"".join(lines)


def pack_abort(error: Abort) -> bytes:
    return _ABORT + to_json(scrub(clip(str(error), 8000)))


def unpack(payload: bytes) -> list[Outcome]:
    """Decode a worker's answer. Raises `Abort` if the tool did."""
    if payload.startswith(_ABORT):
        raise Abort(from_json(payload.removeprefix(_ABORT)))
    pairs = (line.split(b" ", 1) for line in payload.splitlines())
    return [_outcome(status.decode(), output) for status, output in pairs]


def has_failed(payload: bytes) -> bool:
    """Whether a write's tool ended in any way but by returning."""
    return not payload.startswith((b"ok ", b"answer_later "))


def _outcome(status: str, output: bytes) -> Outcome:
    if status == "answer_later":
        return Outcome(status, "", value=Later(**from_json(output)))
    return Outcome(status, from_json(output) if output[:1] == b"[" else output.decode())


def _line(outcome: Outcome) -> bytes:
    output = outcome.output
    if isinstance(outcome.value, Later):
        output = to_json({"pause": outcome.value.pause, "timeout": outcome.value.timeout}).decode()
    encoded = output.encode() if isinstance(output, str) else to_json(output)
    return b"%s %s\n" % (outcome.status.encode(), encoded)
