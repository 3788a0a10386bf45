"""Where transactions wait for a connection."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ._store import JournalError, Sql, Store


class Queue:
    """A burst only slows runs down. But if the database stalls, they all hear of it together."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._successes = 0
        self._stall: JournalError | None = None
        self._places = asyncio.Semaphore(store.connections)

    async def open(self) -> None:
        await self.store.open()
        self._places = asyncio.Semaphore(self.store.connections)  # for this event loop

    @asynccontextmanager
    async def transaction(self, *, write: bool = True) -> AsyncIterator[Sql]:
        earlier_stall = self._stall
        async with self._places:
            if self._stall is not earlier_stall:
                raise JournalError(str(self._stall))
            successes, began = self._successes, time.monotonic()
            try:
                async with self.store.transaction(write=write) as sql:
                    yield sql
            except JournalError as error:
                was_slow = time.monotonic() - began > self.store.timeout / 2
                if was_slow and successes == self._successes:
                    self._stall = error
                raise
            self._successes += 1
