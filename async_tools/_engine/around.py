"""The seam around a call: the application's hooks, outermost first, and then the tool."""

import inspect
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import anyio.abc
import anyio.lowlevel

from .._types.errors import Abort, ToolError
from .._types.json import arguments_copy
from .._types.outcomes import Outcome, failure, timed_out, value_of, without_data
from .attempt import Attempt
from .check import Checked
from .invoke import caught, outcome_of, timeout_of
from .run import call_with

Proceed = Callable[[], Awaitable[Any]]

_NEVER_PROCEEDED = "Not run: the application did not let it go ahead"


class NoValue(Exception):
    """What `proceed` raises when the call failed and its tool raised nothing, as in a timeout."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"the call ended as {outcome.status}")
        self.outcome = outcome


async def around(attempt: Attempt) -> list[Any]:
    """As `invoke`: for each call its value, its exception, or a ready `Outcome`."""
    deadline = anyio.current_time() + timeout_of(attempt.tool, attempt.run.limits)
    attempt.start_clock()
    if attempt.intent:
        return [await _Write(attempt, deadline).run()]
    attempt.mark_started()
    if attempt.tool.kind == "batch":
        return await _Batch(attempt, deadline).run()

    async def proceed() -> Any:
        return _unwrap(*await attempt.invoke(attempt.calls, deadline - anyio.current_time()))

    return [await _hooks(attempt, attempt.calls[0], proceed, anyio.CancelScope(deadline=deadline))]


async def _hooks(
    attempt: Attempt, checked: Checked, tool: Proceed, clock: anyio.CancelScope
) -> Any:
    """What the outermost hook returned or raised."""
    run, hooks = attempt.run, attempt.run.kit.around_call

    async def step(depth: int) -> Any:
        if depth == len(hooks):
            return await tool()
        value: Any = hooks[depth](ctx, call, partial(step, depth + 1))
        while inspect.isawaitable(value):
            value = await value
        return value

    with clock:
        try:
            ctx = run.context(checked.call, attempt.intent)
            call = call_with(checked.call, arguments_copy(checked.arguments))
            return await step(0)
        except BaseException as raised:
            error = await caught(raised, is_write=False)
            return error.outcome if isinstance(error, NoValue) else error
    return timed_out(timeout_of(attempt.tool, run.limits), is_write=False)


def _unwrap(value: Any) -> Any:
    if isinstance(value, Outcome):
        if value.status != "ok" and (value.status != "tool_error" or value.error):
            raise NoValue(value)
        value = value_of(value)
    if isinstance(value, BaseException):
        raise value
    return value


class _Batch:
    """Each call has its hooks in a task of its own, and those that proceed go as one batch."""

    def __init__(self, attempt: Attempt, deadline: float) -> None:
        self._attempt = attempt
        self._deadline = deadline
        self._gathered: list[tuple[Checked, list[Any], anyio.Event]] = []
        self._is_sending = False
        self._senders: anyio.abc.TaskGroup

    async def run(self) -> list[Any]:
        async with anyio.create_task_group() as self._senders:
            async with anyio.create_task_group() as group:
                tasks = [group.start_soon(self._one, each) for each in self._attempt.calls]
            self._senders.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint_if_cancelled()
        return [task.return_value for task in tasks]

    async def _one(self, checked: Checked) -> Any:
        self._attempt.run.observer.hooks_started(checked.call)
        clock = anyio.CancelScope(deadline=self._deadline)
        return await _hooks(self._attempt, checked, partial(self._proceed, checked), clock)

    async def _proceed(self, checked: Checked) -> Any:
        value: list[Any] = []
        self._gathered.append((checked, value, arrived := anyio.Event()))
        if not self._is_sending:
            self._is_sending = True
            self._senders.start_soon(self._send)  # its turn comes after every hook that is ready
        await arrived.wait()
        return _unwrap(*value)

    async def _send(self) -> None:
        size = len(self._attempt.calls)
        while batch := self._gathered[:size]:
            del self._gathered[:size]
            left = self._deadline - anyio.current_time()
            values = await self._attempt.invoke([each[0] for each in batch], left)
            for (_, box, arrived), value in zip(batch, values, strict=True):
                box.append(value)
                arrived.set()
        self._is_sending = False


class _Write:
    """The tool runs in a task of its own, which nothing that a hook does can reach."""

    def __init__(self, attempt: Attempt, deadline: float) -> None:
        self._attempt = attempt
        self._clock = anyio.CancelScope(deadline=deadline)
        self._may_proceed = True
        self._values: list[Any] = []
        self._ended = anyio.Event()
        self._group: anyio.abc.TaskGroup

    async def run(self) -> Any:
        attempt = self._attempt
        with anyio.CancelScope() as attempt.shelter:
            async with anyio.create_task_group() as self._group:
                said = await _hooks(attempt, attempt.calls[0], self._proceed, self._clock)
                self._may_proceed = False
        error = said if isinstance(said, BaseException) else None
        if not self._values:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if isinstance(said, ToolError):
                return failure("skipped", f"{_NEVER_PROCEEDED}: {said}")
            return failure("skipped", f"{_NEVER_PROCEEDED}.", error)
        [value] = self._values
        if isinstance(value, BaseException) or (
            isinstance(value, Outcome) and value.status != "ok"
        ):
            if isinstance(said, Abort):
                return outcome_of(value, attempt.tool, attempt.run.limits)._replace(error=said)
            return value
        if error or isinstance(said, Outcome):
            return without_data("its result is withheld", error)
        return said

    async def _proceed(self) -> Any:
        if not self._may_proceed:
            raise RuntimeError("a write can proceed only once, and only before its hook has ended")
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._may_proceed = False
        self._group.start_soon(self._write)
        await self._ended.wait()
        return _unwrap(*self._values)

    async def _write(self) -> None:
        attempt, clock = self._attempt, self._clock
        await anyio.lowlevel.checkpoint_if_cancelled()
        if (left := clock.deadline - anyio.current_time()) <= 0:
            return  # it could only be torn in half
        clock.deadline = math.inf  # the waits for a thread and the journal are not the call's time
        try:
            self._values = await attempt.invoke(attempt.calls, left)
        finally:
            began = attempt.committed_at
            clock.deadline = (anyio.current_time() if began is None else began) + left
        self._ended.set()
