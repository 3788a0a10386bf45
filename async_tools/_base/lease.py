"""The private seams where a journal and tracing plug in. The core imports neither."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .._round.check import Job
    from .json import Json
    from .progress import Progress
    from .records import Call, Pending, Result
    from .reply import Reply

_NOTHING = nullcontext()


class Trace:
    """One run's tracing. This base does nothing."""

    def run(self, run_id: str, model: str | None) -> AbstractContextManager[object]:
        return _NOTHING

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None:
        """Called inside `run`."""

    def request(self, body: Json) -> AbstractContextManager[object]:
        return _NOTHING

    def replied(self, reply: Reply) -> None:
        """Called inside `request`."""

    def tool(self, calls: list[Call]) -> AbstractContextManager[object]:
        """Around one call, or one batch, in its own task."""
        return _NOTHING

    def call_ended(self, call: Call) -> None:
        """Called for every call: inside `tool`, unless it never started or was cancelled."""


class Lease(Protocol):
    """One process's hold on one journalled run. Any method may raise `RunError`."""

    progress: Progress
    stored: Result[Any] | None
    """The result of a run that has already ended."""

    def restore(self, jobs: list[Job]) -> list[tuple[Job, Call]]:
        """Follow this response's jobs from now on. Returns those that ended in earlier attempts."""

    async def save(self) -> None:
        """Store the progress, and the calls that have ended."""

    async def ask(self, jobs: list[Job]) -> list[Pending]:
        """Record requests for approval, with the verdicts that they have. Returns the undecided."""

    async def begin_write(self, job: Job) -> None: ...

    async def end_write(self) -> None: ...

    async def release(self, result: Result[Any], *, resumable: bool) -> None: ...


class Journal(Protocol):
    async def _start(self, user: str | None, run_id: str, progress: Progress) -> Lease: ...

    async def _resume(
        self, user: str | None, run_id: str, decisions: dict[str, bool | str], by: str | None
    ) -> Lease: ...
