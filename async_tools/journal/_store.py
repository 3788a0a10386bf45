"""What the journal's rules need from a database, and the tables that they keep in it."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from .._base.errors import RunError
from .._base.json import Json

THIS_RUN = "user_id = :user AND run_id = :run_id"
LONGEST_WAIT = 2_000_000.0  # seconds, 23 days: both databases count milliseconds in 32 bits

# Migration n takes format n - 1 to n. A released one is never edited. The JSON columns hold
# Progress, Result and Call, so the fields of those classes are part of the format too.
MIGRATIONS = [
    [
        """CREATE TABLE async_tools_runs (
            user_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            input_hash TEXT NOT NULL,
            status TEXT NOT NULL,
            progress TEXT,
            result TEXT,
            holder TEXT,
            lease_until DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (user_id, run_id)
        )""",
        "CREATE INDEX async_tools_runs_paused ON async_tools_runs (updated_at) "
        "WHERE status = 'paused'",
        """CREATE TABLE async_tools_calls (
            user_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            round INTEGER NOT NULL,
            place INTEGER NOT NULL,
            status TEXT NOT NULL,
            record TEXT NOT NULL,
            arguments TEXT,
            idempotency_key TEXT,
            idempotent INTEGER,
            started_at DOUBLE PRECISION,
            PRIMARY KEY (user_id, run_id, round, place),
            FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
        )""",
        "CREATE INDEX async_tools_calls_unknown ON async_tools_calls (started_at) "
        "WHERE status IN ('started', 'outcome_unknown')",
        """CREATE TABLE async_tools_approvals (
            user_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            round INTEGER NOT NULL,
            place INTEGER NOT NULL,
            id TEXT NOT NULL,
            name TEXT NOT NULL,
            arguments TEXT NOT NULL,
            requested_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL,
            verdict TEXT,
            decided_by TEXT,
            decided_at DOUBLE PRECISION,
            PRIMARY KEY (user_id, run_id, round, place),
            FOREIGN KEY (user_id, run_id) REFERENCES async_tools_runs ON DELETE CASCADE
        )""",
    ],
]


class JournalError(RunError):
    """The journal cannot be opened, read or written."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="journal")


class CommitInDoubt(JournalError):
    """Nothing may be built on this commit, nor on its having failed."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the journal may or may not have recorded the last step: {reason}")
        self.reason = reason


class Sql(Protocol):
    """A transaction. Statements name their values, `:name`; `:now` is the database's clock."""

    async def run(self, statement: str, values: Json) -> list[Any]: ...

    async def run_each(self, statement: str, values: list[Json]) -> None:
        """It may travel with the next statement or the commit, and fail there."""

    async def run_unlocked(self, statement: str, values: list[Json]) -> list[Json]:
        """For a statement with `:skip_locked`. Returns the values that are worth another try."""


class Store(Protocol):
    """A failure of the database is a `JournalError`, and so is a wait of `timeout` seconds."""

    connections: int
    timeout: float

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def transaction(self, *, write: bool = True) -> AbstractAsyncContextManager[Sql]:
        """On disk when the block ends; rolled back if it raises. A read sees one moment."""

    async def reclaim(self) -> None:
        """Give back the space of deleted rows. Call it outside a transaction."""


async def stored_version(sql: Sql) -> int:
    """The journal's format, which must be one that this release knows."""
    [(version,)] = await sql.run("SELECT coalesce(max(version), 0) FROM async_tools_journal", {})
    if version > len(MIGRATIONS):
        raise JournalError(
            f"the journal has format {version}, which is newer than this release's "
            f"{len(MIGRATIONS)}: upgrade async-tools"
        )
    return int(version)


async def migrate(sql: Sql) -> None:
    """The caller holds a lock that keeps other processes from doing the same."""
    await sql.run("CREATE TABLE IF NOT EXISTS async_tools_journal (version INTEGER NOT NULL)", {})
    current = await stored_version(sql)
    for version, statements in enumerate(MIGRATIONS[current:], current + 1):
        for statement in statements:
            await sql.run(statement, {})
        await sql.run("INSERT INTO async_tools_journal VALUES (:version)", {"version": version})
