"""Call the application's callbacks, none of which may break a run."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio
import anyio.lowlevel

from ._log import Log
from .events import Event

Listener = Callable[[Event], object]

_GRACE_SECONDS = 5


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
    """Delivers events in order, one at a time. Whoever flushes waits for the listener."""

    def __init__(self, listener: Listener, log: Log) -> None:
        self._listener = listener
        self._log = log
        self._queue: deque[Event] = deque()
        self._lock = anyio.Lock(fast_acquire=True)
        self.post = self._queue.append

    async def flush(self) -> None:
        if self._queue:
            async with self._lock:
                while self._queue:
                    await call_back(self._log, "listener", self._listener, self._queue.popleft())

    async def close(self, *, hurried: bool) -> None:
        """Deliver the rest, even when cancelled, but let no stuck listener hold up an ending."""
        try:
            if not hurried:
                await self.flush()
        finally:
            with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                await self.flush()
