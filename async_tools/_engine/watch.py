"""Keep a run's clock, and fill in its result however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._types.errors import Halt, RunError, first_leaf
from .._types.json import copied
from .._types.records import Result
from .answer import Answer
from .run import Run


class Watch:
    def __init__(self, run: Run) -> None:
        self.result: Result[Any] = Result(status="cancelled", run_id=run.id)
        self.error: RunError | None = None
        self.answer: Answer | None = None
        """The one in the making, whose calls are not yet part of the run's progress."""
        self._run = run

    @contextmanager
    def over(self) -> Iterator[None]:
        """Only a cancellation leaves this block. A failure is kept in `error`."""
        run, result = self._run, self.result
        try:
            with run.clock:
                yield
            if run.clock.cancelled_caught:
                result.status = "timeout"
                result.reason = (
                    f"the run took longer than its limit of {run.limits.run_timeout:g} s"
                )
        except (Exception, BaseExceptionGroup) as raised:
            error = first_leaf(raised)
            if not isinstance(error, Exception):
                raise
            if not isinstance(error, Halt):
                self.fail(error)
            elif error.error:
                self.fail(error.error)
            else:
                result.status, result.reason = error.status, error.reason
                result.pending = error.pending
        finally:
            if self.answer and result.status != "paused":
                self.answer.abandon()

    def fail(self, error: Exception) -> None:
        if self.error:
            return  # the first failure is the cause
        if isinstance(error, RunError):
            self.error = error
        else:
            self.error = RunError(f"the run failed with {type(error).__name__}")
            self.error.__cause__ = error
        self.result.status, self.result.reason = "failed", str(self.error)
        self.result.pending = []
        self.error.result = self.result
        if self.answer:
            self.answer.abandon()

    def fill_in(self) -> None:
        result, progress = self.result, self._run.progress
        result.items, result.calls = list(progress.items), list(progress.calls)
        result.usage, result.response_id = progress.usage, progress.response_id
        result.responses, result.state = list(progress.responses), copied(progress.state)
        if self.answer:
            so_far = self.answer.so_far()
            result.items += progress.to_keep(so_far)
            result.calls += so_far.calls
