"""A SQLite transaction, in few trips to the connection's thread, which cost more than its SQL."""

import sqlite3
from collections import deque
from functools import lru_cache
from typing import Any

import aiosqlite

from .._types.json import Json

# Without the cast, SQLite 3.40 compares it with a column as text, in a RETURNING clause.
_NOW = "CAST((julianday('now') - 2440587.5) * 86400 AS REAL)"

Backlog = deque[tuple[str, list[Json]]]
"""Statements that wait for the next trip, each with its rows of values. `BEGIN` has none."""


class Connection(sqlite3.Connection):
    """Runs its backlog ahead of the next statement or the commit."""

    def __init__(self, backlog: Backlog, uri: str, timeout: float) -> None:
        super().__init__(
            uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        self._backlog = backlog

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        self._catch_up()
        return super().execute(sql, parameters)

    def commit(self) -> None:
        self._catch_up()
        super().commit()

    def rollback(self) -> None:
        self._backlog.clear()
        super().rollback()

    def _catch_up(self) -> None:
        while self._backlog:
            statement, rows = self._backlog.popleft()
            if rows:
                self.executemany(statement, rows)
            else:
                super().execute(statement)


class Transaction:
    def __init__(self, connection: aiosqlite.Connection, backlog: Backlog) -> None:
        self._connection = connection
        self._backlog = backlog

    async def run(self, statement: str, values: Json) -> list[Any]:
        return list(await self._connection.execute_fetchall(_translate(statement), values))

    async def run_each(self, statement: str, values: list[Json]) -> None:
        if values:
            self._backlog.append((_translate(statement), values))

    async def run_unlocked(self, statement: str, values: list[Json]) -> list[Json]:
        await self.run_each(statement, values)
        return []

    async def lock(self, name: str, *, shared: bool) -> None:
        """We have the whole file."""


@lru_cache(maxsize=256)
def _translate(statement: str) -> str:
    """No row is ever locked by another, since a writer has the whole file."""
    return statement.replace(":now", _NOW).replace(":skip_locked", "")
