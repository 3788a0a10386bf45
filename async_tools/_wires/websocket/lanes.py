"""A socket's lane: the events of one response, between the socket's task and a run's."""

import asyncio
from typing import TYPE_CHECKING

from ..._types.json import Json
from ..failures import TooLarge
from ..responses.stream import TERMINAL

if TYPE_CHECKING:
    from .sockets import Socket

_MAX_UNREAD = 32_768


class Lane:
    """Carries one response at a time. It is free once both its run and the server are done."""

    def __init__(self, socket: "Socket", name: str | None) -> None:
        self.socket = socket
        self.name = name
        self.is_held = False
        self.is_answering = False
        self.begun = False
        self._events: list[Json] = []
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self.limit = self._size = 0
        self._response_id: object = None

    async def send(self, frame: bytes, limit: int) -> None:
        self.is_answering, self.begun, self.limit, self._size = True, False, limit, 0
        await self.socket.connection.send_raw(frame.decode())  # bytes would be a binary frame

    async def receive(self, timeout: float | None) -> list[Json]:
        """All the events that have arrived, and after them any failure."""
        if not (self._events or self._failure):
            loop = self.socket.loop
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout, self._time_out) if timeout else None
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer:
                    timer.cancel()
        if not self._events and self._failure:
            raise self._failure
        events, self._events = self._events, []
        return events

    def release(self) -> None:
        self.is_held, self._events, self._failure = False, [], None
        self.socket.review(self)

    def deliver(self, event: Json, size: int) -> None:
        kind = event.get("type")
        if not self.is_answering or (not self.begun and self._is_stale(kind, event)):
            return
        self._size += size
        if self._size > self.limit:
            self.fail(TooLarge(self.limit))
            self.socket.retire()  # no event stops a response, and this one may have no end
        elif self.is_held and not self._failure:
            if len(self._events) < _MAX_UNREAD or self._waiter:
                self._events.append(event)
                self._wake()
            else:
                self._events = []
                self.fail(BufferError(f"the listener fell {_MAX_UNREAD:,} events behind"))
        if kind in TERMINAL or kind == "error":
            self.is_answering = False
            if kind in ("error", "response.failed"):
                # A failure may end in a second frame, which the next request would take as its own.
                self.socket.rename(self)
            self.socket.review(self)

    def fail(self, error: Exception) -> None:
        if self.is_held and self.is_answering and not self._failure:
            self._failure = error
            self._wake()

    def _is_stale(self, kind: object, event: Json) -> bool:
        """Until a response is created, events can only be repeats from the lane's last one."""
        if not str(kind).startswith("response."):
            return False
        response = event.get("response")
        response_id = response.get("id") if isinstance(response, dict) else None
        if kind == "response.created":
            self._response_id = response_id
        elif self._response_id and response_id in (None, self._response_id):
            return True
        self.begun = self.socket.has_served = True
        return False

    def _time_out(self) -> None:
        self.fail(TimeoutError("the server sent nothing within the client's read timeout"))
        self.socket.retire()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
