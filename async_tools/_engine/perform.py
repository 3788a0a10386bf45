"""Take a cleared call to its outcome: slot, `authorize`, hooks, intent, tool, commit."""

from .._types.errors import Abort, RunError
from .._types.outcomes import outcome_unknown
from .._types.waiting import Later
from .approval import authorized
from .call import CallRecord
from .hooks import invoke_in_hooks
from .invoke import Captured, Invocation, Returned, outcome_of
from .run import Run
from .shared import SharedInvocation


async def perform(run: Run, records: list[CallRecord], *, is_announced: bool = False) -> None:
    """Carry out one read, one write, or the calls of one batch. Give it a task of its own."""
    tool = records[0].tool
    if tool.changes_things:
        await run.prefetcher.drop_all()
    # The tool's slot comes first, so that a queue for one tool does not hold up the others.
    limit = None if tool.shared else tool.max_concurrency  # A shared query takes its own.
    slot = await run.toolset.slots.take(tool.name, limit) if limit else None
    try:
        async with run.concurrency:
            if tool.authorize:  # Last of all, since rights can lapse during a wait.
                records = await authorized(run, records)
            if run.outbox and not is_announced:
                await announce(run, records)
            # An early read may have been dropped by now.
            records = [record for record in records if not record.has_outcome]
            if records:
                await _invoke_and_settle(
                    (SharedInvocation if tool.shared else Invocation)(run, records, slot)
                )
    finally:
        if slot:
            slot.leave()
    if run.outbox:
        await run.outbox.flush()


async def announce(run: Run, records: list[CallRecord]) -> None:
    for record in records:
        if not record.has_outcome:
            run.observer.call_started(record.call)
    await run.flush()


async def _invoke_and_settle(invocation: Invocation) -> None:
    run, records = invocation.run, invocation.records
    try:
        if run.toolset.around_call:
            results = await invoke_in_hooks(invocation)
        else:
            results = await invocation.invoke(records)
    finally:
        invocation.stop_timing()
    is_write = invocation.tool.kind == "write"
    for record, result in zip(records, results, strict=True):
        if is_write and isinstance(result, Returned) and isinstance(result.value, Later):
            _wait_for_job(run, record, result.value)
        else:
            settle_with(run, record, result)
    if is_write:
        await run.commit()  # A write's outcome is on disk before the model hears of it.


def _wait_for_job(run: Run, record: CallRecord, later: Later) -> None:
    goes_on = run.may_go_on_without(later.pause) and not (run.caller.answer or record.answer)
    run.ledger.wait(record, record.job_request(), pauses=not goes_on, timeout=later.timeout)


def settle_with(run: Run, record: CallRecord, result: Captured, *, is_answer: bool = False) -> None:
    """Raises `RunError` if the tool or a hook has aborted the run."""
    try:
        outcome = outcome_of(result, record.tool, run.limits)
        (run.ledger.resolve if is_answer else run.ledger.settle)(record, outcome)
        if isinstance(outcome.error, Abort):  # a hook's, after the write had its status
            raise outcome.error
    except Abort as error:
        if record.is_write:
            run.ledger.settle(record, outcome_unknown("The tool stopped the run midway.", error))
        message = f"tool {record.tool.name!r} aborted the run: {error}"
        raise RunError(message, code="aborted") from error
