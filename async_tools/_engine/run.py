"""What all the calls of one run share while this process has it.

The ledger is what lasts. A `Run` adds what cannot be stored: the tools, the caller's `deps` and
callbacks, the observers, the clock and the lease. A resume makes a new `Run` around the old ledger.
"""

import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from contextvars import Context as Variables
from dataclasses import dataclass, field
from typing import Any

import anyio

from .._observe.log import Log
from .._observe.observer import Observer, Observers
from .._observe.outbox import Listener, Outbox
from .._tools.tool import Tool
from .._types.callbacks import require_callback
from .._types.context import Context, Origin
from .._types.json import copied
from .._types.limits import Limits
from .._types.records import Call
from .call import CallRecord
from .lease import Lease
from .ledger import Halt, Ledger
from .permits import Permits
from .slots import Slots

Approver = Callable[[Context[Any], Call], object]
AroundCall = Callable[[Context[Any], Call, Callable[[], Awaitable[Any]]], Awaitable[object]]
NewObserver = Callable[[Mapping[str, Tool], Tool | None, Log], Observer]
"""It is given the executor's tools, the tool that the run is a sub-agent for, and the run's log."""


@dataclass(slots=True)
class Toolset:
    """What an executor gives to every run."""

    tools: dict[str, Tool]
    limits: Limits
    around_call: list[AroundCall]
    slots: Slots = field(default_factory=Slots)
    new_observer: NewObserver | None = None

    def schemas(self) -> dict[str, Any]:
        return {name: tool.schema for name, tool in self.tools.items()}

    def limits_of(self, ledger: Ledger) -> Limits:
        return ledger.limits or self.limits

    def names(self, names: Iterable[str] | None) -> list[str] | None:
        """A checked copy of `tools=`."""
        if names is None:
            return None
        if isinstance(names, str):
            raise TypeError(f"tools is a list of names: write tools=[{names!r}]")
        chosen = list(names)
        for name in chosen:
            if not isinstance(name, str):
                raise TypeError(f"tools is a list of names, from {list(self.tools)}")
            if name not in self.tools:
                raise ValueError(f"there is no tool {name!r}; the tools are {list(self.tools)}")
        return chosen

    def plain_read(self, name: str, use: str) -> Tool:
        """A tool that the application may call ahead of the model. Raises `ValueError`."""
        if not isinstance(name, str):
            raise ValueError(f"give the tool's name as a string; the tools are {list(self.tools)}")
        tool = self.tools.get(name)
        if tool is None:
            raise ValueError(f"there is no tool {name!r}; the tools are {list(self.tools)}")
        what = "sub-agent" if tool.is_agent else "final tool" if tool.final else f"{tool.kind} tool"
        if what not in ("read tool", "batch tool"):
            raise ValueError(f"{name!r} is a {what}, and only a read or a batch can be {use}")
        return tool


@dataclass(slots=True)
class Caller:
    """What the application gives to one run. A sub-agent gets it from the run that calls it."""

    deps: Any
    user: str | None
    approve: Approver | None = None
    on_event: Listener | None = None
    answer: Approver | None = None

    def __post_init__(self) -> None:
        require_callback("approve", self.approve, "ctx", "call")
        require_callback("answer", self.answer, "ctx", "call")
        require_callback("on_event", self.on_event, "event")


class Clock:
    """A run's `run_timeout`. While a person is being asked, it stops, and so do its callers'."""

    def __init__(self, seconds: float, outer: "Clock | None") -> None:
        self.scope = anyio.move_on_after(seconds)
        self._outer = outer

    def restart(self) -> None:
        """A scope can be entered only once, so a run that goes on needs a new one."""
        self.scope = anyio.CancelScope(deadline=self.scope.deadline)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        left = self.scope.deadline - anyio.current_time()
        self.scope.deadline = math.inf
        try:
            with self._outer.stopped() if self._outer else nullcontext():
                yield
        finally:
            self.scope.deadline = anyio.current_time() + left


class Prefetcher:
    """What a run needs of `prefetch`. This one does nothing, which is right outside the loop."""

    variables: Variables
    """The context variables that a call would start with now."""

    def guess(self, name: str, arguments: dict[str, Any], offered: list[str] | None) -> None:
        """`ctx.prefetch`, in any thread. `offered` is what a hook has so far left of the tools."""

    def claim(self, record: CallRecord) -> Callable[[], Coroutine[Any, Any, None]] | None:
        """If this read has been prefetched, what to run in place of `perform`."""
        return None

    async def drop_all(self) -> None:
        """Cancel and await the run's prefetches, and those of the runs that it works for."""


class Run:
    def __init__(
        self,
        ledger: Ledger,
        toolset: Toolset,
        caller: Caller,
        lease: Lease | None = None,
        outer: "Run | None" = None,
    ) -> None:
        """`outer` is the run that this one is a sub-agent of."""
        self.ledger = ledger
        self.toolset = toolset
        self.caller = caller
        self.lease = lease
        self.outer = outer
        self.limits = toolset.limits_of(ledger)
        self.tools = {name: toolset.tools[name] for name in ledger.tools if name in toolset.tools}
        self.concurrency = Permits(self.limits.max_concurrency)
        self.prefetcher = Prefetcher()
        self.clock: Clock = Clock(self.limits.run_timeout, outer.clock if outer else None)
        self.log = Log(ledger.run_id)
        self.outbox = Outbox(caller.on_event, self.log) if caller.on_event else None
        # A sub-agent is traced if its caller is, though its own executor may not be.
        self.new_observer: NewObserver | None = toolset.new_observer or (
            outer.new_observer if outer else None
        )
        observers = self.outbox, self._trace(), self.log.as_observer()
        self.observer: Observer = Observers([each for each in observers if each], self.log.failure)
        ledger.observer = self.observer

    def _trace(self) -> Observer | None:
        if self.new_observer is None:
            return None
        agent = self.ledger.parent.record.tool if self.outer and self.ledger.parent else None
        return self.new_observer(self.toolset.tools, agent, self.log)

    def offered_tools(self) -> Mapping[str, Tool]:
        """Those that can be called in the open round."""
        names, tools = self.ledger.offered, self.tools
        return tools if names is None else {name: tools[name] for name in names if name in tools}

    @property
    def is_out_of_rounds(self) -> bool:
        """The model has used all its rounds of calls."""
        return self.ledger.rounds - self.ledger.sent_back >= self.limits.max_rounds

    def may_go_on_without(self, pause: bool) -> bool:
        """Whether the run can leave a call waiting, given what its tool or its `Later` says."""
        in_agent = self.outer is not None and self.ledger.family.agents_pause
        return not pause and self.lease is not None and not in_agent

    def keep_to_budget(self) -> None:
        """Raises `Halt` if this run, or one that it works for, has used up its tokens."""
        usage, most = self.ledger.usage, self.limits.max_tokens
        if most:
            parts = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
            used = max(usage.get("total_tokens", 0), parts)
            if used >= most:
                raise Halt("token_limit", f"the run has used {used} tokens; its limit is {most}")
        if self.outer:
            self.outer.keep_to_budget()

    def context(
        self, record: CallRecord | None = None, origin: Origin | None = None
    ) -> Context[Any]:
        intent = record.intent if record else None
        return Context(
            self.caller.deps,
            self.caller.user,
            intent.idempotency_key if intent else None,
            run_id=self.ledger.run_id,
            call=call_copy(record.call, record.call.arguments) if record else None,
            state=self.ledger.state.values,
            chat=self.ledger.family.chat,
            ticket=intent.ticket if intent else None,
            _origin=CallOrigin(self, record) if record else origin,
        )

    def delivering_events(self) -> AbstractAsyncContextManager[None]:
        return (
            self.outbox.delivering(lambda: self.clock.scope.deadline)
            if self.outbox
            else nullcontext()
        )

    async def flush(self) -> None:
        """Wait until the listener has had the events so far."""
        if self.outbox:
            await self.outbox.flush()

    async def commit(self) -> None:
        """Store what is new. Outcomes are stored even if the state cannot be."""
        try:
            self.ledger.state.keep()
        finally:
            if self.lease:
                await self.lease.commit()


class CallOrigin(Origin):
    """The way back from a `Context` to the call that it was made for."""

    __slots__ = ("record", "run")

    def __init__(self, run: Run, record: CallRecord) -> None:
        self.run = run
        self.record = record

    def emit(self, data: object) -> None:
        self.run.observer.emitted(self.record.call, data)

    def prefetch(self, name: str, arguments: dict[str, Any]) -> None:
        self.run.prefetcher.guess(name, arguments, None)


def call_copy(call: Call, arguments: dict[str, Any]) -> Call:
    """For the application's code, which must not be able to change the record."""
    where = call.call_id, call.name, call.round, call.index
    return Call(*where, copied(arguments), kind=call.kind, prefetched=call.prefetched)
