"""A pool of readers and one writer, whose connections come back clean whatever happens."""

import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

import aiosqlite
import anyio

from . import schema
from .errors import DatabaseError

Record = dict[str, Any]
Query = Callable[..., Awaitable[list[sqlite3.Row]]]
"""`await query(sql, *parameters)` runs one statement and returns its rows."""

# SQLite's own wait for a lock cannot be interrupted, so it is short, and we repeat it.
_LOCK_WAIT_STEP = 0.05
_INTERRUPT_INTERVAL = 0.005
_WRITER_SETTINGS = ["PRAGMA foreign_keys = ON"]
# A large shop outgrows SQLite's page cache. Mapping the file saves a system call for each page.
_READER_SETTINGS = ["PRAGMA query_only = ON", f"PRAGMA mmap_size = {2**28}"]


class Database:
    """An open shop: `async with Database(path) as db`. Several processes may share the file."""

    id: str
    """Random, set when the shop is seeded. It tells one shop from another."""

    def __init__(
        self, path: str | os.PathLike[str], *, readers: int = 4, lock_timeout: float = 20
    ) -> None:
        if readers < 1:
            raise ValueError(f"readers must be at least 1, not {readers}")
        self.path = Path(path)
        self._reader_count = readers
        self._lock_timeout = lock_timeout
        self._connections: list[aiosqlite.Connection] = []

    async def __aenter__(self) -> Self:
        try:
            await _despite_cancellation(self._open())
        except BaseException:
            await _despite_cancellation(self._close())
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await _despite_cancellation(self._close())

    async def read(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        """Run one query on a free reader, in one trip to its thread."""
        deadline = time.monotonic() + self._lock_timeout
        async with self._borrow(self._readers) as connection:
            return await _when_unlocked(connection, sql, parameters, deadline)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Query]:
        """Hold the writer. The block commits if it ends normally, and otherwise rolls back."""
        deadline = time.monotonic() + self._lock_timeout
        async with self._borrow(self._writer) as connection:

            async def query(sql: str, *parameters: object) -> list[sqlite3.Row]:
                return list(await connection.execute_fetchall(sql, parameters))

            try:
                # A plain BEGIN would fail at once, without waiting, when a read turns to a write.
                await _when_unlocked(connection, "BEGIN IMMEDIATE", (), deadline)
                yield query
            except sqlite3.OperationalError as error:
                raise schema.explain(error, self.path) from error
            # Outside the `try`: a failed commit cannot promise that nothing changed.
            await connection.commit()

    @asynccontextmanager
    async def _borrow(
        self, idle: asyncio.Queue[aiosqlite.Connection]
    ) -> AsyncIterator[aiosqlite.Connection]:
        connection = await idle.get()
        try:
            if not self._connections:
                raise DatabaseError(f"{self.path} is closed")
            yield connection
        except BaseException:
            if self._connections:
                await _despite_cancellation(_reset(connection))
            raise
        finally:
            idle.put_nowait(connection)

    async def _open(self) -> None:
        # Last in, first out: a light load stays on the reader whose page cache is warm.
        self._readers: asyncio.Queue[aiosqlite.Connection] = asyncio.LifoQueue()
        self._writer: asyncio.Queue[aiosqlite.Connection] = asyncio.Queue()
        await asyncio.to_thread(schema.prepare, self.path)
        try:
            self._writer.put_nowait(await self._connect(_WRITER_SETTINGS))
            for _ in range(self._reader_count):
                self._readers.put_nowait(await self._connect(_READER_SETTINGS))
            [(self.id,)] = await self.read("SELECT id FROM shop")
        except sqlite3.Error as error:
            raise schema.explain(error, self.path) from error

    async def _connect(self, settings: list[str]) -> aiosqlite.Connection:
        connection = await aiosqlite.connect(
            schema.existing_file_uri(self.path),
            uri=True,
            isolation_level=None,
            timeout=_LOCK_WAIT_STEP,
        )
        self._connections.append(connection)
        connection.row_factory = sqlite3.Row
        for setting in settings:
            await connection.execute_fetchall(setting)
        return connection

    async def _close(self) -> None:
        connections, self._connections = self._connections, []
        for connection in connections:
            await _interrupt(connection)
            await connection.close()


async def _when_unlocked(
    connection: aiosqlite.Connection, sql: str, parameters: tuple[object, ...], deadline: float
) -> list[sqlite3.Row]:
    while True:
        try:
            return list(await connection.execute_fetchall(sql, parameters))
        except sqlite3.OperationalError as error:
            if not schema.is_busy(error) or time.monotonic() >= deadline:
                raise


async def _reset(connection: aiosqlite.Connection) -> None:
    await _interrupt(connection)
    if connection.in_transaction:
        await connection.rollback()


async def _interrupt(connection: aiosqlite.Connection) -> None:
    """Stop what the connection's thread is running, or is about to run."""
    # Making a cursor runs no SQL, and ends only after everything queued before it.
    drained = asyncio.ensure_future(connection.cursor())
    # SQLite forgets an interrupt that comes before the statement begins, so keep sending it.
    while not drained.done():
        await connection.interrupt()
        await asyncio.wait([drained], timeout=_INTERRUPT_INTERVAL)
    drained.result()


async def _despite_cancellation(work: Coroutine[Any, Any, None]) -> None:
    """Finish `work`, then let any cancellation go on."""
    # An anyio shield does not stop Task.cancel(), so the work gets a task of its own.
    task = asyncio.create_task(work)
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
    try:
        task.result()
    finally:
        if cancellation:
            raise cancellation
