"""The lease seam: what a run needs of a journal. The core imports none."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .json import Json
from .progress import Progress
from .records import Call, Result

Place = tuple[int, int]
"""A call's round and index."""
Verdict = bool | str


def place_of(call: Call) -> Place:
    return call.round, call.index


class Asked(NamedTuple):
    """A request for approval, with the validated arguments that it shows."""

    id: str
    place: Place
    name: str
    arguments: Json
    verdict: Verdict | None = None


class Intent(NamedTuple):
    """What is on disk before a write begins."""

    arguments: Json
    idempotency_key: str
    idempotent: bool


@dataclass(slots=True)
class Earlier:
    """What earlier attempts left of the calls that are still open."""

    ended: dict[Place, Call] = field(default_factory=dict)
    asked: dict[Place, Asked] = field(default_factory=dict)
    begun: dict[Place, Intent] = field(default_factory=dict)
    """The writes that have an intent and no outcome."""


class Lease(Protocol):
    """One process's hold on one run. Each async method is one commit, and may raise `RunError`."""

    progress: Progress
    earlier: Earlier
    stored: Result[Any] | None
    """The result of a run that has already ended. Then nothing is held."""

    def note(self, call: Call) -> None:
        """This call has ended for good. The next commit stores it."""

    async def save(self) -> None: ...

    async def ask(self, requests: list[Asked]) -> None:
        """Record those that are new, and the verdicts that they have. The first verdict stands."""

    async def begin_write(self, call: Call, intent: Intent) -> None: ...

    async def end_write(self) -> None: ...

    async def release(self, result: Result[Any], *, resumable: bool) -> None: ...


class Journal(Protocol):
    async def _start(self, user: str | None, run_id: str, progress: Progress) -> Lease: ...

    async def _resume(
        self, user: str | None, run_id: str, verdicts: dict[str, Verdict], by: str | None
    ) -> Lease: ...
