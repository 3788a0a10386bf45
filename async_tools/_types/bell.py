"""How one task wakes another for each token. An `anyio.Event` costs several times as much."""

import asyncio
from collections.abc import Awaitable, Generator
from typing import Any

import anyio.lowlevel


class Bell:
    """Wakes the tasks that are waiting for it. A ring that nobody waits for is lost."""

    __slots__ = ("_loop", "_waiters")

    def __init__(self) -> None:
        loop = anyio.lowlevel.current_token().native_token
        self._loop = loop if isinstance(loop, asyncio.AbstractEventLoop) else None
        self._waiters: list[asyncio.Future[None] | _TrioFuture] = []

    def wait(self) -> Awaitable[None]:
        waiter = self._loop.create_future() if self._loop else _TrioFuture()
        self._waiters.append(waiter)
        return waiter

    def ring(self) -> bool:
        """Returns whether it woke anyone."""
        has_woken = False
        for waiter in self._waiters:
            if not waiter.done():  # or else its task was cancelled
                waiter.set_result(None)
                has_woken = True
        self._waiters.clear()
        return has_woken


class _TrioFuture:
    """As much of an asyncio future as a bell needs."""

    def __init__(self) -> None:
        self._event = anyio.Event()
        self.done = self._event.is_set

    def set_result(self, result: None) -> None:
        self._event.set()

    def __await__(self) -> Generator[Any, None, None]:
        try:
            yield from self._event.wait().__await__()
        finally:
            self._event.set()
