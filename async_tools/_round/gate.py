"""Decide whether a call may run. Anything but a clear yes is a no."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

import anyio

from .._base.callbacks import call_back
from .._base.errors import Paused
from .._base.json import Json, canonical
from .._base.lease import Asked, Intent, Lease, place_of
from .._base.outcomes import failure, outcome_unknown
from .._base.records import Pending
from .._tools.tool import Check
from .check import Checked
from .run import Run

_CHANGED = "its arguments are no longer the ones that were put up for approval"


class Cleared(NamedTuple):
    """A write that has its yes. Only the gate makes one."""

    checked: Checked
    intent: Intent


async def authorized(run: Run, checked: Checked, *, final: bool = True) -> bool:
    if checked.tool.authorize is None:
        return True
    answer = await _ask_tool(run, checked, "authorize", checked.tool.authorize)
    if answer is not True and final:
        run.settle(checked, failure("forbidden", _refusal("This call is not permitted", answer)))
    return answer is True


class Gate:
    """Gets one response's writes approved, and settles those that must not run."""

    def __init__(self, run: Run, calls: list[Checked]) -> None:
        self._run = run
        self._unasked = [checked for checked in calls if checked.is_write]
        self._asked: dict[Checked, Asked] = {}
        self._previous: dict[Checked, Checked] = {}
        latest: dict[object, Checked] = {}
        for checked in calls:
            if checked.key:
                if checked.key in latest:
                    self._previous[checked] = latest[checked.key]
                latest[checked.key] = checked
            if run.lease and not checked.done:
                self._take_over(checked)

    async def admit(self, step: list[Checked]) -> list[Cleared]:
        """Call it when the step's turn has come. Raises `Paused` to wait for decisions."""
        run = self._run
        if run.lease and not run.approve:
            await self._ask_the_journal(run.lease, step)
        else:
            for checked in step:
                if await self._needs_verdict(checked):
                    await self._approve(checked)
        for checked in step:
            if (asked := self._asked.get(checked)) and asked.verdict is not True:
                why = _refusal("This call was declined", asked.verdict)
                run.settle(checked, failure("denied", why))
        return [Cleared(each, self._intent(each)) for each in step if not each.done]

    def _take_over(self, checked: Checked) -> None:
        """Go on from what an earlier attempt asked, or began."""
        earlier, place = self._run.earlier, place_of(checked.call)
        if asked := earlier.asked.get(place):
            is_same = _has(checked, asked.arguments)
            self._asked[checked] = asked if is_same else asked._replace(verdict=_CHANGED)
        if intent := earlier.begun.get(place):
            may_repeat = intent.idempotent and checked.is_write and checked.tool.idempotent
            if not (may_repeat and _has(checked, intent.arguments)):
                self._run.settle(checked, outcome_unknown("Its process stopped midway."))

    def _intent(self, checked: Checked) -> Intent:
        earlier = self._run.earlier.begun.get(place_of(checked.call))
        return earlier or Intent(checked.snapshot or {}, uuid4().hex, checked.tool.idempotent)

    async def _ask_the_journal(self, lease: Lease, step: list[Checked]) -> None:
        """At the first step, ask about all of the response's writes, so as to pause only once."""
        later = [each for each in self._unasked if each.call.index > step[-1].call.index]
        self._unasked = []
        asking = [each for each in step if await self._needs_verdict(each)]
        # An earlier write can change what `authorize` or `approval` says of a later one, so what
        # they say now is not final.
        asking += [each for each in later if await self._needs_verdict(each, final=False)]
        if requests := [self._request(each) for each in asking]:
            await lease.ask(requests)
            raise Paused([Pending(each.id, each.name, each.arguments) for each in requests])

    def _request(self, checked: Checked) -> Asked:
        call = checked.call
        new = Asked(uuid4().hex, place_of(call), call.name, checked.snapshot or {})
        return self._asked.setdefault(checked, new)

    async def _needs_verdict(self, checked: Checked, *, final: bool = True) -> bool:
        run, asked = self._run, self._asked.get(checked)
        if checked.done or self._skip(checked) or place_of(checked.call) in run.earlier.begun:
            return False
        approval = asked.verdict is None if asked else checked.tool.approval
        if approval is False or not await authorized(run, checked, final=final):
            return False
        return approval is True or await _ask_tool(run, checked, "approval", approval) is not False

    def _skip(self, checked: Checked) -> bool:
        previous, unknown = self._previous.get(checked), self._run.progress.unknown_writes
        if previous and previous.done and previous.call.status != "ok":
            why = f"an earlier write to the same {checked.tool.key} did not succeed"
        elif unknown and unknown & checked.identities():
            why = "it repeats a write whose outcome is unknown"
        else:
            return False
        self._run.settle(checked, failure("skipped", f"Not run: {why}."))
        return True

    async def _approve(self, checked: Checked) -> None:
        run, approve = self._run, self._run.approve
        if approve is None:
            message = "Not run: this call needs approval, and there is nobody to ask."
            run.settle(checked, failure("approval_required", message))
            return

        def ask() -> object:
            return approve(run.ctx, replace(checked.call, arguments=deepcopy(checked.arguments)))

        await run.flush()  # the approver should have seen what came before
        with run.clock_stopped():
            answer = await call_back(run.log, "approve", ask)
        verdict = answer if isinstance(answer, bool | str) else "no decision was given"
        self._asked[checked] = self._request(checked)._replace(verdict=verdict)
        if run.lease:
            await run.lease.ask([self._asked[checked]])


def _has(checked: Checked, arguments: Json) -> bool:
    """New code, or a default that is not constant, can validate the same text differently."""
    return canonical(checked.snapshot) == canonical(arguments)


async def _ask_tool(run: Run, checked: Checked, role: str, check: Check) -> object:
    with anyio.move_on_after(checked.tool.timeout or run.limits.timeout):
        return await call_back(run.log, role, lambda: check(run.ctx, deepcopy(checked.arguments)))
    return "the check took too long"


def _refusal(message: str, answer: object) -> str:
    return f"{message}: {answer}" if isinstance(answer, str) and answer else f"{message}."
