"""Read a Chat stream, without I/O: chunks go in, and text, calls and a reply come out.

The chunks are added up to the completion that the server would have sent in one piece, so that
`reply.py` translates both alike. Chat has no event that ends a response. The answer is whole at a
`finish_reason`, but usage may follow in a chunk of its own, and some servers even send more calls.
So the reader goes on listening for a while, which it states as its `patience`.
"""

import time
from collections import defaultdict
from typing import Any

from ..._types.json import Json
from ..._types.reply import Reply, text_of
from ..failures import BrokenStream, ResponseFailed
from ..wire import Request
from .calls import ChatCalls
from .reply import (
    FAILED,
    REASONING_BLOCKS,
    REASONING_TEXT,
    SERVED_BY,
    SIGNATURES,
    reasoning_text,
    response_of,
    split_content,
    usage_of,
    why_cut_short,
)
from .tools import ChatTools

_WAIT_FOR_USAGE = 5.0
"""Seconds of silence to bear after a `finish_reason`, while the usage is still to come."""
_WAIT_AFTER_USAGE = 0.5
_MISSHAPEN = (AttributeError, LookupError, TypeError)
"""What reading a value of the wrong shape raises. Checking each shape first would be slow."""


class ChatReader:
    """Collects a response's chunks, and reports each call that could start before it ends."""

    def __init__(self, request: Request, tools: ChatTools, server_id: str) -> None:
        self.ended = False
        self.patience = 0.0
        self._request, self._tools, self._server_id = request, tools, server_id
        self._calls = ChatCalls(request, tools)
        self._completion: Json = {}
        self._id: object = None
        self._has_steady_id = False
        self._finish_reason: object = None
        self._calls_at_finish = 0
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._blocks: defaultdict[str, list[Json]] = defaultdict(list)
        self._signatures: Json = {}
        self._first_token_at: float | None = None

    def read_all(self, events: list[Json]) -> None:
        """Read chunks that arrived together. Any after the response's last are ignored."""
        if events and events[-1].get("usage") and not events[-1].get("choices"):
            self._calls.start_early_below = 0  # The whole reply is here, so nothing is gained.
        try:
            for event in events:
                if not self.ended:
                    self._read(event)
        except _MISSHAPEN as error:
            raise BrokenStream("the stream has a chunk that is not a Chat chunk") from error
        if self._finish_reason:
            self.patience = _WAIT_AFTER_USAGE if "usage" in self._completion else _WAIT_FOR_USAGE

    def reply(self) -> Reply:
        if not self._finish_reason:
            raise BrokenStream("the stream ended before the response did")
        message: Json = {field: "".join(texts) for field, texts in self._texts.items()}
        if "thinking" in message:
            message["content"] = [
                {"thinking": message["thinking"]},
                {"text": message.get("content")},
            ]
        message.update({field: _joined_blocks(parts) for field, parts in self._blocks.items()})
        message.update(self._signatures, tool_calls=self._calls.as_tool_calls())
        choice = {"message": message, "finish_reason": self._finish_reason}
        reply = self._reply_of({**self._completion, "choices": [choice]})
        reply.first_token_at = self._first_token_at
        if self._calls.is_write_in_doubt(
            may_be_cut_off=len(self._calls.all) > self._calls_at_finish
        ):
            reply.cut_short = reply.cut_short or "the fragments of the calls do not add up"
        return reply

    def whole(self, response: Json) -> Reply:
        self._completion, choices = response, response.get("choices")
        choice = choices[0] if choices and isinstance(choices, list) else {}
        self._raise_if_failed(response, choice if isinstance(choice, dict) else {})
        reply = self._reply_of(response)
        if reply.items and reply.items[0].get("summary"):
            self._request.on_reasoning(reply.items[0]["summary"][0]["text"])
        text = text_of(reply.items)
        if text:
            self._request.on_text(text)
        return reply

    def _read(self, chunk: Json) -> None:
        choices, usage, chunk_id = chunk.get("choices"), chunk.get("usage"), chunk.get("id")
        if usage:
            self._completion["usage"] = usage  # It can repeat, and the last is the total.
        if not self._id:  # Azure's first chunk has an empty one.
            self._id = chunk_id
            self._completion.update({name: chunk.get(name) for name in ("id", *SERVED_BY)})
        elif chunk_id == self._id:
            self._has_steady_id = True  # Some servers give each chunk a new one.
        elif self._has_steady_id and chunk_id and self._calls.all and _says_more(choices):
            # A gateway that starts again would have us run the calls of both attempts.
            raise BrokenStream("the stream began a second response")
        if not choices:
            self._raise_if_failed(chunk, {})
            self.ended = bool(usage and self._finish_reason)
            return
        for choice in choices:  # Some gateways put the text and the calls in separate choices.
            delta, reason = choice.get("delta"), choice.get("finish_reason")
            if delta:
                self._add(delta)
            if reason or "error" in chunk or "error" in choice:
                self._raise_if_failed(chunk, choice)
            # A later `stop` does not undo an earlier `length` or `content_filter`.
            if reason and reason != "null" and not why_cut_short(self._finish_reason):
                self._finish_reason, self._calls_at_finish = reason, len(self._calls.all)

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
        # Most deltas hold only text or only fragments, and skip the search for anything else.
        if len(delta) > 1 or not (fragments or type(content) is str):
            content = self._add_reasoning_and_refusal(delta)
        if content:
            self._texts["content"].append(content)
            self._request.on_text(content)
            if self._request.on_piece:
                self._request.on_piece(self, None, content)
        for fragment in fragments or ():
            self._calls.add(fragment)

    def _add_reasoning_and_refusal(self, delta: Json) -> str:
        """Returns the text of the delta's content, without any reasoning that is in it."""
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
            elif field in REASONING_BLOCKS:
                self._blocks[field] += map(dict, value)
            elif field in SIGNATURES:
                self._signatures[field] = value
        thought = thinking or reasoning_text(delta)
        if thought:
            self._request.on_reasoning(thought)
        return text

    def _raise_if_failed(self, event: Json, choice: Json) -> None:
        error, reason = event.get("error") or choice.get("error"), choice.get("finish_reason")
        if event.get("object") == "error":  # vLLM and Mistral do not nest an error's fields.
            error = event
        if not error and reason in FAILED:
            error = {"code": "server_error", "message": f"the response finished with {reason!r}"}
        if error:
            raise ResponseFailed(error, {**event, "usage": usage_of(self._completion.get("usage"))})


def _says_more(choices: Any) -> bool:
    deltas = (choice.get("delta") or {} for choice in choices or ())
    return any(delta.get("content") or delta.get("tool_calls") for delta in deltas)


def _joined_blocks(fragments: list[Json]) -> list[Json]:
    """A block of reasoning comes in pieces, with its signature last. Encrypted ones come whole."""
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
            if key in ("text", "summary", "thinking") and isinstance(value, str):
                texts[key].append(value)
            elif value or key not in block:
                block[key] = value
    return [{**block, **{k: "".join(v) for k, v in texts.items()}} for block, texts in blocks]
