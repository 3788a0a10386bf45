"""Call a tool's function under its timeout, and capture whatever happens.

Whatever a tool raises becomes a value. Only a real cancellation, `Halt`, and Python's own ways to
stop, such as Ctrl-C, get out as exceptions. A write is shielded from its intent on, so cancelling a
run never tears one in half: only its own timeout can.
"""

import inspect
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel

from .._tools.tool import Tool
from .._types.context import Context
from .._types.errors import Abort, ToolError, first_leaf
from .._types.json import Json, copied
from .._types.limits import Limits
from .._types.outcomes import Outcome, failure, internal_error, outcome_unknown, success, timed_out
from .._types.waiting import Later
from .call import CallRecord
from .check import sent_as_shown
from .ledger import Halt
from .run import Run
from .slots import Slot
from .threads import Thread


class Returned(NamedTuple):
    value: Any


class Raised(NamedTuple):
    error: BaseException


Captured = Returned | Raised | Outcome
"""What came of a call. It is an `Outcome` already if the tool had no say, as in a timeout."""


class Invocation:
    """One read, batch or write, from the moment that only its hooks stand in its way."""

    __slots__ = ("_timed_from", "began_at", "records", "run", "shelter", "slot", "tool")

    def __init__(self, run: Run, records: list[CallRecord], slot: Slot | None) -> None:
        self.run = run
        self.records = records
        self.tool = records[0].tool
        self.slot = slot
        self.shelter: anyio.CancelScope | None = None
        """A scope around a write's hooks, which is shielded together with the write."""
        self.began_at: float | None = None
        """When a write's intent was stored, by the event loop's clock."""
        self._timed_from = 0.0

    def invoke(
        self, records: list[CallRecord], seconds: float | None = None
    ) -> Awaitable[list[Captured]]:
        """Call the tool for these of the invocation's calls, with what is left of their time."""
        run, tool = self.run, self.tool
        calls = [each.checked.arguments for each in records]
        if tool.remote:  # It validates them again, which must give a write the same values.
            calls = [sent_as_shown(each.call, each.checked, run.limits) for each in records]
        if run.toolset.around_call:  # A hook may repeat a call whose tool changed its arguments.
            calls = copied(calls)
        wants_context = tool.context_parameter or tool.remote
        ctx = run.context(records[0]) if wants_context else None
        return invoke(tool, ctx, calls, run.limits, self.slot, self._begin, seconds)

    async def _begin(self) -> None:
        run = self.run
        if self.tool.changes_things:
            if self.shelter:
                self.shelter.shield = True
            run.ledger.state.keep()
            if run.lease:
                await run.lease.begin_write(run.ledger, self.records[0])
            self.began_at = anyio.current_time()
        self.mark_begun()
        self.start_timing()

    def mark_begun(self) -> None:
        now = time.time()
        for record in self.records:
            self.run.ledger.begin(record, now)

    def start_timing(self) -> None:
        if not self._timed_from:
            self._timed_from = time.perf_counter()
            self.run.observer.tool_started([record.call for record in self.records])

    def stop_timing(self) -> None:
        if self._timed_from:
            duration_ms = round((time.perf_counter() - self._timed_from) * 1000, 3)
            self.run.ledger.note_duration(self.records, duration_ms)


async def invoke(
    tool: Tool,
    ctx: Context[Any] | None,
    calls: list[Json],
    limits: Limits,
    slot: Slot | None = None,
    begin: Callable[[], Awaitable[None]] | None = None,
    seconds: float | None = None,
) -> list[Captured]:
    """Call the tool once, with the arguments of one call or of a whole batch.

    `begin` is awaited when nothing else is left to wait for. From then on the tool has its
    timeout, or the `seconds` that hooks have left of it.
    """
    thread = None if tool.is_async or tool.remote else Thread(tool.name, slot)
    refusal = await thread.take(timeout_of(tool, limits)) if thread else None
    if refusal:
        return [refusal] * len(calls)
    try:
        if begin and tool.changes_things:
            await anyio.lowlevel.checkpoint_if_cancelled()
            with anyio.CancelScope(shield=True):
                await begin()
                return await _call(tool, ctx, calls, limits, thread, seconds)
        if begin:
            await begin()
        return await _call(tool, ctx, calls, limits, thread, seconds)
    finally:
        if thread:
            thread.give_back()


def timeout_of(tool: Tool, limits: Limits) -> float:
    """The seconds that a call's code has. A sub-agent has its own run's clock instead."""
    if tool.kind == "client":  # Its own `timeout` is the time that its user has.
        return limits.timeout
    return math.inf if tool.is_agent else tool.timeout or limits.timeout


async def _call(
    tool: Tool,
    ctx: Context[Any] | None,
    calls: list[Json],
    limits: Limits,
    thread: Thread | None,
    seconds: float | None,
) -> list[Captured]:
    is_write, timeout = tool.kind == "write", timeout_of(tool, limits)
    left = timeout if seconds is None else seconds
    try:
        # A thread cannot be cancelled, so it is awaited until it ends or times out.
        with anyio.move_on_after(left, shield=thread is not None) as scope:
            if tool.remote and ctx:
                return [captured(each) for each in await tool.remote(tool, ctx, calls, limits)]
            keywords = _columns(calls) if tool.kind == "batch" else calls[0]
            if tool.context_parameter:
                keywords = {**keywords, tool.context_parameter: ctx}
            if thread:
                # The value comes in a list, because trio refuses a thread that returns a coroutine.
                [value] = await thread.run(lambda: [tool.function(**keywords)])
            else:
                value = await tool.function(**keywords)
            while inspect.isawaitable(value):  # a sync wrapper around an async function
                scope.shield = False
                value = await value
            return _one_each(value, len(calls)) if tool.kind == "batch" else [captured(value)]
    except BaseException as error:
        return [Raised(await caught(error, is_write=is_write))] * len(calls)
    may_have_written = is_write and (not thread or thread.has_begun)
    return [timed_out(timeout, is_write=may_have_written)] * len(calls)


def captured(value: object) -> Captured:
    """A tool may return its error in place of raising it, as a batch tool does for one call."""
    if isinstance(value, Outcome):  # A remote write's `Later` travels as one.
        return Returned(value.value) if isinstance(value.value, Later) else value
    return Raised(value) if isinstance(value, BaseException) else Returned(value)


async def caught(error: BaseException, *, is_write: bool) -> BaseException:
    """What the application's code raised, as a value. A real cancellation is raised again."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        raise error
    leaf = first_leaf(error)
    if isinstance(leaf, Halt):
        raise leaf
    if isinstance(leaf, Abort):
        return leaf
    if not isinstance(error, Exception):
        # A CancelledError of the tool's own making would silently empty the task group.
        await anyio.lowlevel.checkpoint_if_cancelled()
    # Out of a task group in a write, a ToolError says nothing of what its siblings changed.
    return error if is_write else leaf


def outcome_of(result: Captured, tool: Tool, limits: Limits) -> Outcome:
    """What to tell the model. Raises `Abort` if the tool did."""
    is_write = tool.kind == "write"
    if isinstance(result, Returned):
        most = tool.max_output_bytes or limits.max_output_bytes
        return success(result.value, most, is_write=is_write, truncate=tool.truncate)
    if isinstance(result, Outcome):
        return result
    error = result.error
    if isinstance(error, ToolError):
        return failure("tool_error", str(error))
    if isinstance(error, Abort):
        raise error
    return outcome_unknown("The tool failed midway.", error) if is_write else internal_error(error)


def _columns(calls: list[Json]) -> Json:
    """A batch tool takes a list for each parameter, with one element a call."""
    names = dict.fromkeys(name for call in calls for name in call)
    return {name: [call.get(name) for call in calls] for name in names}


def _one_each(values: Any, count: int) -> list[Captured]:
    if isinstance(values, ToolError):
        raise values
    if not isinstance(values, list | tuple) or len(values) != count:
        raise TypeError(f"a batch tool given {count} calls must return a list of {count} values")
    return [captured(value) for value in values]
