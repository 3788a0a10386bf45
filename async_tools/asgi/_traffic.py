"""The work in flight: how many runs there may be, and how long they have when the server stops.

Once the server is told to stop, all requests share one deadline, `drain_timeout` later. Whatever is
still running then is cancelled as a disconnect would cancel it: a write that has begun finishes and
is recorded, and the run's `deps` are closed. The server's own time limit cannot do this job,
because it does not wait for writes and would close the journal under them.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any

import anyio

from .._types.errors import first_leaf
from ._problems import Problem
from ._uvicorn import wait_until_stopping

_CLOSING_SECONDS = 30


@asynccontextmanager
async def beside(
    task: Callable[[anyio.CancelScope], Coroutine[Any, Any, None]],
) -> AsyncIterator[None]:
    """Run `task` while the block runs, and give it a scope with which to cancel the block.

    An error in either is raised as itself, not in an exception group.
    """
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(task, group.cancel_scope)
            yield
            group.cancel_scope.cancel()
        return
    except ExceptionGroup as errors:
        error = first_leaf(errors)
    raise error


class Traffic:
    def __init__(self, max_runs: int, drain_timeout: float) -> None:
        self._free = max_runs
        self._drain_timeout = drain_timeout
        self._deadline: float | None = None
        self._taken: set[Hashable] = set()

    @contextmanager
    def alone(self, key: Hashable) -> Iterator[None]:
        """Any other request for `key` is `busy` until the block ends."""
        if key in self._taken:
            raise Problem("busy")
        self._taken.add(key)
        try:
            yield
        finally:
            self._taken.remove(key)

    def until_drained(self) -> AbstractAsyncContextManager[None]:
        """A block that is cancelled when the time to drain is up."""
        return beside(self._cancel_after_draining)

    async def carry(
        self, deps: AbstractAsyncContextManager[Any], run: Callable[[Any], Awaitable[None]]
    ) -> None:
        """Open `deps`, await `run` with their value, and close them.

        A disconnect or a shutdown cancels the opening and the run. It never cancels the closing,
        which may have to commit what the run did, and has a time limit of its own.
        """
        if not self._free:
            raise Problem("overloaded")
        running = anyio.CancelScope()

        async def watch(block: anyio.CancelScope) -> None:
            try:
                await self._cancel_after_draining(block)
            finally:
                # The run is inside the shield below, so a cancellation must be passed on to it.
                running.cancel()

        self._free -= 1
        try:
            async with beside(watch):
                with anyio.CancelScope() as holding:
                    async with deps as value:
                        holding.shield = True
                        with running:
                            await run(value)
                        holding.deadline = anyio.current_time() + _CLOSING_SECONDS
                if holding.cancelled_caught:
                    raise TimeoutError(f"deps were not closed within {_CLOSING_SECONDS} s")
        finally:
            self._free += 1

    async def _cancel_after_draining(self, work: anyio.CancelScope) -> None:
        await wait_until_stopping()
        self._deadline = self._deadline or anyio.current_time() + self._drain_timeout
        await anyio.sleep_until(self._deadline)
        work.cancel()
