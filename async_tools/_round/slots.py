"""Each tool's `max_concurrency`, shared by all runs of one executor."""

import anyio
from anyio.lowlevel import RunVar

from .._tools.tool import Tool


class Slot:
    """A place that is given back when its last holder, the call or its thread, lets go."""

    def __init__(self, semaphore: anyio.Semaphore) -> None:
        self._semaphore = semaphore
        self._holders = 1

    def share(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._semaphore.release()


class Slots:
    def __init__(self) -> None:
        # One set for each event loop: an executor is often a global that outlives several.
        self._semaphores: RunVar[dict[str, anyio.Semaphore]] = RunVar("async_tools slots")

    async def take(self, tool: Tool, limit: int) -> Slot:
        semaphores = self._semaphores.get(None)
        if semaphores is None:
            self._semaphores.set(semaphores := {})
        if tool.name not in semaphores:
            semaphores[tool.name] = anyio.Semaphore(limit, fast_acquire=True)
        await semaphores[tool.name].acquire()
        return Slot(semaphores[tool.name])
