"""A block that another task can cancel, cheap enough to open for each token.

An `anyio.CancelScope` for each write was about a tenth of a served turn's CPU time. On asyncio this
does without one, as `asyncio.timeout` does: it cancels the task, and takes that back at the end of
the block.
"""

import asyncio
from typing import Self

import anyio


class TaskScope:
    """Unlike anyio's scope, it cancels only once, and no shield holds against it."""

    __slots__ = ("_has_cancelled", "_requests", "_task")

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._requests, self._has_cancelled = task, task.cancelling(), False
        return self

    def cancel(self) -> None:
        """Call it from another task, while the block waits."""
        # If the task is being cancelled already, anyio must still know that error as its own.
        if self._task.cancelling() <= self._requests:
            self._has_cancelled = self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> bool:
        if not self._has_cancelled:
            return False
        return self._task.uncancel() <= self._requests and kind is asyncio.CancelledError


def light_scopes() -> type[TaskScope | anyio.CancelScope]:
    """The cheapest kind of scope for the event loop that is running."""
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    return TaskScope if is_asyncio else anyio.CancelScope
