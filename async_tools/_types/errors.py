"""The exceptions that tools raise, and the one that callers get."""

from typing import Any

from .records import Result


class ToolError(Exception):
    """An expected failure, told to the model. From a write, it means that nothing changed."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class Abort(Exception):
    """Raised by a tool when going on is pointless. The caller gets a `RunError`."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class RunError(Exception):
    """The run could not start or go on. `code` says why, and `result` is the run so far."""

    def __init__(self, message: str, *, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code
        self.result: Result[Any] = Result(status="failed", reason=message)


class Busy(RunError):
    """`retry_after` is the seconds until the holder's lease lapses, unless it is renewed."""

    def __init__(self, what: str, retry_after: float) -> None:
        super().__init__(f"{what} is busy; try again shortly", code="busy")
        self.retry_after = retry_after


class Unfinished(RunError):
    """`run_id` is the run that has to end first."""

    def __init__(self, message: str, run_id: str) -> None:
        super().__init__(message, code="unfinished")
        self.run_id = run_id


def first_leaf(error: BaseException) -> BaseException:
    """The error itself, out of the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(Exception) or error).exceptions[0]
    return error
