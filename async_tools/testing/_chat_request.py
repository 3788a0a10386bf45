"""A Chat Completions request: its rules, and the items that it stands for.

This shares no code with `wires.Chat`, so that each is a check on the other.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from .._types.json import Json
from ._rules import argument_faults, schema_faults
from ._script import finished
from ._steps import message as text_message

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_NOTE = re.compile(r"(?:^|\n\n)<system>\n(.*?)\n</system>(?=\n\n|$)", re.DOTALL)
_RESPONSES_ONLY = {
    "conversation",
    "include",
    "input",
    "instructions",
    "max_output_tokens",
    "previous_response_id",
    "reasoning",
    "text",
    "truncation",
}
_NEEDS = {"tool_choice": "tools", "parallel_tool_calls": "tools", "stream_options": "stream"}
_PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
}


def chat_faults(request: Json) -> Iterator[str]:
    """What OpenAI would refuse in this request."""
    for name in ("model", "messages"):
        if not request.get(name):
            yield f"Missing required parameter: {name!r}."
    for name in sorted(_RESPONSES_ONLY & request.keys()):
        yield f"Unknown parameter: {name!r}."
    for name, needed in _NEEDS.items():
        if name in request and not request.get(needed):
            yield f"{name!r} is only allowed with {needed!r}."
    for tool in request.get("tools", ()):
        if tool.keys() != {"type", "function"} or tool["type"] != "function":
            yield "Invalid tool: expected the type 'function', and a 'function'."
        function = tool["function"]
        for name in function.keys() - {"name", "description", "parameters", "strict"}:
            yield f"Unknown parameter: 'function.{name}'."
        if not _NAME.fullmatch(function["name"]):
            yield f"Invalid tool name {function['name']!r}."
        strict = bool(function.get("strict"))
        yield from schema_faults(function.get("parameters"), function["name"], strict=strict)
    answer = (request.get("response_format") or {}).get("json_schema", {})
    if answer.get("strict"):
        yield from schema_faults(answer["schema"], "response_format", strict=True)
    for message in request["messages"]:
        yield from _message_faults(message)
    yield from _pairing_faults(request["messages"])


def _message_faults(message: Json) -> Iterator[str]:
    role, content = message["role"], message.get("content")
    if role not in _PARTS:
        yield f"Invalid role {role!r}."
    if content is None and not message.get("tool_calls"):
        yield f"Invalid 'content' in a message with the role {role!r}: expected a string."
    for part in content if isinstance(content, list) else ():
        if part["type"] not in _PARTS[role]:
            yield f"A message with the role {role!r} cannot hold a part of type {part['type']!r}."
    if message.get("tool_calls") == []:
        yield "Invalid 'tool_calls': empty array."
    for call in message.get("tool_calls") or ():
        if not call["id"] or not _NAME.fullmatch(call["function"]["name"]):
            yield f"A tool call needs an 'id', and a 'name' that matches {_NAME.pattern!r}."
        yield from argument_faults(call["function"]["arguments"])


def _pairing_faults(messages: list[Json]) -> Iterator[str]:
    waiting: list[str] = []
    for message in [*messages, {"role": "user"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "A 'tool' message must answer a preceding message with 'tool_calls'."
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            yield f"'tool_calls' must be followed by a 'tool' message for {waiting[0]}."
        waiting = [call["id"] for call in message.get("tool_calls") or ()]
        if len(set(waiting)) < len(waiting):
            yield "Duplicate value for 'tool_call_id'."


def chat_history(request: Json) -> list[Json]:
    """The messages as Responses items, so that one script serves every wire."""
    items: list[Json] = []
    kinds: dict[str, str] = {}
    for message in request["messages"]:
        role, content = message["role"], message.get("content")
        if role == "tool":
            output = {"call_id": message["tool_call_id"], "output": content}
            items.append({"type": f"{kinds[output['call_id']]}_output", **output})
        elif role == "assistant" and content and isinstance(content, str):
            items.append(text_message(content))
        elif role == "user":
            items += [] if _is_a_tools_files(content) else _user_items(content)
        elif role != "assistant":
            items.append({"role": role, "content": content})
        for call in map(_call, message.get("tool_calls") or ()):
            kinds[call["call_id"]] = call["type"]
            items.append(finished(call))
    return items


def _user_items(content: str | list[Json]) -> list[Json]:
    """A developer's note in mid-chat travels in a user message, but it asks no new question."""
    if not isinstance(content, str) or not _NOTE.search(content):
        return [{"role": "user", "content": content}]
    # Splitting on a pattern with one group gives the user's texts and the notes in turn.
    texts = enumerate(text.removeprefix("\n\n") for text in _NOTE.split(content))
    return [
        {"role": "developer" if n % 2 else "user", "content": text} for n, text in texts if text
    ]


def _is_a_tools_files(content: str | list[Json]) -> bool:
    """Only a user message can carry a tool's images and files, but it asks no new question."""
    first = content[0] if content and isinstance(content, list) else {}
    return str(first.get("text")).startswith("From the tool call ")


def _call(call: Json) -> Json:
    item = {"call_id": call["id"], "name": call["function"]["name"]}
    arguments = call["function"]["arguments"]
    if call["id"].startswith("custom_"):  # `custom_call` makes such ids.
        with suppress(LookupError, TypeError):
            return {"type": "custom_tool_call", **item, "input": json.loads(arguments)["input"]}
    return {"type": "function_call", **item, "arguments": arguments}
