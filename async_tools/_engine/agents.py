"""A runner as a tool of another."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from .._tools.tool import as_function, declare
from .._types.calls import place_of
from .._types.context import Context, Origin
from .._types.errors import Halt, RunError
from .._types.json import Json, clip
from .._types.outcomes import Outcome, failure, outcome_unknown
from .._types.records import Result
from .._types.tasks import in_own_task
from .progress import Progress
from .run import Caller, Kit, Run

Converse = Callable[[Run], Coroutine[Any, Any, Result[Any]]]

_Task = Annotated[str, Field(description="The whole task: it sees nothing else of this chat.")]
_OF_THE_JOURNAL = ("journal", "lease_lost", "missing_secret")


def agent_tool(
    kit: Kit,
    begin: Callable[[list[Json]], Progress],
    converse: Converse,
    *,
    name: str,
    description: str,
) -> Callable[..., Any]:
    has_writes = any(tool.kind == "write" for tool in kit.tools.values())

    async def delegate(ctx: Context[Any], input: _Task) -> object:
        if not ctx._origin or (has_writes and not _is_its_own_call(ctx._origin, kit)):
            raise RuntimeError(f"sub-agent {name!r} must be called by the model, not by a tool")
        outer, call = ctx._origin.run, ctx._origin.call
        progress = begin([{"role": "user", "content": input}])
        try:
            lease = await outer.lease.inner(call, progress) if outer.lease and has_writes else None
        except RunError as error:
            raise Halt("failed", error=error) from None
        progress = lease.progress if lease else progress
        progress.unknown_writes |= outer.progress.unknown_writes
        listener = ctx.emit if outer.outbox else None
        caller = Caller(ctx.deps, ctx.user, outer.caller.approve, listener, (outer, call))
        run = Run(f"{outer.id}/{call.round}.{call.index}", kit, caller, progress, lease)
        cause = None
        try:
            result = await in_own_task(lambda: converse(run))
        except RunError as error:
            if error.code in _OF_THE_JOURNAL:  # no outcome could be trusted; a resume goes on
                raise Halt("failed", error=error) from None
            result, cause = error.result, RunError(str(error))  # its own cause may quote a key
        if result.status == "paused":
            raise Halt("paused", pending=result.pending)
        if result.status == "completed":
            return result.text
        return _unfinished(result, place_of(call) in outer.in_doubt, cause)

    tool = declare("write" if has_writes else "read", delegate, name=name, description=description)
    return as_function(replace(tool, approval=False, agent=kit))


def _is_its_own_call(origin: Origin, kit: Kit) -> bool:
    """Its writes are ordered and journalled under one call, so it runs once, as its tool."""
    run, place = origin.run, place_of(origin.call)
    if run.own_tools[origin.call.name].agent is not kit or place in run.delegating:
        return False
    run.delegating.add(place)
    return True


def _unfinished(result: Result[Any], has_written: bool, cause: RunError | None) -> Outcome:
    why = f"The sub-agent did not finish ({result.status})."
    if result.text:
        why += f" It last said: {clip(result.text, 4000)}"
    return outcome_unknown(why, cause) if has_written else failure("tool_error", why, cause)
