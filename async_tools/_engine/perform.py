"""Carry out a call whose turn has come: slot, `authorize`, hooks, intent, tool, outcome."""

from functools import partial

import anyio

from .._types.errors import Abort, RunError
from .._types.outcomes import outcome_unknown
from .around import around
from .attempt import Attempt
from .check import Checked
from .invoke import outcome_of
from .lease import Intent
from .policy import authorized, those_that
from .run import Run


async def perform(
    run: Run, room: anyio.Semaphore, calls: list[Checked], intent: Intent | None = None
) -> None:
    """A read, a batch, or a write with its `intent`. `room` is the response's `max_concurrency`."""
    tool, limit = calls[0].tool, calls[0].tool.max_concurrency
    # The tool's slot first, so that a queue for one tool does not hold up the others.
    slot = await run.kit.slots.take(tool.name, limit) if limit else None
    try:
        async with room:
            if tool.authorize:  # last of all: rights can lapse during a wait
                calls = await those_that(run, partial(authorized, run), calls)
            if run.outbox:
                await _announce(run, calls)
            if calls := [checked for checked in calls if not checked.done]:
                await _call(Attempt(run, calls, slot, intent))
    finally:
        if slot:
            slot.leave()
    if run.outbox:
        await run.outbox.flush()


async def _announce(run: Run, calls: list[Checked]) -> None:
    for checked in calls:
        if not checked.done:
            run.observer.call_started(checked.call)
    await run.flush()


async def _call(attempt: Attempt) -> None:
    run, calls, tool = attempt.run, attempt.calls, attempt.tool
    try:
        values = await (around(attempt) if run.kit.around_call else attempt.invoke(calls))
    finally:
        attempt.stop_clock()
    try:
        for checked, value in zip(calls, values, strict=True):
            run.settle(checked, outcome := outcome_of(value, tool, run.limits))
            if isinstance(outcome.error, Abort):  # a hook's, after the write had its status
                raise outcome.error
    except Abort as error:
        if attempt.intent:
            run.settle(calls[0], outcome_unknown("The tool stopped the run midway.", error))
        raise RunError(f"tool {tool.name!r} aborted the run: {error}", code="aborted") from error
    if attempt.intent:
        await run.save()
