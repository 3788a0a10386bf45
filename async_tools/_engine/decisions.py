"""Check the decisions of a `resume`, before any of them is recorded."""

from collections.abc import Mapping

from .._types.errors import RunError
from .._types.outcomes import value_of
from .._types.records import Edit
from .check import check_again, check_edit
from .lease import Edited, Journal, Undecided, Verdict
from .policy import objection
from .progress import Progress
from .run import Caller, Kit, Run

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
    decisions: Decisions, journal: Journal, run_id: str, kit: Kit, caller: Caller
) -> dict[str, Verdict]:
    edits = {id: each for id, each in decisions.items() if isinstance(each, Edit)}
    # An edit that is not undecided cannot count, but its id is still checked. It must not be a yes.
    verdicts: dict[str, Verdict] = {
        id: False if isinstance(each, Edit) else each for id, each in decisions.items()
    }
    for request in await journal._undecided(caller.user, run_id, edits.keys()) if edits else ():
        verdicts[request.id] = await _vetted(edits[request.id], request, run_id, kit, caller)
    return verdicts


def missing_tool(request: Undecided, kit: Kit) -> str | None:
    """The first that `kit` lacks, on the way down to the tool that waits."""
    for name in request.agents:
        if name not in kit.tools or not kit.tools[name].agent:
            return name
        kit = kit.tools[name].agent
    return None if request.call.name in kit.tools else request.call.name


async def _vetted(edit: Edit, request: Undecided, run_id: str, kit: Kit, caller: Caller) -> Edited:
    if name := missing_tool(request, kit):
        raise _invalid(request, f"there is no tool {name!r}")
    for name in request.agents:
        kit = kit.tools[name].agent
    checked = check_again(request.call, request.call.arguments, kit.tools, kit.limits)
    edited = checked if checked.refusal else check_edit(checked, dict(edit.arguments), kit.limits)
    if edited.refusal:
        raise _invalid(request, str(value_of(edited.refusal)))
    progress = Progress({}, {}, state=request.state)
    run = Run(run_id, kit, Caller(caller.deps, caller.user), progress)
    if why := await objection(run, edited):
        raise _invalid(request, why)
    return Edited(dict(edit.arguments), edited.snapshot or {})


def _invalid(request: Undecided, why: str) -> RunError:
    """`why` is only what the model would be told, since a service shows it to the decider."""
    return RunError(f"the edit of {request.call.name!r} is refused: {why}", code="invalid_decision")
