"""Read a streamed response, without I/O: bytes to events, and events to items."""

import re
from collections.abc import Callable, Container
from typing import Any

from .._base.json import Json, loads
from .._base.limits import Limits
from .._base.reply import Reply

_STRUCTURE = re.compile(r'\\.|["{}]', re.DOTALL)
_TERMINAL = ("response.completed", "response.incomplete", "response.failed")


class ResponseFailed(Exception):
    """The server said that it failed, or broke off. `body` is its error object, if any."""

    def __init__(self, body: Any) -> None:
        self.body = body if isinstance(body, dict) else {"message": body}
        super().__init__(self.body.get("message") or "the response failed")


class EventDecoder:
    """Server-sent events, a chunk at a time: the SDK's decoder builds a model for each."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Json]:
        lines, newline, rest = chunk.rpartition(b"\n")
        if not newline:
            self._unfinished_line.append(rest)
            return []
        lines = b"".join((*self._unfinished_line, lines, newline))
        self._unfinished_line = [rest]
        events, data = [], self._data
        for line in lines.splitlines():
            if line[:5] == b"data:":
                data.append(line[5:])
            elif not line and data:
                payload = b"\n".join(data)
                data.clear()
                if payload.strip() not in (b"", b"[DONE]"):
                    events.append(loads(payload))
        return events


class _Draft:
    """A call that the model is still writing. Each character is scanned once."""

    __slots__ = ("_depth", "_in_string", "_room", "_scanned", "_unscanned", "index", "item")

    def __init__(self, index: int, item: Json, max_length: int) -> None:
        self.index = index
        self.item = item
        self._room = max_length
        self._scanned: list[str] = []
        self._unscanned: list[str] = []
        self._depth = 0
        self._in_string = False

    def add(self, delta: str) -> str | None:
        """The arguments, once this delta closes their object."""
        self._room -= len(delta)
        if self._room < 0:
            return None
        if "}" not in delta:
            self._unscanned.append(delta)
            return None
        # Stopping at a brace means that no escape is ever cut in two.
        head, brace, tail = delta.rpartition("}")
        text = "".join((*self._unscanned, head, brace))
        self._scanned.append(text)
        self._unscanned = [tail]
        for token in _STRUCTURE.findall(text):
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if token == "{" else -1
        return None if self._depth else "".join((*self._scanned, tail))


class StreamReader:
    """Collects a response's items, and reports each call that could start before it ends."""

    def __init__(
        self,
        limits: Limits,
        writes: Container[str],
        on_call: Callable[[int, Json], None],
        on_text: Callable[[str], None],
    ) -> None:
        self._limits = limits
        self._writes = writes
        self._on_call = on_call
        self._on_text = on_text
        self._announced = 0
        self._finished_calls = 0
        self._past_a_write = False
        self._drafts: dict[object, _Draft | None] = {}
        self._finished: list[tuple[int, Json]] = []
        self._response: Json | None = None

    def read(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.function_call_arguments.delta":
            key = event.get("output_index", event.get("item_id"))
            draft = self._drafts.get(key)
            if draft and (arguments := draft.add(event.get("delta") or "")):
                self._report(key, arguments)
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            self._on_text(event.get("delta") or "")
        elif kind == "response.output_item.added":
            if event["item"].get("type") == "function_call":
                self._announce(_key(event), event["item"])
        elif kind == "response.function_call_arguments.done":
            self._report(event.get("output_index", event.get("item_id")), event.get("arguments"))
        elif kind == "response.output_item.done":
            self._finish(event)
        elif kind in _TERMINAL:
            self._response = {"status": kind.removeprefix("response."), **event["response"]}
        elif kind == "error" or event.get("error"):
            raise ResponseFailed(event.get("error") or event)

    def reply(self) -> Reply:
        if self._response is None:
            raise ResponseFailed("the stream ended before the response did")
        # The terminal event's output can be empty or carry other ids, so it comes second.
        items = [item for _, item in sorted(self._finished, key=lambda pair: pair[0])]
        if len(self._response.get("output") or ()) > len(items):
            items = self._response["output"]
        reply = reply_from(self._response, items)
        if len(reply.calls()) < self._announced:
            reply.cut_short = reply.cut_short or "the stream began a call and never finished it"
        return reply

    def _announce(self, key: object, item: Json) -> None:
        self._past_a_write = self._past_a_write or item.get("name") in self._writes
        is_early = not self._past_a_write and self._announced < self._limits.max_calls
        max_length = self._limits.max_argument_bytes
        self._drafts[key] = _Draft(self._announced, item, max_length) if is_early else None
        self._announced += 1

    def _finish(self, event: Json) -> None:
        item = event["item"]
        self._finished.append((event.get("output_index") or 0, item))
        if item.get("type") != "function_call":
            return
        self._finished_calls += 1
        if self._finished_calls > self._announced:
            self._announce(_key(event), item)
        if item.get("status") != "incomplete":
            self._report(_key(event), item.get("arguments"))

    def _report(self, key: object, arguments: object) -> None:
        if arguments and (draft := self._drafts.get(key)):
            self._drafts[key] = None
            self._on_call(draft.index, {**draft.item, "arguments": arguments})


def _key(event: Json) -> object:
    # llama.cpp sends neither an index nor an id; its deltas name the call_id.
    return event.get("output_index", event["item"].get("id") or event["item"].get("call_id"))


def reply_from(response: Json, items: Any) -> Reply:
    if response.get("status") == "failed" or response.get("error"):
        raise ResponseFailed(response.get("error"))
    if not isinstance(items, list):
        raise ResponseFailed("the server's answer is not a response: it has no output")
    return Reply.of(response, items)
