"""Writes with `pause=False`, when their decision has come after the run went on."""

import anyio
import anyio.lowlevel

from .._types.outcomes import failure
from .answer import ENDED_FIRST
from .check import Checked, check_again
from .gate import Gate
from .perform import perform
from .progress import Waiting
from .run import Run


async def run_late_writes(run: Run) -> None:
    """One at a time, in the model's order. Those of the response being answered come after it."""
    for waiting in run.progress.waiting:
        if waiting.place[0] < run.round and not is_undecided(run, waiting):
            checked = _reopen(run, waiting)
            try:
                await _write(run, checked)
            finally:
                run.settle(checked, ENDED_FIRST, for_good=False)


def is_undecided(run: Run, waiting: Waiting) -> bool:
    asked = run.earlier.asked.get(waiting.place)
    can_wait = waiting.pending.name in run.progress.tools and not run.caller.approve
    return can_wait and (asked is None or asked.verdict is None)


def withdraw_waiting(run: Run) -> None:
    for waiting in run.progress.waiting:
        run.settle(_reopen(run, waiting), failure("cancelled", "Not run: the run was aborted."))


def _reopen(run: Run, waiting: Waiting) -> Checked:
    call = run.progress.call_at(waiting.place)
    return check_again(call, call.arguments, run.own_tools, run.limits)


async def _write(run: Run, checked: Checked) -> None:
    gate = Gate(run, [checked])
    if checked.refusal:
        run.settle(checked, checked.refusal)
        return
    for cleared, intent in await gate.admit([checked]):
        async with anyio.create_task_group() as group:  # its context variables stay its own
            group.start_soon(perform, run, anyio.Semaphore(1), [cleared], intent)
    if not checked.done:
        await anyio.lowlevel.checkpoint_if_cancelled()
