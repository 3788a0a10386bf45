"""What a service reads of a journal. `Lookups`, among the seams, says what each method gives.

Each look-up is one transaction, so all that it gives was true at one moment.
"""

import math
from collections.abc import Sequence
from typing import Any

from .._seams import Ledger, calls_of
from .._types.json import Json
from .._types.names import is_name
from .._types.records import Call, Pending
from .._types.stored import Approval, ChatSummary, RunSummary, StoredRun, Wait
from . import _chats, _mail
from ._format import load
from ._pages import cursor_after, next_cursor, page_values
from ._queue import Queue
from ._reader import as_it_stands, path_of, read, read_history
from ._requests import APPROVAL, IS_OPEN, approval_of, expiry_of
from ._store import STATUS, THIS_CHAT, THIS_RUN, Sql, time_of

_HAS_PREFIX = "substr(run_id, 1, length(:prefix)) = :prefix"
_THE_USERS = "user_id = :user AND created_at >= 0"  # as the index of times needs it
_SUMMARY = (
    f"SELECT created_at, run_id, user_id, {STATUS}, updated_at, coalesce((SELECT title FROM "
    "async_tools_chats WHERE user_id = r.user_id AND chat_id = r.chat_id), title), chat_id, "
    "previous_run_id, EXISTS (SELECT 1 FROM async_tools_requests WHERE user_id = r.user_id "
    "AND run_id = r.run_id) FROM async_tools_runs AS r"
)


class JournalLookups:
    def __init__(self, queue: Queue, prefix: str) -> None:
        self._queue, self._prefix = queue, prefix

    async def _rows(self, statement: str, values: Json) -> list[Any]:
        async with self._queue.transaction(write=False) as sql:
            return await sql.run(statement, values | {"prefix": self._prefix})

    def _may_be_ours(self, run_id: str) -> bool:
        return is_name(run_id) and run_id.startswith(self._prefix)

    async def runs(
        self, user: str, limit: int, cursor: str | None
    ) -> tuple[list[RunSummary], str | None]:
        rows = await self._rows(
            f"{_SUMMARY} WHERE {_THE_USERS} AND {_HAS_PREFIX} AND (created_at, run_id) < "
            "(:at, :id) ORDER BY created_at DESC, run_id DESC LIMIT :limit + 1",
            {"user": user, **page_values(limit, cursor, math.inf)},
        )
        return [_summary(row) for row in rows[:limit]], next_cursor(rows, limit)

    async def summary(self, user: str, run_id: str) -> RunSummary | None:
        if not self._may_be_ours(run_id):
            return None
        rows = await self._rows(f"{_SUMMARY} WHERE {THIS_RUN}", {"user": user, "run_id": run_id})
        return _summary(rows[0]) if rows else None

    async def run(self, user: str, run_id: str) -> StoredRun | None:
        if not self._may_be_ours(run_id):
            return None
        async with self._queue.transaction(write=False) as sql:
            return next(iter(await _runs(sql, THIS_RUN, {"user": user, "run_id": run_id})), None)

    async def run_that_asked(self, id: str) -> StoredRun | None:
        if not is_name(id):
            return None
        async with self._queue.transaction(write=False) as sql:
            for user, run_id in await sql.run(
                "SELECT user_id, run_id FROM async_tools_requests "
                f"WHERE id = :id AND {_HAS_PREFIX}",
                {"id": id, "prefix": self._prefix},
            ):
                return (await _runs(sql, THIS_RUN, {"user": user, "run_id": run_id}))[0]
        return None

    async def undecided(
        self, user: str | None, limit: int, cursor: str | None
    ) -> list[tuple[Approval, str]]:
        rows = await self._rows(
            f"SELECT requested_at, id, {APPROVAL} FROM async_tools_requests WHERE {IS_OPEN} "
            f"AND {_HAS_PREFIX} AND {'TRUE' if user is None else 'user_id = :user'} "
            "AND (requested_at, id) > (:at, :id) ORDER BY 1, 2 LIMIT :limit",
            {"user": user, **page_values(limit, cursor, 0)},
        )
        return [(approval_of(row[2:]), cursor_after(row)) for row in rows]

    async def chats(
        self, user: str, limit: int, cursor: str | None
    ) -> tuple[list[ChatSummary], str | None]:
        async with self._queue.transaction(write=False) as sql:
            return await _chats.page(sql, user, limit, cursor, self._prefix)

    async def find_chat(self, user: str, ids: Sequence[str]) -> tuple[str, str | None] | None:
        named = {f"id{n}": id for n, id in enumerate(ids)}
        rows = await self._rows(
            "SELECT chat_id, last_run_id FROM async_tools_chats WHERE user_id = :user "
            f"AND chat_id IN (:{', :'.join(named)}) AND scope = :prefix",
            {"user": user, **named},
        )
        last_runs = dict(rows)
        return next(((id, last_runs[id]) for id in ids if id in last_runs), None)

    async def chat(
        self, user: str, id: str
    ) -> tuple[ChatSummary, list[StoredRun], list[Json]] | None:
        async with self._queue.transaction(write=False) as sql:
            about = await _chats.summary(sql, user, id, self._prefix)
            if about is None:
                return None
            runs = await _runs(sql, f"{THIS_CHAT} ORDER BY turn", {"user": user, "chat": id})
            heard = 0
            if runs:
                last = {"user": user, "run_id": runs[-1].summary.run_id}
                heard = (await read_history(sql, last, with_items=False)).ledger.heard
            mail = await _mail.unheard(sql, user, id, heard)
        return about, runs, [item for each in mail if each.kind == "messages" for item in each.body]


def _summary(row: Any) -> RunSummary:
    created_at, run_id, user, status, updated_at, title, chat, previous, has_asked = row
    times = time_of(created_at), time_of(updated_at)
    return RunSummary(user, run_id, status, *times, load(title), chat, previous, bool(has_asked))


async def _runs(sql: Sql, which: str, values: Json) -> list[StoredRun]:
    """Each run is read on from where the one before it ended, so no item is read twice."""
    runs: list[StoredRun] = []
    last = None
    for summary in map(_summary, await sql.run(f"{_SUMMARY} WHERE {which}", values)):
        names = {"user": summary.user, "run_id": summary.run_id}
        last = await read(sql, names, after=last)
        result, start = as_it_stands(last.ledger, summary.status), _start_of(last.ledger)
        earlier, result.items = [] if runs else result.items[:start], result.items[start:]
        waits = await _waits(sql, names, last.ledger, has_asked=summary.has_asked)
        reply = last.ledger.reply if result.status in ("running", "interrupted") else None
        runs.append(StoredRun(summary, result, earlier, waits, reply.text() if reply else ""))
    return runs


def _start_of(ledger: Ledger) -> int:
    """A run that was given a whole history begins at the last user message in it."""
    if ledger.start is not None:
        return ledger.start
    return max((n for n, item in enumerate(ledger.items) if item.get("role") == "user"), default=0)


async def _waits(sql: Sql, names: Json, root: Ledger, *, has_asked: bool) -> dict[str, Wait]:
    waited = [(ledger, record) for ledger, record in calls_of(root) if record.request]
    approvals, expiries = {}, {}
    if has_asked:
        rows = await sql.run(
            f"SELECT path, round, place, {APPROVAL} FROM async_tools_requests WHERE {THIS_RUN}",
            names,
        )
        approvals = {tuple(row[:3]): approval_of(row[3:]) for row in rows}
    if any(record.request and record.request.kind != "approval" for _, record in waited):
        rows = await sql.run(
            f"SELECT ticket, expires_at FROM async_tools_outcomes WHERE {THIS_RUN} "
            "AND waits_for IS NOT NULL",
            names,
        )
        expiries = {ticket: expiry_of(seconds) for ticket, seconds in rows}
    waits = []
    for ledger, record in sorted(waited, key=lambda each: (*each[0].path, each[1].place)):
        calls, is_late = (*_calls_above(ledger), record.call), not record.pauses
        asked = approvals.get((path_of(ledger), *record.place))
        if asked:
            pending = Pending(asked.id, asked.name, asked.arguments)
            is_open = asked.approved is None
            waits.append(Wait(pending, calls, is_open, is_late, asked.expires_at, asked))
        if record.request and record.request.kind != "approval":
            expires_at = expiries.get(record.request.id)
            waits.append(
                Wait(record.request, calls, record.is_undecided, is_late, expires_at, None)
            )
    return {wait.pending.id: wait for wait in waits}


def _calls_above(ledger: Ledger) -> tuple[Call, ...]:
    return (*_calls_above(ledger.parent.ledger), ledger.parent.record.call) if ledger.parent else ()
