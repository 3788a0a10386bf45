"""Check what a `resume` brings, and that this process can act on it, before anything is committed.

A yes is precious: a person gave it, and it may not be given again. So a process whose tools cannot
run the write as it was shown, such as the old replica in a rolling deploy, must not spend it. It
raises `incompatible` and changes nothing, and another process can take the run up.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from .._tools.tidy import Invalid
from .._types.errors import RunError
from .._types.outcomes import value_of
from .._types.waiting import Answer, Edit
from .agents import AgentTool
from .answers import validate_answer
from .approval import objection
from .call import Answered, CallRecord, Checked, Edited, Verdict
from .check import check_as_shown, check_edit
from .lease import Journal
from .ledger import Ledger
from .run import Caller, Run, Toolset

Decisions = Mapping[str, bool | str | Edit | Answer]


@dataclass(slots=True)
class Vetted:
    """The decisions of one `resume`, ready to be recorded."""

    verdicts: dict[str, Verdict] = field(default_factory=dict)
    answers: dict[str, Answered | None] = field(default_factory=dict)
    """None stands for an answer that comes too late to count."""


def require_decisions(decisions: Decisions) -> None:
    if not isinstance(decisions, Mapping):
        raise TypeError("decisions is a mapping: write {pending.id: True}")
    for pending_id, decision in decisions.items():
        if not isinstance(decision, bool | str | Edit | Answer):
            raise TypeError(
                f"the decision on {pending_id!r} must be True, False or a string, or an Edit "
                "or an Answer"
            )


async def vet(
    decisions: Decisions, journal: Journal, run_id: str, toolset: Toolset, caller: Caller
) -> Vetted:
    """Raises `RunError` if an edit or an answer is not valid. The journal checks the ids."""
    result = Vetted()
    for id, decision in decisions.items():
        if isinstance(decision, Answer):
            result.answers[id] = None
        else:  # An edit that comes too late must not count as a yes.
            result.verdicts[id] = False if isinstance(decision, Edit) else decision
    if not any(isinstance(each, Edit | Answer) for each in decisions.values()):
        return result
    for ledger, record in calls_of(await journal._load(caller.user, run_id)):
        edit = decisions.get(record.request.id) if record.request else None
        answer = decisions.get(record.ticket) if record.ticket else None
        if record.request and isinstance(edit, Edit) and record.awaits_verdict:
            tools = _require_toolset(ledger, record, toolset)
            result.verdicts[record.request.id] = await _edited(edit, ledger, record, tools, caller)
        elif record.ticket and isinstance(answer, Answer) and record.takes_answer:
            tool = _require_toolset(ledger, record, toolset).tools[record.call.name]
            try:
                result.answers[record.ticket] = validate_answer(tool, answer.value)
            except Invalid as error:
                raise _invalid(f"the answer to {tool.name!r}", str(error)) from None
    return result


async def _edited(
    edit: Edit, ledger: Ledger, record: CallRecord, toolset: Toolset, caller: Caller
) -> Edited:
    fields, what = dict(edit.arguments), f"the edit of {record.call.name!r}"
    before = _require_as_shown(ledger, record, toolset)
    edited = check_edit(record.call, before, fields, toolset.limits_of(ledger))
    if edited.refusal:
        raise _invalid(what, str(value_of(edited.refusal)))
    ledger.edit(record, fields, edited)  # This ledger was loaded only to be read.
    why = await objection(Run(ledger, toolset, Caller(caller.deps, caller.user)), record)
    if why:
        raise _invalid(what, why)
    return Edited(fields, edited.snapshot or {})


def require_compatible(root: Ledger, toolset: Toolset) -> None:
    """Raise `incompatible` unless these tools can act on every yes and answer that the run has."""
    for ledger in root.family.ledgers:
        for record in ledger.unsettled():
            is_dropped = ledger.has_dropped(record)
            waits = record.phase == "waiting" and not is_dropped
            if record.answer and (record.is_job or not is_dropped):
                _require_toolset(ledger, record, toolset)
            elif waits and record.has_yes and not record.awaits_answer:
                _require_as_shown(ledger, record, _require_toolset(ledger, record, toolset))
            elif waits and ledger.parent and record.pauses and record.is_undecided:
                # Without its sub-agent, the call above it would be refused, and this one with it.
                _require_toolset(*ledger.parent, toolset)


def reopen_for_retry(root: Ledger, key: str, by: str | None, toolset: Toolset) -> None:
    """Have the write with this idempotency key run again, unless its outcome is known by now."""
    ledger, record = find_write(root, key)
    if record.intent and record.phase != "settled":
        what = f"the retry of {record.call.name!r}"
        tools = _require_toolset(ledger, record, toolset)
        if record.is_job:
            raise _invalid(what, "it returned Later; answer it or resolve it")
        if not (record.intent.idempotent and tools.tools[record.call.name].idempotent):
            raise _invalid(what, "it is not idempotent; check it and resolve it")
        _require_as_shown(ledger, record, tools)
        ledger.retry(record, by)


def find_write(root: Ledger, key: str) -> tuple[Ledger, CallRecord]:
    for ledger, record in calls_of(root):
        if record.intent and record.intent.idempotency_key == key:
            return ledger, record
    raise RunError("that is not the `id` of an unknown outcome", code="unknown_approval")


def calls_of(root: Ledger) -> Iterator[tuple[Ledger, CallRecord]]:
    """Every call of a stored run and of its sub-agents."""
    for ledger in root.family.ledgers:
        for record in (*ledger.records, *ledger.open):
            yield ledger, record


def toolset_for(ledger: Ledger, record: CallRecord, root: Toolset) -> Toolset | str:
    """The toolset that has this call's tool, or else the name of the first tool that is missing."""
    toolset: Toolset | str = root
    if ledger.parent:
        toolset = toolset_for(*ledger.parent, root)
        if isinstance(toolset, Toolset):
            tool = toolset.tools[ledger.parent.record.call.name]
            toolset = tool.agent.toolset if isinstance(tool, AgentTool) else tool.name
    if isinstance(toolset, Toolset) and record.call.name not in toolset.tools:
        return record.call.name
    return toolset


def _require_toolset(ledger: Ledger, record: CallRecord, root: Toolset) -> Toolset:
    toolset = toolset_for(ledger, record, root)
    if isinstance(toolset, str):
        raise _incompatible(f"it has no tool {toolset!r}")
    return toolset


def _require_as_shown(ledger: Ledger, record: CallRecord, toolset: Toolset) -> Checked:
    checked = check_as_shown(record, toolset.tools, toolset.limits_of(ledger))
    if checked.refusal:
        raise _incompatible(f"its {record.call.name!r} does not take the arguments that were shown")
    return checked


def _incompatible(why: str) -> RunError:
    message = f"this process cannot go on with the run: {why}. Nothing was changed"
    return RunError(message, code="incompatible")


def _invalid(what: str, why: str) -> RunError:
    """`why` is only what the model would be told, since a service shows it to the decider."""
    return RunError(f"{what} is refused: {why}", code="invalid_decision")
