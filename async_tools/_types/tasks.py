"""Ways to start a task or a callback, on asyncio and on trio."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar
from typing import Any, TypeVar

import anyio.abc
import anyio.lowlevel

from .errors import first_leaf

T = TypeVar("T")

_group: ContextVar[anyio.abc.TaskGroup] = ContextVar("async_tools task group")


async def in_own_task(function: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Shields hold against `Task.cancel()` and `asyncio.timeout()` only inside a child task."""
    try:
        async with anyio.create_task_group() as group:
            token = _group.set(group)
            task = group.start_soon(function)
            _group.reset(token)
    except BaseExceptionGroup as errors:
        error = first_leaf(errors)
    else:
        await anyio.lowlevel.checkpoint_if_cancelled()
        return task.return_value
    raise error


def own_task_group() -> anyio.abc.TaskGroup:
    """The group of the nearest `in_own_task`, for tasks that its function will itself await."""
    return _group.get()


def start_detached(
    function: Callable[[], Coroutine[Any, Any, None]], if_never_begun: Callable[[], None]
) -> object:
    """Start a task with no parent and no context variables. Keep the result until it has ended.

    At shutdown asyncio cancels every task, and one that has not begun runs none of its `finally`.
    """
    loop = anyio.lowlevel.current_token().native_token
    if not isinstance(loop, asyncio.AbstractEventLoop):
        return sys.modules["trio"].lowlevel.spawn_system_task(function, context=Context())

    def never_begun(_: object) -> None:
        if_never_begun()

    async def after_a_turn() -> None:
        await asyncio.sleep(0)  # An eager task factory would start it before its caller is ready.
        task.remove_done_callback(never_begun)
        await function()

    task = loop.create_task(after_a_turn(), context=Context())
    task.add_done_callback(never_begun)
    return task


def loop_clock() -> Callable[[], float]:
    """`anyio.current_time`, without finding out at each call which event loop is running."""
    loop = anyio.lowlevel.current_token().native_token
    if isinstance(loop, asyncio.AbstractEventLoop):
        return lambda: loop.time()
    return anyio.current_time


def thread_safe_scheduler() -> Callable[..., object]:
    """Has the event loop call a function soon. anyio's own way would block the calling thread."""
    loop: Any = anyio.lowlevel.current_token().native_token
    schedule: Callable[..., object] = (
        getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
    )
    return schedule


def thread_safe_starter() -> Callable[[Callable[[], None]], object]:
    """The same, for a function that uses anyio, which finds asyncio only from within a task."""
    loop, schedule = anyio.lowlevel.current_token().native_token, thread_safe_scheduler()
    if not isinstance(loop, asyncio.AbstractEventLoop):
        return schedule

    async def call(function: Callable[[], None]) -> None:
        function()

    return lambda function: schedule(lambda: loop.create_task(call(function)))
