"""Threads for sync tools.

A thread is taken before a write stores its intent, so that a write which finds none free is known
not to have begun. A thread cannot be stopped. When its call times out it is left to finish, and
counted as overdue; past a limit, new calls are refused rather than pile up more threads.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from .._types.outcomes import Outcome, failure
from .permits import give_way, is_guessing
from .slots import Slot

_MAX_OVERDUE = 128
_MAX_OVERDUE_OF_ONE_TOOL = 64
_overdue: set["Thread"] = set()


class Thread:
    """One of anyio's worker threads, taken before a write records its intent."""

    def __init__(self, name: str, slot: Slot | None) -> None:
        self.name = name
        self.has_begun = False
        self._slot = slot
        self._pool = anyio.to_thread.current_default_thread_limiter()

    async def take(self, timeout: float) -> Outcome | None:
        """The refusal, if there is no thread to be had."""
        if is_guessing() and not self._pool.available_tokens:
            await give_way()  # It must not queue ahead of a real call.
        with anyio.move_on_after(timeout) as wait:
            await self._pool.acquire_on_behalf_of(self)
        if wait.cancelled_caught:
            return failure("timeout", f"Not run: no thread was free within {timeout:g} s.")
        names = [thread.name for thread in _overdue.copy()]
        if len(names) < _MAX_OVERDUE and names.count(self.name) < _MAX_OVERDUE_OF_ONE_TOOL:
            return None
        self.give_back()
        why = "too many earlier calls are still running past their timeout"
        return failure("unavailable", f"Not run: {why}.", RuntimeError(why))

    def give_back(self) -> None:
        self._pool.release_on_behalf_of(self)

    async def run(self, function: Callable[[], Any]) -> Any:
        """A thread outlives its timeout, so it holds the tool's slot itself."""
        slot = self._slot
        # The thread and the call race for each lock. If the call wins `start`, the function never
        # runs. If it wins `end`, the function is still running, and the thread is overdue.
        start, end = threading.Lock(), threading.Lock()

        def work() -> Any:
            if not start.acquire(blocking=False):
                return None
            try:
                return function()
            finally:
                if not end.acquire(blocking=False):
                    _overdue.discard(self)
                if slot:
                    with suppress(RuntimeError):  # the event loop is gone, and the slot with it
                        anyio.from_thread.run_sync(slot.release)

        if slot:
            slot.share()
        try:
            unlimited = anyio.CapacityLimiter(math.inf)
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=unlimited)
        finally:
            self.has_begun = not start.acquire(blocking=False)
            if self.has_begun:
                _overdue.add(self)
                if not end.acquire(blocking=False):
                    _overdue.discard(self)
            elif slot:
                slot.release()
