"""Gather calls into batches, without a timer.

A lone call never waits: it is sent as soon as the event loop turns, with whatever arrived in the
same turn. Calls gather only while a batch is in flight, and go together when it has ended.
"""

from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

import anyio.abc

T = TypeVar("T")


class Batcher(Generic[T]):
    def __init__(
        self,
        group: anyio.abc.TaskGroup,
        send: Callable[[list[T]], Coroutine[Any, Any, None]],
        max_size: int | None,
    ) -> None:
        self._group = group
        self._send = send
        self._max_size = max_size
        self._gathered: list[T] = []
        self._in_flight = 0

    def add(self, item: T) -> None:
        self._gathered.append(item)
        if not self._in_flight:
            self.flush()

    def flush(self) -> None:
        """Send what has gathered, even if a batch is in flight."""
        if self._gathered:
            self._in_flight += 1
            self._group.start_soon(self._send_gathered)

    async def _send_gathered(self) -> None:
        items, self._gathered = self._gathered, []
        if items:
            size = self._max_size or len(items)
            for start in range(size, len(items), size):
                self._group.start_soon(self._send, items[start : start + size])
            await self._send(items[:size])
        self._in_flight -= 1
        if not self._in_flight:
            self.flush()
