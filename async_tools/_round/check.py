"""Check one function call, without running anything."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from typing import Any

from pydantic_core import from_json

from .._base.errors import ToolError
from .._base.json import Json, canonical, clip, snapshot
from .._base.limits import Limits
from .._base.outcomes import Outcome, failure, internal_error
from .._base.records import Call
from .._tools.tidy import Invalid
from .._tools.tool import Tool

_API_MAX_ARGUMENTS = 1_048_576
_MAX_DEPTH = 64
_TOO_DEEP = f"The arguments are nested more than {_MAX_DEPTH} levels deep."


@dataclass(eq=False, slots=True)
class Job:
    """A call on its way to an output."""

    call: Call
    item: Json
    """As it is to be replayed."""
    text: object
    """The arguments as they came."""
    tool: Tool
    """Set unless the call is refused."""
    arguments: Json
    """Validated."""
    refusal: Outcome | None = None
    is_write: bool = False
    snapshot: Json | None = None
    """A write's validated arguments as JSON, taken before its tool could change them."""
    key: tuple[str, str] | None = None
    idempotency_key: str | None = None
    is_retry: bool = False
    """A write that an earlier process began, and that is safe to run again."""
    approval_id: str | None = None
    verdict: bool | str | None = None
    """The answer to its request for approval, once there is one."""
    is_abandoned: bool = False
    """Answered only because the run ended; a resumed run takes it up again."""
    began: float = 0.0

    @property
    def done(self) -> bool:
        return self.call.status != "pending"

    def finish(self, item: Json) -> bool:
        """Swap an early call's draft for the finished item, if that is still the same call."""
        if (
            item.get("status") == "incomplete"
            or item.get("name") != self.call.name
            or item.get("namespace") not in (None, "", self.call.name)
            or item.get("arguments") != self.text
        ):
            return False
        self.item = {**item, "arguments": self.item["arguments"]}
        self.call.call_id = item.get("call_id") or ""
        return True

    def identities(self) -> set[str]:
        """A repeat of this write shares one: it is sent the same, or validates the same."""
        forms = (self.call.arguments, self.snapshot)
        return {sha256(canonical([self.call.name, form]).encode()).hexdigest() for form in forms}

    def output_item(self) -> Json:
        call = self.call
        item = {"type": "function_call_output", "call_id": call.call_id, "output": call.output}
        if self.item.get("caller"):
            item["caller"] = self.item["caller"]
        return item


def check(item: Json, round: int, index: int, tools: Mapping[str, Tool], limits: Limits) -> Job:
    name = str(item.get("name") or "")
    # We declare no namespaces; a deferred tool arrives in one of its own name.
    tool: Any = tools.get(name) if item.get("namespace") in (None, "", name) else None
    call = Call(item.get("call_id") or "", name, round, index)
    job = Job(call, item, item.get("arguments"), tool, {})
    job.is_write = tool is not None and tool.kind == "write"
    problem = _parse(job, limits.max_argument_bytes)
    if index >= limits.max_calls:
        message = f"Not run: a response may make at most {limits.max_calls} calls."
        job.refusal = failure("too_many_calls", message)
    elif tool is None:
        message = f"There is no tool {clip(name, 64)!r}. The tools are: {', '.join(tools)}."
        job.refusal = failure("unknown_tool", message)
    elif problem:
        job.refusal = failure("invalid_arguments", problem)
    else:
        _validate(job)
    return job


def _parse(job: Job, max_bytes: int) -> str | None:
    """Fill in the call's arguments, or say what is wrong with them."""
    text = job.text
    replayable = False
    try:
        if text is not None and not isinstance(text, str):
            return "The arguments must be a string of JSON."
        text = text or ""
        if len(text) > max_bytes or (len(text) > max_bytes // 4 and len(text.encode()) > max_bytes):
            return f"The arguments are larger than the limit of {max_bytes} bytes."
        is_blank = not text or text.isspace()
        value = {} if is_blank else from_json(text, allow_inf_nan=False, cache_strings="keys")
        if text.count("[") + text.count("{") > _MAX_DEPTH and _is_too_deep(value):
            return _TOO_DEEP
        replayable = not is_blank and len(text) <= _API_MAX_ARGUMENTS
    except ValueError as error:
        is_deep = "recursion limit" in str(error)
        return _TOO_DEEP if is_deep else f"The arguments are not valid JSON: {error}."
    finally:
        if not replayable:  # servers fail on such arguments, even their own model's
            job.item = {**job.item, "arguments": "{}"}
    if job.item.get("status") == "incomplete":
        return "The call was cut off before its arguments ended."
    if not isinstance(value, dict):
        return "The arguments must be a JSON object."
    job.call.arguments = value
    return None


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        inner = (each.values() if type(each) is dict else each for each in level)
        level = [each for values in inner for each in values if type(each) in (dict, list)]
    return bool(level)


def _validate(job: Job) -> None:
    outcome = validate(job.tool, job.call.arguments)
    if isinstance(outcome, Outcome):
        job.refusal = outcome
    else:
        job.arguments = outcome
        job.snapshot = snapshot(outcome) if job.is_write else None
    if name := job.tool.key:
        job.key = _key(job, name)


def validate(tool: Tool, arguments: Json) -> Json | Outcome:
    try:
        return tool.validator.validate(arguments)
    except Invalid as error:
        return failure("invalid_arguments", str(error))
    except ToolError as error:
        return failure("tool_error", str(error))
    except Exception as error:  # a fault in the application's own validator
        return internal_error(error)


def _key(job: Job, name: str) -> tuple[str, str] | None:
    """A refused write has a key too, if it can be made out, so that its followers are skipped."""
    value = job.arguments.get(name)
    if job.refusal:
        try:
            value = job.tool.validator.normalise(name, job.call.arguments)
        except Exception:
            return None
    # As text, because two tools may take one id as a UUID and a string, or as 7, 7.0 and "7".
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        value = int(value)
    plain = snapshot(value)
    return name, plain if isinstance(plain, str) else canonical(plain)
