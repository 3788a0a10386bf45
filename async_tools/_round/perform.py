"""Carry out a call whose turn has come: slot, `authorize`, intent, tool, outcome."""

import time
from dataclasses import replace

import anyio

from .._base.errors import Abort, RunError
from .._base.lease import Intent, place_of
from .._base.outcomes import outcome_unknown
from .check import Checked
from .gate import authorized
from .invoke import invoke, outcome_of
from .run import Run
from .slots import Slot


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
                await _authorize(run, calls)
            if run.outbox:
                await _announce(run, calls)
            if calls := [checked for checked in calls if not checked.done]:
                await _call(run, calls, slot, intent)
    finally:
        if slot:
            slot.leave()
    if run.outbox:
        await run.outbox.flush()


async def _authorize(run: Run, calls: list[Checked]) -> None:
    async with anyio.create_task_group() as group:
        for checked in calls[1:]:
            group.start_soon(authorized, run, checked)
        await authorized(run, calls[0])
    await anyio.lowlevel.checkpoint_if_cancelled()  # a check that was cancelled did not say yes


async def _announce(run: Run, calls: list[Checked]) -> None:
    for checked in calls:
        if not checked.done:
            run.observer.call_started(checked.call)
    await run.flush()


async def _call(run: Run, calls: list[Checked], slot: Slot | None, intent: Intent | None) -> None:
    first, tool, ctx = calls[0], calls[0].tool, run.ctx
    began = 0.0

    async def begin() -> None:
        nonlocal began
        if intent and run.lease:
            await run.lease.begin_write(first.call, intent)
        run.in_doubt.discard(place_of(first.call))  # this attempt speaks for an earlier one too
        started_at, began = time.time(), time.perf_counter()
        for checked in calls:
            checked.call.started_at = started_at
        run.observer.tool_started([checked.call for checked in calls])

    if intent:
        ctx = replace(ctx, idempotency_key=intent.idempotency_key)
    arguments = [each.call.arguments if tool.remote else each.arguments for each in calls]
    try:
        values = await invoke(tool, ctx, arguments, run.limits, slot, begin)
    finally:
        for checked in calls if began else ():
            checked.call.duration_ms = round((time.perf_counter() - began) * 1000, 3)
    try:
        for checked, value in zip(calls, values, strict=True):
            run.settle(checked, outcome_of(value, tool, run.limits))
    except Abort as error:
        if intent:
            run.settle(first, outcome_unknown("The tool stopped the run midway.", error))
        raise RunError(f"tool {tool.name!r} aborted the run: {error}", code="aborted") from error
    if intent and run.lease:
        await run.lease.end_write()
