"""Translate a history of Responses items into Chat messages.

There are two steps. `chat_messages` changes the form: a response's reasoning, text and calls are
separate items, and become one assistant message, with its tool messages straight after it.

`request_messages` then changes the order of roles. OpenAI takes any order, but other servers
render messages through the model's chat template, which raises on an order that it was not
trained on. Qwen 3.5 allows only one system message, at the start. Mistral and Gemma need user and
assistant to take turns, and do not count calls or their results as a turn. We cannot know which
template a server has, so all get an order that every one of those accepts.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from ..._types.calls import is_included
from ..._types.json import Json
from .servers import Server, short_id
from .tools import cannot

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_NOT_IN_A_MESSAGE = ("type", "id", "status", "phase", "created_by")
_NO_SIGNATURE = "skip_thought_signature_validator"
"""Google's own stand-in for the signature of a call that its model did not make."""


def request_messages(
    items: list[Json], previous: Json | None, *, server: Server, instructions: str | None
) -> list[Json]:
    """The messages to send for these items, which follow the message `previous`, if any."""
    messages = chat_messages(items, server, has_history=previous is not None)
    if instructions and previous is None:
        messages.insert(0, {"role": "system", "content": instructions})
    if server.vendor == "openai":
        return messages
    return _taking_turns(_with_system_first(messages, previous), previous, server)


def _with_system_first(messages: list[Json], previous: Json | None) -> list[Json]:
    """A system message after the start keeps its place, as a marked note from the user."""
    changed, has_begun = [], previous is not None
    for message in messages:
        if message["role"] not in ("system", "developer"):
            has_begun = True
        elif has_begun:
            note = f"<system>\n{_text_of(message.get('content'))}\n</system>"
            message = {"role": "user", "content": note}
        else:
            message = {**message, "role": "system"}
        changed.append(message)
    return changed


def _taking_turns(messages: list[Json], previous: Json | None, server: Server) -> list[Json]:
    """Neighbours from one speaker are joined, and the assistant speaks between two user turns."""
    changed: list[Json] = []
    last_role = previous and previous["role"]
    for (role, _), group in groupby(messages, lambda each: (each["role"], each.get("name"))):
        if role == "user" and last_role in ("user", "tool"):
            changed += _Response(texts=["OK."]).messages(server)
        neighbours = list(group)
        changed += [_joined(neighbours)] if role in ("system", "user") else neighbours
        last_role = role
    return changed


def _joined(messages: list[Json]) -> Json:
    if len(messages) == 1:
        return messages[0]
    contents = [message.get("content") or "" for message in messages]
    if all(isinstance(content, str) for content in contents):
        return {**messages[0], "content": "\n\n".join(contents)}
    lists = ([_text_part(each)] if isinstance(each, str) else each for each in contents if each)
    return {**messages[0], "content": [part for parts in lists for part in parts]}


@dataclass(slots=True)
class _Response:
    """The parts of one assistant message, and of the messages that must come straight after it."""

    texts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    reasoning_fields: Json = field(default_factory=dict)
    thinking: str = ""
    """Reasoning that goes back inside the content, as Mistral's does."""
    outputs: list[Json] = field(default_factory=list)
    files: list[Json] = field(default_factory=list)

    def add_reasoning(self, item: Json) -> None:
        text = _text_of(item.get("summary"))
        self.reasoning_fields = {**item["chat"].get("fields", {})}
        for name in item["chat"].get("text_in", ()):
            if name == "content":
                self.thinking = text
            else:
                self.reasoning_fields[name] = text

    def add_call(self, item: Json, server: Server) -> str:
        """Returns the id that its output must have."""
        if item["type"] == "function_call":
            arguments = item.get("arguments") or "{}"
        else:
            arguments = to_json({"input": item.get("input") or ""}).decode()
        call_id = item.get("call_id") or ""
        if not call_id or call_id in self.call_ids:
            call_id = short_id(f"{call_id} {len(self.calls)}")
        self.call_ids.add(call_id)
        function = {"name": item["name"], "arguments": arguments}
        call = {"id": server.call_id(call_id), "type": "function", "function": function}
        if _is_from(server, item):
            call.update(item["chat"]["fields"])
        self.calls.append(call)
        return str(call["id"])

    def add_output(self, call_id: str, output: Any) -> None:
        """A tool message holds only text, so images and files follow in a user message."""
        if not isinstance(output, str):
            parts = [_chat_part(part) or _left_out(part) for part in output]
            texts = [part["text"] for part in parts if part["type"] == "text"]
            files = [part for part in parts if part["type"] != "text"]
            if files:
                self.files += [_text_part(f"From the tool call {call_id}:"), *files]
                texts.append("The rest of this result is attached below.")
            output = "\n".join(texts)
        self.outputs.append({"role": "tool", "tool_call_id": call_id, "content": output})

    def messages(self, server: Server) -> list[Json]:
        content: Any = "\n\n".join(self.texts)
        if not (self.calls or content.strip()):
            return []  # A server would refuse an empty message, or write on from it.
        if self.thinking:
            thinking = {"type": "thinking", "thinking": [_text_part(self.thinking)]}
            content = [thinking, _text_part(content)] if content else [thinking]
        message = {"role": "assistant", "content": content or None, **self.reasoning_fields}
        if self.calls:
            message["tool_calls"] = self.calls
        _add_stand_in_reasoning(message, server)
        files = [{"role": "user", "content": self.files}] if self.files else []
        return [message, *self.outputs, *files]


def _add_stand_in_reasoning(message: Json, server: Server) -> None:
    """Some servers demand their model's reasoning even on a message that it did not write."""
    calls = message.get("tool_calls")
    if server.vendor == "deepseek":
        message.setdefault("reasoning_content", "")
    elif calls and server.vendor == "gemini":
        calls[0].setdefault("extra_content", {"google": {"thought_signature": _NO_SIGNATURE}})
    elif calls and server.vendor == "openrouter" and server.has_gemini_model:
        detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "index": 0}
        detail.update(id=calls[0]["id"], data=_NO_SIGNATURE)
        message.setdefault("reasoning_details", [detail])


def chat_messages(items: list[Json], server: Server, *, has_history: bool = False) -> list[Json]:
    """The items in Chat's form. Hosted tools' items and another server's reasoning are left out.

    What only a Responses server can read is a `ValueError`. A `compaction` item is such a thing,
    unless the history that it stands for is still there, in these items or before them.
    """
    entries: list[Json | _Response] = []
    unanswered: dict[object, list[tuple[_Response, str]]] = {}
    response: _Response | None = None
    for item in items:
        kind, call_id = item.get("type", "message"), item.get("call_id") or ""
        if kind in _OUTPUTS:
            if not unanswered.get(call_id):
                raise cannot(f"the output of {item.get('call_id')!r}", "its call is not before it")
            caller, chat_id = unanswered[call_id].pop()
            caller.add_output(chat_id, item["output"])
            response = None
        elif kind == "message" and (item.get("role") != "assistant" or "tool_calls" in item):
            entries.append(_chat_message(item))
            response = None
        elif kind == "item_reference" or (kind == "compaction" and not has_history):
            raise cannot(f"a {kind!r} item", "only the server that made it can read it")
        elif kind in _CALLS or kind == "message" or _is_from(server, item):
            stands_alone = server.takes_one_call_a_message and is_included(call_id)
            if response is None or (stands_alone and response.calls):
                response, has_history = _Response(), True
                entries.append(response)
            if kind in _CALLS:
                chat_id = response.add_call(item, server)
                unanswered.setdefault(call_id, []).insert(0, (response, chat_id))
            elif kind == "reasoning":
                response.add_reasoning(item)
            elif _text_of(item.get("content")):
                response.texts.append(_text_of(item["content"]))
    lists = (each.messages(server) if isinstance(each, _Response) else [each] for each in entries)
    return [message for messages in lists for message in messages]


def _is_from(server: Server, item: Json) -> bool:
    return "chat" in item and item["chat"].get("server") == server.id


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def _chat_message(item: Json) -> Json:
    message = {name: value for name, value in item.items() if name not in _NOT_IN_A_MESSAGE}
    if isinstance(item.get("content"), list):
        message["content"] = parts = [_chat_part(part) for part in item["content"]]
        if None in parts:
            raise cannot(_describe(item["content"][parts.index(None)]), "send its data")
    return message


def _chat_part(part: Json) -> Json | None:
    """None for an image or a file that is given in a way that Chat does not have."""
    match part.get("type"):
        case "input_text":
            return _text_part(part.get("text") or "")
        case "input_image":
            image = {"url": part.get("image_url")}
            if part.get("detail") not in (None, "auto"):
                image["detail"] = part["detail"]
            return {"type": "image_url", "image_url": image} if image["url"] else None
        case "input_file":
            file = {k: part[k] for k in ("file_data", "file_id", "filename") if part.get(k)}
            return {"type": "file", "file": file} if file.keys() - {"filename"} else None
    return part


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def _describe(part: Json) -> str:
    return f"an {part['type']!r} given by {'file_id' if part.get('file_id') else 'file_url'!r}"


def _left_out(part: Json) -> Json:
    """The tool has already run, so a part that cannot be sent is no reason to fail."""
    return _text_part(f"(Left out: {_describe(part)}, which cannot be shown here.)")
