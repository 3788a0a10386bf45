"""Call the application's callbacks, none of which may break a run."""

import inspect
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.lowlevel

from .events import Event
from .log import Log

Listener = Callable[[Event], object]

_GRACE_SECONDS = 5


def require_callback(role: str, callback: Any, *parameters: str) -> None:
    """Refuse at once a callback that could only fail later, where failures are just logged."""
    try:
        if callback is not None:
            inspect.signature(callback, follow_wrapped=False).bind(*parameters)
    except ValueError:
        pass  # some built-in functions have no signature
    except TypeError:
        raise TypeError(f"{role} must be a function of ({', '.join(parameters)})") from None


def require_run_callbacks(approve: object, on_event: object) -> None:
    require_callback("approve", approve, "ctx", "call")
    require_callback("on_event", on_event, "event")


async def call_back(log: Log, role: str, callback: Callable[..., object], *args: Any) -> object:
    """What the callback returned, or None if it failed."""
    try:
        answer = callback(*args)
        while inspect.isawaitable(answer):
            answer = await answer
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        await anyio.lowlevel.checkpoint_if_cancelled()  # ours, rather than the callback's own
        log.failure(f"{role}_failed", error)
        return None
    return answer


class Outbox:
    """Delivers events in order from one task, so that cancelling a call loses none of them."""

    def __init__(self, listener: Listener, log: Log) -> None:
        self._listener = listener
        self._log = log
        self._queue: deque[Event] = deque()
        self._wanted = anyio.Event()
        self._emptied = anyio.Event()
        self.post = self._queue.append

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
                scope.cancel()

    async def _deliver(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await self._wanted.wait()
                while self._queue:
                    await call_back(self._log, "listener", self._listener, self._queue[0])
                    self._queue.popleft()
                self._emptied.set()
                self._wanted, self._emptied = anyio.Event(), anyio.Event()
