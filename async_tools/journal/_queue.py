"""Where transactions wait for a connection."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ._store import CommitInDoubt, JournalError, Sql, Store


class Queue:
    """A burst only slows runs down. But if the database stalls, they all hear of it together."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._successes = self._reclaims = 0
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
                    self._stall = _for_the_others(error)
                raise
            self._successes += 1

    async def reclaim(self) -> None:
        """Call it after deleting. It can take seconds, so a burst of deletions shares one."""
        reclaims = self._reclaims
        async with self._places:
            if reclaims == self._reclaims:
                await self.store.reclaim()
                self._reclaims += 1


def _for_the_others(error: JournalError) -> JournalError:
    """Those that only queued have sent nothing, so nothing of theirs is in doubt."""
    if isinstance(error, CommitInDoubt):
        return JournalError(f"the journal has stalled: {error.reason}")
    return error
