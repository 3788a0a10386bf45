"""All that an integration may use of the core, beside the public names and `_types`.

There are four seams. An *observer* is told of a run as it happens, as tracing is. A *journal*
lends out a run's ledger and stores its changes. A *remote tool* runs its calls in another process.
*Look-ups* are how a service reads a journal. The rest of this module answers what a service or the
command needs to ask of a runner.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, cast

from ._engine.agents import AgentTool
from ._engine.answers import validate_answer
from ._engine.call import Answered, CallRecord, Checked, Edited, Intent, Verdict, new_intent
from ._engine.chat import Mail, Turn, items_of, news_of
from ._engine.check import validate
from ._engine.decisions import calls_of, find_write, toolset_for, vet
from ._engine.executor import Executor
from ._engine.invoke import Captured, Returned, invoke, outcome_of
from ._engine.lease import Journal, Revise
from ._engine.ledger import Change, Ending, Halt, Ledger, add_usage
from ._engine.request import body_fields
from ._engine.run import Caller, CallOrigin, NewObserver
from ._engine.state import State, changes_between
from ._observe.callbacks import call_back
from ._observe.log import Log
from ._observe.observer import Observer
from ._tools.decorators import ReadOptions, WriteOptions
from ._tools.patterns import checkable
from ._tools.tidy import Invalid
from ._tools.tool import Check, Remote, Tool, as_function, tool_of
from ._types.calls import Place
from ._types.context import Context
from ._types.json import Json
from ._types.limits import Limits
from ._types.outcomes import Outcome
from ._types.secrets import secrets_in
from ._types.stored import Approval, ChatSummary, RunSummary, StoredRun
from ._types.waiting import Edit, Later

if TYPE_CHECKING:
    from ._engine.runner import Runner

__all__ = [
    "Answered",
    "CallRecord",
    "Change",
    "Check",
    "Checked",
    "Edited",
    "Ending",
    "Halt",
    "Intent",
    "Ledger",
    "Log",
    "Mail",
    "Observer",
    "ReadOptions",
    "Revise",
    "State",
    "Tool",
    "Turn",
    "Verdict",
    "WriteOptions",
    "add_usage",
    "call_back",
    "calls_of",
    "changes_between",
    "checkable",
    "find_write",
    "items_of",
    "new_intent",
    "news_of",
]

# ---- Observers


def observe(executor: Executor, new_observer: NewObserver) -> None:
    """Each of the executor's runs gets an observer of its own."""
    executor._toolset.new_observer = new_observer


# ---- Remote tools


def elsewhere(function: Callable[..., Any], send: Remote) -> Callable[..., Any]:
    """The same tool, with `send` around its calls: innermost, and in place of its function."""
    tool = tool_of(function)
    if tool.kind == "client":
        raise TypeError(f"client tool {tool.name!r} has no body to run elsewhere")
    return as_function(replace(tool, remote=send))


def is_repeat(ctx: Context[Any]) -> bool:
    """Whether an earlier attempt at this write may have taken effect."""
    return isinstance(ctx._origin, CallOrigin) and ctx._origin.record.in_doubt


async def run_here(
    tool: Tool, ctx: Context[Any], calls: list[Json], limits: Limits
) -> list[Outcome]:
    """The far side of `elsewhere`. Raises `Abort` if the tool does."""
    here = replace(tool, remote=None, timeout=limits.timeout)
    checked = [validate(here, arguments) for arguments in calls]
    valid = [each for each in checked if not isinstance(each, Outcome)]
    results = iter(await invoke(here, ctx, valid, limits) if valid else ())
    return [
        each if isinstance(each, Outcome) else _remote_outcome(next(results), here, limits)
        for each in checked
    ]


def _remote_outcome(result: Captured, tool: Tool, limits: Limits) -> Outcome:
    """A write's `Later` is the `value` of an outcome, and its sender gives it back in that form."""
    if tool.kind == "write" and isinstance(result, Returned) and isinstance(result.value, Later):
        return Outcome("answer_later", "", value=result.value)
    return outcome_of(result, tool, limits)


# ---- Look-ups


class Lookups(Protocol):
    """What a service reads of a journal: only the runs and chats of the app with its prefix.

    A list comes with the cursor of its next page, if there is one. A bad cursor is a `ValueError`.
    """

    async def runs(
        self, user: str, limit: int, cursor: str | None
    ) -> tuple[list[RunSummary], str | None]:
        """Newest first."""

    async def summary(self, user: str, run_id: str) -> RunSummary | None: ...

    async def run(self, user: str, run_id: str) -> StoredRun | None: ...

    async def run_that_asked(self, id: str) -> StoredRun | None:
        """The run that has this request for approval, whoever owns it."""

    async def undecided(
        self, user: str | None, limit: int, cursor: str | None
    ) -> list[tuple[Approval, str]]:
        """One user's requests or everyone's, oldest first, each with the cursor that follows it."""

    async def chats(
        self, user: str, limit: int, cursor: str | None
    ) -> tuple[list[ChatSummary], str | None]:
        """The most recently used first."""

    async def find_chat(self, user: str, ids: Sequence[str]) -> tuple[str, str | None] | None:
        """The first of these chats that there is, and the id of its last run."""

    async def chat(
        self, user: str, id: str
    ) -> tuple[ChatSummary, list[StoredRun], list[Json]] | None:
        """With its turns, oldest first, and what it has been told that no run has taken yet."""


class _HasLookups(Protocol):
    def _lookups(self, prefix: str) -> Lookups: ...


def lookups_of(journal: Journal, prefix: str) -> Lookups:
    return cast(_HasLookups, journal)._lookups(prefix)


# ---- Questions for an executor or a runner


def tools_of(executor: Executor) -> dict[str, Tool]:
    return executor._toolset.tools


def has_hooks(executor: Executor) -> bool:
    return bool(executor._toolset.around_call)


def journal_of(runner: "Runner") -> Journal | None:
    return runner._journal


def tool_at(runner: "Runner", names: Iterable[str]) -> Tool | None:
    """The tool that these names lead to, through sub-agents. None if this process lacks it."""
    tools, tool = runner._toolset.tools, None
    for name in names:
        tool = tools.get(name)
        tools = tool.agent.toolset.tools if isinstance(tool, AgentTool) else {}
    return tool


def fields_with_secrets(request: Mapping[str, Any] | None) -> Json:
    """The fields of a run's `request` that a resume needs again, since no secret is stored."""
    fields = body_fields(request, shared=False)
    return {name: value for name, value in fields.items() if list(secrets_in(value))}


async def edited_arguments(
    runner: "Runner", run_id: str, pending_id: str, edit: Edit, *, deps: Any, user: str
) -> Json | None:
    """All the validated arguments that an edit would give. None if it comes too late to count."""
    assert runner._journal is not None
    caller, decisions = Caller(deps, user), {pending_id: edit}
    vetted = await vet(decisions, runner._journal, run_id, runner._toolset, caller)
    verdict = vetted.verdicts[pending_id]
    return verdict.arguments if isinstance(verdict, Edited) else None


async def missing_tools(runner: "Runner", run_id: str, user: str) -> list[str]:
    """The tools and sub-agents that the run's waiting writes need, and the runner lacks."""
    assert runner._journal is not None
    calls = calls_of(await runner._journal._load(user, run_id))
    found = (toolset_for(*each, runner._toolset) for each in calls if each[1].is_undecided)
    return [name for name in found if isinstance(name, str)]


async def late_calls(journal: Journal, run_id: str, user: str) -> set[Place]:
    """The calls that a run went on without, whether or not they have been settled since."""
    ledger = await journal._load(user, run_id)
    return {record.place for record in (*ledger.records, *ledger.open) if not record.pauses}


# ---- For the command


def executor_of(runner: "Runner") -> Executor:
    return runner._executor


def model_of(runner: "Runner") -> str:
    return str(runner._request["model"])


def runner_with(
    runner: "Runner", client: Any, model: str | None, journal: Journal | None, *, stream: bool
) -> "Runner":
    """A copy of a runner, with its instructions and hooks. What is None stays its own."""
    return runner._with(client, model, journal, stream)


def find_tool(executor: Executor, name: str) -> Tool | None:
    """The executor's tool of this name, or else that of one of its sub-agents."""
    toolsets = [executor._toolset]
    for toolset in toolsets:
        if name in toolset.tools:
            return toolset.tools[name]
        toolsets += [
            each.agent.toolset for each in toolset.tools.values() if isinstance(each, AgentTool)
        ]
    return None


def misfit_of_answer(tool: Tool, value: object) -> str | None:
    """Why a call of this tool would refuse the answer, if it would."""
    try:
        validate_answer(tool, value)
    except Invalid as error:
        return str(error)
    return None


async def users_of_run(journal: Journal, run_id: str) -> list[str]:
    return await journal._users_of(run_id)


async def run_of_call(journal: Journal, id: str) -> tuple[str, str]:
    """The user and the id of the run that has this `Pending.id` or `UnknownOutcome.id`."""
    return await journal._run_of(id)


async def stored_calls(
    journal: Journal, run_id: str, user: str
) -> list[tuple[tuple[Place, ...], CallRecord]]:
    """Every call of a run and of its sub-agents, in order, with the places that lead to it."""
    root = await journal._load(user, run_id)
    root.settle_lapsed()
    calls = [((*ledger.path, record.place), record) for ledger, record in calls_of(root)]
    return sorted(calls, key=lambda each: each[0])
