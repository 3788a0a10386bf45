"""The requests that the real API, or a well-known compatible server, answers with an error."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from .._types.json import Json
from ._schema_rules import schema_faults
from ._script import CALLS, OUTPUTS

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def faults(request: Json, history: list[Json]) -> Iterator[str]:
    if not request.get("model"):
        yield "Missing required parameter: 'model'."
    if request.get("previous_response_id") and request.get("conversation"):
        yield "'previous_response_id' and 'conversation' cannot be used together."
    tools = request.get("tools", ())
    searches = any(tool.get("type") == "tool_search" for tool in tools)
    for tool in tools:
        yield from _tool_faults(tool, searches)
    answer_format = (request.get("text") or {}).get("format", {})
    if answer_format.get("strict"):
        yield from schema_faults(answer_format["schema"], "text.format", strict=True)
    new = request.get("input")
    if isinstance(new, list) and any("created_by" in item for item in new):
        yield "Unknown parameter: 'created_by'."
    yield from _pairing_faults(history)
    homes = namespaces(request)
    for item, following in zip(history, [*history[1:], {"role": "user"}], strict=False):
        yield from _item_faults(item, following)
        if item.get("type") in CALLS and item["name"] in homes and not item.get("namespace"):
            yield f"Missing namespace for {item['type']} {item['name']!r}."


def namespaces(request: Json) -> dict[str, str]:
    """The namespace of each tool that is declared only in one."""
    tools = request.get("tools", ())
    plain = {tool.get("name") for tool in tools if tool.get("type") != "namespace"}
    groups = (tool for tool in tools if tool.get("type") == "namespace")
    return {t["name"]: g["name"] for g in groups for t in g["tools"] if t["name"] not in plain}


def _tool_faults(tool: Json, searches: bool) -> Iterator[str]:
    kind, name = tool.get("type"), tool.get("name", "")
    if kind not in ("function", "custom", "namespace"):
        return
    if not _NAME.fullmatch(name):
        yield f"Invalid tool name {name!r}."
    if kind == "namespace":
        if not tool.get("tools") or not isinstance(tool.get("description"), str):
            yield f"Invalid namespace {name!r}: it needs a 'description' and at least one tool."
        for field in {"async", "defer_loading"} & tool.keys():
            yield f"Invalid namespace {name!r}: {field!r} belongs on its tools."
        for member in tool["tools"]:
            if member.get("type") not in ("function", "custom"):
                yield f"Invalid namespace {name!r}: it holds only functions and custom tools."
            yield from _tool_faults(member, searches)
    elif tool.get("defer_loading") and not searches:
        yield f"Invalid tool {name!r}: deferred tools require a 'tool_search' tool."
    elif kind == "function":
        yield from schema_faults(tool.get("parameters"), name, strict=bool(tool.get("strict")))


def _pairing_faults(history: list[Json]) -> Iterator[str]:
    open_calls: Counter[tuple[str, str]] = Counter()
    for item in history:
        if item.get("type") in CALLS:
            open_calls[item["type"].replace("_", " "), item["call_id"]] += 1
        elif item.get("type") in OUTPUTS:
            kind = item["type"].removesuffix("_output").replace("_", " ")
            if not open_calls[kind, item["call_id"]]:
                yield f"No tool call found for {kind} output with call_id {item['call_id']}."
            open_calls[kind, item["call_id"]] -= 1
    for kind, call_id in +open_calls:
        yield f"No tool output found for {kind} {call_id}."


def _item_faults(item: Json, following: Json) -> Iterator[str]:
    kind = item.get("type")
    if kind in CALLS and not _NAME.fullmatch(item["name"]):
        yield f"Invalid 'name' {item['name'][:200]!r}: it does not match {_NAME.pattern!r}."
    if kind == "function_call":
        yield from argument_faults(item["arguments"])
    elif kind in OUTPUTS:
        if not isinstance(item["output"], str | list) or len(item["output"]) > 10_485_760:
            yield "Invalid 'output': expected an array, or a string of at most 10485760 characters."
    elif kind == "reasoning":
        if "status" in item and item["status"] is None:
            yield "Unknown parameter: 'status'."
        if following.get("role") == "user" or following.get("type") in OUTPUTS:
            yield "An item of type 'reasoning' was provided without its required following item."


def argument_faults(arguments: str) -> Iterator[str]:
    if len(arguments) > 1_048_576:
        yield "Invalid 'arguments': string too long."
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        yield "Invalid 'arguments': not JSON."
