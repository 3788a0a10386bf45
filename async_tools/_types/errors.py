from typing import Any

from .records import Pending, Result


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


class Halt(Exception):
    """Unwinds a run, through its tools and hooks, to leave it with this status."""

    def __init__(
        self,
        status: str,
        reason: str | None = None,
        *,
        pending: list[Pending] | None = None,
        error: RunError | None = None,
    ) -> None:
        self.status = status
        self.reason = reason
        self.pending = pending or []
        self.error = error


def first_leaf(error: BaseException) -> BaseException:
    """The error itself, out of the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(Exception) or error).exceptions[0]
    return error
