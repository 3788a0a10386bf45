"""Take a run from its first round to its result, however it ends."""

import anyio.lowlevel

from .._tools.answer_type import AnswerType
from .._types.errors import RunError
from .._types.records import Result
from .ask import Asker
from .endings import ending_of
from .late import is_undecided, run_late_writes, withdraw_waiting
from .progress import Ending
from .run import Run
from .watch import Watch


async def _loop(run: Run, asker: Asker, watch: Watch) -> None:
    """A pause, a stop, a failure or a cancellation leaves by an exception."""
    progress = run.progress
    while not progress.ending:
        await anyio.lowlevel.checkpoint_if_cancelled()
        await run_late_writes(run)
        if progress.reply is None:
            await asker.prepare()  # the budget, and `before_round`
        answered = await asker.ask_and_answer(watch)  # again, if the response breaks
        ending, watch.result.text = ending_of(run, answered), progress.text()
        progress.advance(answered)
        progress.ending, watch.answer = ending, None
    await run_late_writes(run)
    _end(watch.result, progress.ending)


def _end(result: Result, ending: Ending) -> None:
    result.status, result.reason, result.text, result.output = ending


def _has_decided_writes(run: Run) -> bool:
    return any(not is_undecided(run, waiting) for waiting in run.progress.waiting)


async def converse(run: Run, asker: Asker, answer_type: AnswerType | None) -> Result:
    watch = Watch(run)
    run.observer.run_started(run.id, run.progress.request)
    async with run.delivering_events():
        try:
            if run.lease and run.lease.stored:
                _recall(run.lease.stored, watch, answer_type)
            else:
                await _carry_on(run, asker, watch, answer_type)
        finally:
            run.observer.run_ended(watch.result, watch.error)
    if watch.error:
        raise watch.error
    return watch.result


def _recall(stored: Result, watch: Watch, answer_type: AnswerType | None) -> None:
    watch.result = stored
    if stored.status == "failed":
        watch.fail(RunError(stored.reason or "the run was aborted", code="aborted"))
    elif answer_type:
        answer_type.read(stored)


async def _carry_on(run: Run, asker: Asker, watch: Watch, answer_type: AnswerType | None) -> None:
    try:
        with watch.over(), asker:
            await _loop(run, asker, watch)
        ending = run.progress.ending
        if ending and watch.result.status == "timeout" and not _has_decided_writes(run):
            _end(watch.result, ending)  # the time ran out in the last late write
        if answer_type:
            answer_type.read(watch.result)
    finally:
        resumable = _wind_up(run, watch)
        try:
            if run.lease:
                await run.lease.release(watch.result, resumable=resumable, error=watch.error)
        except RunError as error:
            watch.fail(error)
            watch.fill_in()


def _wind_up(run: Run, watch: Watch) -> bool:
    """Complete the result and the progress. Returns whether the run has still to end."""
    progress, result = run.progress, watch.result
    try:
        run.keep_state()
    except RunError as error:
        watch.fail(error)
    is_aborted = watch.error is not None and watch.error.code == "aborted"
    resumable = not is_aborted and (
        result.status in ("paused", "cancelled", "failed")
        or (result.status == "timeout" and _has_decided_writes(run))
    )
    if result.status == "paused":
        result.text = progress.text()
    if not resumable:
        if watch.answer:
            progress.advance(watch.answer.so_far())
            watch.answer = None
        if is_aborted:
            withdraw_waiting(run)
        progress.ending = Ending(result.status, result.reason, result.text, result.output)
    watch.fill_in()
    if not watch.error:
        waiting = [each.pending for each in progress.waiting if is_undecided(run, each)]
        result.pending = [*result.pending, *waiting]
    return resumable
