"""A run's events as an iterator. The block owns the run, so nothing yields inside a task group."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, Self

import anyio

from .._observe.outbox import Listener
from .._types.callbacks import require_callback
from .._types.errors import RunError
from .._types.events import Event, RunEnded
from .._types.records import Result

Start = Callable[..., Awaitable[Result[Any]]]


class _Events:
    def __init__(self, also: Listener | None) -> None:
        self.outlet, self.inlet = anyio.create_memory_object_stream[Event]()
        self.has_ended = False
        self.error: Exception | None = None
        self._also = also
        self._result: Result[Any] | None = None

    async def produce(self, start: Start) -> None:
        with self.outlet:
            try:
                self._result = await start(on_event=self._post)
            except Exception as error:
                self.error = error
                self._result = error.result if isinstance(error, RunError) else None

    async def _post(self, event: Event) -> object:
        with suppress(anyio.BrokenResourceError):
            await self.outlet.send(event)  # waits for the reader, and so does the run
        return self._also(event) if self._also else None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        with suppress(anyio.EndOfStream):
            event = await self.inlet.receive()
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
            with events.inlet:
                yield events
        except (Exception, GeneratorExit, SystemExit, KeyboardInterrupt) as error:
            own_error = error  # raised below, so that it is not wrapped in a group
        if not events.has_ended:
            group.cancel_scope.cancel()
    if failure := own_error or events.error:
        raise failure
