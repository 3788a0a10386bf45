"""Start each call when its turn comes. This module owns the task groups that calls run in.

Reads start while the model is still writing, as soon as their arguments are whole. When the
response has ended, each of them is compared with its final form, and dropped if it has changed.
Writes wait for the whole response and keep the model's order, step by step as `plan` says.

Every read, batch and write has a task of its own, so no call sees another's context variables or
timeouts. A call that was stored, or that the run went on without, passes through `recovery` and
then takes the same steps as a new one: its record says how far it has come.
"""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import NamedTuple

import anyio
import anyio.abc
import anyio.lowlevel

from .._tools.kinds import is_addressed, may_call
from .._tools.tool import Tool
from .._types.calls import read_call
from .._types.json import Json
from .._types.outcomes import failure
from .._types.reply import Reply
from .agents import AgentTool, take_late_calls_in
from .answers import collect_answers, put_to_client, take_answer
from .approval import Approvals
from .batcher import Batcher
from .call import CallRecord, Checked, lapse_of
from .check import check
from .ledger import Ledger
from .perform import perform
from .plan import IN_ORDER, Step, plan
from .recovery import is_due, is_left_for_another, recheck_response, take_up
from .run import Run

Fetch = Callable[[Callable[[int, Json], None]], Awaitable[Reply]]
"""Gets a response. Before it has ended, it may report a call's draft and its position."""


class _EarlyRead(NamedTuple):
    record: CallRecord
    draft: Json
    cancel: Callable[[], None] | None
    """None for a call in a batch, which goes on for the sake of the others."""

    def is_still(self, item: Json) -> bool:
        """Whether the finished response has the very call that was started."""
        schema, parts = self.record.tool.schema, ("name", "arguments", "input")
        is_same = all(item.get(part) == self.draft.get(part) for part in parts)
        is_ours = is_addressed(schema, item) and may_call(schema, item)
        return is_same and is_ours and item.get("status") != "incomplete"


class Schedule:
    """Gives outputs to the calls of one response, or to the late calls that have been decided."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ledger = run.ledger
        self._tools = run.offered_tools()
        self._early: dict[int, _EarlyRead] = {}
        self._batchers: dict[Tool, Batcher[CallRecord]] = {}
        self._group: anyio.abc.TaskGroup
        run.prefetcher.variables = copy_context()

    async def take_response(self, fetch: Fetch) -> None:
        """Returns only when every call has its output, and raises `Halt` to pause before that.

        A stored response is not fetched again.
        """
        run, ledger = self._run, self._ledger
        async with anyio.create_task_group() as self._group:
            if ledger.reply:
                self._refuse_excess(recheck_response(run, ledger.reply))
            else:
                self._receive(await fetch(self._start_early))
            reads, *later_steps = plan(self._refuse(ledger.open))
            self._start_reads(reads)
            # After a crash, a response of reads is simply asked for again. That saves a commit.
            if run.lease and (later_steps or ledger.has_server_state):
                await run.commit()
            await run.flush()
        await self._take_steps(later_steps, ledger.open)

    async def take_late_calls(self) -> None:
        """One at a time, in the model's order, and then those inside sub-agents."""
        for record in list(self._ledger.late):
            if is_due(self._run, record):
                await self._take_late_call(record)
        for inner in self._ledger.inner.values():
            if inner.ending and inner.parent and inner.has_late_calls:
                await self._take_late_calls_in(inner, inner.parent.record)

    async def _take_late_call(self, record: CallRecord) -> None:
        run, ledger = self._run, self._ledger
        take_up(run, record, run.toolset.tools if record.answer else run.tools)
        if record.answer:
            if record.checked.tool:  # Otherwise it is left for a process that has the tool.
                await take_answer(run, record)
        elif record.has_lapsed:
            ledger.settle(record, lapse_of(record))
        elif not record.checked.refusal:
            await self._take_steps([[record]], [record])
        elif not is_left_for_another(ledger, record):
            ledger.settle(record, record.checked.refusal)

    async def _take_late_calls_in(self, inner: Ledger, record: CallRecord) -> None:
        tool = self._run.toolset.tools.get(record.call.name)
        if self._ledger.has_dropped(record):
            inner.withdraw(failure("unknown_tool", f"There is no tool {record.call.name!r}."))
        if isinstance(tool, AgentTool) and inner.has_work:
            self._ledger.recheck(record, record.call, Checked(tool))
            await take_late_calls_in(tool.agent, self._run, record)

    async def take_included(self, records: list[CallRecord]) -> None:
        """The reads that a hook adds to the round before."""
        most = self._run.limits.max_calls
        self._refuse_excess(records[most:])
        for record in records[:most]:
            if record.checked.refusal:
                self._ledger.settle(record, record.checked.refusal)
        await self._take_steps([records] if records else [], records)
        await self._run.flush()

    async def _take_steps(self, steps: list[Step], records: list[CallRecord]) -> None:
        run = self._run
        approvals = Approvals(run, records) if steps else None
        for planned in steps:
            # A task group whose tasks were all cancelled ends as if they had finished.
            await anyio.lowlevel.checkpoint_if_cancelled()
            step = [record for record in planned if not record.has_outcome]
            if planned[0].call.kind == "client":
                await put_to_client(run, step)
            writes = await approvals.clear(step) if approvals and planned[0].is_write else []
            async with anyio.create_task_group() as self._group:
                self._batchers.clear()
                self._start_reads([record for record in step if record.is_read])
                for record in writes:
                    self._group.start_soon(perform, run, [record])
            await collect_answers(run, step)
        if not all(record.has_output for record in records):
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise RuntimeError("a call's task was cancelled from outside the run")

    # ---- Starting reads

    def _start_early(self, index: int, draft: Json) -> None:
        record = self._new_record(draft, index)
        if not (self._run.is_out_of_rounds or record.checked.refusal) and record.is_read:
            self._ledger.start_early(record)
            self._early[index] = _EarlyRead(record, draft, self._start_read(record))

    def _start_reads(self, records: list[CallRecord]) -> None:
        for record in records:
            self._start_read(record)
        for batcher in self._batchers.values():  # No more calls are coming to fill a batch.
            batcher.flush()

    def _start_read(self, record: CallRecord) -> Callable[[], None] | None:
        """Returns the function that cancels it, if it has a task to itself."""
        self._ledger.clear(record)
        tool, serve = record.tool, self._run.prefetcher.claim(record)
        if serve:
            return self._group.start_soon(serve).cancel
        if tool.kind != "batch":
            return self._group.start_soon(perform, self._run, [record], name=tool.name).cancel
        if tool not in self._batchers:
            self._batchers[tool] = Batcher(self._group, partial(perform, self._run), tool.max_batch)
        self._batchers[tool].add(record)
        return None

    # ---- Checking a whole response

    def _new_record(self, item: Json, index: int) -> CallRecord:
        return CallRecord(*check(item, (self._ledger.round, index), self._tools, self._run.limits))

    def _receive(self, reply: Reply) -> None:
        """Make a record for each call. An early read keeps its own, if it was right."""
        ledger, limits, items = self._ledger, self._run.limits, reply.calls()
        records: list[CallRecord] = []
        is_past_a_write = False
        for index, item in enumerate(items[: limits.max_calls]):
            if not is_past_a_write and index in self._early and self._early[index].is_still(item):
                record = self._early.pop(index).record
                ledger.rename(record, item.get("call_id") or "")
            else:
                record = self._new_record(item, index)
                is_past_a_write = is_past_a_write or record.call.kind in IN_ORDER
            records.append(record)
        for dropped in self._early.values():
            if dropped.cancel:
                dropped.cancel()
            why = "The call changed after it had started."
            ledger.settle(dropped.record, failure("cancelled", why))
        for index in range(len(records), len(items)):  # These are refused, so not validated.
            call, _ = read_call(items[index], ledger.round, index, limits.max_argument_bytes)
            records.append(CallRecord(call))
        ledger.receive(reply, records)
        self._refuse_excess(records[limits.max_calls :])

    def _refuse_excess(self, records: list[CallRecord]) -> None:
        if records:
            why = f"a response may make at most {self._run.limits.max_calls} calls"
            self._ledger.refuse_excess(records, failure("too_many_calls", f"Not run: {why}."))

    def _refuse(self, records: list[CallRecord]) -> list[CallRecord]:
        """Settle the calls that cannot run. Returns those that are still to be started."""
        unstarted = [
            record
            for record in records
            if not record.has_output and (record.phase == "checked" or not record.is_read)
        ]
        reply, is_out_of_rounds = self._ledger.reply, self._run.is_out_of_rounds
        for record in unstarted:
            refusal = record.checked.refusal
            if record.awaits_answer and (record.has_lapsed or not refusal):
                continue  # It is `collect_answers` that settles it, in its step.
            if not refusal and is_out_of_rounds:
                refusal = failure("cancelled", "Not run: the run has used all its rounds.")
            elif not refusal and reply and reply.cut_short and not record.is_read:
                refusal = failure("cancelled", "Not run: the response was not complete.")
            if refusal:
                self._ledger.settle(record, refusal)
        return [record for record in unstarted if not record.has_outcome]
