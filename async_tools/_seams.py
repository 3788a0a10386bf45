"""All that an integration may use of the core, beside the public names and `_base`.

Observers are in `_base.observer`, and leases in `_base.lease`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ._engine.check import validate
from ._engine.decisions import missing_tool, verdicts_of
from ._engine.executor import Executor
from ._engine.invoke import invoke, outcome_of
from ._engine.lease import Edited, Journal
from ._engine.run import Caller, NewObserver
from ._tools.decorators import WriteOptions
from ._tools.patterns import checkable
from ._tools.tool import Check, Remote, Tool, as_function, tool_of
from ._types.calls import place_of
from ._types.context import Context
from ._types.json import Json
from ._types.limits import Limits
from ._types.outcomes import Outcome
from ._types.records import Edit, Result

if TYPE_CHECKING:
    from ._engine.runner import Runner

__all__ = [
    "Check",
    "Tool",
    "WriteOptions",
    "checkable",
    "edited_arguments",
    "elsewhere",
    "has_hooks",
    "is_repeat",
    "journal_of",
    "missing_tools",
    "observe",
    "run_here",
    "tools_of",
]


def observe(executor: Executor, new_observer: NewObserver) -> None:
    """Each of the executor's runs gets an observer of its own."""
    executor._kit.new_observer = new_observer


def tools_of(executor: Executor) -> dict[str, Tool]:
    return executor._kit.tools


def has_hooks(executor: Executor) -> bool:
    return bool(executor._kit.around_call)


def journal_of(runner: "Runner") -> Journal | None:
    return runner._journal


async def edited_arguments(
    runner: "Runner", run_id: str, pending_id: str, edit: Edit, *, deps: Any, user: str
) -> Json | None:
    """All the validated arguments that an edit would give. None if it comes too late to count."""
    assert runner._journal is not None
    caller = Caller(deps, user)
    verdicts = await verdicts_of({pending_id: edit}, runner._journal, run_id, runner._kit, caller)
    return verdict.arguments if isinstance(verdict := verdicts[pending_id], Edited) else None


async def missing_tools(runner: "Runner", stored: Result[Any], user: str) -> list[str]:
    """The tools and sub-agents that the run's waiting writes need, and the runner lacks."""
    assert runner._journal is not None
    ids = {each.id for each in stored.pending}
    requests = await runner._journal._undecided(user, stored.run_id, ids)
    return [name for each in requests if (name := missing_tool(each, runner._kit))]


def elsewhere(function: Callable[..., Any], send: Remote) -> Callable[..., Any]:
    """The same tool, with `send` around its calls: innermost, and in place of its function."""
    return as_function(replace(tool_of(function), remote=send))


def is_repeat(ctx: Context[Any]) -> bool:
    """Whether this write had begun before its run was resumed."""
    return place_of(ctx._origin.call) in ctx._origin.run.earlier.begun


async def run_here(
    tool: Tool, ctx: Context[Any], calls: list[Json], limits: Limits
) -> list[Outcome]:
    """The far side of `elsewhere`. Raises `Abort` if the tool does."""
    here = replace(tool, remote=None, timeout=limits.timeout)
    checked = [validate(here, arguments) for arguments in calls]
    valid = [each for each in checked if not isinstance(each, Outcome)]
    values = iter(await invoke(here, ctx, valid, limits) if valid else ())
    return [
        outcome_of(e if isinstance(e, Outcome) else next(values), here, limits) for e in checked
    ]
