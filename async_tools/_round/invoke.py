"""Run a tool's function under its timeout, and turn whatever happens into outcomes."""

import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel

from .._base.context import Context
from .._base.errors import Abort, ToolError, first_leaf
from .._base.json import Json
from .._base.limits import Limits
from .._base.outcomes import Outcome, failure, internal_error, outcome_unknown, success
from .._tools.tool import Tool
from .slots import Slot


async def invoke(
    tool: Tool, ctx: Context[Any], calls: list[Json], limits: Limits, slot: Slot | None = None
) -> list[Outcome]:
    """One outcome for each call's arguments. Only `Abort` and a real cancellation escape."""
    timeout = tool.timeout or limits.timeout
    is_write = tool.kind == "write"
    try:
        # A thread cannot be cancelled, so it is awaited until it ends or times out.
        with anyio.move_on_after(timeout, shield=not (tool.is_async or tool.remote)) as scope:
            if tool.remote:
                return await tool.remote(tool, ctx, calls, limits)
            keywords = _columns(calls) if tool.kind == "batch" else calls[0]
            if tool.context_parameter:
                keywords = {**keywords, tool.context_parameter: ctx}
            if tool.is_async:
                value = await tool.function(**keywords)
            else:
                # In a list, because trio refuses a thread that returns a coroutine.
                [value] = await _in_thread(lambda: [tool.function(**keywords)], slot)
            while inspect.isawaitable(value):  # a sync wrapper around an async function
                scope.shield = False
                value = await value
            values = _one_each(value, len(calls)) if tool.kind == "batch" else (value,)
            return [_returned(each, limits, is_write) for each in values]
        outcome = timed_out(timeout, is_write=is_write)
    except ToolError as error:
        outcome = failure("tool_error", str(error))
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        if isinstance(leaf := first_leaf(error), Abort):
            raise leaf from leaf.__cause__
        if not isinstance(error, Exception):
            # A CancelledError of the tool's own making would silently empty the task group.
            await anyio.lowlevel.checkpoint_if_cancelled()
        # Out of a task group in a write, a ToolError says nothing of what its siblings changed.
        outcome = _returned(error if is_write else leaf, limits, is_write)
    return [outcome] * len(calls)


def timed_out(timeout: float, *, is_write: bool) -> Outcome:
    late = f"The tool did not finish within its limit of {timeout:g} s."
    return outcome_unknown(late) if is_write else failure("timeout", late)


def _crashed(error: BaseException, is_write: bool) -> Outcome:
    return outcome_unknown("The tool failed midway.", error) if is_write else internal_error(error)


def _returned(value: Any, limits: Limits, is_write: bool) -> Outcome:
    if isinstance(value, ToolError):
        return failure("tool_error", str(value))
    if isinstance(value, Abort):
        raise value
    if isinstance(value, BaseException):  # as from gather(return_exceptions=True)
        return _crashed(value, is_write)
    return success(value, limits.max_output_bytes, is_write=is_write)


def _columns(calls: list[Json]) -> Json:
    names = dict.fromkeys(name for call in calls for name in call)
    return {name: [call.get(name) for call in calls] for name in names}


def _one_each(values: Any, count: int) -> Any:
    if isinstance(values, ToolError):
        raise values
    if not isinstance(values, list | tuple) or len(values) != count:
        raise TypeError(f"a batch tool given {count} calls must return a list of {count} values")
    return values


async def _in_thread(function: Callable[[], Any], slot: Slot | None) -> Any:
    """A thread outlives its timeout, so it holds the tool's slot itself."""
    if slot is None:
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)
    duty = threading.Lock()  # whoever takes it gives the slot back

    def work() -> Any:
        if not duty.acquire(blocking=False):
            return None  # timed out before the thread began
        try:
            return function()
        finally:
            with suppress(RuntimeError):  # the event loop is gone, and the slot with it
                anyio.from_thread.run_sync(slot.release)

    slot.share()
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    finally:
        if duty.acquire(blocking=False):
            slot.release()
