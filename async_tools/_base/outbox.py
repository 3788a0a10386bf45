"""The observer behind `on_event`. Each event holds copies, so a listener can change nothing."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from . import events
from .callbacks import call_back
from .json import copied
from .log import Log
from .observer import Observer
from .records import Call, Result
from .reply import Reply

Listener = Callable[[events.Event], object]

_GRACE_SECONDS = 5


class Outbox(Observer):
    """Delivers events in order from one task, so that cancelling a call loses none of them."""

    def __init__(self, listener: Listener, log: Log) -> None:
        self._listener = listener
        self._log = log
        self._queue: deque[events.Event] = deque()
        self._wanted = anyio.Event()
        self._emptied = anyio.Event()

    def round_started(self, round: int) -> None:
        self._queue.append(events.RoundStarted(round))

    def text(self, round: int, text: str) -> None:
        if text:
            self._queue.append(events.TextDelta(round, text))

    def request_ended(self, round: int, ending: Reply | BaseException) -> None:
        if isinstance(ending, Reply):
            self._queue.append(events.ResponseEnded(round))

    def call_started(self, call: Call) -> None:
        self._queue.append(events.CallStarted(*_where(call), copied(call.arguments)))

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        ending = call.status, copied(call.output), call.duration_ms
        self._queue.append(events.CallEnded(*_where(call), *ending))

    def excess_refused(self, calls: list[Call]) -> None:
        for call in calls:
            self.call_ended(call, None)

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None:
        self._queue.append(events.RunEnded(result))

    async def flush(self) -> None:
        """Wait for the listener to catch up."""
        if self._queue:
            self._wanted.set()
            await self._emptied.wait()

    @asynccontextmanager
    async def delivering(self, clock: anyio.CancelScope) -> AsyncIterator[None]:
        """Delivers the rest even when cancelled, but a stuck listener cannot outlast `clock`."""
        scope = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as group:
            group.start_soon(self._deliver, scope)
            try:
                yield
                with anyio.CancelScope(deadline=clock.deadline):
                    await self.flush()
            finally:
                with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                    await self.flush()
                self._queue.clear()  # a listener that outlives its cancellation gets no more
                scope.cancel()

    async def _deliver(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await self._wanted.wait()
                while self._queue:
                    await call_back(self._log, "listener", self._listener, self._queue[0])
                    if self._queue:
                        self._queue.popleft()
                self._emptied.set()
                self._wanted, self._emptied = anyio.Event(), anyio.Event()


def _where(call: Call) -> tuple[int, int, str, str]:
    return call.round, call.index, call.call_id, call.name
