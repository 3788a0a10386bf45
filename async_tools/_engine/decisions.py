"""Check the decisions of a `resume`, before any of them is recorded."""

from collections.abc import Mapping

from .._types.errors import RunError
from .._types.outcomes import value_of
from .._types.records import Edit
from .agents import AgentTool
from .approval import objection
from .call import CallRecord, Edited, Verdict
from .check import check_again, check_edit
from .lease import Journal
from .ledger import Ledger
from .run import Caller, Run, Toolset

Decisions = Mapping[str, bool | str | Edit]


def require_decisions(decisions: Decisions) -> None:
    if not isinstance(decisions, Mapping):
        raise TypeError("decisions is a mapping: write {pending.id: True}")
    for pending_id, decision in decisions.items():
        if not isinstance(decision, bool | str | Edit):
            raise TypeError(
                f"the decision on {pending_id!r} must be True, False or a string, or an Edit"
            )


async def verdicts_of(
    decisions: Decisions, journal: Journal, run_id: str, toolset: Toolset, caller: Caller
) -> dict[str, Verdict]:
    """Raises `RunError` if an edit is not valid, or not permitted."""
    edits = {id: each for id, each in decisions.items() if isinstance(each, Edit)}
    # An edit of a request that has been decided cannot count. It goes on as a no, so that its id
    # is still checked.
    verdicts: dict[str, Verdict] = {
        id: False if isinstance(each, Edit) else each for id, each in decisions.items()
    }
    if edits:
        for id, (ledger, record) in undecided(await journal._load(caller.user, run_id)).items():
            if id in edits:
                verdicts[id] = await _vetted(edits[id], ledger, record, toolset, caller)
    return verdicts


def undecided(root: Ledger) -> dict[str, tuple[Ledger, CallRecord]]:
    """The requests of a run and of its sub-agents that can still be decided, by id."""
    return {
        record.request.id: (ledger, record)
        for ledger in root.family.ledgers
        for record in (*ledger.late, *ledger.open)
        if record.is_undecided and record.request
    }


def toolset_for(ledger: Ledger, record: CallRecord, root: Toolset) -> Toolset | str:
    """The toolset that has this call's tool, or else the name of the first tool that is missing."""
    toolset: Toolset | str = root
    if ledger.caller:
        toolset = toolset_for(*ledger.caller, root)
        if isinstance(toolset, Toolset):
            tool = toolset.tools[ledger.caller[1].call.name]
            toolset = tool.agent.toolset if isinstance(tool, AgentTool) else tool.name
    if isinstance(toolset, Toolset) and record.call.name not in toolset.tools:
        return record.call.name
    return toolset


async def _vetted(
    edit: Edit, ledger: Ledger, record: CallRecord, root: Toolset, caller: Caller
) -> Edited:
    toolset, call, fields = toolset_for(ledger, record, root), record.call, dict(edit.arguments)
    if isinstance(toolset, str):
        raise _invalid(record, f"there is no tool {toolset!r}")
    checked = check_again(call, call.arguments, toolset.tools, toolset.limits)
    edited = check_edit(call, checked, fields, toolset.limits)
    if edited.refusal:
        raise _invalid(record, str(value_of(edited.refusal)))
    ledger.edit(record, fields, edited)  # This ledger was loaded only to be read.
    why = await objection(Run(ledger, toolset, Caller(caller.deps, caller.user)), record)
    if why:
        raise _invalid(record, why)
    return Edited(fields, edited.snapshot or {})


def _invalid(record: CallRecord, why: str) -> RunError:
    """`why` is only what the model would be told, since a service shows it to the decider."""
    return RunError(f"the edit of {record.call.name!r} is refused: {why}", code="invalid_decision")
