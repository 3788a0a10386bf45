"""Decide whether a call may run. Anything but a clear yes is a no.

`authorize` is the application's rule, and any tool can have one. Approval is a person's yes to one
write with the arguments that they were shown. It comes from the `approve` callback, or else through
the journal: the request is stored, the run pauses, and a `resume` brings the verdict.

`Approvals.clear` is the only place where a write is cleared to run.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from uuid import uuid4

import anyio
import anyio.lowlevel

from .._observe.callbacks import call_back
from .._tools.tool import Check
from .._types.json import copied
from .._types.outcomes import declined, failure, with_reason
from .._types.records import Pending
from .._types.waiting import Edit
from .call import CallRecord, Edited, new_intent
from .check import check_edit
from .invoke import timeout_of
from .ledger import Halt
from .plan import Step
from .run import Run, call_copy


class Approvals:
    """Gets the writes of one response approved, and settles those that must not run."""

    def __init__(self, run: Run, records: list[CallRecord]) -> None:
        self._run = run
        self._ledger = run.ledger
        self._writes = [record for record in records if record.is_write]
        self._is_first_step = True
        self._previous: dict[CallRecord, CallRecord] = {}
        """For a write with a key, the one before it that has the same key."""
        self._behind_late_write: set[CallRecord] = set()
        """These are skipped if that write is left waiting, so nobody is asked about them ahead."""
        latest: dict[object, CallRecord] = {}
        for record in self._writes:
            if record.checked.key in latest:
                previous = self._previous[record] = latest[record.checked.key]
                if previous in self._behind_late_write or not self._pauses(previous):
                    self._behind_late_write.add(record)
            if record.checked.key:
                latest[record.checked.key] = record

    async def clear(self, step: Step) -> Step:
        """Returns the writes of this step that may run. Raises `Halt` to wait for decisions."""
        run, ledger = self._run, self._ledger
        step = [record for record in step if not record.awaits_answer]
        if not step:
            return []
        undecided = await _those_that(run, self._needs_verdict, step)
        if run.lease and not run.caller.approve:
            await self._ask_through_journal(undecided + await self._later_writes(step))
        else:
            for record in undecided:
                await self._ask_callback(record)
        for record in step:
            if record.verdict is not None and not record.has_yes:
                ledger.settle(record, declined(record.verdict))
        cleared = [each for each in step if not (each.has_outcome or each.awaits_verdict)]
        for record in cleared:
            snapshot = record.checked.snapshot or {}
            ledger.clear(record, new_intent(snapshot, idempotent=record.tool.idempotent))
        return cleared

    async def _later_writes(self, step: Step) -> list[CallRecord]:
        """At the first step, ask about all of the response's writes, so as to pause only once."""
        if not self._is_first_step:
            return []
        self._is_first_step = False
        later = [
            record
            for record in self._writes
            if record.place > step[-1].place
            and not record.has_output
            and self._pauses(record)
            and record not in self._behind_late_write
        ]
        # An earlier write can change what `authorize` or `approval` says of a later one, so what
        # they say now is not final.
        return await _those_that(self._run, partial(self._needs_verdict, is_final=False), later)

    async def _needs_verdict(self, record: CallRecord, *, is_final: bool = True) -> bool:
        """On the way, this settles a write that is to be skipped or that `authorize` forbids."""
        if record.has_outcome or record.phase == "begun" or self._skip(record):
            return False
        if record.request:  # It has been asked about, so its tool's rule no longer counts.
            is_undecided = record.verdict is None
            return is_undecided and await authorize(self._run, record, is_final=is_final)
        rule = record.tool.approval
        if rule is False or not await authorize(self._run, record, is_final=is_final):
            return False
        return rule is True or await _ask_tool(self._run, record, "approval", rule) is not False

    def _skip(self, record: CallRecord) -> bool:
        """Settle a write that must not follow what came before it."""
        ledger, previous = self._ledger, self._previous.get(record)
        why = ledger.family.repeats.why_to_skip(record, ledger.path_to(record), previous)
        if why:
            ledger.settle(record, failure("skipped", f"Not run: {why}."))
        return why is not None

    def _pauses(self, record: CallRecord) -> bool:
        return not self._run.may_go_on_without(record.tool.pause)

    async def _ask_through_journal(self, records: list[CallRecord]) -> None:
        for record in records:
            if record.phase == "checked":
                self._ledger.wait(record, _request_for(record), pauses=self._pauses(record))
        if any(record.pauses for record in records):
            raise Halt("paused")  # The release of the lease stores the requests.
        if records:
            await self._run.commit()

    async def _ask_callback(self, record: CallRecord) -> None:
        run, approve = self._run, self._run.caller.approve
        if approve is None:
            message = "Not run: this call needs approval, and there is nobody to ask."
            self._ledger.settle(record, failure("approval_required", message))
            return

        def ask() -> object:
            return approve(run.context(record), call_copy(record.call, record.checked.arguments))

        await run.flush()  # The approver should have seen what came before.
        with run.clock.stopped():
            said = await call_back(run.log, "approve", ask)
        self._take_verdict(record, said)
        if run.lease:
            await run.commit()

    def _take_verdict(self, record: CallRecord, said: object) -> None:
        ledger, decide = self._ledger, partial(self._ledger.decide, record, _request_for(record))
        if not isinstance(said, Edit):
            decide(said if isinstance(said, bool | str) else "no decision was given")
            return
        fields = dict(said.arguments)
        edited = check_edit(record.call, record.checked, fields, self._run.limits)
        if edited.refusal:
            decide("the approver's edit was not valid")
            ledger.settle(record, edited.refusal)
            return
        decide(Edited(fields, edited.snapshot or {}))
        ledger.edit(record, fields, edited)
        self._skip(record)  # It may now repeat another write.


def _request_for(record: CallRecord) -> Pending:
    return Pending(uuid4().hex, record.call.name, record.checked.snapshot or {})


async def authorized(run: Run, records: list[CallRecord]) -> list[CallRecord]:
    """Those that `authorize` permits. The others are settled."""
    return await _those_that(run, partial(authorize, run), records)


async def authorize(run: Run, record: CallRecord, *, is_final: bool = True) -> bool:
    why = await objection(run, record)
    if why and is_final:
        run.ledger.settle(record, failure("forbidden", why))
    return why is None


async def objection(run: Run, record: CallRecord) -> str | None:
    """What to tell the model if `authorize` does not permit the call."""
    if record.tool.authorize is None:
        return None
    said = await _ask_tool(run, record, "authorize", record.tool.authorize)
    return None if said is True else with_reason("This call is not permitted", said)


async def _ask_tool(run: Run, record: CallRecord, role: str, rule: Check) -> object:
    def ask() -> object:
        return rule(run.context(record), copied(record.checked.arguments))

    with anyio.move_on_after(timeout_of(record.tool, run.limits)):
        return await call_back(run.log, role, ask)
    return "the check took too long"


async def _those_that(
    run: Run, test: Callable[[CallRecord], Awaitable[bool]], records: list[CallRecord]
) -> list[CallRecord]:
    """The calls that pass. They are tested together if several have a rule to wait for."""
    if sum(bool(each.tool.authorize) or callable(each.tool.approval) for each in records) < 2:
        return [record for record in records if await test(record)]
    untested, passed = iter(records), set()

    async def work() -> None:
        for record in untested:
            if await test(record):
                passed.add(record)

    async with anyio.create_task_group() as group:
        for _ in records[: run.limits.max_concurrency]:
            group.start_soon(work)
    await anyio.lowlevel.checkpoint_if_cancelled()  # A test that was cancelled has no answer.
    return [record for record in records if record in passed]
