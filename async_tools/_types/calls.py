"""A call's forms: the item that came, its record, the item to replay, and its output."""

import re
import secrets
import string
from typing import Any

from pydantic_core import from_json, to_json

from .json import Json
from .records import Call

_API_MAX_ARGUMENTS = 1_048_576
_MAX_DEPTH = 64
_TOO_DEEP = f"The arguments are nested more than {_MAX_DEPTH} levels deep."
_ILLEGAL_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")

CALL_TYPES = ("function_call", "custom_tool_call")
OUTPUT_TYPES = ("function_call_output", "custom_tool_call_output")

_INCLUDED_ID = re.compile("inc[a-zA-Z0-9]{6}")

Place = tuple[int, int]
"""A call's round and index."""


def place_of(call: Call) -> Place:
    return call.round, call.index


def new_included_id() -> str:
    """For a read of `round.include`. Strict chat templates take only nine letters and digits."""
    return "inc" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(6))


def is_included(call_id: object) -> bool:
    return isinstance(call_id, str) and bool(_INCLUDED_ID.fullmatch(call_id))


def read_call(
    item: Json, round: int, index: int, max_bytes: int, text_argument: str | None = None
) -> tuple[Call, str | None]:
    """The record of a call, and what is wrong with its arguments, if they cannot be read."""
    call = Call(item.get("call_id") or "", str(item.get("name") or ""), round, index)
    is_custom = item.get("type") == "custom_tool_call"
    text = item.get("input" if is_custom else "arguments")
    if not isinstance(text, str):
        if text is not None and (is_custom or not isinstance(text, dict)):
            return call, "The arguments must be a string."
        text = "" if text is None else to_json(text).decode()  # some servers send the object
    if len(text) > max_bytes or (len(text) > max_bytes // 4 and len(text.encode()) > max_bytes):
        return call, f"The arguments are larger than the limit of {max_bytes} bytes."
    try:
        value = {text_argument or "input": text} if is_custom else _parsed(text)
        if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
            text = value
            value = _parsed(text)
    except ValueError as error:
        is_deep = "recursion limit" in str(error)
        return call, _TOO_DEEP if is_deep else f"The arguments are not valid JSON: {error}."
    may_be_deep = len(text) > _MAX_DEPTH and text.count("[") + text.count("{") > _MAX_DEPTH
    if may_be_deep and _is_too_deep(value):
        return call, _TOO_DEEP
    if item.get("status") == "incomplete":
        return call, "The call was cut off before its arguments ended."
    if not isinstance(value, dict):
        return call, "The arguments must be a JSON object."
    call.arguments = value
    return call, None


def _parsed(text: str) -> Any:
    return from_json(text, allow_inf_nan=False, cache_strings="keys") if text.strip() else {}


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        inner = (each.values() if type(each) is dict else each for each in level)
        level = [each for values in inner for each in values if type(each) in (dict, list)]
    return bool(level)


def replayed(item: Json, call: Call) -> Json:
    """Servers fail on an illegal name or broken arguments, even their own model's."""
    if call.status != "ok":
        for part in ("name", "namespace") if item.get("namespace") else ("name",):
            legal = _ILLEGAL_IN_A_NAME.sub("_", str(item.get(part) or "")[:64]) or "_"
            item = item if legal == item.get(part) else {**item, part: legal}
    is_custom = item.get("type") == "custom_tool_call"
    field, empty = ("input", "") if is_custom else ("arguments", "{}")
    given = text = item.get(field)
    if not (isinstance(text, str) and (is_custom or text.lstrip().startswith("{"))):
        text = empty if is_custom else to_json(call.arguments).decode()
    if len(text) > _API_MAX_ARGUMENTS or not (is_custom or call.arguments):
        text = empty
    return item if text == given else {**item, field: text}


def output_item(item: Json, call: Call) -> Json:
    output = {"type": f"{item['type']}_output", "call_id": call.call_id, "output": call.output}
    return {**output, "caller": item["caller"]} if item.get("caller") else output


def portable(items: list[Json]) -> list[Json]:
    """What another server can be sent: messages, calls and outputs, without their ids."""
    return [
        {name: value for name, value in item.items() if name not in ("id", "caller")}
        for item in items
        if "role" in item or item.get("type") in ("message", *CALL_TYPES, *OUTPUT_TYPES)
    ]
