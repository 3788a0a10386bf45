"""Carry out a call whose turn has come: slot, `authorize`, journal, tool, output."""

import time
from dataclasses import replace
from uuid import uuid4

import anyio
import anyio.lowlevel

from .._base.errors import Abort, RunError
from .._base.outcomes import outcome_unknown
from .._tools.tool import Tool
from .check import Job
from .gate import authorized
from .invoke import invoke
from .run import Run
from .slots import Slot


class Performer:
    """One for each response, whose `max_concurrency` it keeps."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._slots = anyio.Semaphore(run.limits.max_concurrency, fast_acquire=True)

    async def read(self, jobs: list[Job]) -> None:
        run, tool = self._run, jobs[0].tool
        slot = await self._take_slot(tool)
        try:
            if tool.authorize:
                jobs = [job for job in jobs if await authorized(run, job)]
            if run.outbox:
                await run.announce(jobs)
            if jobs := [job for job in jobs if not job.done]:
                await self._call(jobs, slot)
        finally:
            self._give_back(slot)
        if run.outbox:
            await run.outbox.flush()

    async def write(self, job: Job) -> None:
        run = self._run
        slot = await self._take_slot(job.tool)
        try:
            # Last of all: rights can lapse during the wait for approval, or for a slot.
            if await authorized(run, job):
                await run.announce([job])
                await anyio.lowlevel.checkpoint_if_cancelled()
                job.idempotency_key = job.idempotency_key or uuid4().hex
                with anyio.CancelScope(shield=True):
                    if run.lease:
                        await run.lease.begin_write(job)
                    await self._call([job], slot)
                    if run.lease:
                        await run.lease.end_write()
        finally:
            self._give_back(slot)
        if run.outbox:
            await run.outbox.flush()

    async def _take_slot(self, tool: Tool) -> Slot | None:
        # The tool's slot first, so that a queue for one tool does not hold up the others.
        slot = (
            await self._run.slots.take(tool, tool.max_concurrency) if tool.max_concurrency else None
        )
        try:
            await self._slots.acquire()
        except BaseException:
            if slot:
                slot.release()
            raise
        return slot

    def _give_back(self, slot: Slot | None) -> None:
        self._slots.release()
        if slot:
            slot.release()

    async def _call(self, jobs: list[Job], slot: Slot | None) -> None:
        run, first = self._run, jobs[0]
        ctx = replace(run.ctx, idempotency_key=first.idempotency_key) if first.is_write else run.ctx
        started_at, began = time.time(), time.perf_counter()
        for job in jobs:
            job.call.started_at, job.began = started_at, began
        calls = [job.call for job in jobs]
        arguments = [job.call.arguments if first.tool.remote else job.arguments for job in jobs]
        run.log.bind(calls)
        with run.trace.tool(calls):
            try:
                outcomes = await invoke(first.tool, ctx, arguments, run.limits, slot)
            except Abort as error:
                if first.is_write:
                    run.settle(first, outcome_unknown("The tool stopped the run midway.", error))
                message = f"tool {first.tool.name!r} aborted the run: {error}"
                raise RunError(message, code="aborted") from error
            for job, outcome in zip(jobs, outcomes, strict=True):
                run.settle(job, outcome)
