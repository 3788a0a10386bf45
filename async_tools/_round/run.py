"""What the calls of one run share, and the one place where a call gets its output."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import anyio

from .._base.callbacks import require_callback
from .._base.context import Context
from .._base.lease import Earlier, Lease, place_of
from .._base.limits import Limits
from .._base.log import Log
from .._base.observer import Observer, Observers
from .._base.outbox import Listener, Outbox
from .._base.outcomes import Outcome, outcome_unknown
from .._base.progress import Progress
from .._base.records import Call
from .._tools.tool import Tool
from .check import Checked
from .slots import Slots

Approver = Callable[[Context[Any], Call], object]


@dataclass(slots=True)
class Kit:
    """What an executor gives to every run."""

    tools: dict[str, Tool]
    limits: Limits
    slots: Slots = field(default_factory=Slots)
    new_observer: Callable[[], Observer] | None = None


@dataclass(slots=True)
class Caller:
    """What the application gives to one run."""

    deps: Any
    user: str | None
    approve: Approver | None
    on_event: Listener | None

    def __post_init__(self) -> None:
        require_callback("approve", self.approve, "ctx", "call")
        require_callback("on_event", self.on_event, "event")


class Run:
    def __init__(
        self, run_id: str, kit: Kit, caller: Caller, progress: Progress, lease: Lease | None = None
    ) -> None:
        self.id = run_id
        self.kit = kit
        self.limits = kit.limits
        self.ctx = Context(caller.deps, caller.user)
        self.approve = caller.approve
        self.progress = progress
        self.tools: Mapping[str, Tool] = {n: kit.tools[n] for n in progress.tools if n in kit.tools}
        self.lease = lease
        self.earlier = lease.earlier if lease else Earlier()
        self.in_doubt = set(self.earlier.begun)
        """The places of open calls that may already have taken effect."""
        self.log = Log(run_id)
        self.outbox = Outbox(caller.on_event, self.log) if caller.on_event else None
        members = self.outbox, kit.new_observer and kit.new_observer(), self.log.as_observer()
        self.observer = Observers([each for each in members if each], self.log.failure)
        self.clock = anyio.move_on_after(self.limits.run_timeout)

    @property
    def round(self) -> int:
        return self.progress.rounds + 1

    @property
    def must_answer(self) -> bool:
        return self.progress.rounds >= self.limits.max_rounds

    def delivering_events(self) -> AbstractAsyncContextManager[None]:
        return self.outbox.delivering(self.clock) if self.outbox else nullcontext()

    async def flush(self) -> None:
        if self.outbox:
            await self.outbox.flush()

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        remaining = self.clock.deadline - anyio.current_time()
        self.clock.deadline = math.inf
        try:
            yield
        finally:
            self.clock.deadline = anyio.current_time() + remaining

    def settle(self, checked: Checked, outcome: Outcome, *, for_good: bool = True) -> None:
        """Give a call its output, unless it has one. If not `for_good`, a resume takes it up."""
        if checked.done:
            return
        call = checked.call
        if self.in_doubt and place_of(call) in self.in_doubt:
            outcome = outcome_unknown("An earlier attempt was interrupted.")
        call.status, call.output, error = outcome
        if for_good:
            self.remember(checked)
        self.observer.call_ended(call, error)

    def remember(self, checked: Checked) -> None:
        if checked.call.status == "outcome_unknown":
            self.progress.unknown_writes |= checked.identities()
        if self.lease and self.progress.reply:  # until then, the call may yet be dropped
            self.lease.note(checked.call)
