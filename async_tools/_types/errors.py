"""The exceptions that tools raise, and the one that callers get."""

from typing import Any

from .records import Result


class ToolError(Exception):
    """An expected failure of a tool, which the model is told so that it can go on.

    **From a write, it promises that nothing has changed**, so the model may ask for the write
    again. If you cannot be sure of that, as after a lost connection, let the other exception
    through: the call is then `outcome_unknown`. A batch tool returns one in place of a call's
    value, and it can be the answer to a call that waits.

    Args:
        message: What the model reads. Put no secret in it.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


class Abort(Exception):
    """Raise it from a tool or an `around_call` hook when going on is pointless.

    The run ends for good, its calls are cancelled, and what waits for approval is withdrawn. A
    write that has started is left to finish. The caller gets a `RunError` with the code `aborted`.

    Args:
        message: Why, for the caller.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


class RunError(Exception):
    """A run could not start or go on.

    Its text is for you, and not for your clients. The error behind it, if any, is its `__cause__`.
    Later versions may add codes.

    - `api`: The model's request failed or its stream broke, and no retry or fallback helped. The
      SDK's error is the cause.
    - `aborted`: A tool or a hook raised `Abort`.
    - `hook`: A `before_round` hook raised, or left a request that cannot be sent.
    - `state`: `ctx.state` holds something that is not JSON.
    - `internal`: Something unforeseen went wrong.
    - `no_journal`: What was asked needs a runner with a journal.
    - `unknown_run`: The user has no such run. Another user's run looks the same.
    - `unknown_chat`: The user has no such chat.
    - `unknown_approval`: No call of the run has this id. None of the decisions was recorded.
    - `invalid_decision`: An edit or an answer is not valid, `authorize` refuses an edit, or the
      write cannot be retried. None of the decisions was recorded.
    - `incompatible`: This process lacks the tool, or its tool no longer takes the arguments that
      the approver was shown. Nothing was changed, so another process can still take the run up.
    - `busy`: Someone else is running this run or chat. None of the decisions was recorded, so try
      again.
    - `unfinished`: The chat's last run is paused, or what was to be deleted has an unknown outcome
      or an open job.
    - `input_mismatch`: This `run_id` was begun with other input.
    - `missing_secret`: The run's `request` had a `SecretStr` that was not given again. The
      decisions were recorded, and the run is interrupted until a resume brings it.
    - `lease_lost`: This process stalled past its lease, so another may have the run.
    - `journal`: The error is a `JournalError`.

    Args:
        message: What went wrong.
        code: One of the codes above.

    Attributes:
        code: One of the codes above.
        result: The run so far, as a `Result`, with the writes that it has made.
        retry_after: For `busy`, the seconds left of the holder's lease. Otherwise None.
        run_id: For `unfinished`, the run that has to end first. Otherwise None.
    """

    retry_after: float | None = None
    run_id: str | None = None

    def __init__(self, message: str, *, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code
        self.result: Result[Any] = Result(status="failed", reason=message)


class Busy(RunError):
    """`retry_after` is the seconds until the holder's lease lapses, unless it is renewed."""

    retry_after: float

    def __init__(self, what: str, retry_after: float) -> None:
        super().__init__(f"{what} is busy; try again shortly", code="busy")
        self.retry_after = retry_after


class Unfinished(RunError):
    """`run_id` is the run that has to end first."""

    run_id: str

    def __init__(self, message: str, run_id: str) -> None:
        super().__init__(message, code="unfinished")
        self.run_id = run_id


def first_leaf(error: BaseException) -> BaseException:
    """The error itself, out of the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(Exception) or error).exceptions[0]
    return error
