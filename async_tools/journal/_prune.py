"""Delete runs, by age or on request, with whatever no other run needs.

A chat goes whole or not at all, since a chat that had lost its last turns would go on from an
earlier one. Deleting holds the user's lock alone, so nothing of theirs changes meanwhile.
"""

from .._types.errors import Busy, Unfinished
from .._types.json import Json
from . import _items
from ._leases import Leases
from ._queue import Queue
from ._store import ITS_RUN, THIS_CHAT, THIS_RUN, Sql

_BATCH = 100
_IS_OLD = "r.updated_at <= :now - :age AND held_until <= :now"
_IS_UNFINISHED = "r.status IN ('running', 'interrupted', 'paused')"
_IS_IN_DOUBT = (
    f"EXISTS (SELECT 1 FROM async_tools_outcomes AS o WHERE {ITS_RUN} AND o.status IN "
    "('started', 'outcome_unknown', 'awaiting_answer') AND started_at IS NOT NULL)"
)
_HAS_LATE_WRITE = (
    f"EXISTS (SELECT 1 FROM async_tools_outcomes AS o WHERE {ITS_RUN} AND o.status = "
    "'awaiting_approval' AND EXISTS (SELECT 1 FROM async_tools_requests AS q "
    f"WHERE {ITS_RUN} AND q.path = o.path AND q.round = o.round AND q.place = o.place "
    "AND closed IS NULL AND (verdict IS NOT NULL OR q.expires_at > :now)))"
)
_IS_RESOLVED = f"NOT ({_IS_UNFINISHED} OR {_IS_IN_DOUBT} OR {_HAS_LATE_WRITE})"


async def prune(queue: Queue, age: float, unresolved: bool) -> int:
    """In short transactions, each of which leaves the journal whole."""
    may_go = f"{_IS_OLD} AND {'TRUE' if unresolved else _IS_RESOLVED}"
    lone_runs = f"async_tools_runs AS r WHERE chat_id IS NULL AND {may_go}"
    chats = (
        "async_tools_chats AS c WHERE updated_at <= :now - :age AND NOT EXISTS (SELECT 1 FROM "
        "async_tools_runs AS r WHERE user_id = c.user_id AND chat_id = c.chat_id "
        f"AND NOT ({may_go}))"
    )
    deleted = await _prune_each(queue, lone_runs, "run_id", age)
    deleted += await _prune_each(queue, chats, "chat_id", age)
    if unresolved:
        async with queue.transaction() as sql:
            await sql.run(
                "DELETE FROM async_tools_notices WHERE created_at <= :now - :age", {"age": age}
            )
    await queue.reclaim()
    return deleted


async def _prune_each(queue: Queue, candidates: str, key: str, age: float) -> int:
    """`candidates` is a table and a condition, and `key` the column that names one of them."""
    deleted, after = 0, {"user": "", "id": "", "age": age}
    while True:
        async with queue.transaction() as sql:
            rows = await sql.run(
                f"SELECT user_id, {key} FROM {candidates} AND (user_id, {key}) > (:user, :id) "
                f"ORDER BY user_id, {key} LIMIT {_BATCH}",
                after,
            )
            if not rows:
                return deleted
            for user in sorted({user for user, _ in rows}):
                await sql.lock(user, shared=False)
            runs: list[tuple[str, str]] = []
            for user, id in rows:  # Look again, since it may have been used before we had the lock.
                after = {"user": user, "id": id, "age": age}
                is_still = f"SELECT 1 FROM {candidates} AND user_id = :user AND {key} = :id"
                if await sql.run(is_still, after):
                    is_chat = key == "chat_id"
                    runs += await _delete_chat(sql, user, id) if is_chat else [(user, id)]
            await _delete_runs(sql, runs)
        deleted += len(runs)


async def forget(
    queue: Queue, leases: Leases, user: str, chat: str | None, unresolved: bool
) -> int:
    values: Json = {"user": user, "chat": chat}
    which = "user_id = :user" if chat is None else THIS_CHAT
    async with queue.transaction() as sql:
        await sql.lock(user, shared=False)
        rows = await sql.run(
            f"SELECT run_id, held_until - :now, {_IS_IN_DOUBT}, {_IS_RESOLVED} "
            f"FROM async_tools_runs AS r WHERE {which}",
            values,
        )
        for run_id, seconds_left, *_ in rows:
            if seconds_left > 0:
                raise Busy(f"run {run_id!r}", seconds_left)
        for run_id, _, is_in_doubt, is_resolved in rows:
            if is_in_doubt and not unresolved:
                why = "has an open job, or a write whose outcome is unknown"
                raise Unfinished(f"run {run_id!r} {why}", run_id)
            if not is_resolved:  # Its approvers, and any chat that follows it, must hear of this.
                await leases.cancel(sql, {"user": user, "run_id": run_id}, user)
        chats = await sql.run(f"DELETE FROM async_tools_chats WHERE {which} RETURNING 1", values)
        await _delete_runs(sql, [(user, run_id) for run_id, *_ in rows])
    if rows or chats:
        await queue.reclaim()
    return len(rows)


async def _delete_chat(sql: Sql, user: str, chat: str) -> list[tuple[str, str]]:
    """Returns its runs, which are still to be deleted."""
    values = {"user": user, "chat": chat}
    await sql.run_each(f"DELETE FROM async_tools_chats WHERE {THIS_CHAT}", [values])
    return await sql.run(f"SELECT user_id, run_id FROM async_tools_runs WHERE {THIS_CHAT}", values)


async def _delete_runs(sql: Sql, runs: list[tuple[str, str]]) -> None:
    lists: set[str] = set()
    for user, run_id in runs:
        names = {"user": user, "run_id": run_id}
        ends = await sql.run(
            f"DELETE FROM async_tools_progress WHERE {THIS_RUN} RETURNING last_item, setup", names
        )
        await sql.run_each(f"DELETE FROM async_tools_runs WHERE {THIS_RUN}", [names])
        lists.update(end for pair in ends for end in pair if end)
    ordered = sorted(lists)
    for start in range(0, len(ordered), 1000):  # A statement takes only so many values.
        await _items.free(sql, set(ordered[start : start + 1000]))
