"""A runner as a tool of another.

A sub-agent is a whole run, with a ledger of its own, inside one call of its caller. If it can
write, that call is ordered as a write, and its ledger is stored under its caller's lease. A pause
inside it unwinds the caller too, and a resume comes down the same way and finds the ledger again.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from pydantic import Field

from .._tools.tool import Kind, Tool, as_function, declare
from .._types.context import Context
from .._types.errors import RunError
from .._types.json import Json, clip
from .._types.outcomes import Outcome, failure, outcome_unknown
from .._types.records import Result
from .._types.tasks import in_own_task
from .call import CallRecord
from .ledger import Halt, Ledger
from .plan import IN_ORDER
from .run import CallOrigin, Run, Toolset

_Task = Annotated[str, Field(description="The whole task: it sees nothing else of this chat.")]
_OF_THE_JOURNAL = ("journal", "lease_lost", "missing_secret")


@dataclass(frozen=True, slots=True)
class Agent:
    """What a runner lends to the runs that call it."""

    toolset: Toolset
    new_ledger: Callable[[list[Json]], Ledger]
    converse: Callable[[Run], Coroutine[Any, Any, Result[Any]]]

    @property
    def can_write(self) -> bool:
        """A client tool counts too, since the run has to be stored while it waits."""
        return any(tool.kind in IN_ORDER for tool in self.toolset.tools.values())

    async def carry_on(self, outer: Run, record: CallRecord, ledger: Ledger) -> Result[Any]:
        """Run the sub-agent from wherever its ledger stands. Raises `RunError` if it fails."""
        listener = CallOrigin(outer, record).emit if outer.outbox else None
        caller = replace(outer.caller, on_event=listener)
        lease = None if ledger.changes is None else outer.lease
        run = Run(ledger, self.toolset, caller, lease, outer)
        return await in_own_task(lambda: self.converse(run))


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class AgentTool(Tool):
    agent: Agent


def agent_tool(agent: Agent, *, name: str, description: str) -> Callable[..., Any]:
    async def delegate(ctx: Context[Any], input: _Task) -> object:
        origin = ctx._origin
        if not isinstance(origin, CallOrigin) or (agent.can_write and not _is_for(agent, origin)):
            raise RuntimeError(f"sub-agent {name!r} must be called by the model, not by a tool")
        return await _run_task(agent, origin.run, origin.record, input)

    kind: Kind = "write" if agent.can_write else "read"
    tool = declare(
        kind, delegate, name=name, description=description, approval=False, is_agent=True
    )
    declared: Json = {each.name: getattr(tool, each.name) for each in fields(tool)}
    return as_function(AgentTool(**declared, agent=agent))


def _is_for(agent: Agent, origin: CallOrigin) -> bool:
    """Its writes are ordered and stored under one call, so it runs once, as that call's tool."""
    tool, record = origin.record.tool, origin.record
    return (
        isinstance(tool, AgentTool)
        and tool.agent is agent
        and origin.run.ledger.claim_sub_agent(record)
    )


async def _run_task(agent: Agent, outer: Run, record: CallRecord, task: str) -> object:
    ledger = outer.ledger.inner.get(record.place)
    if ledger is None:
        ledger = agent.new_ledger([{"role": "user", "content": task}])
        outer.ledger.delegate(record, ledger, can_write=agent.can_write)
    try:
        result = await agent.carry_on(outer, record, ledger)
    except RunError as error:
        if error.code in _OF_THE_JOURNAL:  # No outcome could be trusted, so a resume goes on.
            raise Halt("failed", error=error) from None
        # A new error, because the cause of this one may quote a key.
        return _unfinished(record, error.result, RunError(str(error)))
    if result.status == "paused":
        raise Halt("paused")
    return result.text if result.status == "completed" else _unfinished(record, result, None)


async def take_late_calls_in(agent: Agent, outer: Run, record: CallRecord) -> None:
    """The sub-agent has ended, so it asks its model nothing, and its call keeps its outcome."""
    try:
        await agent.carry_on(outer, record, outer.ledger.inner[record.place])
    except RunError as error:
        if error.code in _OF_THE_JOURNAL:
            raise


def _unfinished(record: CallRecord, result: Result[Any], cause: RunError | None) -> Outcome:
    why = f"The sub-agent did not finish ({result.status})."
    if result.text:
        why += f" It last said: {clip(result.text, 4000)}"
    return outcome_unknown(why, cause) if record.in_doubt else failure("tool_error", why, cause)
