"""The work in flight: how many runs there may be, and how long they have when the server stops.

Once the server is told to stop, all requests share one deadline, `drain_timeout` later. Whatever is
still running then is cancelled as a disconnect would cancel it: a write that has begun finishes and
is recorded, and the run's `deps` are closed. The server's own time limit cannot do this job,
because it does not wait for writes and would close the journal under them.

One timer looks for that signal on behalf of all requests, and only while there are some.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any

import anyio

from .._seams import Log
from .._types.errors import first_leaf
from ._problems import Problem
from ._uvicorn import poll_later, server_is_stopping

_CLOSING_SECONDS = 30


@asynccontextmanager
async def beside(
    *tasks: Callable[[anyio.CancelScope], Coroutine[Any, Any, None]],
) -> AsyncIterator[None]:
    """Run `tasks` while the block runs, and give each a scope with which to cancel the block.

    An error in any of them, or in the block, is raised as itself, not in an exception group.
    """
    try:
        async with anyio.create_task_group() as group:
            for task in tasks:
                group.start_soon(task, group.cancel_scope)
            yield
            group.cancel_scope.cancel()
        return
    except ExceptionGroup as errors:
        error = first_leaf(errors)
    raise error


class Traffic:
    def __init__(self, max_runs: int, drain_timeout: float) -> None:
        self._free = self._free_to_join = max_runs
        self._drain_timeout = drain_timeout
        self._deadline = math.inf
        self._in_flight: set[anyio.CancelScope] = set()
        self._next_look: asyncio.TimerHandle | None = None

    @contextmanager
    def until_drained(self) -> Iterator[None]:
        """A block that is cancelled when the time to drain is up."""
        if not self._in_flight:
            self._look_for_shutdown()
        with anyio.CancelScope(deadline=self._deadline) as block:
            self._in_flight.add(block)
            try:
                yield
            finally:
                self._in_flight.remove(block)
                if self._next_look and not self._in_flight:
                    self._next_look.cancel()

    @contextmanager
    def joined(self) -> Iterator[None]:
        """A block in which a client follows a run that another request carries."""
        if not self._free_to_join:
            raise Problem("overloaded")
        self._free_to_join -= 1
        try:
            with self.until_drained():
                yield
        finally:
            self._free_to_join += 1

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

        async def pass_on_cancellation(block: anyio.CancelScope) -> None:
            try:
                await anyio.sleep_forever()
            finally:
                running.cancel()  # The run is inside the shield below.

        self._free -= 1
        try:
            with self.until_drained():
                async with beside(pass_on_cancellation):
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

    def _look_for_shutdown(self) -> None:
        if not server_is_stopping():
            self._deadline = math.inf  # The app may have been served, and stopped, before.
            self._next_look = poll_later(self._look_for_shutdown)
        elif self._deadline == math.inf:
            # anyio tells the time only inside a task, and a timer's callback is in none.
            self._deadline = asyncio.get_running_loop().time() + self._drain_timeout
            for block in self._in_flight:
                block.deadline = self._deadline
            # Without a word, the wait looks like a hang, and invites a second Ctrl-C.
            advice = "forcing the server to quit can leave a write's outcome unknown"
            Log("").warning("draining", seconds=self._drain_timeout, reason=advice)
