"""The journal as one app sees it, and the names that its clients know chats by.

All the apps on a journal share one set of chat ids for each user. So an app with a `run_prefix`
keeps a chat that a client names `support-17` as `PREFIX/support-17`, and no client's name may have
a "/". Two kinds of chat have ids that the service chose, and these are looked for first:

- A chat that began without a name has its first run's id.
- A front end's thread has a hash of its id, if it is from format 2 or that id is not a valid name.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import NamedTuple

from .._seams import lookups_of
from .._types.names import is_name
from .._types.stored import RunSummary, StoredRun, Wait
from ..journal import PostgresJournal, SQLiteJournal
from ._problems import Problem

_MAX_CHAT_ID_LENGTH = 128


class ChatKey(NamedTuple):
    id: str
    """The chat's id in the journal, where it may not exist yet."""
    last_run_id: str | None = None


class Stored:
    def __init__(self, journal: SQLiteJournal | PostgresJournal, prefix: str) -> None:
        self.journal, self.find = journal, lookups_of(journal, prefix)
        self._prefix, self._folder = prefix, f"{prefix}/" if prefix else ""

    async def summary(self, user: str, run_id: str) -> RunSummary:
        summary = await self.find.summary(user, run_id)
        if summary is None:
            raise Problem("unknown_run")
        return summary

    async def own_summary(self, user: str, run_id: str) -> RunSummary:
        """An app with no prefix sees every app's runs, but may not join or stop another's chat."""
        summary = await self.summary(user, run_id)
        if summary.chat and not await self.find.find_chat(user, [summary.chat]):
            raise Problem("unknown_run")
        return summary

    async def run(self, user: str, run_id: str) -> StoredRun:
        run = await self.find.run(user, run_id)
        if run is None:
            raise Problem("unknown_run")
        return run

    async def chat_key(self, user: str, name: str) -> ChatKey:
        """The chat that a client means by this name."""
        ids = [hashed(self._prefix, name)]
        if is_chat_id(name):
            ids += [name, self._folder + name]
        return ChatKey(*(await self.find.find_chat(user, ids) or (ids[-1], None)))

    def chat_name(self, id: str) -> str:
        return id.removeprefix(self._folder)


def is_chat_id(name: str) -> bool:
    """It has to be one segment of a URL."""
    is_segment = "/" not in name and name not in (".", "..")
    return is_name(name) and len(name) <= _MAX_CHAT_ID_LENGTH and is_segment


def require_chat_id(name: str) -> str:
    if not is_chat_id(name):
        raise ValueError(f"use 1 to {_MAX_CHAT_ID_LENGTH} printable characters, and no '/'")
    return name


def is_undone(wait: Wait) -> bool:
    """Whether the write that was asked about has yet to be run or refused."""
    return wait.calls[-1].status in ("pending", "awaiting_approval")


def hashed(*names: str) -> str:
    """An id from a client's names. A hash fits a URL, and cannot be one of the application's."""
    return sha256("\n".join(names).encode()).hexdigest()[:32]


@contextmanager
def checking_the_cursor() -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise Problem("invalid_request", "cursor: use the `next` of the page before") from None
