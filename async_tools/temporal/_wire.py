"""What travels between an executor and a worker. It goes as bytes, so that its size is known."""

from dataclasses import dataclass

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from .._seams import Tool
from .._types.errors import Abort
from .._types.json import Json, clip, scrub
from .._types.outcomes import Outcome, failure, too_large

ACTIVITY = "async_tools.call.v1"
UNAVAILABLE = "unavailable"

_ABORT = b"abort "
_STAND_IN_BYTES = 256  # room for the output that takes the place of one that is too large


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


REQUEST = TypeAdapter(Request)


def kind_of(tool: Tool) -> str:
    """Both sides must agree on it: it decides whether a call may be tried again."""
    return "idempotent write" if tool.idempotent else tool.kind


def unavailable(why: str, error: BaseException | None = None) -> Outcome:
    return failure(UNAVAILABLE, why, error)


def overflow(sizes: list[int], room: int, *, stand_in: int = 0) -> set[int]:
    """The fewest positions to leave out so that the rest fit: the largest go first."""
    excess, left_out = sum(sizes) - room, set()
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        if excess <= 0 or sizes[index] <= stand_in:
            break
        left_out.add(index)
        excess -= sizes[index] - stand_in
    return left_out


def pack(outcomes: list[Outcome], limit: int, *, is_write: bool) -> bytes:
    """A line for each call. Outputs are JSON already, and quoting them again would swell them."""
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
    """Raises `Abort` if the tool did."""
    if payload.startswith(_ABORT):
        raise Abort(from_json(payload.removeprefix(_ABORT)))
    pairs = (line.split(b" ", 1) for line in payload.splitlines())
    return [
        Outcome(status.decode(), from_json(output) if output[:1] == b"[" else output.decode())
        for status, output in pairs
    ]


def _line(outcome: Outcome) -> bytes:
    output = outcome.output
    encoded = output.encode() if isinstance(output, str) else to_json(output)
    return b"%s %s\n" % (outcome.status.encode(), encoded)
