"""What a run needs of a journal. The engine imports none.

A journal loads a run's ledger, lends it to one process at a time, and stores its changes. That loan
is the lease. Every method here may raise `RunError`.
"""

from collections.abc import Callable
from typing import Protocol

from .call import CallRecord, Verdict
from .ledger import Ledger


class Lease(Protocol):
    """One process's hold on one run and its sub-agents.

    Each method is one commit, which stores all that is new in their ledgers. It cannot be
    cancelled, and it fails if another process has taken the run over.
    """

    ledger: Ledger

    async def commit(self) -> None: ...

    async def begin_write(self, ledger: Ledger, record: CallRecord) -> None:
        """Store the call's intent too. If this raises, the write must not start."""

    async def release(self) -> None:
        """Let go of the run. The ledger says whether it has ended, paused or been interrupted."""


Revise = Callable[[Ledger], None]
"""Changes a stored run in the commit that takes it over, so no crash keeps the decisions alone."""


class Journal(Protocol):
    async def _start(self, user: str | None, ledger: Ledger, revise: Revise) -> Lease:
        """Store a new run, or take over the stored one that has its id."""

    async def _resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        by: str | None,
        revise: Revise,
    ) -> Lease:
        """Record the verdicts, and take the run over."""

    async def _load(self, user: str | None, run_id: str) -> Ledger:
        """A run as it stands, only to be read."""
