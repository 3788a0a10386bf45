"""Calls that wait for a value: client tools, and writes that have returned `Later`.

Such a call is `waiting`, as one that needs approval is. The answer comes from the `answer`
callback, or else through the journal, where anyone may record it at any time: even before a job's
tool has returned, or while another process holds the run.

An answer is input like any other. It is validated before it is recorded, and on its way to the
model it passes the `around_call` hooks and the limit on outputs, as a tool's own value does.
"""

import inspect
from typing import Any
from uuid import uuid4

import anyio
import anyio.lowlevel

from .._observe.callbacks import call_back
from .._tools.tidy import Invalid
from .._tools.tool import Tool
from .._types.errors import ToolError
from .._types.outcomes import failure, internal_error, outcome_unknown
from .._types.records import Pending
from .._types.values import Content, as_plain
from .approval import authorized
from .call import Answered, CallRecord, lapse_of
from .hooks import after_write, run_hooks, unwrap
from .invoke import Captured, Raised, Returned, timeout_of
from .ledger import Halt
from .perform import settle_with
from .plan import Step
from .run import Run, call_copy


async def put_to_client(run: Run, step: Step) -> None:
    """Have these calls of client tools wait, if they are permitted."""
    for record in await authorized(run, [each for each in step if each.phase == "checked"]):
        request = Pending(uuid4().hex, record.call.name, record.checked.snapshot or {}, "client")
        run.ledger.wait(record, request, timeout=record.tool.timeout)


async def collect_answers(run: Run, step: Step) -> None:
    """Settle each waiting call of a step that can have its answer. Raises `Halt` to pause."""
    # An answer can arrive before the job's tool raises, and then resolves its unknown outcome.
    waiting = [r for r in step if r.awaits_answer or (r.answer and r.phase == "unknown")]
    if not waiting:
        return
    await anyio.lowlevel.checkpoint_if_cancelled()  # The step's tasks may have been cancelled.
    for record in waiting:
        if record.answer or record.has_lapsed:
            await take_answer(run, record)
        elif run.caller.answer:
            await _ask_callback(run, record)
        elif run.lease is None:
            nobody = "There is nobody to give its answer."
            unavailable = failure("unavailable", f"Not run: {nobody}")
            run.ledger.settle(record, outcome_unknown(nobody) if record.is_write else unavailable)
    if any(record.awaits_answer and record.pauses for record in waiting):
        raise Halt("paused")


def validate_answer(tool: Tool, value: object) -> Answered:
    """An answer as it is stored. Raises `Invalid` if it does not fit the tool's return type."""
    if isinstance(value, ToolError):
        return Answered(error=str(value))
    try:
        plain = as_plain(value)
    except (TypeError, ValueError):
        raise Invalid("it has no JSON form") from None
    if isinstance(value, Content):
        raise Invalid("an answer is JSON, and cannot be Content")
    try:
        validate = tool.answer_validator.validate if tool.answer_validator else dict
        return Answered(as_plain(validate({"answer": plain})["answer"]))
    except ToolError as error:
        raise Invalid(str(error)) from None


async def take_answer(run: Run, record: CallRecord) -> None:
    """Settle a call with the answer that it has, or else, if it still waits, as out of time."""
    await run.prefetcher.drop_all()  # The job or the client may have changed what was read.
    answer = record.answer
    if answer is None:
        run.ledger.settle(record, lapse_of(record))
    else:
        result: Captured = Returned(answer.value)
        if answer.error is not None:
            result = Raised(ToolError(answer.error))
        if run.toolset.around_call:
            async with anyio.create_task_group() as group:  # Context variables stay the hooks' own.
                group.start_soon(_settle_through_hooks, run, record, result)
            await anyio.lowlevel.checkpoint_if_cancelled()
        else:
            settle_with(run, record, result, is_answer=True)
    await run.commit()


async def _settle_through_hooks(run: Run, record: CallRecord, result: Captured) -> None:
    async def proceed() -> Any:
        return unwrap(result)

    scope = anyio.move_on_after(timeout_of(record.tool, run.limits))
    said = await run_hooks(run, record, proceed, scope)
    said = after_write(run, record, result, said) if record.is_write else said
    settle_with(run, record, said, is_answer=True)


async def _ask_callback(run: Run, record: CallRecord) -> None:
    async def ask() -> None:
        assert run.caller.answer is not None
        try:
            call = call_copy(record.call, record.checked.arguments)
            said = run.caller.answer(run.context(record), call)
            while inspect.isawaitable(said):
                said = await said
        except ToolError as error:
            said = error
        run.ledger.answer(record, validate_answer(record.tool, said))

    await run.flush()
    with run.clock.stopped(), anyio.move_on_after(record.timeout) as waiting:
        await call_back(run.log, "answer", ask)
    if not (record.answer or waiting.cancelled_caught):
        failed = outcome_unknown("Its answer could not be had.")
        run.ledger.settle(record, failed if record.is_write else internal_error())
    await take_answer(run, record)
