"""Tell the application's `notify` function of each fact, at least once.

A notice is stored in the commit of its fact, and deleted once the function has returned. To deliver
one, a process first moves its due time on by a lease, so others leave it alone unless that process
dies. There is no cursor to skip a late commit, and no `LISTEN`, which a pooler would lose.

A run's notices stand in a line, and only the first can be claimed, so they come in order whichever
processes deliver them. One that has failed leaves the line, or it could hold up the rest for good.

The row holds ids, a status and usage, and none of the chat's text. The rest is read from the run at
delivery. So a notice can outlive a chat that has been forgotten.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import anyio

from .._seams import CallRecord, Change, Ledger, Log, calls_of
from .._types.errors import RunError
from .._types.json import Json, copied
from .._types.records import Pending, Result
from ._format import dump, load
from ._queue import Queue
from ._reader import path_of, read
from ._records import Notice
from ._store import JournalError, Sql

Notify = Callable[[Notice], Awaitable[object]]

ARE_KEPT = "EXISTS (SELECT 1 FROM async_tools_settings WHERE name = 'notify')"

_LINE = "FROM async_tools_notices WHERE user_id = {} AND run_id = {} AND attempts = 0".format
_INSERT = (
    "INSERT INTO async_tools_notices SELECT :id, :user, :run_id, :chat, :kind, :body, :now, "
    f"(SELECT coalesce(max(position), 0) + 1 {_LINE(':user', ':run_id')}), 0, 0 "
    f"WHERE {ARE_KEPT} ON CONFLICT DO NOTHING"
)
_DUE = (
    "SELECT id FROM async_tools_notices AS n WHERE due_at <= :now AND (attempts > 0 OR "
    f"position = (SELECT min(position) {_LINE('n.user_id', 'n.run_id')})) "
    "ORDER BY due_at, created_at LIMIT :most"
)

_POLL_SECONDS = 0.5
_LONGEST_BACK_OFF = 300
_MOST_AT_ONCE = 32
_CLOSING_SECONDS = 5

Fact = tuple[str, Json]
"""A notice's kind and body."""
Awaited = Literal["wait", "doubt"]
"""What others have last heard of a call: that it waits, or that its outcome is unknown."""


# ---- Storing them


def facts_of_call(ledger: Ledger, change: Change, awaited: Awaited | None) -> list[Fact]:
    record = change.record

    def fact(kind: str, request: Pending | None) -> Fact:
        id = request.id if request else record.intent and record.intent.idempotency_key
        body = {"id": id, "name": record.call.name, "kind": request.kind if request else "unknown"}
        where = [path_of(ledger), *record.place]
        return kind, body | {"call": where, "status": record.call.status}

    if change.move == "wait":
        return [fact("requested", record.request)]
    request = record.request if awaited == "wait" else None
    facts = [fact("settled", request)] if change.move and awaited else []
    return [*facts, fact("outcome_unknown", None)] if change.move == "doubt" else facts


def fact_of_ending(ledger: Ledger) -> Fact:
    assert ledger.ending is not None
    costs = {"usage": ledger.usage, "usage_by_model": ledger.usage_by_model}
    return "run_ended", {"status": ledger.ending.status, **costs}


async def store(sql: Sql, names: Json, chat: str | None, facts: list[Fact], seed: str) -> None:
    """`seed` is the writer's own, so a commit that it repeats has the same ids."""
    rows = []
    for kind, body in facts:
        about = [seed, kind, body.get("call"), body.get("id"), body["status"]]
        id = sha256(dump(about).encode()).hexdigest()[:32]
        rows.append(names | {"id": id, "chat": chat, "kind": kind, "body": dump(body)})
    await sql.run_each(_INSERT, rows)


# ---- Delivering them


class _Row(NamedTuple):
    id: str
    user: str
    run_id: str
    chat: str | None
    kind: str
    body: str
    attempts: int


class Courier:
    """Claims the notices that are due, and delivers each in a task of its own."""

    def __init__(self, queue: Queue, notify: Notify, lease: float) -> None:
        self._queue = queue
        self._notify = notify
        self._lease = lease
        self._woken = asyncio.Event()
        self._is_closing = False
        self._under_way: set[str] = set()

    async def open(self) -> None:
        """From now on, every process that uses this journal stores notices."""
        async with self._queue.transaction() as sql:
            await sql.run(
                "INSERT INTO async_tools_settings VALUES ('notify') ON CONFLICT DO NOTHING", {}
            )
        self._woken, self._is_closing = asyncio.Event(), False
        self._task = asyncio.create_task(self._deliver_until_closed())

    async def close(self) -> None:
        """Deliver what is due, if that is quick, so that a script hears of its last run."""
        self._is_closing = True
        self.wake()
        await asyncio.wait([self._task], timeout=_CLOSING_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task])
        self._under_way.clear()

    def wake(self) -> None:
        self._woken.set()

    async def _deliver_until_closed(self) -> None:
        async with anyio.create_task_group() as group:
            while True:
                is_last = self._is_closing and not self._under_way
                self._woken.clear()
                rows = await self._claim()
                for row in rows:
                    self._under_way.add(row.id)
                    group.start_soon(self._deliver, row)
                if is_last and not rows:
                    return
                with anyio.move_on_after(_POLL_SECONDS):
                    await self._woken.wait()

    async def _claim(self) -> list[_Row]:
        """A slow delivery is claimed again, which keeps it from other processes."""
        values = {"most": _MOST_AT_ONCE - len(self._under_way), "lease": self._lease}
        try:
            async with self._queue.transaction(write=False) as sql:
                if not await sql.run(_DUE, values):
                    return []
            async with self._queue.transaction() as sql:
                rows = await sql.run(
                    "UPDATE async_tools_notices SET due_at = :now + :lease WHERE id IN "
                    f"({_DUE} :skip_locked) "
                    "RETURNING id, user_id, run_id, chat_id, kind, body, attempts",
                    values,
                )
        except JournalError as error:
            Log("").failure("notices_unread", error)
            return []
        return [row for row in map(_Row._make, rows) if row.id not in self._under_way]

    async def _deliver(self, row: _Row) -> None:
        statement = "DELETE FROM async_tools_notices WHERE id = :id"
        try:
            said = self._notify(await self._notice(row))
            if inspect.isawaitable(said):
                await said
        except (Exception, asyncio.CancelledError) as error:
            await anyio.lowlevel.checkpoint_if_cancelled()  # ours, rather than the function's own
            Log(row.run_id).failure("notify_failed", error)
            statement = (
                "UPDATE async_tools_notices SET due_at = :now + :wait, attempts = attempts + 1 "
                "WHERE id = :id"
            )
        wait = min(_POLL_SECONDS * 2 ** min(row.attempts, 16), _LONGEST_BACK_OFF)
        with suppress(JournalError):  # Its claim lapses, and it is delivered again.
            async with self._queue.transaction() as sql:
                await sql.run_each(statement, [{"id": row.id, "wait": wait}])
        self._under_way.discard(row.id)
        self.wake()

    async def _notice(self, row: _Row) -> Notice:
        about, body = (row.id, row.kind, row.user, row.run_id, row.chat), load(row.body)
        ledger = await self._run_of(row)
        if row.kind == "run_ended":
            bare: Result[Any] = Result(run_id=row.run_id, chat=row.chat, **body)
            return Notice(*about, result=ledger.result() if ledger and ledger.ending else bare)
        calls = calls_of(ledger) if ledger else ()
        record = next((r for at, r in calls if [path_of(at), *r.place] == body["call"]), None)
        pending = Pending(body["id"], body["name"], _arguments(record, body["id"]), body["kind"])
        return Notice(*about, pending=pending, call=record.call if record else None)

    async def _run_of(self, row: _Row) -> Ledger | None:
        try:
            async with self._queue.transaction(write=False) as sql:
                return (await read(sql, {"user": row.user, "run_id": row.run_id})).ledger
        except RunError as error:
            if error.code != "unknown_run":
                raise
        return None


def _arguments(record: CallRecord | None, id: str) -> Json:
    if record is None:
        return {}
    is_asked = record.request is not None and record.request.id == id
    shown = record.request if is_asked else record.intent
    arguments: Json = copied((shown or record.call).arguments)
    return arguments
