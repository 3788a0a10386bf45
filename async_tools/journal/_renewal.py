"""Keep hold of the runs that this process has, and notice when one is to stop."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from .._seams import Log
from .._types.json import Json
from ._lease import Lease
from ._store import THIS_RUN, JournalError, Store

_WATCH_SECONDS = 0.5

# A lease that has lapsed stays lapsed, even if nobody has taken the run.
_RENEW = (
    "UPDATE async_tools_runs SET held_until = :now + :lease WHERE (user_id, run_id) = ("
    f"SELECT user_id, run_id FROM async_tools_runs WHERE {THIS_RUN} "
    "AND holder = :holder AND held_until > :now :skip_locked)"
)


async def renew_for_ever(store: Store, seconds: float, held: Callable[[], list[Lease]]) -> None:
    """`held` gives the leases that are held just then.

    A locked row holds up no other. It is tried again sooner, since most often the run's own
    transaction has it, for a moment.
    """
    period = seconds / 4
    due = time.monotonic() + period
    while True:
        await asyncio.sleep(due - time.monotonic())
        due = time.monotonic() + period
        behind = await _renew(store, seconds, [each.names for each in held()])
        while behind and time.monotonic() < due:
            await asyncio.sleep(period / 10)
            again = [each.names for each in held() if each.names["holder"] in behind]
            behind = await _renew(store, seconds, again)


async def watch_for_stops(store: Store, held: Callable[[], list[Lease]]) -> None:
    """One small query serves all of a process's runs, and none is made while it has none."""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        if not held():
            continue
        with suppress(JournalError):  # The runs' own commits will report it.
            async with store.transaction(write=False) as sql:  # ahead of the queue
                rows = await sql.run(
                    "SELECT holder, stop_by FROM async_tools_runs WHERE stop_by IS NOT NULL", {}
                )
            stops = dict(rows)
            for lease in held():
                if lease.names["holder"] in stops:
                    lease.note_stop(stops[lease.names["holder"]])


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
