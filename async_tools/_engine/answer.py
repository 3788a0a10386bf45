"""Start each of a response's calls when its turn comes. This module owns the task groups."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import NamedTuple

import anyio
import anyio.abc
import anyio.lowlevel

from .._tools.kinds import is_addressed, may_call
from .._tools.tool import Tool
from .._types.calls import place_of, read_call
from .._types.json import Json
from .._types.outcomes import failure
from .._types.records import Call, Round
from .._types.reply import Reply
from .check import Checked, check
from .gate import Gate
from .perform import perform
from .plan import plan
from .run import Run

Fetch = Callable[[Callable[[int, Json], None]], Awaitable[Reply]]
"""Gets a response. It may report calls, by position, before the response ends."""

ENDED_FIRST = failure("cancelled", "The run was interrupted before this call finished.")


class _Early(NamedTuple):
    """A read that was started from a draft of its item."""

    checked: Checked
    draft: Json

    def is_still(self, item: Json) -> bool:
        schema, parts = self.checked.tool.schema, ("name", "arguments", "input")
        same = all(item.get(part) == self.draft.get(part) for part in parts)
        is_ours = is_addressed(schema, item) and may_call(schema, item)
        return same and is_ours and item.get("status") != "incomplete"


class Answer:
    """The answer to one response, in the making."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._calls: list[Checked] = []
        self._excess: list[Call] = []
        self._early: dict[int, _Early] = {}
        self._reads: deque[Checked] = deque()
        self._cancels: dict[Checked, Callable[[], None]] = {}
        self._gathering: dict[Tool, list[Checked]] = {}
        self._batches_in_flight: set[Tool] = set()
        self._room = anyio.Semaphore(run.limits.max_concurrency, fast_acquire=True)
        self._group: anyio.abc.TaskGroup

    async def complete(self, fetch: Fetch) -> Round:
        """Returns only when every call has its output."""
        run = self._run
        async with anyio.create_task_group() as self._group:
            unstarted = self._adopt(run.progress.reply or await fetch(self._start_early))
            gate = Gate(run, self._calls)
            reads, *later_steps = plan(self._refuse(unstarted))
            self._start_reads(reads)
            # After a crash, a response of reads is simply requested anew; that saves a commit.
            if run.lease and (later_steps or run.progress.has_server_state):
                await run.save()
            await run.flush()
        for step in later_steps:
            # A task group whose tasks were all cancelled ends as if they had finished.
            await anyio.lowlevel.checkpoint_if_cancelled()
            writes = await gate.admit(step) if step[0].is_write else None
            async with anyio.create_task_group() as self._group:
                if writes is None:
                    self._start_reads(step)
                for checked, intent in writes or ():
                    self._group.start_soon(perform, run, self._room, [checked], intent)
        if not all(checked.done for checked in self._calls):
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise RuntimeError("a call's task was cancelled from outside the run")
        return self.so_far()

    def abandon(self) -> None:
        """The run has stopped: answer what is left."""
        for checked in (*self._calls, *(early.checked for early in self._early.values())):
            self._run.settle(checked, ENDED_FIRST, for_good=False)
        if self._run.progress.reply is None:  # what its early reads did goes with the response
            self._run.restore_state()
            self._run.finals.clear()

    def so_far(self) -> Round:
        if (reply := self._run.progress.reply) is None:
            return Round([], [], [early.checked.call for early in self._early.values()])
        return reply.answered([checked.call for checked in self._calls] + self._excess)

    def _start_early(self, index: int, draft: Json) -> None:
        run = self._run
        checked = check(draft, run.round, index, run.tools, run.limits)
        if run.must_answer or checked.refusal or checked.is_write:
            return
        if checked.tool.kind == "batch":
            self._gathering.setdefault(checked.tool, []).append(checked)
            self._send_unless_busy(checked.tool)
        else:
            self._start_read(checked)
        self._early[index] = _Early(checked, draft)

    def _adopt(self, reply: Reply) -> list[Checked]:
        """Check each call, and keep the early ones that were right. Returns the others."""
        run, items, unstarted = self._run, reply.calls(), []
        past_a_write = False
        # A resume may bring a lower limit, which cannot undo what was done under the old one.
        most = max(run.limits.max_calls, run.earlier.reach(run.round))
        for index, item in enumerate(items[:most]):
            if not past_a_write and index in self._early and self._early[index].is_still(item):
                checked = self._early.pop(index).checked
                checked.call.call_id = item.get("call_id") or ""
            else:
                unstarted.append(checked := check(item, run.round, index, run.tools, run.limits))
                checked.call = run.earlier.ended.get((run.round, index), checked.call)
                past_a_write = past_a_write or checked.is_write
            self._calls.append(checked)
        for checked, _ in self._early.values():
            if checked in self._cancels and not checked.done:
                self._cancels[checked]()
            run.settle(checked, failure("cancelled", "The call changed after it had started."))
            run.finals.pop(place_of(checked.call), None)
        self._early.clear()
        if run.progress.reply is None:
            run.progress.receive(reply)
        for checked in self._calls:
            if checked.done:
                run.remember(checked)
        if len(items) > len(self._calls):
            self._refuse_excess(items)
        return unstarted

    def _refuse_excess(self, items: list[Json]) -> None:
        run, most = self._run, self._run.limits.max_calls
        refusal = failure("too_many_calls", f"Not run: a response may make at most {most} calls.")
        for index in range(len(self._calls), len(items)):
            call, _ = read_call(items[index], run.round, index, run.limits.max_argument_bytes)
            call.status, call.output = refusal.status, refusal.output
            self._excess.append(call)
        run.observer.excess_refused(self._excess)

    def _refuse(self, calls: list[Checked]) -> list[Checked]:
        """Settle those that cannot run. Returns the rest."""
        run, reply = self._run, self._run.progress.reply
        for checked in calls:
            if checked.refusal:
                run.settle(checked, checked.refusal)
            elif run.must_answer:
                why = "the run has used all its rounds"
                run.settle(checked, failure("cancelled", f"Not run: {why}."))
            elif checked.is_write and reply and reply.cut_short:
                run.settle(checked, failure("cancelled", "Not run: the response was not complete."))
        return [checked for checked in calls if not checked.done]

    def _start_reads(self, step: list[Checked]) -> None:
        for checked in step:
            if checked.tool.kind == "batch":
                self._gathering.setdefault(checked.tool, []).append(checked)
            else:
                self._start_read(checked)
        for tool in self._gathering:
            self._group.start_soon(self._send_batch, tool)

    def _start_read(self, checked: Checked) -> None:
        """A task costs more than a read that never waits, so those that come together share one."""
        self._reads.append(checked)
        if len(self._reads) <= 2:
            self._group.start_soon(self._fan_out if len(self._reads) == 2 else self._read_in_turn)

    async def _read_in_turn(self) -> None:
        reads, context = self._reads, copy_context()
        with anyio.CancelScope() as scope:
            # No call may see another's context variables.
            while reads and copy_context() == context and not scope.cancel_called:
                self._cancels[checked := reads.popleft()] = scope.cancel
                await perform(self._run, self._room, [checked])

    async def _fan_out(self) -> None:
        """Gets its turn when a read waits, and gives each of the others a task."""
        while self._reads:
            checked = self._reads.popleft()
            task = self._group.start_soon(perform, self._run, self._room, [checked])
            self._cancels[checked] = task.cancel

    def _send_unless_busy(self, tool: Tool) -> None:
        if tool in self._gathering and tool not in self._batches_in_flight:
            self._batches_in_flight.add(tool)
            self._group.start_soon(self._send_batch, tool)

    async def _send_batch(self, tool: Tool) -> None:
        """Takes the calls only now, so that all that arrived together are among them."""
        calls = [checked for checked in self._gathering.pop(tool, ()) if not checked.done]
        size = tool.max_batch or len(calls) or 1
        for start in range(size, len(calls), size):
            self._group.start_soon(perform, self._run, self._room, calls[start : start + size])
        if calls:
            await perform(self._run, self._room, calls[:size])
        self._batches_in_flight.discard(tool)
        self._send_unless_busy(tool)
