"""The `--journal` option, and the shop that goes with a journal."""

import re
from argparse import ArgumentTypeError
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote

from async_tools.journal import JournalError, PostgresJournal, SQLiteJournal
from async_tools_db import seed

from .errors import CommandError
from .options import file_path
from .report import Report
from .safe_text import keep_secret

Journal = SQLiteJournal | PostgresJournal
Location = Path | str
"""An SQLite file, or a PostgreSQL URL."""

# Greedy, so that a password with an unescaped @ or / is still taken whole.
_PASSWORD_IN_USER = re.compile(r"^(\w+://[^:/@]*):(.*)(?=@)", re.DOTALL)
_PASSWORD_IN_QUERY = re.compile(r"(?<=[?&])(?:ssl)?password=([^&]*)&?")


def location(value: str) -> Location:
    # "host=db password=..." must not become the name of a file.
    if not re.search(r"://|\b(?:host|dbname|password) *=", value):
        return file_path(value)
    scheme, _, rest = value.strip().partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ArgumentTypeError("a journal is a file or a postgresql:// URL")
    url = f"postgresql://{rest}"
    in_user = [password for _, password in _PASSWORD_IN_USER.findall(url)]
    for password in in_user + _PASSWORD_IN_QUERY.findall(url):
        # The driver may misread an unescaped password, and quote a piece of it as the host.
        for piece in (password, *re.split("[@/:?,]", password)):
            keep_secret(piece)
            keep_secret(unquote(piece))
    return url


def without_password(journal: Location) -> str:
    if isinstance(journal, Path):
        return str(journal)
    return _PASSWORD_IN_USER.sub(r"\1", _PASSWORD_IN_QUERY.sub("", journal)).rstrip("?&")


@asynccontextmanager
async def open_journal(where: Location) -> AsyncIterator[Journal]:
    try:
        journal = SQLiteJournal(where) if isinstance(where, Path) else PostgresJournal(where)
        async with journal:
            yield journal
    except (JournalError, ImportError) as error:  # the ImportError names the missing extra
        raise CommandError(str(error)) from error


def default_shop(journal: Location) -> Path:
    """A paused run outlives the command, so its shop cannot be a temporary one."""
    if not isinstance(journal, Path):
        raise CommandError("a PostgreSQL journal needs --db; `async-tools seed` makes a shop")
    return Path(f"{journal}.shop")


def shop_to_begin_in(db: Path | None, journal: Location | None, report: Report) -> Path | None:
    """None stands for a temporary shop."""
    if db or not journal:
        return db
    path = default_shop(journal)
    if not path.exists():
        seed(path)
        report.note(f"Made the sample shop {path}, which stays with the journal.")
    return path
