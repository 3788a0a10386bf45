"""Take up calls that an earlier attempt stored, with the tools that this process has.

The code may have changed since, and the earlier process may have died at any point. A yes still
covers only what was shown, and a write that had begun runs again only if it is idempotent. After
this, the schedule treats a stored call as it does a new one.
"""

from collections.abc import Mapping

from .._tools.tool import Tool
from .._types.outcomes import outcome_unknown
from .._types.reply import Reply
from .call import CallRecord, Checked, Edited
from .check import check, check_as_shown
from .ledger import Halt, Ledger
from .run import Run


def recheck_response(run: Run, reply: Reply) -> list[CallRecord]:
    """Check the calls of a stored response again. Returns those that are past `max_calls`."""
    ledger, tools = run.ledger, run.offered_tools()
    # A resume may bring a lower limit, which cannot undo what was done under the old one.
    reached = max((r.call.index + 1 for r in ledger.open if r.phase != "checked"), default=0)
    most = max(run.limits.max_calls, reached)
    for record, item in zip(ledger.open[:most], reply.calls(), strict=False):
        call, checked = check(item, record.place, tools, run.limits)
        keeps_stored_call = record.has_output or record.intent  # That has the approver's edit.
        ledger.recheck(record, record.call if keeps_stored_call else call, checked)
        if not record.has_output and (record.request or record.intent):
            take_up(run, record, run.toolset.tools if record.is_job else tools)
    if any(record.pauses and is_left_for_another(ledger, record) for record in ledger.open):
        raise Halt("paused")  # To go on would refuse a call that another process can still run.
    return ledger.open[most:]


def take_up(run: Run, record: CallRecord, tools: Mapping[str, Tool]) -> None:
    """Validate a stored call again. It must have the arguments that were shown or begun with."""
    ledger, call = run.ledger, record.call
    if record.place in ledger.inner:
        return  # A sub-agent takes up its own calls.
    checked = check_as_shown(record, tools, run.limits)
    if record.answer or record.awaits_answer:
        ledger.recheck(record, call, _despite_refusal(record, checked))
        if record.phase == "begun" and record.intent and record.pauses:
            # Its process died before its tool returned, but the job has been done.
            ledger.wait(record, record.job_request())
    else:
        ledger.recheck(record, call, checked)
        if isinstance(record.verdict, Edited) and not checked.refusal:
            ledger.edit(record, record.verdict.fields, checked)
        if record.phase == "begun" and not _may_repeat(record):
            ledger.settle(record, outcome_unknown("Its process stopped midway."))


def _despite_refusal(record: CallRecord, checked: Checked) -> Checked:
    """The call was valid when it began to wait, so newer code cannot refuse its answer."""
    if checked.refusal and checked.tool:
        shown = record.request.arguments if record.request else record.call.arguments
        return Checked(checked.tool, shown, snapshot=shown)
    return checked


def is_left_for_another(ledger: Ledger, record: CallRecord) -> bool:
    """Whether a call goes on waiting, although this process's tools would refuse it.

    In a rolling deploy, another process may have the right tools. A call whose tool the application
    has taken away with `tools=` is not left, since no process may run it.
    """
    waits = record.awaits_verdict or (record.awaits_answer and not record.has_lapsed)
    return bool(record.checked.refusal) and waits and not _is_dropped(ledger, record)


def is_due(run: Run, record: CallRecord) -> bool:
    """Whether to take up a late call now."""
    ledger = run.ledger
    if record.answer or record.is_retry or _is_dropped(ledger, record):
        return True
    can_be_asked = run.caller.answer if record.awaits_answer else run.caller.approve
    # A late write of the open round waits until that has closed, and so for those that pause.
    return ledger.is_closed(record) and (not record.is_undecided or can_be_asked is not None)


def _is_dropped(ledger: Ledger, record: CallRecord) -> bool:
    """A job has begun, so its answer counts even if `tools=` has since taken its tool away."""
    return ledger.has_dropped(record) and not record.is_job


def _may_repeat(record: CallRecord) -> bool:
    """Whether a write that had begun can run again."""
    tool, intent = record.checked.tool, record.intent
    if tool is None or intent is None or record.checked.refusal:
        return False
    may_have_returned_later = tool.answer_validator is not None and not record.is_retry
    return intent.idempotent and tool.idempotent and not may_have_returned_later
