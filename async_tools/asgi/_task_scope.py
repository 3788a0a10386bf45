"""A block that another task can cancel, cheap enough to open for each token.

An `anyio.CancelScope` for each write was about a tenth of a served turn's CPU time. On asyncio this
does without one, as `asyncio.timeout` does: it cancels the task, and takes that back at the end of
the block.
"""

import asyncio
from typing import Self

import anyio


class TaskScope:
    """Like anyio's scope, it cancels each wait until the block is left. But no shield holds."""

    __slots__ = ("_is_left", "_others", "_own", "_task")

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._is_left = task, False
        self._others, self._own = task.cancelling(), 0  # how many cancellations each has asked for
        return self

    def cancel(self) -> None:
        """Call it from another task, while the block waits."""
        if not self._is_left:
            # If the task is being cancelled already, anyio must still know that error as its own.
            if self._task.cancelling() <= self._others + self._own:
                self._own += self._task.cancel()
            self._task.get_loop().call_soon(self.cancel)

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> bool:
        self._is_left = True
        if not self._own:
            return False
        for _ in range(self._own):
            self._task.uncancel()
        return self._task.cancelling() <= self._others and kind is asyncio.CancelledError


def light_scopes() -> type[TaskScope | anyio.CancelScope]:
    """The cheapest kind of scope for the event loop that is running."""
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    return TaskScope if is_asyncio else anyio.CancelScope
