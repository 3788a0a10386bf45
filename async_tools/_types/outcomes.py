"""Values and failures, as the outputs that the model reads."""

from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from .errors import ToolError
from .json import Json, clip, scrub
from .values import Content, as_text, encode

_API_MAX_OUTPUT = 10_485_760
_MAX_ERROR_LENGTH = 8000


class Outcome(NamedTuple):
    status: str
    output: str | list[Json]
    error: BaseException | None = None
    """For the log alone."""
    value: Any = None
    """What the tool returned, for a final tool's run."""


def failure(code: str, message: str, error: BaseException | None = None) -> Outcome:
    text = scrub(clip(message, _MAX_ERROR_LENGTH))
    return Outcome(code, to_json({"ok": False, "error": text, "code": code}).decode(), error)


def internal_error(error: BaseException | None = None) -> Outcome:
    return failure("internal_error", "The tool failed because of an internal error.", error)


def outcome_unknown(why: str, error: BaseException | None = None) -> Outcome:
    advice = "It may or may not have taken effect. Do not repeat it; check, or tell the user."
    return failure("outcome_unknown", f"{why} {advice}", error)


def declined(verdict: object) -> Outcome:
    return failure("denied", with_reason("This call was declined", verdict))


def with_reason(message: str, said: object) -> str:
    """A callback's no has a reason if it is a string."""
    return f"{message}: {said}" if isinstance(said, str) and said else f"{message}."


def timed_out(timeout: float, *, is_write: bool) -> Outcome:
    late = f"The tool did not finish within its limit of {timeout:g} s."
    return outcome_unknown(late) if is_write else failure("timeout", late)


def success(value: Any, max_bytes: int, *, is_write: bool, truncate: bool = False) -> Outcome:
    """A write that returned has happened, so it is `ok` even if its value cannot be sent."""
    is_content = isinstance(value, Content)
    try:
        encoded = encode(value.parts if is_content else {"ok": True, "data": value})
    except Exception as error:
        if is_write:
            return without_data("its result cannot be written as JSON", error)
        return internal_error(error)
    limit = max_bytes if is_content else min(max_bytes, _API_MAX_OUTPUT)
    if len(encoded) <= limit:
        return Outcome("ok", value.parts if is_content else encoded.decode(), None, value)
    if truncate:
        data = value.parts if is_content else from_json(encoded)["data"]
        outcome = _truncated(as_text(data).encode(), min(limit, _API_MAX_OUTPUT))
    else:
        outcome = too_large(len(encoded), limit, is_write=is_write)
    return outcome._replace(value=value)


def _truncated(text: bytes, limit: int) -> Outcome:
    """As much of both ends as fits, once JSON has escaped it."""
    keep = min(limit, len(text)) // 2
    while True:
        head, tail = (
            end.decode(errors="ignore") for end in (text[:keep], text[len(text) - keep :])
        )
        missing = len(text) - len((head + tail).encode())
        note = f"{missing} of {len(text)} bytes are missing from the middle."
        output = to_json({"ok": True, "data": f"{head} … {tail}", "note": note})
        if len(output) <= limit or not keep:
            return Outcome("ok", output.decode())
        keep = min(keep - 1, keep * limit // len(output))


def value_of(outcome: Outcome) -> Any:
    """Back from an output to its data, or to its error as a `ToolError`."""
    if isinstance(outcome.output, list):
        return Content(outcome.output)
    body = from_json(outcome.output)
    return body["data"] if body["ok"] else ToolError(body["error"])


def telling_of_edit(outcome: Outcome, fields: Json) -> Outcome:
    told = to_json({"arguments_changed_by_approver": fields}).decode()
    if isinstance(outcome.output, list):
        return outcome._replace(output=[*outcome.output, {"type": "input_text", "text": told}])
    return outcome._replace(output=f"{outcome.output[:-1]},{told[1:]}")


def too_large(size: int, limit: int, *, is_write: bool) -> Outcome:
    why = f"result has {size} bytes and the limit is {limit}"
    if is_write:
        return without_data(f"its {why}")
    return failure("output_too_large", f"The {why}. Ask for less.")


def without_data(why: str, error: BaseException | None = None) -> Outcome:
    note = f"The write succeeded, but {why}."
    return Outcome("ok", to_json({"ok": True, "data": None, "note": note}).decode(), error)
