"""What operators read from a journal."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._types.records import Pending


@dataclass(frozen=True)
class PausedRun:
    user: str
    run_id: str
    pending: list[Pending]
    paused_at: datetime


@dataclass(frozen=True)
class InterruptedRun:
    user: str
    run_id: str
    updated_at: datetime
    reason: str = ""
    """A code, a colon and a sentence, with secrets masked."""


@dataclass(frozen=True)
class UnknownOutcome:
    """A write that began and may or may not have taken effect."""

    user: str
    run_id: str
    name: str
    arguments: dict[str, Any]
    idempotency_key: str
    started_at: datetime


@dataclass(frozen=True)
class Approval:
    """A request for approval. `approved` is None until it is decided, and `by` if it lapsed."""

    id: str
    user: str
    run_id: str
    name: str
    arguments: dict[str, Any]
    requested_at: datetime
    approved: bool | None
    reason: str | None
    by: str | None
    decided_at: datetime | None
    changes: dict[str, Any] | None = None
    """The fields that an `Edit` replaced. `arguments` stays as it was asked."""
    edited: dict[str, Any] | None = None
    """All the arguments, after that edit."""
    withdrawn: bool = False
    """Its call ended before a decision, or was cancelled after a yes."""
    lapsed: bool = False
    expires_at: datetime | None = None
    """When it lapses if nobody has decided. None if it never does."""
