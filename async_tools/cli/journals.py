"""Opens the `--journal`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from async_tools.journal import JournalError, PostgresJournal, SQLiteJournal

from .errors import CommandError
from .options import Location

Journal = SQLiteJournal | PostgresJournal


@asynccontextmanager
async def open_journal(where: Location) -> AsyncIterator[Journal]:
    try:
        journal = SQLiteJournal(where) if isinstance(where, Path) else PostgresJournal(where)
        async with journal:
            yield journal
    except (JournalError, ImportError) as error:  # the ImportError names the missing extra
        raise CommandError(str(error)) from error
