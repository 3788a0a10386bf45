"""The work in flight: how many runs there may be, and how long it has when the server stops."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any

import anyio

from .._types.errors import first_leaf
from ._problems import Problem

_CLOSING_SECONDS = 30


def server_is_stopping() -> bool:
    """ASGI tells an app only after its requests have ended, so ask uvicorn's signal handler."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", False)


@asynccontextmanager
async def beside(
    task: Callable[[anyio.CancelScope], Coroutine[Any, Any, None]],
) -> AsyncIterator[None]:
    """`task` runs for as long as the block, which it may cancel. Errors leave unwrapped."""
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
        """The server's own time limit would close the journal under a write; this one waits."""
        return beside(self._cancel_after_draining)

    async def carry(
        self, deps: AbstractAsyncContextManager[Any], run: Callable[[Any], Awaitable[None]]
    ) -> None:
        """`run(deps)`, which a disconnect or a shutdown cancels. Closing `deps` they do not."""
        if not self._free:
            raise Problem("overloaded")
        running = anyio.CancelScope()

        async def watch(block: anyio.CancelScope) -> None:
            try:
                await self._cancel_after_draining(block)
            finally:
                running.cancel()  # which the shield keeps from any other cancellation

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
        while not server_is_stopping():
            await anyio.sleep(0.5)
        self._deadline = self._deadline or anyio.current_time() + self._drain_timeout
        await anyio.sleep_until(self._deadline)
        work.cancel()
