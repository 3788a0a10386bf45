"""What a service looks up in a journal. It is no part of the public interface."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._types.calls import Place
from .._types.json import Json
from .._types.names import is_name
from .._types.records import Call
from ._format import load
from ._journal import BaseJournal
from ._pages import next_cursor, page_values
from ._reader import places_in, read
from ._records import Approval
from ._requests import APPROVAL, IS_OPEN, approval_of
from ._store import STATUS, THIS_CHAT, THIS_RUN, time_of

_HAS_PREFIX = "substr(run_id, 1, length(:prefix)) = :prefix"
_THE_USERS = "user_id = :user AND created_at >= 0"  # as the index of times needs it
_NEWEST_FIRST = "ORDER BY created_at DESC, run_id DESC"
_SUMMARY = (
    f"SELECT created_at, run_id, {STATUS}, updated_at, (SELECT count(*) FROM async_tools_requests "
    f"WHERE user_id = r.user_id AND run_id = r.run_id AND {IS_OPEN}), coalesce((SELECT title FROM "
    "async_tools_chats WHERE user_id = r.user_id AND chat_id = r.chat_id), title), chat_id, "
    "previous_run_id "
    "FROM async_tools_runs AS r"
)


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    status: str
    created_at: datetime
    updated_at: datetime
    pending: int
    title: str
    """That of its chat, or else the beginning of the last user message in its input."""
    chat: str | None
    previous_run_id: str | None


class Desk:
    """A page comes with the cursor of the next, if there is one. A bad one is a `ValueError`."""

    def __init__(self, journal: BaseJournal) -> None:
        self._transaction, self._list = journal._queue.transaction, journal._list

    async def _read(self, statement: str, values: Json) -> list[Any]:
        return await self._list(lambda sql, named: sql.run(statement, named), **values)

    async def runs(
        self, user: str, prefix: str = "", limit: int = 50, cursor: str | None = None
    ) -> tuple[list[RunSummary], str | None]:
        """Newest first."""
        rows = await self._read(
            f"{_SUMMARY} WHERE {_THE_USERS} AND {_HAS_PREFIX} "
            f"AND (created_at, run_id) < (:at, :id) {_NEWEST_FIRST} LIMIT :limit + 1",
            {"user": user, "prefix": prefix, **page_values(limit, cursor, math.inf)},
        )
        return [_summary(row) for row in rows[:limit]], next_cursor(rows, limit)

    async def run(self, user: str, run_id: str) -> RunSummary | None:
        rows = await self._read(f"{_SUMMARY} WHERE {THIS_RUN}", {"user": user, "run_id": run_id})
        return _summary(rows[0]) if rows else None

    async def newest(self, user: str, chat: str) -> RunSummary | None:
        rows = await self._read(
            f"{_SUMMARY} WHERE {THIS_CHAT} ORDER BY turn DESC LIMIT 1",
            {"user": user, "chat": chat},
        )
        return _summary(rows[0]) if rows else None

    async def waiting(
        self, prefix: str = "", user: str | None = None, limit: int = 50, cursor: str | None = None
    ) -> tuple[list[Approval], str | None]:
        """The requests that can be decided, oldest first."""
        rows = await self._read(
            f"SELECT requested_at, id, {APPROVAL} FROM async_tools_requests WHERE {IS_OPEN} "
            f"AND {_HAS_PREFIX} AND {'TRUE' if user is None else 'user_id = :user'} "
            "AND (requested_at, id) > (:at, :id) ORDER BY 1, 2 LIMIT :limit + 1",
            {"user": user, "prefix": prefix, **page_values(limit, cursor, 0)},
        )
        return [approval_of(row[2:]) for row in rows[:limit]], next_cursor(rows, limit)

    async def requests(self, user: str, run_id: str) -> list[tuple[Approval, Place]]:
        """A run's requests in the order of its calls, each with the place of the run's own call."""
        rows = await self._read(
            f"SELECT path, round, place, {APPROVAL} FROM async_tools_requests WHERE {THIS_RUN}",
            {"user": user, "run_id": run_id},
        )
        placed = sorted(([*places_in(row[0]), (row[1], row[2])], row[3:]) for row in rows)
        return [(approval_of(row), places[0]) for places, row in placed]

    async def request(self, id: str, prefix: str = "") -> tuple[Approval, Call] | None:
        """Decided or not, with its call as it stands, which may be a sub-agent's."""
        if not is_name(id):
            return None
        async with self._transaction(write=False) as sql:
            for path, round, index, *row in await sql.run(
                f"SELECT path, round, place, {APPROVAL} FROM async_tools_requests "
                f"WHERE id = :id AND {_HAS_PREFIX}",
                {"id": id, "prefix": prefix},
            ):
                approval = approval_of(row)
                names = {"user": approval.user, "run_id": approval.run_id}
                ledger = (await read(sql, names)).ledger
                for place in places_in(path):
                    ledger = ledger.inner[place]
                ledger.settle_lapsed()
                records = (*ledger.records, *ledger.open)
                call = next(each.call for each in records if each.place == (round, index))
                if approval.withdrawn and call.status == "pending":  # its sub-agent was left
                    call.status = "cancelled"
                return approval, call
        return None


def _summary(row: Any) -> RunSummary:
    created_at, run_id, status, updated_at, pending, title, *links = row
    times = time_of(created_at), time_of(updated_at)
    return RunSummary(run_id, status, *times, pending, load(title), *links)
