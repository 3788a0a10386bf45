"""A lane takes the frames that name it, and queues those that belong to its current response.

The socket calls `deliver`, which never waits, and the run's task calls `receive`. A lane whose
run was cancelled goes on following the response, so that it knows when it is free again.

Most frames are tokens of text, and waking the run's task for each would cost more than reading it.
So while that task has nothing to do but wait, the lane has text read as soon as it arrives.
"""

import asyncio
from collections.abc import Callable

from ..._types.json import Json, canonical
from ..._types.reply import Reply, text_of
from ..failures import BrokenStream, TooLarge
from ..responses.stream import PROSE, TERMINAL

_MAX_UNREAD = 32_768
_MAX_RESPONSES = 512
"""A lane remembers the id of each response, so it is replaced after this many."""
_SUCCESS = ("response.completed", "response.incomplete")

ReadText = Callable[[Json], bool]
"""Reads an event of text or reasoning. Returns False if the run's listener has fallen behind."""


class Unattributed(ConnectionError):
    """A frame arrived that may or may not be about this request."""


class _Wait:
    """A run's wait for its next events. Text that is read meanwhile puts off its timeout."""

    def __init__(
        self, timeout: float | None, on_timeout: Callable[[], None], read_text: ReadText
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.over: asyncio.Future[None] = self._loop.create_future()
        self._timeout, self._on_timeout, self._read_text = timeout, on_timeout, read_text
        self._heard_at = self._loop.time()
        self._timer = self._set_timer()

    def read(self, event: Json) -> None:
        self._heard_at = self._loop.time()
        try:
            if not self._read_text(event):
                self.end()
        except Exception as error:  # It is the run's, and must not fail the socket.
            self.over.set_exception(error)

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self.over.done():
            self.over.set_result(None)

    def _set_timer(self) -> asyncio.TimerHandle | None:
        if not self._timeout:
            return None
        return self._loop.call_at(self._heard_at + self._timeout, self._expire, self._heard_at)

    def _expire(self, heard_at: float) -> None:
        if heard_at == self._heard_at:
            self._on_timeout()
        else:
            self._timer = self._set_timer()


class Lane:
    """Carries one response at a time, for the run that holds it."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.is_held = False
        self.is_trusted = True
        self.is_shared = False
        """An earlier run has held it."""
        self.is_answering = False
        """A request has been sent, and its last frame has not arrived."""
        self.has_begun = False
        """The server has begun to answer the latest request."""
        self._is_reused = False
        self._response_ids: set[str] = set()
        self._response_id: str | None = None
        self._previous_id: object = None
        self._item_ids: set[object] = set()
        self._unlisted_calls: set[str] = set()
        self._ended: Json = {}
        """The response as its last event gave it."""
        self.max_bytes = self._bytes = 0
        self._events: list[Json] = []
        self._failure: Exception | None = None
        self._wait: _Wait | None = None

    def expect(self, previous_id: object, max_bytes: int) -> None:
        """Get ready for the response to a request with this `previous_response_id`."""
        self.is_answering, self.has_begun = True, False
        self._is_reused = bool(self._response_ids)
        self._response_id, self._previous_id, self._item_ids = None, previous_id, set()
        self.max_bytes, self._bytes = max_bytes, 0

    async def receive(self, timeout: float | None, read_text: ReadText) -> list[Json]:
        """Return the events that have arrived. A failure is raised once they have been read.

        It returns none if `read_text` has found the listener behind.
        """
        if not (self._events or self._failure):
            self._wait = _Wait(timeout, self._time_out, read_text)
            try:
                await self._wait.over
            finally:
                self._wait.end()
                self._wait = None
        if not self._events and self._failure:
            raise self._failure
        events, self._events = self._events, []
        return events

    def confirm(self, reply: Reply) -> None:
        """Check a reply against its last event, which alone ties the items to the response's id."""
        listed = self._listed_items()
        if reply.items == listed and not reply.cut_short:
            return
        if not (listed or self.is_shared):
            self._refuse_repeats(reply)
            return  # some servers never list the items, so their lanes are not passed on
        if _substance(reply) != _substance(Reply.of(self._ended, listed)):
            self.is_trusted = False
            if self._is_reused:
                raise BrokenStream("the response's last event disagrees with those before it")

    def can_be_passed_on(self) -> bool:
        """Whether another run may have this lane, once it is free."""
        is_checkable = bool(self._listed_items()) or not self._response_ids
        return self.is_trusted and is_checkable and len(self._response_ids) < _MAX_RESPONSES

    def hold(self) -> None:
        self.is_held, self.is_shared = True, bool(self._response_ids)

    def release(self) -> None:
        self.is_held, self._events, self._failure = False, [], None

    def deliver(self, event: Json, size: int) -> None:
        """Take a frame of `size` bytes that arrived while a request was being answered."""
        if self.has_begun and "item_id" in event:  # a delta, as most frames are
            if not self.is_shared or event["item_id"] in self._item_ids:
                self._queue(event, size)
        elif self.has_begun and "item" in event:
            item = _object(event, "item")
            self._item_ids.update((item.get("id"), item.get("call_id")))
            self._queue(event, size)
        else:
            self._follow_response(event, size)

    def distrust(self, error: Exception) -> None:
        """Fail the request, and never carry another."""
        self.is_trusted = False
        self._fail(error)

    def _follow_response(self, event: Json, size: int) -> None:
        """Take a frame that may begin or end the response."""
        kind, response = str(event.get("type")), _object(event, "response")
        response_id = str(response.get("id") or "")
        if self._is_reused and not self._admit(kind, response_id, response):
            return
        self._queue(event, size)
        self.has_begun = self.has_begun or kind.startswith("response.")
        if kind == "response.created" and response_id:
            self._response_id = self._response_id or response_id
            self._response_ids.add(response_id)
        elif kind in TERMINAL or kind == "error" or event.get("error"):
            self.is_answering = False
            self._ended = {"status": kind.removeprefix("response."), **response}
            has_failed = response.get("error") or response.get("status") == "failed"
            if kind not in _SUCCESS or has_failed or response_id != self._response_id:
                self.is_trusted = False

    def _admit(self, kind: str, response_id: str, response: Json) -> bool:
        """Whether to take a frame on a reused lane. One that casts doubt fails the request."""
        known = self._response_ids
        if self.has_begun:
            is_doubtful = response_id != self._response_id and bool(response_id or kind in _SUCCESS)
        elif kind == "response.created":
            previous_id = str(response.get("previous_response_id"))
            follows_another = previous_id in known and previous_id != self._previous_id
            is_doubtful = not response_id or response_id in known or follows_another
        elif kind in TERMINAL and response_id not in known:
            is_doubtful = True
        else:  # before `response.created`, any other `response.` event is left from an old one
            return not kind.startswith("response.")
        if is_doubtful:
            self.distrust(Unattributed("the server mixed up the frames of two responses"))
        return not is_doubtful

    def _refuse_repeats(self, reply: Reply) -> None:
        """With no list to check against, an old call is known by being the very same, ids too."""
        calls = {canonical(item) for item in reply.calls()}
        if calls & self._unlisted_calls:
            self.is_trusted = False
            raise BrokenStream("the response repeats a call of an earlier one")
        self._unlisted_calls |= calls

    def _listed_items(self) -> list[Json]:
        output = self._ended.get("output")
        return output if isinstance(output, list) else []

    def _queue(self, event: Json, size: int) -> None:
        self._bytes += size
        if self._bytes > self.max_bytes:
            self.distrust(TooLarge(self.max_bytes))
        elif self._wait and not self._wait.over.done() and event.get("type") in PROSE:
            self._wait.read(event)
        elif self.is_held and not self._failure:
            if len(self._events) < _MAX_UNREAD or self._wait:
                self._events.append(event)
                if len(self._events) == 1:
                    self._wake()
            else:
                self._events = []
                self._fail(BufferError(f"the listener fell {_MAX_UNREAD:,} events behind"))

    def _time_out(self) -> None:
        if not self._events:
            self.distrust(TimeoutError("the server sent nothing within the client's read timeout"))

    def _fail(self, error: Exception) -> None:
        if self.is_held and not self._failure:
            self._failure = error
            self._wake()

    def _wake(self) -> None:
        if self._wait:
            self._wait.end()


def _object(event: Json, name: str) -> Json:
    value = event.get(name)
    return value if isinstance(value, dict) else {}


def _substance(reply: Reply) -> object:
    """What a reply says, without the ids and annotations that servers vary between events."""
    fields = ("type", "name", "arguments", "input", "summary")
    return reply.cut_short, [(text_of([item]), *map(item.get, fields)) for item in reply.items]
