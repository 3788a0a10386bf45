"""Server-sent events: how one is spelled, and how a stream of them reaches one client.

Whoever has an event writes it straight to ASGI's `send`, with no queue or task in between. The
server makes `send` wait once its buffer is full, so a slow reader slows the writer. A write sets no
timer, and only notes the time. One watchdog a stream reads that note: it pings a stream that is
idle, and gives up on a reader who has stopped taking what is sent.
"""

from collections.abc import Mapping

import anyio.lowlevel
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.types import Message, Send

from .._seams import Log
from .._types.json import Json
from .._types.tasks import loop_clock
from ._task_scope import TaskScope, light_scopes

_PING_SECONDS = 15
_STALL_SECONDS = 30
_BURST_SECONDS = 0.001
_WRITES_A_TURN = 4
"""`send` seldom waits, so a burst of writes must give the server turns to see a client leave.
asyncio logs a warning from the fifth write to a connection that is lost."""

_HEADERS = {
    "Cache-Control": "no-store",
    "Connection": "keep-alive",
    "Content-Type": "text/event-stream; charset=utf-8",
    "X-Accel-Buffering": "no",  # Otherwise nginx holds the events back.
}
# JSON allows these raw, but clients that use `str.splitlines` would break an event at them.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def stream_event(name: str | None, data: Json) -> bytes:
    line = to_json(data, inf_nan_mode="null")
    if not line.isascii():
        for raw, escaped in _LINE_BREAKS:
            line = line.replace(raw, escaped)
    if name is None:
        return b"data: %b\n\n" % line
    return b"event: %b\ndata: %b\n\n" % (name.encode(), line)


class EventStream:
    """One response. It has one writer at a time, and `watch` runs beside that writer."""

    def __init__(self, send: Send, headers: Mapping[str, str]) -> None:
        self.has_begun = False
        """Until the first write, the request can still be given another response."""
        self._send = send
        self._headers = Headers({**headers, **_HEADERS}).raw
        self._now = loop_clock()
        self._active_at = self._now()
        self._burst = 0
        self._new_scope = light_scopes()
        self._sending: TaskScope | anyio.CancelScope | None = None
        self._ping_sent: anyio.Event | None = None
        self._watching = anyio.CancelScope()
        self._failure: Exception | None = None

    async def write(self, events: bytes, *, is_last: bool = False) -> None:
        """Waits for a slow reader. It raises nothing, and does nothing once the reader is lost."""
        if self._ping_sent:
            await self._ping_sent.wait()
        if not self.has_begun:
            self.has_begun = True
            await self._put(
                {"type": "http.response.start", "status": 200, "headers": self._headers}
            )
        await self._put({"type": "http.response.body", "body": events, "more_body": not is_last})

    async def watch(self) -> None:
        """Returns when the reader is lost, and raises what `send` raised if that is the reason."""
        try:
            with self._watching:
                await self._ping_until_stalled()
        finally:
            self._watching.cancel()
            if self._sending:  # The writer may be shielded from its caller's cancellation.
                self._sending.cancel()
        if self._failure and not isinstance(self._failure, OSError):  # ASGI's word for "it left"
            raise self._failure

    async def _ping_until_stalled(self) -> None:
        # A write may begin or end during a sleep, and then the other limit applies.
        longest_sleep = min(_PING_SECONDS, _STALL_SECONDS)
        while True:
            patience = _STALL_SECONDS if self._sending else _PING_SECONDS
            left = self._active_at + patience - self._now()
            if not self.has_begun:
                await anyio.sleep(longest_sleep)
            elif left > 0:
                await anyio.sleep(min(left, longest_sleep))
            elif self._sending or not await self._ping():
                Log("").warning("reader_dropped", reason=f"it took nothing for {_STALL_SECONDS} s")
                return

    async def _ping(self) -> bool:
        """Whether the reader took it in time."""
        self._ping_sent = anyio.Event()
        try:
            with anyio.move_on_after(_STALL_SECONDS) as limit:
                ping = {"type": "http.response.body", "body": b": ping\n\n", "more_body": True}
                await self._put(ping)
            return not limit.cancelled_caught
        finally:
            self._ping_sent.set()
            self._ping_sent = None

    async def _put(self, message: Message) -> None:
        if self._watching.cancel_called:
            return
        before, self._active_at = self._active_at, self._now()
        try:
            with self._new_scope() as self._sending:
                await self._send(message)
                self._burst = self._burst + 1 if self._active_at - before < _BURST_SECONDS else 1
                if not self._burst % _WRITES_A_TURN:
                    await anyio.lowlevel.checkpoint()
        except Exception as error:
            self._failure = error
            self._watching.cancel()
        finally:
            self._sending = None
