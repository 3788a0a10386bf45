"""Read a Responses stream, without I/O: events in; text, early calls and a reply out."""

import time
from collections.abc import Callable, Container
from typing import Any

from ..._types.json import Json
from ..._types.limits import Limits
from ..._types.reply import Reply, text_of
from ..failures import BrokenStream, ResponseFailed
from ..wire import Request
from .drafts import TEXT_FIELD, Draft
from .items import Items, checked

TERMINAL = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ARGUMENTS_DONE = ("response.function_call_arguments.done", "response.custom_tool_call_input.done")
_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class StreamReader:
    """Collects a response's items, and reports each call that could start before it ends."""

    def __init__(
        self,
        limits: Limits,
        writes: Container[str],
        on_call: Callable[[int, Json], None],
        on_text: Callable[[str], None],
        on_reasoning: Callable[[str], None] = lambda text: None,
        custom: Container[str] = (),
        live: bool = True,
    ) -> None:
        self.ended = False
        self.is_verbatim = True
        """The reply's items are the server's own, with nothing mended."""
        self._limits = limits
        self._writes = writes
        self._custom = custom
        self._on_call = on_call
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self._live = live
        self._items = Items()
        self._calls = 0
        self._may_start_early = live
        self._told_text = self._told_reasoning = False
        self._first_token_at: float | None = None
        self._previous: Json = {}
        self._response: Json = {}

    @classmethod
    def of(cls, request: Request) -> "StreamReader":
        callbacks = request.on_call, request.on_text, request.on_reasoning
        return cls(request.limits, request.writes, *callbacks, request.custom, request.stream)

    def read_all(self, events: list[Json]) -> None:
        """Events that arrived together. With the last among them, no call gains by a head start."""
        if events and events[-1].get("type") == "response.completed":
            self._may_start_early = False
        elif len(events) > 1 and events[-2].get("type") == "error":  # the last may say what it cost
            events[-2].setdefault("usage", _response_of(events[-1]).get("usage"))
        for event in events:
            if not self.ended:
                self.read(event)

    def read(self, event: Json) -> None:
        if event == self._previous and event.get("sequence_number"):
            return
        self._previous = event
        kind = event.get("type")
        if not self._first_token_at and "delta" in event and self._live:
            self._first_token_at = time.perf_counter()
        if kind in _ARGUMENTS:
            self._write(self._draft_of(event), event.get("delta"))
        elif kind in _TEXT:
            if self._live and (delta := event.get("delta")) and isinstance(delta, str):
                self._told_text = True
                self._on_text(delta)
        elif kind == "response.output_item.added":
            self._find(event, is_done=False)
        elif kind == "response.output_item.done":
            draft, item = self._find(event, is_done=True), event["item"]
            draft.finished.append(item)
            if draft.early is not None and item.get("status") != "incomplete":
                self._report(draft, item.get(TEXT_FIELD[item["type"]]))
        elif kind in _ARGUMENTS_DONE:
            if call := self._draft_of(event):
                call.whole.append(text := event.get("arguments", event.get("input")))
                self._report(call, text)
        elif kind in _REASONING:
            if self._live and (delta := event.get("delta")) and isinstance(delta, str):
                self._told_reasoning = True
                self._on_reasoning(delta)
        elif kind in TERMINAL:
            self.ended = True
            self._response = {"status": kind.removeprefix("response."), **_response_of(event)}
        elif kind == "response.created":
            # A gateway that starts again would have us run the calls of both attempts.
            begun, self._response = self._response, _response_of(event)
            if begun and self._items.drafts and begun.get("id") != self._response.get("id"):
                raise BrokenStream("the stream began a second response")
        elif kind == "error" or event.get("error"):
            raise ResponseFailed(event.get("error") or event, event)

    def reply(self) -> Reply:
        if not self.ended:
            raise BrokenStream("the stream ended before the response did")
        response = _unless_failed(self._response)
        output = response["output"] if isinstance(response.get("output"), list) else []
        drafts = self._items.with_output(output)
        items = [draft.settle(self._writes) for draft in drafts if draft.finished]
        kept = output or [item for draft in drafts for item in draft.finished]
        self.is_verbatim = items == kept or _gist(items) == _gist(kept)
        reply = self._reply_of(response, items)
        if any(not draft.finished and self._is_call(draft.added) for draft in drafts):
            reply.cut_short = reply.cut_short or "the stream began a call and never finished it"
        return reply

    def whole(self, response: Json) -> Reply:
        if not isinstance(_unless_failed(response).get("output"), list):
            raise ResponseFailed("the server's answer is not a response: it has no output")
        return self._reply_of(response, [checked(item) for item in response["output"]])

    def _reply_of(self, response: Json, items: list[Json]) -> Reply:
        reply = Reply.of(response, items)
        reply.first_token_at = self._first_token_at
        if not self._told_reasoning and (text := _reasoning_of(reply.items)):
            self._on_reasoning(text)
        if not self._told_text and (text := text_of(reply.items)):
            self._on_text(text)
        return reply

    def _is_call(self, item: Json) -> bool:
        if item["type"] == "custom_tool_call":
            return str(item.get("name")) in self._custom
        return bool(item["type"] == "function_call")

    def _draft_of(self, event: Json) -> Draft | None:
        key = event.get("output_index")
        if type(key) is not int:
            key = event.get("item_id")
            key = key if isinstance(key, str) else None
        return self._items.at.get(key)

    def _find(self, event: Json, *, is_done: bool) -> Draft:
        item, index = checked(event.get("item")), event.get("output_index")
        index = index if type(index) is int else None
        if draft := self._items.find(index, item, is_done=is_done):
            return draft
        draft = self._items.add(index, item)
        if self._is_call(item):
            if str(item.get("name")) in self._writes or self._calls >= self._limits.max_calls:
                self._may_start_early = False
            if self._may_start_early:
                draft.early, draft.room = self._calls, self._limits.max_argument_bytes
            self._calls += 1
        return draft

    def _write(self, draft: Draft | None, delta: object) -> None:
        if draft is None or draft.finished or not isinstance(delta, str):
            return
        draft.deltas.append(delta)
        draft.room -= len(delta)
        is_watched = "}" in delta and draft.early is not None and draft.room >= 0
        if is_watched and draft.added["type"] == "function_call":
            self._report(draft, draft.closed_arguments())

    def _report(self, draft: Draft, text: object) -> None:
        if text and (index := draft.early) is not None:
            draft.early = None
            self._on_call(index, {**draft.added, TEXT_FIELD[draft.added["type"]]: text})


def _response_of(event: Json) -> Json:
    response = event.get("response")
    return response if isinstance(response, dict) else {}


def _unless_failed(response: Json) -> Json:
    if response.get("status") == "failed" or response.get("error"):
        raise ResponseFailed(response.get("error"), response)
    return response


def _gist(items: list[Json]) -> list[Json]:
    """Reasoning is encrypted afresh for each event."""
    return [{**item, "encrypted_content": None} for item in items]


def _reasoning_of(items: list[Json]) -> str:
    parts: list[Any] = []
    for item in items:
        if item["type"] == "reasoning":
            parts += (*(item.get("summary") or ()), *(item.get("content") or ()))
    return "".join(str(part.get("text") or "") for part in parts if isinstance(part, dict))
