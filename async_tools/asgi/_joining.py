"""Follow a run that another request carries, from its beginning. Leaving cancels nothing.

A detached run of this process gives its events as they happen. Any other is read from the journal
whenever its row changes, which is at least once a round.
"""

import anyio

from ._problems import Problem
from ._replay import Replay
from ._responses import Listener, Outcome, Work
from ._service import Service

_POLL_SECONDS = 0.25


def joining(service: Service, user: str, run_id: str) -> Work:
    async def work(listener: Listener | None) -> Outcome:
        assert listener is not None
        with service.traffic.joined():
            await listener("joined", {"run_id": run_id})  # The run itself may be silent for long.
            return await _follow(service, user, run_id, listener)
        return Problem("shutting_down")

    return work


async def _follow(service: Service, user: str, run_id: str, listener: Listener) -> Outcome:
    replay, seen = Replay(), None
    while True:
        broadcast = service.detached.find(user, run_id)
        if broadcast and not replay.told:
            return await broadcast.follow(broadcast.subscribe(from_the_start=True), listener)
        summary = await service.stored.summary(user, run_id)
        if summary != seen:
            run = await service.stored.run(user, run_id)
            seen = run.summary
            if seen.status != "running":
                return await service.shown_stored(run)
            if service.detached.find(user, run_id) and not replay.told:
                continue  # It had its first event while we read.
            for name, data in replay.news(service.so_far(run)):
                await listener(name, data)
        await anyio.sleep(_POLL_SECONDS)
