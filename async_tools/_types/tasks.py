"""Run a coroutine in a child task, where every kind of cancellation arrives as anyio's."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import anyio.lowlevel

from .errors import first_leaf

T = TypeVar("T")


async def in_own_task(function: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Shields hold against `Task.cancel()` and `asyncio.timeout()` only inside a child task."""
    try:
        async with anyio.create_task_group() as group:
            task = group.start_soon(function)
    except BaseExceptionGroup as errors:
        error = first_leaf(errors)
    else:
        await anyio.lowlevel.checkpoint_if_cancelled()
        return task.return_value
    raise error
