"""Opens the `--journal`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from async_tools.journal import JournalError, PostgresJournal, SQLiteJournal

from .._seams import users_of_run
from .errors import CommandError
from .options import Location

Journal = SQLiteJournal | PostgresJournal


def require_existing(where: Location) -> None:
    if isinstance(where, Path) and not where.exists():
        raise CommandError(f"the journal {where} does not exist")


async def owner_of(journal: Journal, run_id: str) -> str | None:
    """Whose run has this id. Of several, one that waits is meant."""
    owners = await users_of_run(journal, run_id)
    if len(owners) > 1:
        waiting: list[Any] = [*await journal.paused(), *await journal.interrupted()]
        owners = sorted({run.user for run in waiting if run.run_id == run_id}) or owners
    if len(owners) > 1:
        raise CommandError(f"{', '.join(owners)} each have a run {run_id}: choose with --user")
    return owners[0] if owners else None


@asynccontextmanager
async def open_journal(where: Location) -> AsyncIterator[Journal]:
    try:
        journal = SQLiteJournal(where) if isinstance(where, Path) else PostgresJournal(where)
        async with journal:
            yield journal
    except (JournalError, ImportError) as error:  # the ImportError names the missing extra
        raise CommandError(str(error)) from error
