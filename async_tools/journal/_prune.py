"""Delete old runs, and whatever no other run needs."""

from . import _items
from ._queue import Queue
from ._store import THIS_RUN

_BATCH = 100
_ITS_OWN = "user_id = async_tools_runs.user_id AND run_id = async_tools_runs.run_id"
_IS_OLD = "updated_at <= :now - :age AND lease_until <= :now"
# Nothing is left to check, and no write waits, unless for a request that is overdue.
_IS_RESOLVED = (
    "status NOT IN ('running', 'interrupted', 'paused') AND NOT EXISTS ("
    f"SELECT 1 FROM async_tools_outcomes AS o WHERE {_ITS_OWN} AND ("
    "o.status IN ('started', 'outcome_unknown') AND started_at IS NOT NULL "
    f"OR marks IS NOT NULL AND EXISTS (SELECT 1 FROM async_tools_requests AS r WHERE {_ITS_OWN} "
    "AND r.path = o.path AND r.round = o.round AND r.place = o.place "
    "AND closed IS NULL AND (verdict IS NOT NULL OR expires_at > :now))))"
)


async def prune(queue: Queue, age: float, unresolved: bool) -> int:
    """In short transactions, each of which leaves the journal whole."""
    may_go = f"{_IS_OLD} AND {'TRUE' if unresolved else _IS_RESOLVED}"
    deleted, after = 0, {"user": "", "run_id": "", "age": age}
    while True:
        async with queue.transaction() as sql:
            rows = await sql.run(
                "SELECT user_id, run_id FROM async_tools_runs WHERE (user_id, run_id) > "
                f"(:user, :run_id) AND {may_go} ORDER BY user_id, run_id LIMIT {_BATCH}",
                after,
            )
            if not rows:
                break
            runs = [{"user": user, "run_id": run_id, "age": age} for user, run_id in rows]
            for user in sorted({user for user, _ in rows}):
                await sql.lock(user, shared=False)
            lists: set[str] = set()
            for run in runs:  # again, since it may have been taken up before we had the lock
                ends = await sql.run(
                    f"DELETE FROM async_tools_progress WHERE {THIS_RUN} AND EXISTS ("
                    f"SELECT 1 FROM async_tools_runs WHERE {THIS_RUN} AND {may_go}) "
                    "RETURNING last_item, setup",
                    run,
                )
                if ends:
                    await sql.run_each(f"DELETE FROM async_tools_runs WHERE {THIS_RUN}", [run])
                    lists.update(end for pair in ends for end in pair if end)
                    deleted += 1
            if lists:
                await _items.free(sql, lists)
        after = runs[-1]
    await queue.store.reclaim()
    return deleted
