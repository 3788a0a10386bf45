"""Parse and validate a call's arguments, without running anything."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

from .._tools.kinds import is_addressed, may_call
from .._tools.tidy import Invalid
from .._tools.tool import Tool
from .._types.calls import Place, read_call
from .._types.errors import ToolError
from .._types.json import Json, canonical, clip, scrub, snapshot
from .._types.limits import Limits
from .._types.outcomes import Outcome, declined, failure, internal_error
from .._types.records import Call
from .call import CallRecord, Checked, Edited

_CHANGED = "its arguments are no longer the ones that were put up for approval"


def check(
    item: Json, place: Place, tools: Mapping[str, Tool], limits: Limits, *, is_new: bool = True
) -> tuple[Call, Checked]:
    """Read a call from a response's item. Only a new one is held to `allowed_callers`."""
    tool = tools.get(str(item.get("name") or ""))
    text_argument = tool.text_argument if tool else None
    call, problem = read_call(item, *place, limits.max_argument_bytes, text_argument)
    if tool is None or not is_addressed(tool.schema, item):
        name = f"{item['namespace']}.{call.name}" if tool else call.name
        others = f"The tools are: {', '.join(tools)}" if tools else "No tool can be called"
        message = f"There is no tool {clip(name, 64)!r}. {others}."
        return call, Checked(refusal=failure("unknown_tool", message))
    call.kind = tool.kind
    if is_new and not may_call(tool.schema, item):
        how = "directly" if "direct" in tool.schema["allowed_callers"] else "from a program"
        return call, _refused(
            tool, call, failure("forbidden", f"This tool can only be called {how}.")
        )
    if problem:
        return call, Checked(tool, refusal=failure("invalid_arguments", problem))
    arguments = validate(tool, call.arguments)
    if isinstance(arguments, Outcome):
        return call, _refused(tool, call, arguments)
    if tool.kind in ("read", "batch"):
        return call, Checked(tool, arguments)
    key = _key(tool.key, arguments.get(tool.key)) if tool.key else None
    return call, Checked(tool, arguments, None, snapshot(arguments), key)


def check_again(call: Call, arguments: Json, tools: Mapping[str, Tool], limits: Limits) -> Checked:
    """Check a call that was made earlier, as if it had these arguments."""
    item = {"name": call.name, "arguments": to_json(scrub(arguments)).decode()}
    return check(item, (call.round, call.index), tools, limits, is_new=False)[1]


def check_as_shown(record: CallRecord, tools: Mapping[str, Tool], limits: Limits) -> Checked:
    """Check a stored call. It is refused unless it has the values that were shown or begun with.

    New code, or a default such as the time, can validate the same text differently. Any value that
    has come out differently is passed as it was shown. A parameter that is new takes its default.
    """
    call, sent = record.call, record.call.arguments
    shown = record.request.arguments if record.request else {}
    if isinstance(record.verdict, Edited):
        sent, shown = sent | record.verdict.fields, record.verdict.arguments
    shown = record.intent.arguments if record.intent else shown
    checked = check_again(call, sent, tools, limits)
    if checked.tool and not _covers(checked.snapshot, shown):
        checked = check_again(call, _pinned(sent, shown, checked.snapshot), tools, limits)
    is_same_kind = checked.tool and call.kind in ("", checked.tool.kind)
    if checked.refusal or (is_same_kind and _covers(checked.snapshot, shown)):
        return checked
    return Checked(checked.tool, refusal=declined(_CHANGED))


def _covers(now: Any, shown: Any) -> bool:
    """Whether all that was shown is still so. An object may have gained fields."""
    if isinstance(now, dict) and isinstance(shown, dict):
        return all(name in now and _covers(now[name], each) for name, each in shown.items())
    if isinstance(now, list) and isinstance(shown, list):
        return len(now) == len(shown) and all(map(_covers, now, shown))
    return bool(now == shown) and isinstance(now, bool) == isinstance(shown, bool)


def _pinned(sent: Any, shown: Any, now: Any) -> Any:
    """What was sent, with the shown value wherever validation has now given another."""
    if not all(isinstance(each, dict) for each in (sent, shown, now)):
        return shown
    changed = [name for name in shown if name not in now or not _covers(now[name], shown[name])]
    return sent | {name: _pinned(sent.get(name), shown[name], now.get(name)) for name in changed}


def sent_as_shown(call: Call, checked: Checked, limits: Limits) -> Json:
    """The arguments as sent, with the shown value for any that would now validate differently."""
    if checked.tool is None or checked.snapshot is None:
        return call.arguments
    now = check_again(call, call.arguments, {call.name: checked.tool}, limits).snapshot
    pinned: Json = _pinned(call.arguments, checked.snapshot, now)
    return pinned


def check_edit(call: Call, before: Checked, fields: Json, limits: Limits) -> Checked:
    """Check a call with an approver's changes."""
    tool = before.tool
    if tool is None or before.refusal:
        return before
    arguments = sent_as_shown(call, before, limits) | fields
    edited = check_again(call, arguments, {tool.name: tool}, limits)
    if not edited.refusal and edited.key != before.key:
        why = f"{tool.key}: an edit cannot change what the write is about"
        return Checked(tool, refusal=failure("invalid_arguments", why))
    return edited


def validate(tool: Tool, arguments: Json) -> Json | Outcome:
    """The tool's keywords, or the failure to tell the model."""
    try:
        return tool.validator.validate(arguments)
    except Invalid as error:
        return failure("invalid_arguments", str(error))
    except ToolError as error:
        return failure("tool_error", str(error))
    except Exception as error:  # a fault in the application's own validator
        return internal_error(error)


def _refused(tool: Tool, call: Call, refusal: Outcome) -> Checked:
    """A refused write has a key too, if it can be made out, so that later ones are skipped."""
    try:
        value = tool.validator.normalise(tool.key, call.arguments) if tool.key else None
        return Checked(tool, refusal=refusal, key=_key(tool.key, value) if tool.key else None)
    except Exception:
        return Checked(tool, refusal=refusal)


def _key(name: str, value: Any) -> tuple[str, str]:
    # As text, because two tools may take one id as a UUID and a string, or as 7, 7.0 and "7".
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        value = int(value)
    plain = snapshot(value)
    return name, plain if isinstance(plain, str) else canonical(plain)
