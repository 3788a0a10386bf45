"""Start each of a response's calls when its turn comes. This module owns the task groups."""

from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from typing import Any, TypeVar

import anyio
import anyio.abc
import anyio.lowlevel

from .._base.errors import first_leaf
from .._base.json import Json
from .._base.outcomes import failure
from .._base.records import Pending, Round
from .._base.reply import Reply
from .._model.request import has_server_state
from .._tools.tool import Tool
from .check import Job, check
from .gate import WriteGate
from .perform import Performer
from .plan import plan
from .run import Run

T = TypeVar("T")
Fetch = Callable[[Callable[[int, Json], None]], Awaitable[Reply]]
"""Gets a response. It may report calls, by position, before the response ends."""

_ENDED_FIRST = failure("cancelled", "The run was interrupted before this call finished.")


async def in_own_task(function: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Shields hold against `Task.cancel()` and `asyncio.timeout()` only inside a child task."""
    try:
        async with anyio.create_task_group() as group:
            task = group.start_soon(function)
    except BaseExceptionGroup as errors:
        error = first_leaf(errors)
    else:
        await anyio.lowlevel.checkpoint_if_cancelled()
        return task.return_value
    raise error


class Dispatcher:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._round = run.round
        self._may_call = not run.must_answer
        self._jobs: list[Job] = []
        self._early: dict[int, Job] = {}
        self._early_tasks: dict[Job, anyio.TaskHandle[None]] = {}
        self._gathering: dict[Tool, list[Job]] = {}
        self._batches_in_flight: set[Tool] = set()
        self._performer = Performer(run)
        self._group: anyio.abc.TaskGroup

    async def answer(self, fetch: Fetch) -> list[Pending]:
        """Give every call its output, or stop short and return the approvals to wait for."""
        run = self._run
        async with anyio.create_task_group() as self._group:
            if run.progress.reply is None:
                run.progress.receive(await fetch(self._start_early))
            reads, *later_steps = self._adopt_reply()
            self._start(reads)
            if run.lease and self._must_not_be_asked_again():
                await run.lease.save()
            if run.outbox:
                await run.outbox.flush()
        gate = WriteGate(run, self._jobs)
        for step in later_steps:
            if step[0].is_write and (pending := await gate.admit(step)):
                return pending
            async with anyio.create_task_group() as self._group:
                self._start(step)
        return []

    def abandon(self) -> None:
        """The run has ended: answer what is left."""
        for job in (*self._jobs, *self._early.values()):
            job.is_abandoned = not job.done
            self._run.settle(job, _ENDED_FIRST)

    def answered(self) -> Round:
        """While some calls wait for approval, there are no outputs to send."""
        jobs, reply = self._jobs, self._run.progress.reply
        if reply is None or len(jobs) < len(reply.calls()):
            return Round([], [], [job.call for job in self._early.values()])
        replayed = iter(jobs)
        items = [
            next(replayed).item if item.get("type") == "function_call" else item
            for item in reply.items
        ]
        while reply.cut_short and items and items[-1].get("type") == "reasoning":
            items.pop()  # without the item that should have followed, it is a 400
        outputs = [job.output_item() for job in jobs] if all(job.done for job in jobs) else []
        return Round(outputs, items + outputs, [job.call for job in jobs])

    def _check(self, index: int, item: Json) -> Job:
        return check(item, self._round, index, self._run.tools, self._run.limits)

    def _start_early(self, index: int, item: Json) -> None:
        job = self._check(index, item)
        if self._may_call and not job.refusal:
            self._early[index] = job
            if job.tool.kind == "batch":
                self._gathering.setdefault(job.tool, []).append(job)
                self._send_unless_busy(job.tool)
            else:
                self._early_tasks[job] = self._group.start_soon(self._performer.read, [job])

    def _adopt_reply(self) -> list[list[Job]]:
        """Make a job of each call, keep the early ones that were right, and plan the others."""
        run, reply = self._run, self._run.progress.reply
        assert reply is not None
        unstarted: list[Job] = []
        past_a_write = False
        for index, item in enumerate(reply.calls()):
            if not past_a_write and index in self._early and self._early[index].finish(item):
                job = self._early.pop(index)
            else:
                unstarted.append(job := self._check(index, item))
                past_a_write = past_a_write or job.is_write
            self._jobs.append(job)
        for stale in self._early.values():
            if stale in self._early_tasks:
                self._early_tasks[stale].cancel()
            run.settle(stale, failure("cancelled", "The call changed after it had started."))
        self._early.clear()
        for job, call in run.lease.restore(self._jobs) if run.lease else ():
            run.restore(job, call)
        for job in unstarted:
            if job.refusal:
                run.settle(job, job.refusal)
            elif not self._may_call:
                run.settle(job, failure("cancelled", "Not run: the run has used all its rounds."))
            elif job.is_write and reply.cut_short:
                run.settle(job, failure("cancelled", "Not run: the response was not complete."))
        return plan(job for job in unstarted if not job.done)

    def _must_not_be_asked_again(self) -> bool:
        """After a crash, a response of reads is simply requested anew; that saves a commit."""
        has_writes = any(job.is_write for job in self._jobs)
        return has_writes or has_server_state(self._run.progress.request)

    def _start(self, step: list[Job]) -> None:
        reads: deque[Job] = deque()
        for job in step:
            if job.done:
                continue
            if job.tool.kind == "batch":
                self._gathering.setdefault(job.tool, []).append(job)
            elif job.is_write:
                self._group.start_soon(self._performer.write, job)
            else:
                reads.append(job)
        if reads:
            self._group.start_soon(self._read_in_turn, reads)
        if len(reads) > 1:
            self._group.start_soon(self._fan_out, reads)
        for tool in self._gathering:
            self._group.start_soon(self._send_batch, tool)

    async def _read_in_turn(self, reads: deque[Job]) -> None:
        """A task costs more than a read that never waits, so such reads share one."""
        context = copy_context()
        while reads and copy_context() == context:  # no call may see another's context variables
            await self._performer.read([reads.popleft()])

    async def _fan_out(self, reads: deque[Job]) -> None:
        """Gets its turn when a read waits, and gives each of the others a task."""
        while reads:
            self._group.start_soon(self._performer.read, [reads.popleft()])

    def _send_unless_busy(self, tool: Tool) -> None:
        if tool in self._gathering and tool not in self._batches_in_flight:
            self._batches_in_flight.add(tool)
            self._group.start_soon(self._send_batch, tool)

    async def _send_batch(self, tool: Tool) -> None:
        """Takes the calls only now, so that all that arrived together are among them."""
        jobs = [job for job in self._gathering.pop(tool, ()) if not job.done]
        size = tool.max_batch or len(jobs) or 1
        for start in range(size, len(jobs), size):
            self._group.start_soon(self._performer.read, jobs[start : start + size])
        if jobs:
            await self._performer.read(jobs[:size])
        self._batches_in_flight.discard(tool)
        self._send_unless_busy(tool)
