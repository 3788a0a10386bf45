"""Decide whether a call may run. Anything but a clear yes is a no."""

from copy import deepcopy
from dataclasses import replace

import anyio

from .._base.callbacks import call_back
from .._base.lease import Lease
from .._base.outcomes import failure
from .._base.records import Pending
from .._tools.tool import Check
from .check import Job
from .run import Run


async def authorized(run: Run, job: Job, *, final: bool = True) -> bool:
    if job.tool.authorize is None:
        return True
    answer = await _ask_tool(run, job, "authorize", job.tool.authorize)
    if answer is not True and final:
        run.settle(job, failure("forbidden", _refusal("This call is not permitted", answer)))
    return answer is True


class WriteGate:
    """Gets one response's writes approved, and settles those that must not run."""

    def __init__(self, run: Run, jobs: list[Job]) -> None:
        self._run = run
        self._unasked = [job for job in jobs if job.is_write]
        self._previous: dict[Job, Job] = {}
        latest: dict[object, Job] = {}
        for job in self._unasked:
            if job.key in latest:
                self._previous[job] = latest[job.key]
            if job.key:
                latest[job.key] = job

    async def admit(self, step: list[Job]) -> list[Pending]:
        """Call it when the step's turn has come. Returns the requests to pause for, if any."""
        run = self._run
        if run.lease and not run.approve:
            if pending := await self._ask_the_journal(run.lease, step):
                return pending
        else:
            for job in step:
                if await self._needs_verdict(job):
                    await self._approve(job)
        for job in step:
            if job.verdict not in (None, True):
                run.settle(job, failure("denied", _refusal("This call was declined", job.verdict)))
        return []

    async def _ask_the_journal(self, lease: Lease, step: list[Job]) -> list[Pending]:
        """At the first step, ask about all of the response's writes, so as to pause only once."""
        later = [job for job in self._unasked if job.call.index > step[-1].call.index]
        self._unasked = []
        asking = [job for job in step if await self._needs_verdict(job)]
        # An earlier write can change what `authorize` or `approval` says of a later one, so what
        # they say now is not final.
        asking += [job for job in later if await self._needs_verdict(job, final=False)]
        return await lease.ask(asking) if asking else []

    async def _needs_verdict(self, job: Job, *, final: bool = True) -> bool:
        if job.done or self._skip(job) or job.verdict is not None or job.is_retry:
            return False
        approval = True if job.approval_id else job.tool.approval
        if approval is False or not await authorized(self._run, job, final=final):
            return False
        return (
            approval is True or await _ask_tool(self._run, job, "approval", approval) is not False
        )

    def _skip(self, job: Job) -> bool:
        previous, unknown = self._previous.get(job), self._run.progress.unknown_writes
        if previous and previous.done and previous.call.status != "ok":
            why = f"an earlier write to the same {job.tool.key} did not succeed"
        elif unknown and unknown & job.identities():
            why = "it repeats a write whose outcome is unknown"
        else:
            return False
        self._run.settle(job, failure("skipped", f"Not run: {why}."))
        return True

    async def _approve(self, job: Job) -> None:
        run = self._run
        if run.approve is None:
            message = "Not run: this call needs approval, and there is nobody to ask."
            run.settle(job, failure("approval_required", message))
            return
        approve = run.approve

        def ask() -> object:
            return approve(run.ctx, replace(job.call, arguments=deepcopy(job.arguments)))

        with run.clock_stopped():
            if run.outbox:
                await run.outbox.flush()  # the approver should have seen what came before
            answer = await call_back(run.log, "approve", ask)
        job.verdict = answer if isinstance(answer, bool | str) else "no decision was given"
        if run.lease:
            await run.lease.ask([job])


async def _ask_tool(run: Run, job: Job, role: str, check: Check) -> object:
    with anyio.move_on_after(job.tool.timeout or run.limits.timeout):
        return await call_back(run.log, role, lambda: check(run.ctx, deepcopy(job.arguments)))
    return "the check took too long"


def _refusal(message: str, answer: object) -> str:
    return f"{message}: {answer}" if isinstance(answer, str) and answer else f"{message}."
