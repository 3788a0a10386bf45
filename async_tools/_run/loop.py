"""Take a run from its first round to its result, however it ends."""

from collections.abc import Callable
from typing import Any

import anyio.lowlevel

from .._base.errors import RunError
from .._base.records import Result
from .._model.request import ending
from .._round.answer import Answer
from .._round.run import Run
from .._round.watch import Watch
from .ask import Asker

Finish = Callable[[Result[Any]], None]
"""May amend the result before anyone sees it."""


async def _loop(run: Run, asker: Asker, watch: Watch) -> None:
    """One round a turn. A pause, a failure or a cancellation leaves by an exception."""
    progress, result = run.progress, watch.result
    while True:
        await anyio.lowlevel.checkpoint_if_cancelled()
        watch.answer = Answer(run)
        answered = await watch.answer.complete(asker.ask)
        assert progress.reply is not None
        result.text = progress.reply.text()
        end = ending(progress.reply, must_answer=run.must_answer)
        progress.advance(answered)
        watch.answer = None
        if end:
            result.status, result.reason = end
            return


async def converse(run: Run, asker: Asker, finish: Finish) -> Result[Any]:
    watch = Watch(run)
    run.observer.run_started(run.id, run.progress.request)
    async with run.delivering_events():
        try:
            if run.lease and run.lease.stored:
                _recall(run.lease.stored, watch)
            else:
                with watch.over(), asker:
                    await _loop(run, asker, watch)
            finish(watch.result)
        finally:
            await _release(run, watch)
            run.observer.run_ended(watch.result, watch.error)
    if watch.error:
        raise watch.error
    return watch.result


def _recall(stored: Result[Any], watch: Watch) -> None:
    watch.result = stored
    if stored.status == "failed":
        watch.fail(RunError(stored.reason or "the run was aborted", code="aborted"))


async def _release(run: Run, watch: Watch) -> None:
    if run.lease and not run.lease.stored:
        stopped = watch.error is not None and watch.error.code != "aborted"
        resumable = stopped or watch.result.status in ("paused", "cancelled")
        try:
            await run.lease.release(watch.result, resumable=resumable)
        except RunError as error:
            watch.fail(error)
