"""Take a run from its first round to its result, however it ends."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio.lowlevel

from .._base.errors import RunError, first_leaf
from .._base.events import RunEnded
from .._base.records import Result, Round
from .._model.request import ending
from .._round.answer import Dispatcher, Fetch
from .._round.run import Run

Finish = Callable[[Result[Any]], None]


class Conductor:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._open: Dispatcher | None = None
        self._error: RunError | None = None
        self._result: Result[Any] = Result(status="cancelled", run_id=run.id)

    async def one_round(self, fetch: Fetch) -> Round:
        """`Executor.execute`: the caller has the loop."""
        self._open = dispatcher = Dispatcher(self._run)
        async with self._run.delivering_events():
            await self._watch(lambda: dispatcher.answer(fetch))
        if self._error:
            raise self._error
        return dispatcher.answered()

    async def converse(self, fetch: Fetch, finish: Finish) -> Result[Any]:
        """`Runner.run`. `finish` may amend the result before anyone sees it."""
        run = self._run
        with run.trace.run(run.id, run.progress.request["model"]):
            async with run.delivering_events():
                try:
                    if run.lease and run.lease.stored:
                        self._recall(run.lease.stored)
                        finish(self._result)
                    else:
                        await self._converse_and_release(fetch, finish)
                finally:
                    run.trace.run_ended(self._result, self._error)
                    if run.outbox:
                        run.outbox.post(RunEnded(self._result))
        if self._error:
            raise self._error
        return self._result

    async def _converse_and_release(self, fetch: Fetch, finish: Finish) -> None:
        lease = self._run.lease
        try:
            await self._watch(lambda: self._loop(fetch))
            finish(self._result)
        finally:
            if lease:
                stopped = self._error is not None and self._error.code != "aborted"
                resumable = stopped or self._result.status in ("paused", "cancelled")
                try:
                    await lease.release(self._result, resumable=resumable)
                except RunError as error:
                    self._fail(error)

    async def _loop(self, fetch: Fetch) -> None:
        run, result = self._run, self._result
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            self._open = dispatcher = Dispatcher(run)
            result.pending = await dispatcher.answer(fetch)
            reply = run.progress.reply
            assert reply is not None
            result.text = reply.text()
            if result.pending:
                result.status = "paused"
                return
            end = ending(reply, must_answer=run.must_answer)
            run.progress.advance(dispatcher.answered())
            self._open = None
            if end:
                result.status, result.reason = end
                return

    async def _watch(self, work: Callable[[], Awaitable[object]]) -> None:
        """Keep the run's clock, and fill in the result whatever happens."""
        run, result = self._run, self._result
        try:
            with run.clock:
                await work()
            if run.clock.cancelled_caught:
                result.status = "timeout"
                result.reason = (
                    f"the run took longer than its limit of {run.limits.run_timeout:g} s"
                )
        except (Exception, BaseExceptionGroup) as raised:
            error = first_leaf(raised)
            if not isinstance(error, Exception):
                raise
            self._fail(error)
        finally:
            progress = run.progress
            result.items, result.calls = list(progress.items), list(progress.calls)
            result.usage, result.response_id = progress.usage, progress.response_id
            if self._open:
                if result.status != "paused":
                    self._open.abandon()
                answered = self._open.answered()
                result.items += answered.items
                result.calls += answered.calls

    def _fail(self, error: Exception) -> None:
        if self._error:
            return  # the first failure is the cause
        if isinstance(error, RunError):
            self._error = error
        else:
            self._error = RunError(f"the run failed with {type(error).__name__}")
            self._error.__cause__ = error
        self._result.status, self._result.reason = "failed", str(self._error)
        self._result.pending = []
        self._error.result = self._result

    def _recall(self, stored: Result[Any]) -> None:
        self._result = stored
        if stored.status == "failed":
            self._fail(RunError(stored.reason or "the run was aborted", code="aborted"))
