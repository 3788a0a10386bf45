"""Keeping hold of the runs that this process has."""

import asyncio
import time
from collections.abc import Callable

from .._seams import Log
from .._types.json import Json
from ._store import THIS_RUN, JournalError, Store

# A lease that has lapsed stays lapsed, even if nobody has taken the run.
_RENEW = (
    "UPDATE async_tools_runs SET lease_until = :now + :lease WHERE (user_id, run_id) = ("
    f"SELECT user_id, run_id FROM async_tools_runs WHERE {THIS_RUN} "
    "AND holder = :holder AND lease_until > :now :skip_locked)"
)


async def renew_for_ever(store: Store, seconds: float, held: Callable[[], list[Json]]) -> None:
    """`held` gives the `user`, `run_id` and `holder` of each lease that is held just then.

    A locked row holds up no other. It is tried again sooner, since most often the run's own
    transaction has it, for a moment.
    """
    period = seconds / 4
    due = time.monotonic() + period
    while True:
        await asyncio.sleep(due - time.monotonic())
        due = time.monotonic() + period
        behind = await _renew(store, seconds, held())
        while behind and time.monotonic() < due:
            await asyncio.sleep(period / 10)
            behind = await _renew(store, seconds, [n for n in held() if n["holder"] in behind])


async def _renew(store: Store, seconds: float, leases: list[Json]) -> set[str]:
    """Returns the holders that were passed over."""
    if not leases:
        return set()
    try:
        async with store.transaction() as sql:  # ahead of the queue
            behind = await sql.run_unlocked(_RENEW, [{**each, "lease": seconds} for each in leases])
    except JournalError as error:
        for each in leases:
            Log(each["run_id"]).failure("lease_renewal_failed", error)
        return set()
    return {each["holder"] for each in behind}
