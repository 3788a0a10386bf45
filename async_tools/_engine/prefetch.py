"""`ctx.prefetch`: start a read before the model asks for it.

A prefetch goes through `perform` as any read does, but against a scratch ledger with its own copy
of `ctx.state`. So it leaves no trace in the run until the model makes an equal call, which then
takes its output. Whenever that output might differ from what the call would get by itself, the
prefetch is dropped and the call runs afresh. A wrong guess can thus waste a read, but it cannot
change what the model is sent.

Prefetches outlive the round that started them, so their tasks are siblings of the run's own task.
They are cancelled and awaited before each write, and whenever the loop is left.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from .._observe.observer import Observer
from .._tools.tool import Tool
from .._types.json import copied
from .._types.mask import mask_output, printable
from .._types.outcomes import Outcome
from .._types.records import Call
from .._types.tasks import own_task_group, thread_safe_starter
from .._types.values import encode
from .approval import authorize
from .call import CallRecord, ReadKey
from .check import check
from .ledger import Ledger
from .perform import announce, perform
from .permits import Guess, current_guess
from .run import Prefetcher, Run

_MAX_EMITTED = 1000


class Prefetches(Prefetcher):
    """Within its `async with`, the run's `ctx.prefetch` works."""

    def __init__(self, run: Run) -> None:
        self.variables = copy_context()
        self._run = run
        self._group = own_task_group()
        self._thread, self._start_soon = threading.get_ident(), thread_safe_starter()
        self._held: dict[ReadKey, tuple[CallRecord, _Prefetch]] = {}
        self._running: dict[_Prefetch, anyio.TaskHandle[None]] = {}
        self._latest: dict[Tool, _Prefetch] = {}

    async def __aenter__(self) -> None:
        self._run.prefetcher = self

    async def __aexit__(self, *exception: object) -> None:
        self._run.prefetcher = Prefetcher()
        await self._drop_own()

    # ---- Starting one

    def guess(self, name: str, arguments: dict[str, Any], offered: list[str] | None) -> None:
        self._run.toolset.plain_read(name, "prefetched")
        try:
            text = encode(arguments).decode()
        except Exception:
            self._warn(name, "its arguments are not JSON")
            return
        if offered is not None and name not in offered:
            return
        if threading.get_ident() == self._thread:
            self._start(name, text)
        else:
            with suppress(RuntimeError):  # The thread has outlived the event loop.
                self._start_soon(partial(self._start, name, text))

    def _start(self, name: str, text: str) -> None:
        run, ledger = self._run, self._run.ledger
        if run.prefetcher is not self or _is_writing(ledger):
            return
        number = ledger.prefetches["started"]
        item = {"call_id": f"prefetch_{number}", "name": name, "arguments": text}
        place, tools = (ledger.round, number), run.offered_tools()
        record = CallRecord(*check(item, place, tools, run.limits, is_new=False), phase="cleared")
        if record.checked.refusal:
            if record.checked.tool:  # Otherwise it is only not offered, which is no mistake.
                self._warn(name, mask_output(record.checked.refusal.output))
            return
        self._drop_stale()
        read_key = ReadKey(record)
        is_full = len(self._held) >= run.limits.max_prefetches
        if not (is_full or read_key in self._held or _was_made(ledger, record)):
            record.call.prefetched = True
            prefetch = self._prefetch_for(record.tool)
            prefetch.records.append(record)
            self._held[read_key] = record, prefetch
            ledger.count_prefetch("started")

    def _warn(self, name: str, reason: str) -> None:
        run_id = printable(self._run.ledger.run_id)
        self._run.log.warning("prefetch_ignored", run_id=run_id, tool=name, reason=reason)

    def _prefetch_for(self, tool: Tool) -> "_Prefetch":
        """Guesses at a batch tool go together if they come before the event loop turns."""
        prefetch = self._latest.get(tool)
        if prefetch is None or not prefetch.has_room():
            prefetch = self._latest[tool] = _Prefetch(self._run, tool)
            task = self._group.create_task(self._carry_out(prefetch), context=self.variables.copy())
            self._running[prefetch] = task
        return prefetch

    async def _carry_out(self, prefetch: "_Prefetch") -> None:
        try:
            await prefetch.carry_out()
        finally:
            self._running.pop(prefetch, None)

    # ---- Using one

    def claim(self, record: CallRecord) -> Callable[[], Coroutine[Any, Any, None]] | None:
        if not self._held:
            return None
        self._drop_stale()
        guessed, prefetch = self._held.pop(ReadKey(record), (None, None))
        if not (guessed and prefetch):
            return None
        if prefetch.has_ended.is_set() and not prefetch.can_serve(guessed):
            return None
        prefetch.want()
        return partial(self._serve, record, guessed, prefetch)

    async def _serve(self, record: CallRecord, guessed: CallRecord, prefetch: "_Prefetch") -> None:
        run, asked_at = self._run, time.time()
        if not await authorize(run, record):
            return
        await announce(run, [record])
        await prefetch.has_ended.wait()
        if not prefetch.can_serve(guessed):
            await perform(run, [record], is_announced=True)
        elif not record.has_outcome:  # An early read may have been dropped by now.
            run.ledger.take_prefetched(record, guessed.call, asked_at)
            run.observer.prefetch_used(record.call, guessed.call)
            for call, data in prefetch.emissions.copy():
                if call is guessed.call:
                    run.observer.emitted(record.call, data)
            run.ledger.settle(record, Outcome("ok", guessed.call.output))
            await run.flush()

    # ---- Dropping them

    def _drop_stale(self) -> None:
        """One that failed stays held, or two that guess at each other would never stop."""
        oldest = anyio.current_time() - self._run.limits.prefetch_age
        state = _state_of(self._run) if self._held else None
        for read_key, (_, prefetch) in list(self._held.items()):
            is_stale = prefetch.began_at < oldest or prefetch.state not in (None, state)
            if is_stale or prefetch.cancel_scope.cancel_called:
                del self._held[read_key]
                if not prefetch.is_wanted:
                    prefetch.cancel_scope.cancel()

    async def drop_all(self) -> None:
        await self._drop_own()
        if self._run.outer:
            await self._run.outer.prefetcher.drop_all()

    async def _drop_own(self) -> None:
        self._held.clear()
        if self._running:
            for prefetch in self._running:
                prefetch.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                # One that has not begun will do nothing, and at shutdown it may never begin.
                for task in [task for each, task in self._running.items() if each.state]:
                    await task.wait()


class _Prefetch(Guess, Observer):
    """One read, or one batch, that runs ahead. It is the observer of its own scratch run."""

    def __init__(self, run: Run, tool: Tool) -> None:
        super().__init__()
        self.records: list[CallRecord] = []
        self.began_at = anyio.current_time()
        self.state: str | None = None
        """The run's state when it was copied, which is once the task has started."""
        self.emissions: deque[tuple[Call, object]] = deque(maxlen=_MAX_EMITTED)
        self.has_ended = anyio.Event()
        self._run = run
        self._max_size = tool.max_batch if tool.kind == "batch" else 1
        self._left_state_alone = False

    def has_room(self) -> bool:
        is_gathering = self.state is None and not self.cancel_scope.cancel_called
        return is_gathering and len(self.records) != self._max_size

    def can_serve(self, guessed: CallRecord) -> bool:
        is_sound = guessed.call.status == "ok" and self._left_state_alone
        return is_sound and self.state == _state_of(self._run)

    async def carry_out(self) -> None:
        current_guess.set(self)
        try:
            # If the model makes the call, it runs afresh, and any failure is reported then.
            with self.cancel_scope, suppress(Exception):
                self.state = _state_of(self._run)
                scratch = self._scratch_run()
                await perform(scratch, self.records)
                self._left_state_alone = _state_of(scratch) == self.state
        finally:
            self.leave_queues()
            self.has_ended.set()
            for record in self.records:
                self._run.observer.prefetch_ended(record.call)

    def _scratch_run(self) -> Run:
        """It shares the run's limits and usage, but has no listener and no journal."""
        scratch, real = copy(self._run), self._run.ledger
        scratch.ledger = Ledger(real.run_id, {}, real.tools, usage=real.usage, parent=real.parent)
        scratch.ledger.usage_by_model, scratch.ledger.family = real.usage_by_model, real.family
        scratch.ledger.state.values = copied(real.state.values)
        scratch.observer, scratch.outbox, scratch.lease = self, None, None
        return scratch

    def tool_started(self, calls: list[Call]) -> None:
        self._run.observer.tool_started(calls)

    def hooks_started(self, call: Call) -> None:
        self._run.observer.hooks_started(call)

    def emitted(self, call: Call, data: object) -> None:
        if self._run.outbox:
            self.emissions.append((call, copied(data, other=lambda same: same)))


def _state_of(run: Run) -> str:
    """As text, since `==` would miss a change of order, or from 1 to True."""
    return repr(run.ledger.state.values)


def _is_writing(ledger: Ledger) -> bool:
    records = (*ledger.open, *ledger.late)
    return any(each.is_write and each.phase in ("cleared", "begun") for each in records)


def _was_made(ledger: Ledger, guessed: CallRecord) -> bool:
    """Whether the model has had this read since the last write, or is about to."""
    records = (*ledger.records, *ledger.staged_reads, *ledger.open)
    wrote_at = max((each.call.started_at or 0 for each in records if each.is_write), default=0)
    return any(
        each.has_arguments_of(guessed)
        for each in records
        if each.call.name == guessed.call.name
        and (not each.has_output or (each.call.started_at or 0) > wrote_at)
    )
