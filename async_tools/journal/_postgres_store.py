import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from .._seams import Log
from .._types.extras import needs_extra
from .._types.json import Json
from ._schema import FORMAT, migrate, stored_version
from ._store import LONGEST_WAIT, CommitInDoubt, JournalError, Sql

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import AsyncConnectionPool

    from ._postgres_connection import Connection
    from ._postgres_transaction import InDoubt, Transaction, describe

_MIGRATION_LOCK = 0x6173796E635F746F  # "async_to"
_LONGEST_KEEPALIVE = 32_767  # Linux refuses more

# Each setting is the transaction's own: behind a pooler, the session is shared with strangers.
# A frozen replica must not keep its locks, whether it has stopped sending or stopped reading.
_TIMEOUTS = """
SET LOCAL lock_timeout = {lock};
SET LOCAL idle_in_transaction_session_timeout = {idle};
SET LOCAL tcp_user_timeout = {idle}"""
_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;{_TIMEOUTS}"
# An acknowledged commit must be on disk, and we must hear if it has not reached a standby.
_BEGIN_WRITE = f"""BEGIN ISOLATION LEVEL READ COMMITTED;{_TIMEOUTS};
SET LOCAL client_min_messages = warning;
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off'"""


class Server:
    def __init__(self, dsn: str, timeout: float, connections: int, lease: float) -> None:
        self.timeout = min(timeout, LONGEST_WAIT)
        self.connections = max(connections - 1, 1)  # one is kept for renewing leases
        self._pool_size = connections
        self._pool: AsyncConnectionPool[Connection] | None = None
        idle = min(lease if timeout == math.inf else timeout, LONGEST_WAIT)
        # The server gives up on a lock a little before we give up on it, and so can say why.
        times = {"lock": math.ceil(self.timeout * 900), "idle": math.ceil(idle * 1000)}
        self._begin_read = _BEGIN_READ.format(**times)
        self._begin_write = _BEGIN_WRITE.format(**times)
        self._options: Json = {
            "connect_timeout": math.ceil(self.timeout),
            "tcp_user_timeout": math.ceil(self.timeout * 1000),
            "keepalives_idle": min(math.ceil(self.timeout), _LONGEST_KEEPALIVE),
            **_parse(dsn),
            "client_encoding": "UTF8",
            "autocommit": True,
            "prepare_threshold": None,
        }

    async def open(self) -> None:
        if self._pool:
            raise JournalError("the journal is already open")
        try:
            # Directly, since the pool would hide the cause of a failure behind its timeout.
            connection = await Connection.connect(**self._options)
            try:
                await _prepare(Transaction(connection, self._begin_write, self.timeout))
            finally:
                await connection.close()
        except psycopg.Error as error:
            raise JournalError(f"the journal cannot be opened: {self._reason(error)}") from None
        self._pool = AsyncConnectionPool(
            connection_class=Connection,
            kwargs=self._options,
            min_size=1,
            max_size=self._pool_size,
            timeout=self.timeout,
            reconnect_timeout=self.timeout,
            open=False,
        )
        await self._pool.open()

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close(min(self.timeout, 5))

    @asynccontextmanager
    async def transaction(self, *, write: bool = True) -> AsyncIterator[Sql]:
        pool, begin = self._pool, self._begin_write if write else self._begin_read
        if pool is None:
            raise JournalError("the journal is not open: use it in `async with`")
        try:
            with anyio.CancelScope(shield=True):  # psycopg has to await as it cleans up
                transaction = Transaction(await pool.getconn(), begin, self.timeout, pool)
                try:
                    yield transaction
                    if write:
                        await transaction.commit()
                finally:
                    await transaction.end("ROLLBACK" if write else "COMMIT")
        except InDoubt as error:
            raise CommitInDoubt(self._reason(error)) from None
        except psycopg.Error as error:
            action = "written" if write else "read"
            raise JournalError(f"the journal cannot be {action}: {self._reason(error)}") from None

    async def reclaim(self) -> None:
        """Autovacuum does it."""

    def _reason(self, error: psycopg.Error) -> str:
        password = self._options.get("password")
        return describe(error).replace(password, "***") if password else describe(error)


async def _prepare(sql: Transaction) -> None:
    await sql.run("SELECT pg_advisory_xact_lock(:key)", {"key": _MIGRATION_LOCK})
    [(exists, encoding)] = await sql.run(
        "SELECT to_regclass('async_tools_journal') IS NOT NULL, current_setting('server_encoding')",
        {},
    )
    if encoding not in ("UTF8", "SQL_ASCII"):  # SQL_ASCII stores our UTF-8 without converting it.
        why = (
            f"the database's encoding is {encoding}, which cannot hold every character; use a "
            "database that was created with ENCODING 'UTF8'"
        )
        if not exists:
            raise JournalError(f"the journal cannot be opened: {why}")
        Log("").warning("journal_encoding", reason=why)  # What it holds must stay within reach.
    # Only when needed, so that a role which may not create tables can use a journal that is there.
    if not exists or await stored_version(sql) < FORMAT:
        timeout, sql.timeout = sql.timeout, LONGEST_WAIT  # a large journal takes what it takes
        await migrate(sql)
        await sql.run("SELECT 1", {})  # sends what is unsent
        sql.timeout = timeout
    await sql.commit()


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
