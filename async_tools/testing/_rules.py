"""The requests that the real API, or a well-known compatible server, answers with an error.

A model that accepted anything would let a test pass with a request that fails in production. Each
function here yields a message for each fault that it finds, and the server refuses with the first.
The rules share no code with the parts of the library that build requests, so that one mistake
cannot be made on both sides. docs/testing.md sums them up.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._types.json import Json
from ._script import CALLS, OUTPUTS

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_NOT_IN_STRICT = ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas")
_MAX_LEVELS = 10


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
    namespace_of = namespaces(request)
    for item, following in zip(history, [*history[1:], {"role": "user"}], strict=False):
        yield from _item_faults(item, following)
        if item.get("type") in CALLS and item["name"] in namespace_of and not item.get("namespace"):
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
    """Each call needs exactly one output, of its own kind and later in the history."""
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


def schema_faults(schema: Any, name: str, *, strict: bool) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    for fault in _subschema_faults(schema, strict):
        yield f"Invalid schema for {name!r}: {fault}."
    if strict and _levels(schema, schema.get("$defs", {}), {}) > _MAX_LEVELS:
        yield f"Invalid schema for {name!r}: more than {_MAX_LEVELS} levels of nesting."


def _subschema_faults(schema: Json, strict: bool) -> Iterator[str]:
    if "array" in schema.get("type", ()) and "items" not in schema:
        yield "array schema missing items"
    if strict:
        yield from _strict_faults(schema)
    for each in [*_nested(schema), *schema.get("$defs", {}).values()]:
        if isinstance(each, dict):
            yield from _subschema_faults(each, strict)


def _strict_faults(schema: Json) -> Iterator[str]:
    for keyword in _NOT_IN_STRICT:
        if keyword in schema:
            yield f"{keyword!r} is not permitted"
    if "$ref" in schema and len(schema) > 1:
        yield "$ref cannot have other keywords"
    if "object" in schema.get("type", ()):
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' must be false"
        if set(schema.get("required", ())) != set(schema.get("properties", ())):
            yield "'required' must list every property"
    for literal in [*schema.get("enum", ()), schema.get("const")]:
        if isinstance(literal, str) and ('"' in literal or "\n" in literal):
            yield "a quote or a line break is not allowed in string literals"


def _nested(schema: Json) -> list[Json]:
    nested = [*schema.get("properties", {}).values()]
    nested += [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        nested += schema.get(keyword, ())
    return [each for each in nested if isinstance(each, dict)]


def _levels(schema: Json, definitions: Json, known: dict[str, int]) -> int:
    """How deeply objects nest, through references too. A recursive reference adds nothing."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name not in known:
            known[name] = 0
            known[name] = _levels(definitions.get(name, {}), definitions, known)
        return known[name]
    below = max((_levels(each, definitions, known) for each in _nested(schema)), default=0)
    return below + ("object" in schema.get("type", ()))
