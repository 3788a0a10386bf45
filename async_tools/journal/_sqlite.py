import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiosqlite
import anyio

from .._seams import Log
from .._types.limits import require_positive
from ._journal import DAY, BaseJournal
from ._notices import Notify
from ._schema import FORMAT, migrate, stored_version
from ._sqlite_path import Location
from ._sqlite_transaction import Backlog, Connection, Transaction
from ._store import LONGEST_WAIT, JournalError, Sql

_READERS_SECONDS = 1  # writers wait too, while a checkpoint waits for readers
_OLDEST_SQLITE = (3, 35)  # It brought RETURNING and DROP COLUMN.


class SQLiteJournal(BaseJournal):
    """A journal in one file, which several processes on one machine may share.

    Open it with `async with`, and pass it to `Runner(journal=...)`.

    Args:
        path: The file, which is made if it is not there.
        lease: For how many seconds a process that has died keeps its runs. A live one renews its
            leases.
        approval_timeout: For how many seconds a call waits for a decision or an answer, unless its
            tool or its `Later` says otherwise. It is fixed when the wait begins. A request for
            approval that outlasts it is `denied`.
        timeout: For how many seconds to wait for a locked file. Queueing behind this process's own
            runs does not count.
        notify: An async function that is given each `Notice`, outside the run, and again with
            back-off until it returns. Once a journal has been opened with one, every process that
            uses it stores notices.

    Raises:
        JournalError: On opening, if the database cannot be used, or has a newer format.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        lease: float = 30,
        *,
        approval_timeout: float = DAY,
        timeout: float = 10,
        notify: Notify | None = None,
    ) -> None:
        require_positive("timeout", timeout)
        super().__init__(_File(Location(path), timeout), lease, approval_timeout, notify)


class _File:
    connections = 1

    def __init__(self, location: Location, timeout: float) -> None:
        self._location = location
        self._path = location.path
        self.timeout = min(timeout, LONGEST_WAIT)
        self._connection: aiosqlite.Connection | None = None

    async def open(self) -> None:
        if self._connection:
            raise JournalError("the journal is already open")
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise JournalError(
                f"the journal needs SQLite 3.35 or later, and this Python has "
                f"{sqlite3.sqlite_version}; upgrade SQLite, or use PostgreSQL"
            )
        self._turn, self._backlog, self._is_idle = asyncio.Lock(), Backlog(), True
        try:
            # Here, since aiosqlite does not wait for its thread to end if connecting fails there.
            opened = Connection(self._backlog, self._location.create(), self.timeout)
            self._connection = await aiosqlite.Connection(lambda: opened, iter_chunk_size=64)
            await self._prepare(self._connection)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError | sqlite3.Error):
                raise JournalError(f"the journal {self._path} cannot be opened: {error}") from error
            raise

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with anyio.CancelScope(shield=True):
                await connection.close()

    @asynccontextmanager
    async def transaction(self, *, write: bool = True) -> AsyncIterator[Sql]:
        connection = self._connection
        if connection is None:
            raise JournalError("the journal is not open: use it in `async with`")
        await self._turn.acquire()
        try:
            if not self._is_idle:  # The thread may yet roll back, which would clear our backlog.
                await connection.execute_fetchall("SELECT 1")
            self._is_idle = False
            self._backlog.append(("BEGIN IMMEDIATE" if write else "BEGIN", []))
            yield Transaction(connection, self._backlog)
            await connection.commit()
            self._is_idle = True
        except BaseException as error:
            with anyio.CancelScope(shield=True), suppress(sqlite3.Error, ValueError):
                await connection.rollback()
            if isinstance(error, sqlite3.Error) or self._connection is None:
                action = "written" if write else "read"
                raise JournalError(f"the journal cannot be {action}: {error}") from error
            raise
        finally:
            self._turn.release()

    async def reclaim(self) -> None:
        """Rewrites the file: `secure_delete` misses the copies that moving a row leaves behind."""
        async with self._turn:
            if connection := self._connection:
                try:
                    with anyio.CancelScope(shield=True):
                        await connection.execute_fetchall("VACUUM")
                        await self._empty_the_wal(connection)
                except (sqlite3.Error, ValueError) as error:
                    Log("").failure("prune_left_text", error)  # the runs are deleted all the same

    async def _empty_the_wal(self, connection: aiosqlite.Connection) -> None:
        wait = "PRAGMA busy_timeout = {:.0f}".format
        await connection.execute_fetchall(wait(min(self.timeout, _READERS_SECONDS) * 1000))
        try:
            [(is_busy, *_)] = await connection.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            await connection.execute_fetchall(wait(self.timeout * 1000))
        if is_busy:
            raise sqlite3.OperationalError("another connection is using the write-ahead log")

    async def _prepare(self, connection: aiosqlite.Connection) -> None:
        # Look before changing anything: someone else's file, or a newer one, stays as it is.
        await connection.execute_fetchall("BEGIN")
        tables = await connection.execute_fetchall("SELECT name FROM sqlite_master")
        if tables and ("async_tools_journal",) not in list(map(tuple, tables)):
            raise JournalError(f"{self._path} is another program's database, not a journal")
        version = await stored_version(Transaction(connection, self._backlog)) if tables else 0
        await connection.commit()
        await self._use_wal(connection)
        await connection.execute_fetchall("PRAGMA synchronous = FULL")
        await connection.execute_fetchall("PRAGMA fullfsync = ON")  # macOS's fsync stops short
        await connection.execute_fetchall("PRAGMA foreign_keys = ON")
        if version < FORMAT:
            async with self.transaction() as sql:
                await migrate(sql)

    async def _use_wal(self, connection: aiosqlite.Connection) -> None:
        """When processes race to switch a new file, SQLite fails the losers without waiting."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                await connection.execute_fetchall("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.01)
