"""What the calls of one run share, and the one place where a call gets its output."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import anyio

from .._observe.log import Log
from .._observe.observer import Observer, Observers
from .._observe.outbox import Listener, Outbox
from .._tools.tool import Tool
from .._types.callbacks import require_callback
from .._types.calls import Place, place_of
from .._types.context import Context, Origin
from .._types.errors import RunError
from .._types.json import Json, copied, state_copy
from .._types.limits import Limits
from .._types.outcomes import Outcome, outcome_unknown, telling_of_edit
from .._types.records import Call
from .check import Checked
from .lease import Earlier, Intent, Lease
from .progress import Progress
from .slots import Slots

Approver = Callable[[Context[Any], Call], object]
AroundCall = Callable[[Context[Any], Call, Callable[[], Awaitable[Any]]], Awaitable[object]]
NewObserver = Callable[[Mapping[str, Tool], Tool | None, Log], Observer]
"""Given the executor's tools, the tool that the run is a sub-agent for, and the run's log."""


@dataclass(slots=True)
class Kit:
    """What an executor gives to every run."""

    tools: dict[str, Tool]
    limits: Limits
    around_call: list[AroundCall]
    slots: Slots = field(default_factory=Slots)
    new_observer: NewObserver | None = None

    def names(self, names: Iterable[str] | None) -> list[str] | None:
        """A checked copy of `tools=`."""
        if names is None:
            return None
        if isinstance(names, str):
            raise TypeError(f"tools is a list of names: write tools=[{names!r}]")
        chosen, known = list(names), self.tools
        for name in chosen:
            if not isinstance(name, str):
                raise TypeError(f"tools is a list of names, from {list(known)}")
            if name not in known:
                raise ValueError(f"there is no tool {name!r}; the tools are {list(known)}")
        return chosen


@dataclass(slots=True)
class Caller:
    """What the application, or the run that delegates, gives to one run."""

    deps: Any
    user: str | None
    approve: Approver | None = None
    on_event: Listener | None = None
    parent: "tuple[Run, Call] | None" = None

    def __post_init__(self) -> None:
        require_callback("approve", self.approve, "ctx", "call")
        require_callback("on_event", self.on_event, "event")


class Run:
    def __init__(
        self, run_id: str, kit: Kit, caller: Caller, progress: Progress, lease: Lease | None = None
    ) -> None:
        self.id = run_id
        self.kit = kit
        self.caller = caller
        self.progress = progress
        self.limits = progress.limits or kit.limits
        self.state: Json = copied(progress.state)
        self.own_tools = {name: kit.tools[name] for name in progress.tools if name in kit.tools}
        self.tools: Mapping[str, Tool] = self.own_tools
        """Those that are offered in this round."""
        self.offer(progress.offered)
        self.lease = lease
        self.earlier = lease.earlier if lease else Earlier()
        self.in_doubt = {*self.earlier.begun, *self.earlier.delegated}
        """The open calls that may already have taken effect."""
        self.edits: dict[Place, Json] = {}
        self.delegating: set[Place] = set()
        self.finals: dict[Place, Any] = {}
        self.log = Log(run_id)
        self.outbox = Outbox(caller.on_event, self.log) if caller.on_event else None
        members = self.outbox, self._new_observer(), self.log.as_observer()
        self.observer = Observers([each for each in members if each], self.log.failure)
        self.clock = anyio.move_on_after(self.limits.run_timeout)

    def _new_observer(self) -> Observer | None:
        """A sub-agent whose executor has none gets its caller's kind."""
        for run in self.lineage():
            if run.kit.new_observer:
                parent = self.caller.parent
                agent = parent[0].kit.tools[parent[1].name] if parent else None
                return run.kit.new_observer(self.kit.tools, agent, self.log)
        return None

    @property
    def round(self) -> int:
        return self.progress.rounds + 1

    @property
    def must_answer(self) -> bool:
        return self.progress.rounds >= self.limits.max_rounds

    def lineage(self) -> Iterator["Run"]:
        """This run, and each that it is a sub-agent of."""
        yield self
        if self.caller.parent:
            yield from self.caller.parent[0].lineage()

    def offer(self, names: list[str] | None) -> None:
        own, self.progress.offered = self.own_tools, names
        self.tools = own if names is None else {name: own[name] for name in names if name in own}

    def final_call(self, calls: list[Call]) -> Call | None:
        for call in calls:
            if call.status == "ok" and call.name in self.tools and self.tools[call.name].final:
                return call
        return None

    def context(self, call: Call | None = None, intent: Intent | None = None) -> Context[Any]:
        return Context(
            self.caller.deps,
            self.caller.user,
            intent.idempotency_key if intent else None,
            run_id=self.id,
            call=call and call_with(call, copied(call.arguments)),
            state=self.state,
            _origin=Origin(self, call) if call else None,
        )

    def delivering_events(self) -> AbstractAsyncContextManager[None]:
        return self.outbox.delivering(self.clock) if self.outbox else nullcontext()

    async def flush(self) -> None:
        if self.outbox:
            await self.outbox.flush()

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        left = {run.clock: run.clock.deadline - anyio.current_time() for run in self.lineage()}
        for clock in left:
            clock.deadline = math.inf
        try:
            yield
        finally:
            for clock, seconds in left.items():
                clock.deadline = anyio.current_time() + seconds

    def keep_state(self) -> None:
        """A sub-agent's commit stores its callers' outcomes too, and so needs their state."""
        for run in self.lineage() if self.lease else (self,):
            try:
                run.progress.state = state_copy(run.state, "ctx.state")
            except TypeError as error:
                raise RunError(str(error), code="state") from None

    def restore_state(self) -> None:
        self.state.clear()
        self.state.update(copied(self.progress.state))

    async def save(self) -> None:
        """Outcomes are recorded even if the state cannot be."""
        try:
            self.keep_state()
        finally:
            if self.lease:
                await self.lease.save()

    async def begin_write(self, call: Call, intent: Intent) -> None:
        self.keep_state()
        if self.lease:
            await self.lease.begin_write(call, intent)
        self.in_doubt.discard(place_of(call))  # this attempt speaks for an earlier one too
        for run in self.lineage():
            if parent := run.caller.parent:
                parent[0].in_doubt.add(place_of(parent[1]))

    def settle(self, checked: Checked, outcome: Outcome, *, for_good: bool = True) -> None:
        """Give a call its output, unless it has one. If not `for_good`, a resume takes it up."""
        if checked.done:
            return
        call = checked.call
        if call.kind == "write" or self.in_doubt:
            place = place_of(call)
            if place in self.in_doubt and outcome.status not in ("ok", "outcome_unknown"):
                outcome = outcome_unknown("It was interrupted after it had begun.", outcome.error)
            if place in self.edits:
                outcome = telling_of_edit(outcome, self.edits[place])
        call.status, call.output = outcome.status, outcome.output
        if outcome.value is not None and checked.tool.final and outcome.status == "ok":
            self.finals[place_of(call)] = outcome.value
        if for_good:
            self.remember(checked)
        self.observer.call_ended(call, outcome.error)

    def remember(self, checked: Checked) -> None:
        call, progress = checked.call, self.progress
        if call.status == "outcome_unknown":
            for run in self.lineage():
                run.progress.unknown_writes |= checked.identities()
        is_late = call.round <= progress.rounds
        if is_late:
            progress.amend(call)
        if self.lease and (is_late or progress.reply):  # until then, the call may yet be dropped
            self.lease.note(call)


def call_with(call: Call, arguments: Json) -> Call:
    """For the application's code, which must not get hold of the record itself."""
    return Call(call.call_id, call.name, call.round, call.index, arguments, kind=call.kind)
