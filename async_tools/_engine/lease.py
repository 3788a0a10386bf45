"""The lease seam: what a run needs of a journal. The core imports none."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .._types.calls import Place
from .._types.errors import RunError
from .._types.json import Json
from .._types.records import Call, Result
from .progress import Progress


class Edited(NamedTuple):
    """A yes with changes, once they have been validated."""

    fields: Json
    """What the approver replaced."""
    arguments: Json
    """All the validated arguments, after that."""


Verdict = bool | str | Edited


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


class Undecided(NamedTuple):
    """What it takes to check an edit before anything is recorded."""

    id: str
    agents: list[str]
    """The sub-agents' names, from the run down to the one that made the call."""
    call: Call
    """With its arguments as the model sent them."""
    state: Json


@dataclass(slots=True)
class Earlier:
    """What earlier attempts left of the response being answered, and of the writes that wait."""

    ended: dict[Place, Call] = field(default_factory=dict)
    asked: dict[Place, Asked] = field(default_factory=dict)
    begun: dict[Place, Intent] = field(default_factory=dict)
    """The writes that have an intent and no outcome."""
    delegated: set[Place] = field(default_factory=set)
    """The open calls of sub-agents in which, at any depth, a write has begun."""

    def reach(self, round: int) -> int:
        """How many of this round's calls, from the first, it takes to include all of these."""
        places = (*self.ended, *self.asked, *self.begun, *self.delegated)
        return max((index + 1 for each, index in places if each == round), default=0)


class Lease(Protocol):
    """One process's hold on one run. Each async method is one commit, and may raise `RunError`.

    A commit stores all that is new: in `progress`, from `note` and from `ask`, for the run and its
    sub-agents alike. It cannot be cancelled.
    """

    progress: Progress
    earlier: Earlier
    stored: Result[Any] | None
    """The result of a run that has ended and has no write waiting. Then nothing is held."""

    def note(self, call: Call) -> None:
        """This call has ended, or waits as `awaiting_approval` and will be noted again.

        Once it has ended, an undecided request for it is withdrawn.
        """

    def ask(self, request: Asked) -> None:
        """Record it if it is new, and its verdict if it has one. The first verdict stands."""

    async def save(self) -> None: ...

    async def begin_write(self, call: Call, intent: Intent) -> None: ...

    async def inner(self, call: Call, progress: Progress) -> "Lease":
        """The run of the sub-agent that answers `call`: the stored one, or else `progress`."""

    async def release(
        self, result: Result[Any], *, resumable: bool, error: RunError | None
    ) -> None:
        """If `resumable`, the run is paused, or else interrupted, perhaps by `error`.

        If not, `progress` has its `ending` and all that `result` has. Only its `waiting` go on.
        """


Revise = Callable[[Progress], None]
"""Changes a stored run, in the commit that takes it over: no crash keeps the decisions alone."""


class Journal(Protocol):
    async def _start(
        self, user: str | None, run_id: str, progress: Progress, revise: Revise
    ) -> Lease: ...

    async def _resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        by: str | None,
        revise: Revise,
    ) -> Lease: ...

    async def _undecided(
        self, user: str | None, run_id: str, ids: Collection[str]
    ) -> list[Undecided]:
        """Those of these requests that can still be decided. Changes nothing."""
