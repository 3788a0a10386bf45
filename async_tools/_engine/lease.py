"""What a run needs of a journal. The engine imports none.

A journal loads a run's ledger, lends it to one process at a time, and stores its changes. That loan
is the lease. Every method here may raise `RunError`.
"""

from collections.abc import Callable
from typing import Protocol

from .call import Answered, CallRecord, Verdict
from .chat import Mail, Turn
from .ledger import Ledger


class Lease(Protocol):
    """One process's hold on one run and its sub-agents.

    A commit stores all that is new in their ledgers. It also brings them what has been recorded
    meanwhile: answers to their calls, and changes to the chat's state. It cannot be cancelled, and
    it fails if another process has taken the run over.
    """

    ledger: Ledger
    is_anothers: bool
    """Another process holds the run, and will take up the answers. The ledger is only to read."""
    is_stopped: bool
    """Someone has asked to stop the run. `on_stop` is called when that becomes known."""
    on_stop: Callable[[], object]

    async def commit(self) -> None: ...

    async def begin_write(self, ledger: Ledger, record: CallRecord) -> None:
        """Commit, with the call's intent. If this raises, the write must not start."""

    async def mail(self) -> list[Mail]:
        """What the run's chat has been sent, and the ledger has not heard."""

    async def release(self) -> bool:
        """Commit, and let go of the run as its ledger stands. A stopped run is cancelled.

        Returns False, and keeps the run, if answers have come that it can go on with.
        """


Revise = Callable[[Ledger], None]
"""Changes a stored run in the commit that takes it over. If it raises, nothing is recorded."""


class Journal(Protocol):
    async def _start(
        self, user: str | None, ledger: Ledger, revise: Revise, turn: Turn | None
    ) -> Lease:
        """Store a new run, after its chat's history, or take over the stored one with its id."""

    async def _resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        answers: dict[str, Answered | None],
        by: str | None,
        revise: Revise,
    ) -> Lease:
        """Record the verdicts and answers, and take the run over."""

    async def _load(self, user: str | None, run_id: str) -> Ledger:
        """A run as it stands, only to be read."""

    async def _users_of(self, run_id: str) -> list[str]:
        """The users who have a run with this id."""

    async def _run_of(self, id: str) -> tuple[str, str]:
        """The user and the id of the run that has this request, ticket or idempotency key."""
