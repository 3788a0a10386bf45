"""What an application and its operators read from a journal."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from .._types.records import Call, Pending, Result
from .._types.stored import Approval as Approval
from .._types.stored import ChatSummary as ChatSummary


@dataclass(frozen=True)
class PausedRun:
    """A run that waits for a decision or an answer, or has left a call that does.

    Attributes:
        user: The run's owner, to pass to `Runner.resume`.
        run_id: The run's id.
        pending: What it waits for. A job's `id` is its ticket, so show it to no client.
        paused_at: When the run was last changed.
    """

    user: str
    run_id: str
    pending: list[Pending]
    paused_at: datetime


@dataclass(frozen=True)
class InterruptedRun:
    """A run that waits for nothing but a `resume` or a `cancel`.

    Its `reason` begins with one of these codes.

    - `process_lost`: Its process died, or stalled past its lease. Resume it.
    - `cancelled`: The task that ran it was cancelled. Resume it.
    - `timeout`: `run_timeout` came before a write that had waited and been decided. Resume it.
    - `work_left`: One of its calls has a decision or an answer that was not acted on. Resume it.
    - `lapsed`: It was paused, and what it waited for is overdue. Resume it to tell the model, or
      cancel it.
    - `api`: The model's server failed or refused, and its message and code follow. Resume it after
      a passing fault. After a lasting one, such as `context_length_exceeded`, resume it with
      another `request`, or cancel it.
    - `unrecorded`: It stopped under the journal's format 1, which kept no reason. Resume or cancel
      it.
    - Any other code is that of a `RunError`. Mend the cause and resume it, or cancel it.

    Attributes:
        user: The run's owner, to pass to `Runner.resume`.
        run_id: The run's id.
        updated_at: When the run was last changed.
        reason: A code, a colon and a sentence, with secrets masked.
    """

    user: str
    run_id: str
    updated_at: datetime
    reason: str = ""


@dataclass(frozen=True)
class UnknownOutcome:
    """A write that began and may or may not have taken effect.

    Attributes:
        user: The run's owner.
        run_id: The run that made the write.
        name: The tool.
        arguments: The validated arguments that it ran with, as JSON.
        idempotency_key: What the tool had as `ctx.idempotency_key`. Look for it in your back end.
        started_at: When it began.
    """

    user: str
    run_id: str
    name: str
    arguments: dict[str, Any]
    idempotency_key: str
    started_at: datetime

    @property
    def id(self) -> str:
        """What to pass to `journal.resolve` or `runner.retry`."""
        return self.idempotency_key


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class WaitingCall(Pending):
    """A `Pending`, with the run that it belongs to.

    Attributes:
        user: The run's owner.
        chat: The chat that the run is a turn of, if any.
        run_id: The run that made the call.
    """

    user: str
    run_id: str
    chat: str | None


class ChatPage(NamedTuple):
    """A page of a user's chats.

    Attributes:
        chats: The most recently used first.
        next: The `cursor` of the next page, or None if this is the last.
    """

    chats: list[ChatSummary]
    next: str | None


@dataclass(frozen=True)
class Chat(ChatSummary):
    """A whole chat. It has the fields of a `ChatSummary` too.

    Attributes:
        items: The history that its next turn would begin with.
        state: The `ctx.state` that its next turn would begin with.
        runs: Each turn as it stands, oldest first. Each has only the `items` that it added, among
            them any message that was stopped and so is not in the history.
        pending: The calls that wait, in any of its runs.
        usage: The sum over its runs.
    """

    items: list[Any]
    state: dict[str, Any]
    runs: list[Result[Any]]
    pending: list[Pending]
    usage: dict[str, Any]


@dataclass(frozen=True)
class Notice:
    """A fact that a journal's `notify` function is told, at least once.

    If its run has since been deleted, a notice has no arguments, outputs or text.

    Attributes:
        id: The same each time that this notice is delivered.
        kind: `requested` when a call begins to wait, `settled` when one that waited or was unknown
            has its outcome, `outcome_unknown` when a write needs an operator, and `run_ended` when
            a run has ended for good, though its writes may still wait.
        pending: What the call waits or waited for. If that is an operator, its `kind` is `unknown`
            and its `id` is that of the `UnknownOutcome`. None for `run_ended`.
        call: That call as it stands at delivery, with its `status` and `output`.
        result: For `run_ended`, the run's result.
        user: The run's owner.
        run_id: The run that it is about.
        chat: The chat that the run is a turn of, if any.
    """

    id: str
    kind: str
    user: str
    run_id: str
    chat: str | None
    pending: Pending | None = None
    call: Call | None = None
    result: Result[Any] | None = None
