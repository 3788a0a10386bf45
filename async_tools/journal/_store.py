"""What the journal's rules need from a database."""

from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import Any, Protocol

from .._types.errors import RunError
from .._types.json import Json, clip

THIS_RUN = "user_id = :user AND run_id = :run_id"
THIS_CALL = f"{THIS_RUN} AND path = :path AND round = :round AND place = :place"
ITS_RUN = "user_id = r.user_id AND run_id = r.run_id"  # in a subquery of the runs, named `r`
THIS_CHAT = "user_id = :user AND chat_id = :chat"
STATUS = "CASE WHEN status = 'running' AND held_until <= :now THEN 'interrupted' ELSE status END"
LONGEST_WAIT = 2_000_000.0  # seconds, 23 days: both databases count milliseconds in 32 bits


class JournalError(RunError):
    """A `RunError` with the code `journal`: the database cannot be opened, read or written.

    It may be locked, full or unreachable, belong to another program, or have a newer format. If a
    write's intent cannot be stored, the write does not start.

    Args:
        message: What went wrong.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message, code="journal")


class CommitInDoubt(JournalError):
    """Nothing may be built on this commit, nor on its having failed."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the journal may or may not have recorded the last step: {reason}")
        self.reason = reason


def unknown_run(run_id: object) -> RunError:
    """Another user's run gets this very answer."""
    return RunError(f"there is no run {clip(str(run_id), 64)!r} of this user", code="unknown_run")


def unknown_chat(chat: object) -> RunError:
    return RunError(f"there is no chat {clip(str(chat), 64)!r} of this user", code="unknown_chat")


def time_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Sql(Protocol):
    """A transaction. Statements name their values, `:name`; `:now` is the database's clock."""

    async def run(self, statement: str, values: Json) -> list[Any]: ...

    async def run_each(self, statement: str, values: list[Json]) -> None:
        """It may travel with the next statement or the commit, and fail there."""

    async def run_unlocked(self, statement: str, values: list[Json]) -> list[Json]:
        """For a statement with `:skip_locked`. Returns the values that are worth another try."""

    async def lock(self, name: str, *, shared: bool) -> None:
        """Held until the end of this transaction, which must be one that writes."""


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
