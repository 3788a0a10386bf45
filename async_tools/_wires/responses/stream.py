"""Read a Responses stream, without I/O: events go in, and text, calls and a reply come out.

A read may start as soon as its arguments are whole, before the response ends. The reader reports
such calls as it finds them, up to the first write, since a later read must see what that wrote.
An early report is only a guess: the engine checks it against the reply, which is made from all
the events once the last has come.
"""

import time
from collections.abc import Callable, Container
from typing import Any

from ..._types.json import Json
from ..._types.limits import Limits
from ..._types.reply import Reply, text_of
from ..failures import BrokenStream, ResponseFailed
from ..wire import OnPiece, Request
from .items import TEXT_FIELD, Draft, Drafts, require_item

TERMINAL = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ARGUMENTS_DONE = ("response.function_call_arguments.done", "response.custom_tool_call_input.done")
_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
PROSE = (*_TEXT, *_REASONING)
"""Events whose reading starts no call and ends nothing."""


class StreamReader:
    """Collects a response's items, and reports each call that could start before it ends."""

    patience = 0.0
    """Nothing follows the event that makes the answer whole."""

    def __init__(
        self,
        limits: Limits,
        writes: Container[str],
        on_call: Callable[[int, Json], None],
        on_text: Callable[[str], None],
        on_reasoning: Callable[[str], None] = lambda text: None,
        custom: Container[str] = (),
        is_streaming: bool = True,
        on_piece: OnPiece | None = None,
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
        self._on_piece = on_piece if is_streaming else None
        self._is_streaming = is_streaming
        """A socket sends events even for `stream=False`. Then nothing is reported until the end."""
        self._drafts = Drafts()
        self._call_count = 0
        self._may_start_early = is_streaming
        self._has_sent_text = self._has_sent_reasoning = False
        self._first_token_at: float | None = None
        self._previous_event: Json = {}
        self._response: Json = {}

    @classmethod
    def of(cls, request: Request) -> "StreamReader":
        callbacks = request.on_call, request.on_text, request.on_reasoning
        options = request.custom, request.stream, request.on_piece
        return cls(request.limits, request.writes, *callbacks, *options)

    def read_all(self, events: list[Json]) -> None:
        """Read events that arrived together. Any after the response's last are ignored."""
        if events and events[-1].get("type") == "response.completed":
            self._may_start_early = False  # The whole reply is here, so nothing would be gained.
        elif len(events) > 1 and events[-2].get("type") == "error":
            # Reading stops at the error, but the `response.failed` after it says what it cost.
            events[-2].setdefault("usage", _response_of(events[-1]).get("usage"))
        for event in events:
            if not self.ended:
                self.read(event)

    def read(self, event: Json) -> None:
        if event == self._previous_event and event.get("sequence_number"):
            return
        self._previous_event = event
        kind, delta = event.get("type"), event.get("delta")
        if not self._first_token_at and "delta" in event and self._is_streaming:
            self._first_token_at = time.perf_counter()
        if kind in _ARGUMENTS:
            self._add_delta(self._draft_of(event), delta)
        elif kind in _TEXT:
            if self._is_streaming and delta and isinstance(delta, str):
                self._has_sent_text = True
                self._on_text(delta)
                if self._on_piece and self._is_of_the_answer(event):
                    self._on_piece(self, None, delta)
        elif kind == "response.output_item.added":
            self._find_or_add(event, is_done=False)
        elif kind == "response.output_item.done":
            draft, item = self._find_or_add(event, is_done=True), event["item"]
            draft.finished.append(item)
            if draft.early_index is not None and item.get("status") != "incomplete":
                self._start_early(draft, item.get(TEXT_FIELD[item["type"]]))
        elif kind in _ARGUMENTS_DONE:
            call, text = self._draft_of(event), event.get("arguments", event.get("input"))
            if call:
                call.whole_texts.append(text)
                self._start_early(call, text)
        elif kind in _REASONING:
            if self._is_streaming and delta and isinstance(delta, str):
                self._has_sent_reasoning = True
                self._on_reasoning(delta)
        elif kind in TERMINAL:
            self.ended = True
            self._response = {"status": kind.removeprefix("response."), **_response_of(event)}
        elif kind == "response.created":
            # A gateway that starts again would have us run the calls of both attempts.
            begun, self._response = self._response, _response_of(event)
            if begun and self._drafts.all and begun.get("id") != self._response.get("id"):
                raise BrokenStream("the stream began a second response")
        elif kind == "error" or event.get("error"):
            raise ResponseFailed(event.get("error") or event, event)

    def reply(self) -> Reply:
        if not self.ended:
            raise BrokenStream("the stream ended before the response did")
        response = _unless_failed(self._response)
        output = response["output"] if isinstance(response.get("output"), list) else []
        drafts = self._drafts.merged_with(output)
        items = [draft.final_item(self._writes) for draft in drafts if draft.finished]
        as_sent = output or [item for draft in drafts for item in draft.finished]
        self.is_verbatim = items == as_sent or _comparable(items) == _comparable(as_sent)
        reply = self._reply_of(response, items)
        if any(not draft.finished and self._is_call(draft.added) for draft in drafts):
            reply.cut_short = reply.cut_short or "the stream began a call and never finished it"
        return reply

    def whole(self, response: Json) -> Reply:
        if not isinstance(_unless_failed(response).get("output"), list):
            raise ResponseFailed("the server's answer is not a response: it has no output")
        return self._reply_of(response, [require_item(item) for item in response["output"]])

    def _reply_of(self, response: Json, items: list[Json]) -> Reply:
        reply = Reply.of(response, items)
        reply.first_token_at = self._first_token_at
        reasoning = "" if self._has_sent_reasoning else _reasoning_of(reply.items)
        text = "" if self._has_sent_text else text_of(reply.items)
        if reasoning:
            self._on_reasoning(reasoning)
        if text:
            self._on_text(text)
        return reply

    def _is_call(self, item: Json) -> bool:
        if item["type"] == "custom_tool_call":
            return str(item.get("name")) in self._custom
        return bool(item["type"] == "function_call")

    def _is_of_the_answer(self, event: Json) -> bool:
        draft = self._draft_of(event)
        is_commentary = draft is not None and draft.added.get("phase") == "commentary"
        return event["type"] == "response.output_text.delta" and not is_commentary

    def _draft_of(self, event: Json) -> Draft | None:
        key = event.get("output_index")
        if type(key) is not int:
            key = event.get("item_id")
            key = key if isinstance(key, str) else None
        return self._drafts.by_key.get(key)

    def _find_or_add(self, event: Json, *, is_done: bool) -> Draft:
        item, index = require_item(event.get("item")), event.get("output_index")
        index = index if type(index) is int else None
        draft = self._drafts.find(index, item, is_done=is_done)
        if draft:
            return draft
        draft = self._drafts.add(index, item)
        if self._is_call(item):
            is_write = str(item.get("name")) in self._writes
            if is_write or self._call_count >= self._limits.max_calls:
                self._may_start_early = False
            if self._may_start_early:
                draft.early_index = self._call_count
            self._call_count += 1
        return draft

    def _add_delta(self, draft: Draft | None, delta: object) -> None:
        if draft is None or draft.finished or not isinstance(delta, str):
            return
        draft.deltas.pieces.append(delta)
        draft.length += len(delta)
        if self._on_piece:
            self._on_piece(draft, str(draft.added.get("name")), delta)
        if (
            "}" in delta
            and draft.early_index is not None
            and draft.length <= self._limits.max_argument_bytes
            and draft.added["type"] == "function_call"
        ):
            self._start_early(draft, draft.deltas.text_if_closed())

    def _start_early(self, draft: Draft, text: object) -> None:
        if text and draft.early_index is not None:
            index, draft.early_index = draft.early_index, None
            self._on_call(index, {**draft.added, TEXT_FIELD[draft.added["type"]]: text})


def _response_of(event: Json) -> Json:
    response = event.get("response")
    return response if isinstance(response, dict) else {}


def _unless_failed(response: Json) -> Json:
    if response.get("status") == "failed" or response.get("error"):
        raise ResponseFailed(response.get("error"), response)
    return response


def _comparable(items: list[Json]) -> list[Json]:
    """The same reasoning is encrypted differently in each event, so that part is left out."""
    return [{**item, "encrypted_content": None} for item in items]


def _reasoning_of(items: list[Json]) -> str:
    parts: list[Any] = []
    for item in items:
        if item["type"] == "reasoning":
            for given in (item.get("summary"), item.get("content")):
                parts += given if isinstance(given, list) else ()
    return "".join(str(part.get("text") or "") for part in parts if isinstance(part, dict))
