"""Follow a run that another request carries, from its beginning. Leaving cancels nothing.

A detached run of this process gives its events as they happen. Any other is read from the journal
whenever its row changes. That is at each write and at its end, since reads alone are not stored.
"""

import anyio

from .._types.stored import RunSummary
from ._problems import Problem
from ._replay import Replay
from ._responses import Listener, Outcome, Work
from ._service import Service

_POLL_SECONDS = 0.25


def joining(service: Service, run: RunSummary) -> Work:
    """A run that has ended already gives only its result."""

    async def work(listener: Listener | None) -> Outcome:
        assert listener is not None
        with service.traffic.joined():
            await listener("joined", {"run_id": run.run_id})  # The run may be silent for long.
            return await _follow(service, run, listener)
        return Problem("shutting_down")

    return work


async def _follow(service: Service, joined: RunSummary, listener: Listener) -> Outcome:
    user, run_id = joined.user, joined.run_id
    replay, seen = Replay(), None
    while True:
        broadcast = service.detached.find(user, run_id)
        if broadcast and not replay.told:
            return await broadcast.follow(broadcast.subscribe(from_the_start=True), listener)
        summary = await service.stored.summary(user, run_id)
        if summary != seen:
            run = await service.stored.run(user, run_id)
            is_running = run.summary.status == "running"
            if is_running and service.detached.find(user, run_id) and not replay.told:
                continue  # It had its first event while we read.
            if is_running or joined.status == "running":  # The last rounds come with the end.
                for name, data in replay.news(service.so_far(run)):
                    await listener(name, data)
            if not is_running:
                return await service.shown_stored(run)
            seen = run.summary
        await anyio.sleep(_POLL_SECONDS)
