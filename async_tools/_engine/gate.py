"""Decide whether a write may run. Anything but a clear yes is a no."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from .._observe.callbacks import call_back
from .._types.calls import place_of
from .._types.errors import Halt
from .._types.json import Json, arguments_copy, canonical, copied
from .._types.outcomes import failure, outcome_unknown
from .._types.records import Edit, Pending
from .check import Checked, check_edit
from .lease import Asked, Edited, Intent, Lease, Verdict
from .policy import ask_tool, authorized, refusal, those_that
from .progress import Waiting
from .run import Run, call_with

_CHANGED = "its arguments are no longer the ones that were put up for approval"
_AWAITING = failure(
    "awaiting_approval",
    "Not run yet: it waits for approval, and will run if that is given. Do not ask again.",
)


class Cleared(NamedTuple):
    """A write that has its yes. Only the gate makes one."""

    checked: Checked
    intent: Intent


class Gate:
    """Gets one response's writes approved, and settles those that must not run."""

    def __init__(self, run: Run, calls: Iterable[Checked]) -> None:
        self._run = run
        self._unasked: list[Checked] = []
        self._asked: dict[Checked, Asked] = {}
        self._edited: dict[Checked, Checked] = {}
        self._previous: dict[Checked, Checked] = {}
        self._held = {mark: each.place for each in run.progress.waiting for mark in each.marks}
        latest: dict[object, Checked] = {}
        for checked in calls:
            if checked.key:
                if checked.key in latest:
                    self._previous[checked] = latest[checked.key]
                latest[checked.key] = checked
            if checked.is_write and not checked.refusal and self._pauses(checked):
                self._unasked.append(checked)
            if run.lease and not checked.done:
                self._take_over(checked)

    async def admit(self, step: list[Checked]) -> list[Cleared]:
        """Call it when the step's turn has come. Raises `Halt` to wait for decisions."""
        run = self._run
        if run.lease and not run.caller.approve:
            await self._ask_the_journal(run.lease, step)
        else:
            for checked in await those_that(run, self._needs_verdict, step):
                await self._approve(checked)
        for checked in step:
            if (asked := self._asked.get(checked)) and not _is_yes(asked.verdict):
                why = refusal("This call was declined", asked.verdict)
                run.settle(checked, failure("denied", why))
        final = (self._edited.get(each, each) for each in step if not each.done)
        return [Cleared(each, self._intent(each)) for each in final]

    def _take_over(self, checked: Checked) -> None:
        """Go on from what an earlier attempt asked, or began."""
        earlier, place, final = self._run.earlier, place_of(checked.call), checked
        if (asked := earlier.asked.get(place)) and not checked.refusal:
            shown = asked.arguments
            if isinstance(asked.verdict, Edited):
                final, shown = self._edit(checked, asked.verdict.fields), asked.verdict.arguments
            self._asked[checked] = asked if _has(final, shown) else asked._replace(verdict=_CHANGED)
        if intent := earlier.begun.get(place):
            may_repeat = intent.idempotent and final.is_write and final.tool.idempotent
            if not (may_repeat and _has(final, intent.arguments)):
                self._run.settle(final, outcome_unknown("Its process stopped midway."))

    def _edit(self, checked: Checked, fields: Json) -> Checked:
        edited = check_edit(checked, fields, self._run.limits)
        if not edited.refusal:
            checked.call.arguments, edited.call = edited.call.arguments, checked.call
            self._edited[checked] = edited
            self._run.edits[place_of(checked.call)] = fields
        return edited

    def _intent(self, checked: Checked) -> Intent:
        earlier = self._run.earlier.begun.get(place_of(checked.call))
        return earlier or Intent(checked.snapshot or {}, uuid4().hex, checked.tool.idempotent)

    def _pauses(self, checked: Checked) -> bool:
        """A sub-agent has no result of its own to leave a request in."""
        return checked.tool.pause or self._run.caller.parent is not None

    async def _ask_the_journal(self, lease: Lease, step: list[Checked]) -> None:
        """At the first step, ask about all of the response's writes, so as to pause only once."""
        later = [each for each in self._unasked if each.call.index > step[-1].call.index]
        self._unasked = []
        asking = await those_that(self._run, self._needs_verdict, step)
        # An earlier write can change what `authorize` or `approval` says of a later one, so what
        # they say now is not final.
        asking += await those_that(self._run, partial(self._needs_verdict, final=False), later)
        pending = []
        for checked in asking:
            lease.ask(asked := self._request(checked))
            request = Pending(asked.id, asked.name, copied(asked.arguments))
            if self._pauses(checked):
                pending.append(request)
            else:
                self._run.progress.waiting.append(Waiting(asked.place, request, checked.marks()))
                self._held.update(dict.fromkeys(checked.marks(), asked.place))
                self._run.settle(checked, _AWAITING)
        if pending:
            raise Halt("paused", pending=pending)  # the release records the requests
        if asking:
            await self._run.save()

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
        return approval is True or await ask_tool(run, checked, "approval", approval) is not False

    def _skip(self, checked: Checked) -> bool:
        previous, unknown = self._previous.get(checked), self._run.progress.unknown_writes
        final, place = self._edited.get(checked, checked), place_of(checked.call)
        if self._held and any(self._held.get(mark, place) < place for mark in final.marks()):
            why = "an earlier write to the same thing is still waiting for approval"
        elif previous and previous.done and previous.call.status != "ok":
            why = f"an earlier write to the same {checked.tool.key} did not succeed"
        elif unknown and unknown & final.identities():
            why = "it repeats a write whose outcome is unknown"
        else:
            return False
        self._run.settle(checked, failure("skipped", f"Not run: {why}."))
        return True

    async def _approve(self, checked: Checked) -> None:
        run, approve, call = self._run, self._run.caller.approve, checked.call
        if approve is None:
            message = "Not run: this call needs approval, and there is nobody to ask."
            run.settle(checked, failure("approval_required", message))
            return

        def ask() -> object:
            return approve(run.context(call), call_with(call, arguments_copy(checked.arguments)))

        await run.flush()  # the approver should have seen what came before
        with run.clock_stopped():
            answer = await call_back(run.log, "approve", ask)
        self._asked[checked] = self._request(checked)._replace(verdict=self._read(checked, answer))
        if run.lease:
            run.lease.ask(self._asked[checked])
            await run.save()

    def _read(self, checked: Checked, answer: object) -> Verdict:
        if not isinstance(answer, Edit):
            return answer if isinstance(answer, bool | str) else "no decision was given"
        edited = self._edit(checked, dict(answer.arguments))
        if edited.refusal:
            self._run.settle(checked, edited.refusal)
            return "the approver's edit was not valid"
        self._skip(checked)  # it may now repeat another
        return Edited(dict(answer.arguments), edited.snapshot or {})


def _is_yes(verdict: Verdict | None) -> bool:
    return verdict is True or isinstance(verdict, Edited)


def _has(checked: Checked, arguments: Json) -> bool:
    """New code, or a default that is not constant, can validate the same text differently."""
    return canonical(checked.snapshot) == canonical(arguments)
