"""What the rounds of one run share, and the one place where a call gets its output."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import Any

import anyio

from .._base.callbacks import Listener, Outbox
from .._base.context import Context
from .._base.events import CallEnded, CallStarted
from .._base.lease import Lease, Trace
from .._base.limits import Limits
from .._base.log import Log
from .._base.outcomes import Outcome, outcome_unknown
from .._base.progress import Progress
from .._base.records import Call
from .._tools.tool import Tool
from .check import Job
from .slots import Slots

Approver = Callable[[Context[Any], Call], object]


class Run:
    def __init__(
        self,
        run_id: str,
        progress: Progress,
        *,
        tools: Mapping[str, Tool],
        limits: Limits,
        slots: Slots,
        trace: Trace,
        ctx: Context[Any],
        approve: Approver | None,
        on_event: Listener | None,
        lease: Lease | None = None,
    ) -> None:
        self.id = run_id
        self.progress = progress
        self.tools = {name: tools[name] for name in progress.tools if name in tools}
        self.writes = {name for name, tool in self.tools.items() if tool.kind == "write"}
        self.limits = limits
        self.slots = slots
        self.trace = trace
        self.ctx = ctx
        self.approve = approve
        self.lease = lease
        self.log = Log(run_id)
        self.outbox = Outbox(on_event, self.log) if on_event else None
        self.clock = anyio.move_on_after(limits.run_timeout)

    @property
    def round(self) -> int:
        return self.progress.rounds + 1

    @property
    def must_answer(self) -> bool:
        return self.progress.rounds >= self.limits.max_rounds

    def delivering_events(self) -> AbstractAsyncContextManager[None]:
        return self.outbox.delivering(self.clock) if self.outbox else nullcontext()

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        remaining = self.clock.deadline - anyio.current_time()
        self.clock.deadline = math.inf
        try:
            yield
        finally:
            self.clock.deadline = anyio.current_time() + remaining

    async def announce(self, jobs: list[Job]) -> None:
        if self.outbox:
            for call in (job.call for job in jobs if not job.done):
                where = call.round, call.index, call.call_id, call.name
                self.outbox.post(CallStarted(*where, call.arguments))
            await self.outbox.flush()

    def settle(self, job: Job, outcome: Outcome) -> None:
        """Give a call its output, unless it has one."""
        if job.done:
            return
        call = job.call
        if job.began:
            call.duration_ms = round((time.perf_counter() - job.began) * 1000, 3)
        elif job.is_retry:
            # Whatever stops the second attempt, the first may have gone through.
            outcome = outcome_unknown("An earlier attempt was interrupted.")
        call.status, call.output, error = outcome
        self._remember_if_unknown(job)
        if self.outbox:
            where = call.round, call.index, call.call_id, call.name
            self.outbox.post(CallEnded(*where, call.status, call.output, call.duration_ms))
        self.trace.call_ended(call)
        self.log.call(call, error)

    def restore(self, job: Job, call: Call) -> None:
        """Take over what an earlier attempt of this run made of a call."""
        job.call = call
        self._remember_if_unknown(job)

    def _remember_if_unknown(self, job: Job) -> None:
        if job.call.status == "outcome_unknown" and not job.is_abandoned:
            self.progress.unknown_writes |= job.identities()
