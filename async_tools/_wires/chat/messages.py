"""Responses items as Chat messages."""

from typing import Any

from pydantic_core import to_json

from ..._types.json import Json
from .servers import Server, short_id
from .tools import cannot

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_NOT_IN_A_MESSAGE = ("type", "id", "status", "phase", "created_by")
# Google's own stand-in for the signature of a call that its model did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _Step:
    """One response's message, and the messages that must come straight after it."""

    __slots__ = ("calls", "fields", "files", "ids", "outputs", "texts", "thinking")

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.calls: list[Json] = []
        self.ids: set[str] = set()
        self.fields: Json = {}
        self.thinking = ""
        self.outputs: list[Json] = []
        self.files: list[Json] = []

    def think(self, item: Json) -> None:
        text = "".join(part["text"] for part in item.get("summary") or ())
        self.fields = {**item["chat"].get("fields", {})}
        for field in item["chat"].get("text_in", ()):
            if field == "content":
                self.thinking = text
            else:
                self.fields[field] = text

    def call(self, item: Json, server: Server) -> str:
        """Gives the id that its output must have."""
        if item["type"] == "function_call":
            arguments = item.get("arguments") or "{}"
        else:
            arguments = to_json({"input": item.get("input") or ""}).decode()
        call_id = item.get("call_id") or ""
        if not call_id or call_id in self.ids:
            call_id = short_id(f"{call_id} {len(self.calls)}")
        self.ids.add(call_id)
        function = {"name": item["name"], "arguments": arguments}
        call = {"id": server.call_id(call_id), "type": "function", "function": function}
        if _is_from(server, item):
            call.update(item["chat"]["fields"])
        if server.make == "gemini" and not self.calls:
            call.setdefault("extra_content", _UNSIGNED)
        self.calls.append(call)
        return str(call["id"])

    def answer(self, call_id: str, output: Any) -> None:
        """A tool message holds only text, so images and files follow in a user message."""
        if not isinstance(output, str):
            parts = [_part(part) or _left_out(part) for part in output]
            texts = [part["text"] for part in parts if part["type"] == "text"]
            if files := [part for part in parts if part["type"] != "text"]:
                self.files += [{"type": "text", "text": f"From the tool call {call_id}:"}, *files]
                texts.append("The rest of this result is attached below.")
            output = "\n".join(texts)
        self.outputs.append({"role": "tool", "tool_call_id": call_id, "content": output})

    def messages(self, server: Server) -> list[Json]:
        content: Any = "\n\n".join(self.texts)
        if not (self.calls or content.strip()):  # a server would refuse it, or write on from it
            return []
        if self.thinking:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": self.thinking}]}
            content = [thinking, {"type": "text", "text": content}] if content else [thinking]
        message = {"role": "assistant", "content": content or None, **self.fields}
        if self.calls:
            message["tool_calls"] = self.calls
            if server.make == "deepseek":  # which wants it even on another model's calls
                message.setdefault("reasoning_content", "")
        files = [{"role": "user", "content": self.files}] if self.files else []
        return [message, *self.outputs, *files]


def chat_messages(items: list[Json], server: Server, after: str | None = None) -> list[Json]:
    """`after` is the role of the message before. Hosted tools' items have no form, and go."""
    parts: list[Json | _Step] = []
    waiting: dict[object, list[tuple[_Step, str]]] = {}
    step: _Step | None = None
    for item in items:
        kind, role = item.get("type", "message"), item.get("role")
        if kind in _OUTPUTS:
            if not (calls := waiting.get(item.get("call_id") or "")):
                raise cannot(f"the output of {item.get('call_id')!r}", "its call is not before it")
            asker, call_id = calls.pop()
            asker.answer(call_id, item["output"])
            step = None
        elif kind == "message" and (role != "assistant" or "tool_calls" in item):
            parts.append(_message(item, server))
            step = None
        elif kind == "item_reference" or (kind == "compaction" and not _has_step(parts, after)):
            raise cannot(f"a {kind!r} item", "only the server that made it can read it")
        elif kind in _CALLS or kind == "message" or _is_from(server, item):
            if step is None:
                parts.append(step := _Step())
            if kind in _CALLS:
                calls = waiting.setdefault(item.get("call_id") or "", [])
                calls.insert(0, (step, step.call(item, server)))
            elif kind == "reasoning":
                step.think(item)
            elif text := _said(item.get("content")):
                step.texts.append(text)
    messages = [m for p in parts for m in (p.messages(server) if isinstance(p, _Step) else (p,))]
    return _no_user_after_tool(messages, after) if server.has_mistral_rules else messages


def _is_from(server: Server, item: Json) -> bool:
    return "chat" in item and item["chat"].get("server") == server.id


def _has_step(parts: list[Json | _Step], after: str | None) -> bool:
    """Whether the history that a compaction item stands for is still there."""
    return after is not None or any(isinstance(part, _Step) for part in parts)


def _said(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def _message(item: Json, server: Server) -> Json:
    message = {k: v for k, v in item.items() if k not in _NOT_IN_A_MESSAGE}
    if item.get("role") == "developer" and server.make != "openai":
        message["role"] = "system"
    if isinstance(given := item.get("content"), list):
        message["content"] = parts = [_part(part) for part in given]
        if None in parts:
            raise cannot(_what(given[parts.index(None)]), "send its data")
    return message


def _part(part: Json) -> Json | None:
    """None if Chat has no way to point to what it points to."""
    match part.get("type"):
        case "input_text":
            return {"type": "text", "text": part.get("text") or ""}
        case "input_image":
            image = {"url": part.get("image_url")}
            if part.get("detail") not in (None, "auto"):
                image["detail"] = part["detail"]
            return {"type": "image_url", "image_url": image} if image["url"] else None
        case "input_file":
            file = {k: part[k] for k in ("file_data", "file_id", "filename") if part.get(k)}
            return {"type": "file", "file": file} if file.keys() - {"filename"} else None
    return part


def _what(part: Json) -> str:
    return f"an {part['type']!r} given by {'file_id' if part.get('file_id') else 'file_url'!r}"


def _left_out(part: Json) -> Json:
    """The tool has already run, so this is no reason to fail."""
    return {"type": "text", "text": f"(Left out: {_what(part)}, which cannot be shown here.)"}


def _no_user_after_tool(messages: list[Json], after: str | None) -> list[Json]:
    bridged = []
    for message in messages:
        if after == "tool" and message["role"] == "user":
            bridged.append({"role": "assistant", "content": "OK."})
        bridged.append(message)
        after = message["role"]
    return bridged
