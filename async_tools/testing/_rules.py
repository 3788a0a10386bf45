"""The requests that the real API, or a well-known compatible server, answers with an error."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .._base.json import Json

_NOT_IN_STRICT = ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas")


def faults(request: Json, history: list[Json]) -> Iterator[str]:
    if not request.get("model"):
        yield "Missing required parameter: 'model'."
    if request.get("previous_response_id") and request.get("conversation"):
        yield "'previous_response_id' and 'conversation' cannot be used together."
    for tool in request.get("tools", ()):
        if tool.get("type") == "function":
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool.get("name", "")):
                yield f"Invalid tool name {tool.get('name')!r}."
            if tool.get("strict"):
                yield from _schema_faults(tool["parameters"], tool["name"])
    answer_format = (request.get("text") or {}).get("format", {})
    if answer_format.get("strict"):
        yield from _schema_faults(answer_format["schema"], "text.format")
    yield from _pairing_faults(history)
    for item, following in zip(history, [*history[1:], {"role": "user"}], strict=False):
        yield from _item_faults(item, following)


def _pairing_faults(history: list[Json]) -> Iterator[str]:
    open_calls: dict[str, int] = {}
    for item in history:
        if item.get("type") == "function_call":
            open_calls[item["call_id"]] = open_calls.get(item["call_id"], 0) + 1
        elif item.get("type") == "function_call_output":
            if not open_calls.get(item["call_id"]):
                yield f"No tool call found for function call output with call_id {item['call_id']}."
            open_calls[item["call_id"]] = open_calls.get(item["call_id"], 0) - 1
    for call_id, count in open_calls.items():
        if count > 0:
            yield f"No tool output found for function call {call_id}."


def _item_faults(item: Json, following: Json) -> Iterator[str]:
    if item.get("type") == "function_call":
        if len(item["arguments"]) > 1_048_576:
            yield "Invalid 'arguments': string too long."
        try:
            json.loads(item["arguments"])
        except (ValueError, RecursionError):
            yield "Invalid 'arguments': not JSON."
    elif item.get("type") == "function_call_output":
        if not isinstance(item["output"], str | list) or len(item["output"]) > 10_485_760:
            yield "Invalid 'output': expected an array, or a string of at most 10485760 characters."
    elif item.get("type") == "reasoning":
        if "status" in item and item["status"] is None:
            yield "Unknown parameter: 'status'."
        if following.get("role") == "user" or following.get("type") == "function_call_output":
            yield "An item of type 'reasoning' was provided without its required following item."


def _schema_faults(schema: Any, name: str) -> Iterator[str]:
    for keyword in _NOT_IN_STRICT:
        if keyword in schema:
            yield f"Invalid schema for {name!r}: {keyword!r} is not permitted."
    if "$ref" in schema and len(schema) > 1:
        yield f"Invalid schema for {name!r}: $ref cannot have other keywords."
    properties = schema.get("properties", {})
    if "object" in schema.get("type", ()):
        if schema.get("additionalProperties") is not False:
            yield f"Invalid schema for {name!r}: 'additionalProperties' must be false."
        if set(schema.get("required", ())) != set(properties):
            yield f"Invalid schema for {name!r}: 'required' must list every property."
    nested = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for each in [*nested, schema["items"]] if "items" in schema else nested:
        yield from _schema_faults(each, name)
