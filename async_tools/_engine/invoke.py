"""Run a tool's function under its timeout, and turn whatever happens into outcomes."""

import inspect
import math
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import anyio.lowlevel

from .._tools.tool import Tool
from .._types.context import Context
from .._types.errors import Abort, Halt, ToolError, first_leaf
from .._types.json import Json
from .._types.limits import Limits
from .._types.outcomes import Outcome, failure, internal_error, outcome_unknown, success, timed_out
from .slots import Slot
from .threads import Thread


async def invoke(
    tool: Tool,
    ctx: Context[Any] | None,
    calls: list[Json],
    limits: Limits,
    slot: Slot | None = None,
    begin: Callable[[], Awaitable[None]] | None = None,
    seconds: float | None = None,
) -> list[Any]:
    """For each call's arguments: its value, its exception, or a ready `Outcome`.

    `begin` is awaited when nothing else is left to wait for. From then on a write is shielded, and
    the tool has its timeout, or the `seconds` that hooks have left of it.
    """
    thread = None if tool.is_async or tool.remote else Thread(tool.name, slot)
    if thread and (refusal := await thread.take(timeout_of(tool, limits))):
        return [refusal] * len(calls)
    try:
        if begin and tool.kind == "write" and not tool.agent:
            await anyio.lowlevel.checkpoint_if_cancelled()
            with anyio.CancelScope(shield=True):
                await begin()
                return await _attempt(tool, ctx, calls, limits, thread, seconds)
        if begin:
            await begin()
        return await _attempt(tool, ctx, calls, limits, thread, seconds)
    finally:
        if thread:
            thread.give_back()


def timeout_of(tool: Tool, limits: Limits) -> float:
    """A sub-agent has its own run's clock, which stops for approvals."""
    return math.inf if tool.agent else tool.timeout or limits.timeout


async def _attempt(
    tool: Tool,
    ctx: Context[Any] | None,
    calls: list[Json],
    limits: Limits,
    thread: Thread | None,
    seconds: float | None,
) -> list[Any]:
    is_write, timeout = tool.kind == "write", timeout_of(tool, limits)
    deadline = anyio.current_time() + (timeout if seconds is None else seconds)
    try:
        # A thread cannot be cancelled, so it is awaited until it ends or times out.
        with anyio.CancelScope(deadline=deadline, shield=thread is not None) as scope:
            if tool.remote and ctx:
                return await tool.remote(tool, ctx, calls, limits)
            keywords = _columns(calls) if tool.kind == "batch" else calls[0]
            if tool.context_parameter:
                keywords = {**keywords, tool.context_parameter: ctx}
            if thread:
                # In a list, because trio refuses a thread that returns a coroutine.
                [value] = await thread.run(lambda: [tool.function(**keywords)])
            else:
                value = await tool.function(**keywords)
            while inspect.isawaitable(value):  # a sync wrapper around an async function
                scope.shield = False
                value = await value
            return _one_each(value, len(calls)) if tool.kind == "batch" else [value]
        ending: object = timed_out(timeout, is_write=is_write and (not thread or thread.has_begun))
    except BaseException as error:
        ending = await caught(error, is_write=is_write)
    return [ending] * len(calls)


async def caught(error: BaseException, *, is_write: bool) -> BaseException:
    """What the application's code raised, as a value. A real cancellation is raised again."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        raise error
    if isinstance(leaf := first_leaf(error), Halt):
        raise leaf
    if isinstance(leaf, Abort):
        return leaf
    if not isinstance(error, Exception):
        # A CancelledError of the tool's own making would silently empty the task group.
        await anyio.lowlevel.checkpoint_if_cancelled()
    # Out of a task group in a write, a ToolError says nothing of what its siblings changed.
    return error if is_write else leaf


def outcome_of(value: Any, tool: Tool, limits: Limits) -> Outcome:
    """Raises the value if it is an `Abort`."""
    is_write = tool.kind == "write"
    if not isinstance(value, BaseException | Outcome):
        most = tool.max_output_bytes or limits.max_output_bytes
        return success(value, most, is_write=is_write, truncate=tool.truncate)
    if isinstance(value, Outcome):
        return value
    if isinstance(value, ToolError):
        return failure("tool_error", str(value))
    if isinstance(value, Abort):
        raise value
    return outcome_unknown("The tool failed midway.", value) if is_write else internal_error(value)


def _columns(calls: list[Json]) -> Json:
    names = dict.fromkeys(name for call in calls for name in call)
    return {name: [call.get(name) for call in calls] for name in names}


def _one_each(values: Any, count: int) -> list[Any]:
    if isinstance(values, ToolError):
        raise values
    if not isinstance(values, list | tuple) or len(values) != count:
        raise TypeError(f"a batch tool given {count} calls must return a list of {count} values")
    return list(values)
