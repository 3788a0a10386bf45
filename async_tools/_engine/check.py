"""Check one function call, without running anything."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from .._tools.kinds import is_addressed, may_call
from .._tools.tidy import Invalid
from .._tools.tool import Tool
from .._types.calls import read_call
from .._types.errors import ToolError
from .._types.json import Json, canonical, clip, scrub, snapshot
from .._types.limits import Limits
from .._types.outcomes import Outcome, failure, internal_error
from .._types.records import Call

_NO_TOOL: Any = None


@dataclass(eq=False, slots=True)
class Checked:
    """A call that has been checked. Only `check` makes one, and only its `call` changes."""

    call: Call
    tool: Tool
    """Set unless the call is refused."""
    arguments: Json
    """Validated."""
    refusal: Outcome | None = None
    snapshot: Json | None = None
    """A write's validated arguments as JSON, taken before its tool could change them."""
    key: tuple[str, str] | None = None

    @property
    def done(self) -> bool:
        return self.call.status != "pending"

    @property
    def is_write(self) -> bool:
        return self.call.kind == "write"

    def identities(self) -> set[str]:
        """A repeat of this write shares one: it is sent the same, or validates the same."""
        forms = (self.call.arguments, self.snapshot)
        return {sha256(canonical([self.call.name, form]).encode()).hexdigest() for form in forms}

    def marks(self) -> list[str]:
        """A write of the same thing shares one: it is a repeat, or has the same key."""
        return sorted(self.identities()) + ([canonical(self.key)] if self.key else [])


def check(
    item: Json,
    round: int,
    index: int,
    tools: Mapping[str, Tool],
    limits: Limits,
    *,
    is_new: bool = True,
) -> Checked:
    tool = tools.get(str(item.get("name") or ""))
    text_argument = tool.text_argument if tool else None
    call, problem = read_call(item, round, index, limits.max_argument_bytes, text_argument)
    if tool is None or not is_addressed(tool.schema, item):
        name = f"{item['namespace']}.{call.name}" if tool else call.name
        others = f"The tools are: {', '.join(tools)}" if tools else "No tool can be called"
        message = f"There is no tool {clip(name, 64)!r}. {others}."
        return Checked(call, _NO_TOOL, {}, failure("unknown_tool", message))
    call.kind = tool.kind
    if is_new and not may_call(tool.schema, item):
        how = "directly" if "direct" in tool.schema["allowed_callers"] else "from a program"
        refusal = failure("forbidden", f"This tool can only be called {how}.")
        return Checked(call, tool, {}, refusal, None, _key_of_refused(tool, call))
    if problem:
        return Checked(call, tool, {}, failure("invalid_arguments", problem))
    arguments = validate(tool, call.arguments)
    if isinstance(arguments, Outcome):
        return Checked(call, tool, {}, arguments, None, _key_of_refused(tool, call))
    if tool.kind != "write":
        return Checked(call, tool, arguments)
    key = _key(tool.key, arguments.get(tool.key)) if tool.key else None
    return Checked(call, tool, arguments, None, snapshot(arguments), key)


def check_again(call: Call, arguments: Json, tools: Mapping[str, Tool], limits: Limits) -> Checked:
    """A new record for a call of an earlier time, with these arguments."""
    item = {
        "call_id": call.call_id,
        "name": call.name,
        "arguments": to_json(scrub(arguments)).decode(),
    }
    return check(item, call.round, call.index, tools, limits, is_new=False)


def check_edit(checked: Checked, fields: Json, limits: Limits) -> Checked:
    call, tool = checked.call, checked.tool
    edited = check_again(call, call.arguments | fields, {tool.name: tool}, limits)
    if not edited.refusal and edited.key != checked.key:
        why = f"{tool.key}: an edit cannot change what the write is about"
        return Checked(edited.call, tool, {}, failure("invalid_arguments", why))
    return edited


def validate(tool: Tool, arguments: Json) -> Json | Outcome:
    try:
        return tool.validator.validate(arguments)
    except Invalid as error:
        return failure("invalid_arguments", str(error))
    except ToolError as error:
        return failure("tool_error", str(error))
    except Exception as error:  # a fault in the application's own validator
        return internal_error(error)


def _key_of_refused(tool: Tool, call: Call) -> tuple[str, str] | None:
    """A refused write has a key too, if it can be made out, so that its followers are skipped."""
    try:
        return (
            _key(tool.key, tool.validator.normalise(tool.key, call.arguments)) if tool.key else None
        )
    except Exception:
        return None


def _key(name: str, value: Any) -> tuple[str, str]:
    # As text, because two tools may take one id as a UUID and a string, or as 7, 7.0 and "7".
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        value = int(value)
    plain = snapshot(value)
    return name, plain if isinstance(plain, str) else canonical(plain)
