"""Take a run from wherever its ledger stands to its result.

`_take_rounds` is the loop itself. It returns only when the run has its ending. A pause, a stop, a
failure, the run's timeout and a cancellation all leave it by an exception. However it is left,
`_wind_up` tells the ledger, the lease is released, and the listener gets `RunEnded`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import anyio.lowlevel

from .._observe.observer import Observer
from .._types.errors import RunError, first_leaf
from .._types.outcomes import Outcome, value_of
from .._types.records import Result
from .._types.values import as_text
from .._wires.wire import WireError
from .call import CallRecord
from .chat import Mail
from .fetch import Fetcher
from .ledger import Ending, Halt, Ledger
from .prefetch import Prefetches
from .run import Run
from .schedule import Schedule
from .typed_answer import TypedAnswer


async def converse(run: Run, fetcher: Fetcher, typed: TypedAnswer) -> Result[Any]:
    """Raises `RunError` if the run fails. Call it in a task of its own, so that shields hold."""
    ledger = run.ledger
    run.observer.run_started(ledger.run_id, ledger.request)
    async with run.delivering_events():
        try:
            with fetcher:
                while not await _attempt(run, fetcher, typed):
                    run.clock.restart()
        finally:
            result, error = conclude(ledger)
            run.observer.run_ended(result, error)
            # A sub-agent's caller may yet settle its calls, and no event may follow `RunEnded`.
            ledger.observer = Observer()
    if error:
        raise error
    return result


async def _attempt(run: Run, fetcher: Fetcher, typed: TypedAnswer) -> bool:
    """Go as far as the run can. Returns False if an answer has come just as it stopped."""
    if run.lease and not run.outer:
        run.lease.on_stop = run.clock.scope.cancel
    try:
        with under_clock(run, partial(_wind_up, run)):
            async with Prefetches(run):
                await _take_rounds(run, fetcher, typed)
    finally:
        is_released = await _release(run)
    return is_released


async def _take_rounds(run: Run, fetcher: Fetcher, typed: TypedAnswer) -> None:
    ledger = run.ledger
    ledger.begin_attempt()
    if ledger.ending:
        ledger.end(typed.read(ledger.ending))
    else:
        fetcher.begin_attempt()
    while True:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if ledger.has_late_calls:
            await _take_late_calls(run)
        if ledger.ending:
            return
        if ledger.reply is None:
            mail = await _mail(run)
            if mail:  # It may tell of a write that a prefetch has missed.
                await run.prefetcher.drop_all()
            ledger.hear(mail)
            await fetcher.prepare()
        await _take_a_response(run, fetcher)
        ending = _ending_of(run)
        if ending and await _was_told_more(run, ending):
            ending = None
        fetcher.keep_round()
        if ending:
            await typed.end_or_send_back(run, ending)
        else:
            ledger.close_round(None)


async def _take_late_calls(run: Run) -> None:
    if any(record.awaits_answer and not record.pauses for record in run.ledger.waiting()):
        await run.commit()  # That fetches any answers that have come.
    await Schedule(run).take_late_calls()
    if run.ledger.family.chat and run.ledger.changes:
        await run.commit()  # The chat's mail must have their news before the next request.


async def _mail(run: Run) -> list[Mail]:
    return await run.lease.mail() if run.lease and run.ledger.family.chat and not run.outer else []


async def _was_told_more(run: Run, ending: Ending) -> bool:
    """Whether to ask again, because a message reached the chat while the model answered."""
    ledger = run.ledger
    if not ledger.family.chat or ending.status not in ("completed", "refused") or ledger.open:
        return False
    try:
        run.keep_to_budget()
    except Halt:
        return False
    has_rounds_left = ledger.round - ledger.sent_back < run.limits.max_rounds
    return has_rounds_left and any(each.kind == "messages" for each in await _mail(run))


async def _take_a_response(run: Run, fetcher: Fetcher) -> None:
    """Reads start while a response is written, so it is fetched from within its schedule."""
    while True:
        try:
            return await Schedule(run).take_response(fetcher.fetch)
        except BaseExceptionGroup as errors:
            broken, others = errors.split(WireError)
            if others or not broken:
                raise others or errors from None
            [error] = broken.exceptions
        assert isinstance(error, WireError)
        await fetcher.recover(error)


# ---- Whether the conversation is over


def _ending_of(run: Run) -> Ending | None:
    """None if the model has outputs to read, or has yet to answer."""
    reply = run.ledger.reply
    assert reply is not None
    unanswerable, final = reply.left_for_the_client(), final_call(run.ledger)
    if unanswerable:
        why = f"the response has a {unanswerable} item, which the caller must answer"
        return Ending("incomplete", reply.cut_short or why, reply.text())
    if final:
        return _final_ending(final)
    if reply.cut_short:
        return Ending("incomplete", reply.cut_short, reply.text())
    if run.ledger.open and not run.is_out_of_rounds:
        return None
    if reply.is_refusal():
        return Ending("refused", None, reply.text())
    if run.is_out_of_rounds:
        why = "the model used all its rounds of calls and was told to answer"
        return Ending("round_limit", why, reply.text())
    return Ending("completed", None, reply.text()) if reply.has_answer() else None


def final_call(ledger: Ledger) -> CallRecord | None:
    """The open round's first call of a `final` tool that succeeded."""
    for record in ledger.open:
        if record.call.status == "ok" and record.checked.tool and record.checked.tool.final:
            return record
    return None


def _final_ending(record: CallRecord) -> Ending:
    sent = value_of(Outcome(record.call.status, record.call.output))
    value = sent if record.value is None else record.value  # A resume has only what was sent.
    return Ending("completed", None, as_text(sent if isinstance(value, Iterator) else value), value)


# ---- However the loop is left


@contextmanager
def under_clock(run: Run, on_exit: Callable[[Halt | None], None]) -> Iterator[None]:
    """Run a block under the run's clock, and tell `on_exit` what stopped it, if anything did.

    Only a cancellation gets out as an exception.
    """
    halt: Halt | None = Halt("cancelled")
    try:
        with run.clock.scope:
            yield
        why = f"the run took longer than its limit of {run.limits.run_timeout:g} s"
        halt = Halt("timeout", why) if run.clock.scope.cancelled_caught else None
    except (Exception, BaseExceptionGroup) as raised:
        error = first_leaf(raised)
        if not isinstance(error, Exception):
            raise
        halt = _halt_for(error)
    finally:
        on_exit(halt)


def _halt_for(error: Exception) -> Halt:
    if isinstance(error, Halt):
        return _halt_for(error.error) if error.error else error
    if isinstance(error, RunError):
        return Halt("failed", str(error), error)
    unexpected = RunError(f"the run failed with {type(error).__name__}")
    unexpected.__cause__ = error
    return _halt_for(unexpected)


def _wind_up(run: Run, halt: Halt | None) -> None:
    """The run pauses, ends for good, or is interrupted, in which case a resume goes on."""
    ledger = run.ledger
    ledger.drop_early_state()
    try:
        ledger.state.keep()
    except RunError as error:
        halt = halt if halt and halt.error else _halt_for(error)  # The first failure is the cause.
    if halt is None:
        return
    if run.lease and run.lease.is_stopped:
        ledger.interrupt(Halt("cancelled"))  # `Lease.release` then cancels it for good.
    elif halt.error and halt.error.code == "aborted":
        ledger.abort(halt)
    elif halt.status == "paused":
        ledger.pause()
    elif halt.status in ("cancelled", "failed"):
        ledger.interrupt(halt)
    elif halt.status == "timeout" and ledger.has_work:
        ledger.interrupt(halt)  # A late call that has its yes must still get its turn, in a resume.
    else:
        ledger.end(ledger.ending or Ending(halt.status, halt.reason, ledger.last_text))


async def _release(run: Run) -> bool:
    """A sub-agent's lease is its caller's, so it only commits."""
    ledger = run.ledger
    try:
        if run.lease and run.outer:
            await run.lease.commit()
        elif run.lease:
            return await run.lease.release()
    except RunError as error:
        if not (ledger.halt and ledger.halt.error):
            ledger.interrupt(_halt_for(error))
    return True


def conclude(ledger: Ledger) -> tuple[Result[Any], RunError | None]:
    """The result, and the error to raise if the run has failed, now or in an earlier attempt."""
    result = ledger.result()
    error = ledger.halt.error if ledger.halt else None
    if error is None and result.status == "failed":
        error = RunError(result.reason or "the run was aborted", code="aborted")
    if error:
        error.result = result
    return result, error
