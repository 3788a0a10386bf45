"""Read a Chat stream, without I/O: chunks in; text, early calls and a reply out."""

import time
from collections import defaultdict
from typing import Any

from ..._types.json import Json
from ..._types.reply import Reply, text_of
from ..failures import BrokenStream, ResponseFailed
from ..wire import Request
from .calls import ChatCalls
from .reply import (
    REASONING_TEXT,
    SERVED_BY,
    SIGNATURES,
    reasoning_text,
    response_of,
    split_content,
    usage_of,
)
from .tools import ChatTools

_FAILED = ("error", "abort", "insufficient_system_resource")
_JOINED = ("text", "summary", "thinking")
_MISSHAPEN = (AttributeError, LookupError, TypeError)


class ChatReader:
    """Adds the chunks up to the completion that they stand for."""

    def __init__(self, request: Request, tools: ChatTools, server_id: str) -> None:
        self.ended = False
        self.finish_reason: str | None = None
        self._request, self._tools, self._server_id = request, tools, server_id
        self._calls = ChatCalls(request, tools)
        self._completion: Json = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._lists: defaultdict[str, list[Json]] = defaultdict(list)
        self._signatures: Json = {}
        self._first_token_at: float | None = None

    def read_all(self, events: list[Json]) -> None:
        """Chunks that arrived together. With the last among them, no call gains by a head start."""
        if events and events[-1].get("usage") and not events[-1].get("choices"):
            self._calls.start_no_more()
        for event in events:
            if not self.ended:
                self.read(event)

    def read(self, event: Json) -> None:
        try:
            choices = event.get("choices")
            if usage := event.get("usage"):
                self._completion["usage"] = usage  # it can repeat, and the last is the whole
            if not self._completion.get("id"):  # Azure's first chunk has an empty one
                self._completion.update({name: event.get(name) for name in ("id", *SERVED_BY)})
            if not choices:
                self._raise_if_failed(event, {})
                self.ended = bool(usage and self.finish_reason)
                return
            choice = choices[0]
            if delta := choice.get("delta"):
                self._add(delta)
            if choice.get("finish_reason") or "error" in event or "error" in choice:
                self._raise_if_failed(event, choice)
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
        except _MISSHAPEN as error:
            raise BrokenStream("the stream has a chunk that is not a Chat chunk") from error

    def reply(self) -> Reply:
        if not self.finish_reason:
            raise BrokenStream("the stream ended before the response did")
        message: Json = {field: "".join(texts) for field, texts in self._texts.items()}
        if thinking := message.pop("thinking", None):
            message["content"] = [{"thinking": thinking}, {"text": message.get("content")}]
        message.update({field: _joined(parts) for field, parts in self._lists.items()})
        message.update(self._signatures, tool_calls=self._calls.told())
        choice = {"message": message, "finish_reason": self.finish_reason}
        reply = self._reply_of({**self._completion, "choices": [choice]})
        reply.first_token_at = self._first_token_at
        return reply

    def whole(self, response: Json) -> Reply:
        self._completion, choices = response, response.get("choices")
        choice = choices[0] if choices and isinstance(choices, list) else {}
        self._raise_if_failed(response, choice if isinstance(choice, dict) else {})
        reply = self._reply_of(response)
        if reply.items and reply.items[0].get("summary"):
            self._request.on_reasoning(reply.items[0]["summary"][0]["text"])
        if text := text_of(reply.items):
            self._request.on_text(text)
        return reply

    def _reply_of(self, completion: Json) -> Reply:
        try:
            response = response_of(completion, self._tools, self._server_id)
        except _MISSHAPEN as error:
            raise ResponseFailed("the server's answer is not a Chat completion") from error
        return Reply.of(response, response["output"])

    def _add(self, delta: Json) -> None:
        if not self._first_token_at and any(v for k, v in delta.items() if k != "role"):
            self._first_token_at = time.perf_counter()
        content, fragments = delta.get("content"), delta.get("tool_calls")
        if len(delta) > 1 or not (fragments or type(content) is str):  # most hold one of the two
            content = self._add_the_rest(delta)
        if content:
            self._texts["content"].append(content)
            self._request.on_text(content)
        for fragment in fragments or ():
            self._calls.add(fragment)

    def _add_the_rest(self, delta: Json) -> str:
        """Gives the text of its content."""
        text, thinking = split_content(delta.get("content"))
        if thinking:
            self._texts["thinking"].append(thinking)
        for field, value in delta.items():
            if field in REASONING_TEXT and isinstance(value, str):
                self._texts[field].append(value)
            elif not value:
                continue
            elif field == "refusal":
                self._texts[field].append(value)
                self._request.on_text(value)
            elif field in ("reasoning_details", "thinking_blocks"):
                self._lists[field] += map(dict, value)
            elif field in SIGNATURES:
                self._signatures[field] = value
        if thought := thinking or reasoning_text(delta):
            self._request.on_reasoning(thought)
        return text

    def _raise_if_failed(self, event: Json, choice: Json) -> None:
        error = event.get("error") or choice.get("error")
        if event.get("object") == "error":  # vLLM and Mistral
            error = event
        if not error and (reason := choice.get("finish_reason")) in _FAILED:
            error = {"code": "server_error", "message": f"the response finished with {reason!r}"}
        if error:
            raise ResponseFailed(error, {**event, "usage": usage_of(self._completion.get("usage"))})


def _joined(fragments: list[Json]) -> list[Json]:
    """A block of reasoning comes in pieces, and its signature last. Encrypted ones come whole."""
    blocks: list[tuple[Json, defaultdict[str, list[Any]]]] = []
    for fragment in fragments:
        last = blocks[-1][0] if blocks else None
        if not (
            last
            and "data" not in fragment
            and not last.get("signature")
            and all(fragment.get(key) == last.get(key) for key in ("type", "index"))
        ):
            blocks.append(({}, defaultdict(list)))
        block, texts = blocks[-1]
        for key, value in fragment.items():
            if key in _JOINED and isinstance(value, str):
                texts[key].append(value)
            elif value or key not in block:
                block[key] = value
    return [{**block, **{k: "".join(v) for k, v in texts.items()}} for block, texts in blocks]
