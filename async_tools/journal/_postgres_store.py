import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import anyio

from .._base.extras import needs_extra
from .._base.json import Json
from ._store import MIGRATIONS, JournalError, Sql, migrate, stored_version

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import AsyncConnectionPool

Connection = psycopg.AsyncConnection[Any]

_NOW = "extract(epoch FROM clock_timestamp())::float8"
_MIGRATION_LOCK = 0x6173796E635F746F  # "async_to"
# A frozen replica must not keep a run's row locked, and an acknowledged commit must be on disk.
_SETTINGS = """SELECT
    set_config('lock_timeout', %(ms)s, false),
    set_config('idle_in_transaction_session_timeout', %(ms)s, false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('synchronous_commit',
        replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""


@cache
def _translate(statement: str) -> str:
    return re.sub(r":(\w+)", lambda name: _NOW if name[1] == "now" else f"%({name[1]})s", statement)


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def run(self, statement: str, values: Json) -> list[Any]:
        cursor = await self._connection.execute(_translate(statement), values)
        return await cursor.fetchall() if cursor.description else []

    async def run_each(self, statement: str, values: list[Json]) -> None:
        if values:
            await self._connection.cursor().executemany(_translate(statement), values)


class Server:
    def __init__(self, dsn: str, timeout: float, connections: int) -> None:
        self.timeout = timeout
        self.connections = connections
        self._pool: AsyncConnectionPool[Connection] | None = None
        self._options: Json = {
            "connect_timeout": math.ceil(timeout),
            "tcp_user_timeout": math.ceil(timeout * 1000),
            "keepalives_idle": math.ceil(timeout),
            **_parse(dsn),
        }

    async def open(self) -> None:
        if self._pool:
            raise JournalError("the journal is already open")
        try:
            # Directly, since the pool would hide the cause of a failure behind its timeout.
            async with await Connection.connect(**self._options) as connection:
                await self._configure(connection)
                await _prepare(_Transaction(connection))
        except psycopg.Error as error:
            raise self._failure("opened", error) from None
        self._pool = AsyncConnectionPool(
            kwargs=self._options,
            min_size=1,
            max_size=self.connections,
            timeout=self.timeout,
            configure=self._configure,
            check=self._check,
            reconnect_timeout=self.timeout,
            open=False,
        )
        await self._pool.open()

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()

    @asynccontextmanager
    async def transaction(self, *, write: bool = True) -> AsyncIterator[Sql]:
        if self._pool is None:
            raise JournalError("the journal is not open: use it in `async with`")
        try:
            with anyio.CancelScope(shield=True):  # psycopg has to await as it cleans up
                async with self._pool.connection() as connection:
                    yield _Transaction(connection)
        except psycopg.Error as error:
            raise self._failure("written" if write else "read", error) from None

    async def _configure(self, connection: Connection) -> None:
        await connection.execute(_SETTINGS, {"ms": str(math.ceil(self.timeout * 1000))})
        await connection.commit()

    async def _check(self, connection: Connection) -> None:
        try:
            await AsyncConnectionPool.check_connection(connection)
        except psycopg.Error:
            # After a restart all are dead, and the pool would sleep longer after each one.
            if self._pool:
                await self._pool.drain()
            raise

    def _failure(self, action: str, error: psycopg.Error) -> JournalError:
        text = " ".join(str(error).split())
        if password := self._options.get("password"):
            text = text.replace(password, "***")
        return JournalError(f"the journal cannot be {action}: {text}")


async def _prepare(sql: Sql) -> None:
    await sql.run("SELECT pg_advisory_xact_lock(:key)", {"key": _MIGRATION_LOCK})
    [(exists,)] = await sql.run("SELECT to_regclass('async_tools_journal') IS NOT NULL", {})
    # Only when needed, so that a role which may not create tables can use a journal that is there.
    if not exists or await stored_version(sql) < len(MIGRATIONS):
        await migrate(sql)


def _parse(dsn: str) -> Json:
    """libpq quotes a malformed string in its errors, and may take half a password for the host."""
    credentials = dsn.partition("://")[2].rpartition("@")[0]
    if "@" not in credentials and "/" not in credentials:
        try:
            return dict(conninfo_to_dict(dsn.strip()))
        except psycopg.Error:
            pass
    raise JournalError(
        "the PostgreSQL address is malformed: write postgresql://USER:PASSWORD@HOST/DATABASE, "
        "and percent-encode any @, / or % in the password"
    )
