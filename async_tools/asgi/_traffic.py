"""The runs in flight: how many there may be, and how long they have when the server stops."""

import signal
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from .._base.errors import RunError
from .._base.outbox import Listener
from .._base.records import Result
from ..events import Event, RunEnded
from ._problems import Problem

Start = Callable[..., Awaitable[Result[Any]]]
"""`Runner.run` or `Runner.resume`, with every argument but `on_event`."""

Outcome = Result[Any] | Problem


def server_is_stopping() -> bool:
    """ASGI tells an app only after its requests have ended, so ask uvicorn's signal handler."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", False)


class Traffic:
    def __init__(self, max_runs: int, drain_timeout: float) -> None:
        self._free = max_runs
        self._drain_timeout = drain_timeout

    async def carry(self, run_id: str, start: Start, listener: Listener | None = None) -> Outcome:
        if not self._free:
            return Problem("overloaded")
        self._free -= 1
        try:
            return await self._run(run_id, start, listener)
        finally:
            self._free += 1

    async def _run(self, run_id: str, start: Start, listener: Listener | None) -> Outcome:
        so_far: Result[Any] | None = None
        outcome: Outcome | None = None

        def on_event(event: Event) -> object:
            nonlocal so_far
            if isinstance(event, RunEnded):
                so_far = event.result
            return listener(event) if listener else None

        async with anyio.create_task_group() as group:
            group.start_soon(self._cancel_after_draining, group.cancel_scope)
            try:
                outcome = await start(on_event=on_event)
            except RunError as error:
                outcome = Problem.of(error, run_id, so_far)
            group.cancel_scope.cancel()
        return outcome or Problem("shutting_down", result=so_far)

    async def _cancel_after_draining(self, run: anyio.CancelScope) -> None:
        # The server's own time limit would close the journal under a write; this one waits for it.
        while not server_is_stopping():
            await anyio.sleep(0.5)
        await anyio.sleep(self._drain_timeout)
        run.cancel()
