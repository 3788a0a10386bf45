"""The records that a journal fills and a service reads."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .json import Json
from .records import Call, Pending, Result

WITHDRAWN = "the request for approval was withdrawn"
"""The verdict on a request that was taken back before anyone decided."""


@dataclass(frozen=True)
class Approval:
    """A request for approval, and what became of it.

    Attributes:
        id: What to decide on: the `id` of its `Pending`.
        name: The tool.
        arguments: The validated arguments as they were asked for, even after an `Edit`.
        approved: None until it is decided.
        reason: Why it was refused, if a reason was given.
        by: Who decided. None if it is undecided or has lapsed.
        changes: The fields that an `Edit` replaced.
        edited: All the arguments, after that edit.
        withdrawn: Its call ended before a decision, or was cancelled after a yes.
        lapsed: Nobody decided in time.
        expires_at: When it lapses if nobody has decided. None if it never does.
        user: The run's owner.
        run_id: The run that asked.
        requested_at: When it was asked for.
        decided_at: When it was decided. None if it has not been.
    """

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
    edited: dict[str, Any] | None = None
    withdrawn: bool = False
    lapsed: bool = False
    expires_at: datetime | None = None


@dataclass(frozen=True)
class ChatSummary:
    """A chat, as a list shows it.

    Attributes:
        id: What to pass as `chat=`.
        title: The beginning of its first question.
        updated_at: When its last turn began, or it was last told something.
        status: That of its last run. None if it has had none.
        waiting: How many of its calls wait for a decision or an answer.
        created_at: When it was begun.
    """

    id: str
    title: str
    created_at: datetime
    updated_at: datetime
    status: str | None
    waiting: int


@dataclass(frozen=True)
class RunSummary:
    user: str
    run_id: str
    status: str
    created_at: datetime
    updated_at: datetime
    title: str
    """That of its chat, or else the beginning of the last user message in its input."""
    chat: str | None
    previous_run_id: str | None
    has_asked: bool
    """Whether any call of it has asked for approval."""


@dataclass(frozen=True)
class Wait:
    """A call's wait for a decision or an answer, which may be over. A job can have one of each."""

    pending: Pending
    """A job's `id` is its ticket, which no client may be sent."""
    calls: tuple[Call, ...]
    """The run's own call, and then each sub-agent's, down to the one that waits."""
    is_open: bool
    is_late: bool
    """The run goes on without it."""
    expires_at: datetime | None
    approval: Approval | None


@dataclass(frozen=True)
class StoredRun:
    """A run as it stood at one moment."""

    summary: RunSummary
    result: Result[Any]
    """It has only the items that the run added."""
    earlier: list[Json]
    """The items before those. Of a chat's turns, only the first is given them."""
    waits: dict[str, Wait]
    """By the id of their `pending`, in the order of the calls."""
    open_text: str
    """What the model said before calls that are under way, which is not yet among the items."""
