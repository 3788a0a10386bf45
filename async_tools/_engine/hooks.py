"""Run the application's `around_call` hooks, outermost first, and then the tool.

For a read, the hooks have the last word: what they return or raise is the call's result. For a
write they have not, since they cannot undo it. Its tool runs in a task of its own, which nothing
that a hook raises or cancels can reach, and its status is always the tool's.
"""

import inspect
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
import anyio.abc
import anyio.lowlevel

from .._types.errors import Abort, ToolError
from .._types.outcomes import Outcome, failure, timed_out, value_of, without_data
from .._types.waiting import Later
from .batcher import Batcher
from .call import CallRecord
from .invoke import Captured, Invocation, Raised, Returned, captured, caught, outcome_of, timeout_of
from .run import Run, call_copy

Proceed = Callable[[], Awaitable[Any]]

_NEVER_PROCEEDED = "Not run: the application did not let it go ahead"


class NoValue(Exception):
    """What `proceed` raises when the call failed and its tool raised nothing, as in a timeout."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"the call ended as {outcome.status}")
        self.outcome = outcome


async def invoke_in_hooks(invocation: Invocation) -> list[Captured]:
    """Hooks and tool share the call's timeout."""
    deadline = anyio.current_time() + timeout_of(invocation.tool, invocation.run.limits)
    invocation.start_timing()
    if invocation.tool.kind == "write":
        return [await _Write(invocation, deadline).run()]
    invocation.mark_begun()
    if invocation.tool.kind == "batch":
        return await _batch(invocation, deadline)

    async def proceed() -> Any:
        [result] = await invocation.invoke(invocation.records, deadline - anyio.current_time())
        return unwrap(result)

    scope = anyio.CancelScope(deadline=deadline)
    return [await run_hooks(invocation.run, invocation.records[0], proceed, scope)]


async def run_hooks(
    run: Run, record: CallRecord, innermost: Proceed, scope: anyio.CancelScope
) -> Captured:
    """What the outermost hook returned or raised, unless `scope` ran out of time."""
    hooks = run.toolset.around_call

    async def step(depth: int) -> Any:
        if depth == len(hooks):
            return await innermost()
        value: Any = hooks[depth](ctx, call, partial(step, depth + 1))
        while inspect.isawaitable(value):
            value = await value
        return value

    with scope:
        try:
            ctx = run.context(record)
            call = call_copy(record.call, record.checked.arguments)
            return captured(await step(0))
        except BaseException as raised:
            error = await caught(raised, is_write=False)
            return error.outcome if isinstance(error, NoValue) else Raised(error)
    return timed_out(timeout_of(record.tool, run.limits), is_write=False)


def unwrap(result: Captured) -> Any:
    """What `proceed` returns or raises. A remote tool's value comes back from its output."""
    if isinstance(result, Outcome):
        if result.status != "ok" and (result.status != "tool_error" or result.error):
            raise NoValue(result)
        result = captured(value_of(result))
    if isinstance(result, Raised):
        raise result.error
    return result.value


@dataclass(slots=True)
class _Proceeding:
    """A call of a batch whose hooks wait for the tool."""

    record: CallRecord
    has_result: anyio.Event = field(default_factory=anyio.Event)
    result: Captured = field(init=False)


async def _batch(invocation: Invocation, deadline: float) -> list[Captured]:
    """Each call has its hooks in a task of its own, and those that proceed go as one batch."""

    async def send(calls: list[_Proceeding]) -> None:
        left = deadline - anyio.current_time()
        results = await invocation.invoke([each.record for each in calls], left)
        for each, result in zip(calls, results, strict=True):
            each.result = result
            each.has_result.set()

    async def proceed(record: CallRecord) -> Any:
        call = _Proceeding(record)
        batcher.add(call)
        await call.has_result.wait()
        return unwrap(call.result)

    async def hooks_of(record: CallRecord) -> Captured:
        invocation.run.observer.hooks_started(record.call)
        scope = anyio.CancelScope(deadline=deadline)
        return await run_hooks(invocation.run, record, partial(proceed, record), scope)

    async with anyio.create_task_group() as senders:
        batcher = Batcher(senders, send, len(invocation.records))
        async with anyio.create_task_group() as group:
            tasks = [group.start_soon(hooks_of, record) for record in invocation.records]
        senders.cancel_scope.cancel()  # No hook waits for what is still in flight.
    await anyio.lowlevel.checkpoint_if_cancelled()
    return [task.return_value for task in tasks]


class _Write:
    """A write's hooks, in this task, and its tool, in another."""

    def __init__(self, invocation: Invocation, deadline: float) -> None:
        self._invocation = invocation
        self._hooks_scope = anyio.CancelScope(deadline=deadline)
        self._may_proceed = True
        self._result: Captured | None = None
        self._tool_ended = anyio.Event()
        self._group: anyio.abc.TaskGroup

    async def run(self) -> Captured:
        invocation = self._invocation
        with anyio.CancelScope() as invocation.shelter:
            async with anyio.create_task_group() as self._group:
                record = invocation.records[0]
                said = await run_hooks(invocation.run, record, self._proceed, self._hooks_scope)
                self._may_proceed = False
        if self._result is not None:
            return after_write(invocation.run, invocation.records[0], self._result, said)
        await anyio.lowlevel.checkpoint_if_cancelled()
        error = said.error if isinstance(said, Raised) else None
        if isinstance(error, ToolError):
            return failure("skipped", f"{_NEVER_PROCEEDED}: {error}")
        return failure("skipped", f"{_NEVER_PROCEEDED}.", error)

    async def _proceed(self) -> Any:
        if not self._may_proceed:
            raise RuntimeError(
                "a write can proceed only before its hook has ended, and only once unless it is "
                "idempotent and has raised"
            )
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._may_proceed, self._tool_ended = False, anyio.Event()
        self._group.start_soon(self._write)
        await self._tool_ended.wait()
        assert self._result is not None
        if _has_failed(self._result):
            self._may_proceed = self._invocation.tool.idempotent and not self._is_aborted()
        return unwrap(self._result)

    def _is_aborted(self) -> bool:
        return isinstance(self._result, Raised) and isinstance(self._result.error, Abort)

    async def _write(self) -> None:
        invocation, scope = self._invocation, self._hooks_scope
        await anyio.lowlevel.checkpoint_if_cancelled()
        left = scope.deadline - anyio.current_time()
        if left <= 0:
            return  # With no time left, the write could only be torn in half.
        scope.deadline = math.inf  # The waits for a thread and the journal are not the call's time.
        if self._result and _is_in_doubt(self._result):
            invocation.run.ledger.note_doubt(invocation.records[0])
        try:
            invocation.began_at = None
            [self._result] = await invocation.invoke(invocation.records, left)
        finally:
            began_at = anyio.current_time() if invocation.began_at is None else invocation.began_at
            scope.deadline = began_at + left
        self._tool_ended.set()


def after_write(run: Run, record: CallRecord, result: Captured, said: Captured) -> Captured:
    """A write's status is its tool's `result`. What its hooks `said` can only replace the data."""
    error = said.error if isinstance(said, Raised) else None
    if isinstance(result, Returned) and isinstance(result.value, Later):
        return result  # The hooks have their say when its answer comes.
    if not _has_failed(result):
        return said if isinstance(said, Returned) else without_data("its result is withheld", error)
    if isinstance(error, Abort):
        return outcome_of(result, record.tool, run.limits)._replace(error=error)
    return result


def _has_failed(result: Captured) -> bool:
    return isinstance(result, Raised) or (isinstance(result, Outcome) and result.status != "ok")


def _is_in_doubt(failed: Captured) -> bool:
    """Whether a write that has failed may have taken effect all the same."""
    if isinstance(failed, Outcome):
        return failed.status == "outcome_unknown"
    return isinstance(failed, Raised) and not isinstance(failed.error, ToolError)
