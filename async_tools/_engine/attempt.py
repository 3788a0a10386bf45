"""One read, batch or write, from the moment that nothing stands in its way."""

import time
from collections.abc import Awaitable
from typing import Any

import anyio

from .._types.json import arguments_copy
from .check import Checked
from .invoke import invoke
from .lease import Intent
from .run import Run
from .slots import Slot


class Attempt:
    __slots__ = ("_began", "calls", "committed_at", "intent", "run", "shelter", "slot", "tool")

    def __init__(
        self, run: Run, calls: list[Checked], slot: Slot | None, intent: Intent | None
    ) -> None:
        self.run = run
        self.calls = calls
        self.tool = calls[0].tool
        self.slot = slot
        self.intent = intent
        self.shelter: anyio.CancelScope | None = None
        """Around a write's hooks. It shields them from the intent on, to keep the outcome."""
        self.committed_at: float | None = None
        """When a write's intent was recorded, by the event loop's clock."""
        self._began = 0.0

    def invoke(self, calls: list[Checked], seconds: float | None = None) -> Awaitable[list[Any]]:
        run, tool = self.run, self.tool
        arguments = [each.call.arguments if tool.remote else each.arguments for each in calls]
        if run.kit.around_call and not self.intent:  # a hook may repeat a read
            arguments = [arguments_copy(each) for each in arguments]
        wants_context = tool.context_parameter or tool.remote
        ctx = run.context(calls[0].call, self.intent) if wants_context else None
        return invoke(tool, ctx, arguments, run.limits, self.slot, self._begin, seconds)

    def start_clock(self) -> None:
        if not self._began:
            self._began = time.perf_counter()
            self.run.observer.tool_started([checked.call for checked in self.calls])

    def stop_clock(self) -> None:
        if self._began:
            duration_ms = round((time.perf_counter() - self._began) * 1000, 3)
            for checked in self.calls:
                checked.call.duration_ms = duration_ms

    def mark_started(self) -> None:
        now = time.time()
        for checked in self.calls:
            checked.call.started_at = checked.call.started_at or now

    async def _begin(self) -> None:
        if self.intent and not self.tool.agent:  # a sub-agent's writes record their own
            if self.shelter:
                self.shelter.shield = True
            await self.run.begin_write(self.calls[0].call, self.intent)
            self.committed_at = anyio.current_time()
        self.mark_started()
        self.start_clock()
