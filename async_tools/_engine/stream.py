"""A run's events as an iterator. The block owns the run, so nothing yields inside a task group."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from typing import Any, NoReturn, Self

import anyio.lowlevel

from .._observe.outbox import Listener
from .._types.bell import Bell
from .._types.callbacks import require_callback
from .._types.errors import RunError
from .._types.events import Event, RunEnded
from .._types.records import Result

Start = Callable[..., Awaitable[Result[Any]]]


class _Events:
    """Hands events to the reader one at a time. The run waits for a reader who is busy."""

    def __init__(self, also: Listener | None) -> None:
        self.has_ended = False
        self.error: Exception | None = None
        self._also = also
        self._result: Result[Any] | None = None
        self._next: Event | None = None
        self._posted, self._taken = Bell(), Bell()
        self._is_over = self._is_closed = False

    async def produce(self, start: Start) -> None:
        try:
            self._result = await start(on_event=self._post)
        except Exception as error:
            self.error = error
            self._result = error.result if isinstance(error, RunError) else None
        finally:
            self._is_over = True
            self._posted.ring()

    def close(self) -> None:
        """The reader has left, so the run waits for it no more."""
        self._is_closed, self._next = True, None
        self._taken.ring()

    async def _post(self, event: Event) -> object:
        if self._next:
            await self._taken.wait()
        if not self._is_closed:
            self._next = event
            if not self._posted.ring():
                await self._taken.wait()
        return self._also(event) if self._also else None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._is_closed:
            raise anyio.ClosedResourceError
        if self._next or self._is_over:
            await anyio.lowlevel.checkpoint()
        while not (self._next or self._is_over):
            await self._posted.wait()
        event, self._next = self._next, None
        if event:
            self._taken.ring()
            self.has_ended = isinstance(event, RunEnded)
            return event
        if self._result and not self.has_ended:  # it never began, or gave up on a slow reader
            self.has_ended = True
            return RunEnded(self._result)
        error, self.error = self.error, None
        raise error or StopAsyncIteration


class Stream:
    def __init__(self, start: Start, also: Listener | None) -> None:
        require_callback("on_event", also, "event")
        self._block = _streamed(start, also)

    async def __aenter__(self) -> AsyncIterator[Event]:
        return await self._block.__aenter__()

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._block.__aexit__(*exception)

    def __aiter__(self) -> NoReturn:
        raise TypeError(
            "write `async with runner.stream(...) as events`, and iterate over `events`"
        )


@asynccontextmanager
async def _streamed(start: Start, also: Listener | None) -> AsyncIterator[AsyncIterator[Event]]:
    events, own_error = _Events(also), None
    async with anyio.create_task_group() as group:
        group.start_soon(events.produce, start)
        try:
            with closing(events):
                yield events
        except (Exception, GeneratorExit, SystemExit, KeyboardInterrupt) as error:
            own_error = error  # raised below, so that it is not wrapped in a group
        if not events.has_ended:
            group.cancel_scope.cancel()
    if failure := own_error or events.error:
        raise failure
