"""The observer behind `on_event`: it queues a run's events, and delivers them in order.

One task does all the delivering. A call that is cancelled therefore loses no event, and a listener
is never entered twice at once. Queueing never waits. The run calls `flush` wherever it can afford
to wait, and that is how a slow listener slows the run down rather than fill memory. Between a
response's chunks it calls `hand_on`, and waits only if the listener has yet to finish with the
chunk before. Each event holds copies, so a listener can change nothing.
"""

import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import anyio.lowlevel

from .._types import events
from .._types.bell import Bell
from .._types.json import copied
from .._types.records import Call, Result
from .._types.tasks import thread_safe_scheduler
from .callbacks import call_back
from .log import Log
from .observer import Observer

Listener = Callable[[events.Event], object]

_GRACE_SECONDS = 5
_MAX_EMITTED = 1000

_Flush = anyio.Event
"""In the queue, a task that waits until the listener has had all that came before it."""
_Emitted = deque[events.Event]
"""What one call has emitted. A tool cannot be made to wait, so past a limit the oldest is dropped.
It stands in the queue once for each event that it holds."""


class Outbox(Observer):
    def __init__(self, listener: Listener, log: Log) -> None:
        self.has_shown = False
        """Whether the listener has been sent text or a call of the latest request."""
        self._listener = listener
        self._log = log
        self._queue: deque[events.Event | _Flush | _Emitted] = deque()
        self._emitted: dict[int, _Emitted] = {}
        self._emitting = threading.Lock()
        self._bell = Bell()
        self._is_delivering = False
        self._thread = threading.get_ident()
        self._call_soon = thread_safe_scheduler()

    def round_started(self, round: int) -> None:
        self._queue.append(events.RoundStarted(round))

    def request_started(self, *request: object) -> None:
        self.has_shown = False

    def text(self, round: int, text: str) -> None:
        self._show(events.TextDelta(round, text))

    def reasoning(self, round: int, text: str) -> None:
        self._show(events.ReasoningDelta(round, text))

    def output(self, round: int, value: object, tool: str | None) -> None:
        # Each replaces the one before, so it does not count as shown, and hinders no retry.
        self._queue.append(events.OutputDelta(round, value, tool))

    def response_ended(self, response: events.ResponseEnded) -> None:
        self._queue.append(replace(response, usage=copied(response.usage)))

    def round_discarded(self, round: int, reason: str) -> None:
        self._queue.append(events.RoundDiscarded(round, reason))

    def call_started(self, call: Call) -> None:
        self._show(events.CallStarted(*_where(call), copied(call.arguments)))

    def emitted(self, call: Call, data: object) -> None:
        event = events.CallEmitted(*_where(call), copied(data, other=lambda same: same))
        with self._emitting:
            if call.status != "pending":
                return
            waiting = self._emitted.setdefault(id(call), deque(maxlen=_MAX_EMITTED))
            if len(waiting) < _MAX_EMITTED:
                self._queue.append(waiting)
            waiting.append(event)
            if len(waiting) > 1:
                return  # The first one has already woken the delivering task.
        if threading.get_ident() == self._thread:
            self._wake()
        else:
            self._call_soon(self._wake)

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        ending = call.status, copied(call.output), call.duration_ms, copied(call.arguments)
        with self._emitting:
            self._emitted.pop(id(call), None)
            self._show(events.CallEnded(*_where(call), *ending, call.prefetched, call.ahead_ms))

    def excess_refused(self, calls: list[Call]) -> None:
        for call in calls:
            self.call_ended(call, None)

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None:
        self._queue.append(events.RunEnded(result))

    def hand_on(self) -> bool:
        """Start to deliver the events so far. False if the listener is behind: then `flush`."""
        if self._is_delivering:
            return False
        if self._queue:
            self._wake()
        return True

    async def flush(self) -> None:
        """Wait until the listener has had the events so far."""
        if self._queue:
            reached = _Flush()
            self._queue.append(reached)
            self._wake()
            await reached.wait()

    @asynccontextmanager
    async def delivering(self, deadline: Callable[[], float]) -> AsyncIterator[None]:
        """Delivers the rest even when cancelled. A stuck listener is left at the deadline."""
        scope = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as group:
            group.start_soon(self._deliver, scope)
            try:
                yield
                with anyio.CancelScope(deadline=deadline()):
                    await self.flush()
            finally:
                with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                    await self.flush()
                scope.cancel()

    def _show(self, event: events.Event) -> None:
        self.has_shown = True
        self._queue.append(event)

    def _wake(self) -> None:
        self._is_delivering = True
        self._bell.ring()

    async def _deliver(self, scope: anyio.CancelScope) -> None:
        queue = self._queue
        with scope:
            while True:
                if not self._is_delivering:
                    await self._bell.wait()
                # A listener that outlives its cancellation gets no more.
                while queue and not scope.cancel_called:
                    first = queue[0]
                    if isinstance(first, events.Event):
                        await call_back(self._log, "listener", self._listener, first)
                    elif isinstance(first, deque):
                        await self._deliver_oldest(first)
                    else:
                        first.set()
                    queue.popleft()
                self._is_delivering = False

    async def _deliver_oldest(self, emitted: _Emitted) -> None:
        with self._emitting:
            oldest = emitted.popleft()
        await call_back(self._log, "listener", self._listener, oldest)
        await anyio.lowlevel.checkpoint()  # a thread can emit as fast as this delivers


def _where(call: Call) -> tuple[int, int, str, str]:
    return call.round, call.index, call.call_id, call.name
