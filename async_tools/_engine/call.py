"""One record for each call, the phases that it goes through, and the moves between them.

A call's own state is all in its `CallRecord`: its verdict, its edit, its intent and its outcome.
In a live run only the ledger changes a record, and its phase only as `MOVES` allows. A
journal's reader makes records in whatever phase they were stored, so a resumed call is an ordinary
call that starts later in the table. Nothing here does I/O.

    a read                   checked → cleared → begun → settled
    a write with approval    checked → waiting → cleared → begun → settled
    a client tool            checked → waiting → settled
    a job                    as a write, but begun → waiting → settled

The *outcome* is what became of a call, and the *output* is what the model is told. They come
together, with two exceptions. A *late* call, which the run has gone on without (`pause=False`), has
an output that says it waits. And an interrupted call has an output for that attempt's result alone.
An *attempt* is one stretch of a run in one process, from `run` or `resume` until it next stops.

A call waits for a *verdict*, which is a yes or a no, or for an *answer*, which is a value (the text
that ends a run is always "the model's answer"). A call that gets neither in time *lapses*.
A *job* is a write that has returned `Later`, and its *ticket* is the id by which it is answered.
A write's *marks* say what it is about: two writes that share one are writes to the same thing.
"""

from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from secrets import token_hex
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from .._tools.tool import Tool
from .._types.calls import Place
from .._types.json import Json, canonical, copied, snapshot
from .._types.outcomes import Outcome, declined, failure, outcome_unknown
from .._types.records import Call, Pending

Phase = Literal["checked", "waiting", "cleared", "begun", "unknown", "settled"]
Move = Literal["wait", "clear", "begin", "repeat", "settle", "doubt", "retry"]

MOVES: dict[Phase, dict[Move, Phase]] = {
    # The model has made the call, and nothing has been decided about it.
    "checked": {"wait": "waiting", "clear": "cleared", "settle": "settled"},
    # It waits for a verdict or an answer, which is recorded first and acted on in its turn. A job
    # that gets no answer is in doubt.
    "waiting": {"clear": "cleared", "settle": "settled", "doubt": "unknown"},
    # It may run. It still has to get a slot and pass `authorize` and the hooks.
    "cleared": {"begin": "begun", "settle": "settled", "doubt": "unknown"},
    # Its tool has started, and may return `Later`. If it started in an earlier attempt, a sub-agent
    # or an idempotent write is repeated, and any other write is in doubt.
    "begun": {"wait": "waiting", "repeat": "cleared", "settle": "settled", "doubt": "unknown"},
    # The write may or may not have taken effect, and that is its output. A late answer or an
    # operator settles it. A retry puts it back where a crash would have left it.
    "unknown": {"settle": "settled", "retry": "begun"},
    # It has its output.
    "settled": {},
}


class Checked(NamedTuple):
    """What this process's tools make of a call's arguments. A journal never stores it."""

    tool: Tool | None = None
    arguments: Json = {}  # noqa: RUF012 (it is never changed)
    """Validated, as the tool takes them."""
    refusal: Outcome | None = None
    """Why the call cannot run, if it cannot."""
    snapshot: Json | None = None
    """A write's validated arguments as JSON. This is what an approver is shown."""
    key: tuple[str, str] | None = None
    """The name and the value of a write's `key` argument."""


class Edited(NamedTuple):
    """A yes with changes, once they have been validated."""

    fields: Json
    """What the approver replaced."""
    arguments: Json
    """All the validated arguments, after that."""


Verdict = bool | str | Edited
"""A decision on a request for approval. A string is a no, with its reason."""


class Intent(NamedTuple):
    """A write's arguments, key and ticket. A journal has them on disk before its tool starts."""

    arguments: Json
    idempotency_key: str
    idempotent: bool
    ticket: str
    """The secret id by which it is answered, if it returns `Later`."""


def new_intent(arguments: Json, *, idempotent: bool) -> Intent:
    return Intent(arguments, uuid4().hex, idempotent, token_hex(24))


class Answered(NamedTuple):
    """A validated answer: a value as JSON, or the message of a `ToolError`."""

    value: Any = None
    error: str | None = None


@dataclass(eq=False, slots=True)
class CallRecord:
    call: Call
    """What the application is shown. Its `status` is what the model is told."""
    checked: Checked = Checked()  # noqa: RUF009 (it cannot be changed)
    phase: Phase = "checked"
    request: Pending | None = None
    """What it waits for, or last waited for."""
    timeout: float | None = None
    """The seconds that it may wait for an answer, if that is not the journal's default."""
    pauses: bool = True
    """False if the run goes on while the call waits, which makes it a late call."""
    marks: tuple[str, ...] = ()
    """While a late write waits, a later write that has one of these marks is skipped."""
    verdict: Verdict | None = None
    answer: Answered | None = None
    has_lapsed: bool = False
    """No verdict or answer came in time."""
    edit: Json | None = None
    """The approver's changes, once they are in force."""
    intent: Intent | None = None
    in_doubt: bool = False
    """It may have taken effect already: in an earlier attempt, or through a sub-agent's writes."""
    has_delegated: bool = False
    """Its sub-agent has been entered since it was cleared."""
    is_retry: bool = False
    """An operator has asked to run it again."""
    operator: str | None = None
    """Who last answered, retried or resolved it."""
    value: Any = None
    """What a final tool returned."""
    error: str | None = None
    """The type and the masked message of its exception, for operators alone."""

    def move(self, move: Move) -> None:
        if move not in MOVES[self.phase]:
            raise RuntimeError(f"a call that is {self.phase} cannot {move}")
        self.phase = MOVES[self.phase][move]

    @property
    def place(self) -> Place:
        return self.call.round, self.call.index

    @property
    def tool(self) -> Tool:
        """Only a refused call has none."""
        assert self.checked.tool is not None
        return self.checked.tool

    @property
    def is_write(self) -> bool:
        """It is ordered as a write. So is a sub-agent that has one among its tools."""
        return self.call.kind == "write"

    @property
    def is_job(self) -> bool:
        """A write that has returned `Later`, or whose answer has come even before that."""
        has_returned_later = self.request is not None and self.request.kind == "later"
        return has_returned_later or (self.is_write and self.answer is not None)

    @property
    def has_outcome(self) -> bool:
        return self.phase in ("settled", "unknown")

    @property
    def has_output(self) -> bool:
        """A late call has an output before it has an outcome: the model is told that it waits."""
        return self.call.status != "pending"

    @property
    def is_read(self) -> bool:
        return self.call.kind in ("read", "batch")

    @property
    def awaits_answer(self) -> bool:
        """It waits for a value. This stays true after the answer has come, until it is settled."""
        return self.phase == "waiting" and bool(self.request and self.request.kind != "approval")

    @property
    def awaits_verdict(self) -> bool:
        return self.phase == "waiting" and self.verdict is None and not self.awaits_answer

    @property
    def is_undecided(self) -> bool:
        """It waits, and nothing can be done about it until someone decides or answers."""
        is_unanswered = self.awaits_answer and not (self.answer or self.has_lapsed)
        return is_unanswered or self.awaits_verdict

    @property
    def is_followed(self) -> bool:
        """Its chat has to skip repeats of it: it is late and unsettled, or its phase is unknown."""
        return self.phase == "unknown" or not (self.pauses or self.has_outcome)

    @property
    def ticket(self) -> str | None:
        """The id by which it can be answered."""
        if self.request and self.request.kind != "approval":
            return self.request.id
        return self.intent.ticket if self.intent else None

    @property
    def takes_answer(self) -> bool:
        if self.answer:
            return False
        if self.intent:  # A job may answer at any time from its start, until its outcome is known.
            return self.phase != "settled"
        return self.is_undecided

    @property
    def has_yes(self) -> bool:
        return self.verdict is True or isinstance(self.verdict, Edited)

    def job_request(self) -> Pending:
        assert self.intent is not None
        return Pending(self.intent.ticket, self.call.name, self.intent.arguments, "later")

    def has_arguments_of(self, other: "CallRecord") -> bool:
        """A stored call has not been validated, so it is compared as it was sent."""
        is_sent_alike = self.call.arguments == other.call.arguments
        return is_sent_alike or _are_equal(self.checked.arguments, other.checked.arguments)

    def argument_marks(self) -> set[str]:
        """A repeat of this write shares one of these: it is sent the same, or validates alike."""
        forms = (self.call.arguments, self.checked.snapshot)
        texts = (canonical([self.call.name, form]) for form in forms if form is not None)
        return {sha256(text.encode()).hexdigest() for text in texts}

    def current_marks(self) -> tuple[str, ...]:
        """A write to the same thing shares one of these: it is a repeat, or has the same key."""
        return (*sorted(self.argument_marks()), *self.key_marks())

    def key_marks(self) -> list[str]:
        return [canonical(self.checked.key)] if self.checked.key else []


class ReadKey:
    """A key under which reads meet if their validated arguments are equal.

    They must be equal both as values and as JSON: `==` takes 1 for True, and JSON hides a secret.
    """

    __slots__ = ("_text", "arguments")

    def __init__(self, record: CallRecord) -> None:
        self.arguments: Json = record.checked.arguments
        with suppress(Exception):  # A tool may change its own. But not all values can be copied.
            self.arguments = copied(self.arguments)
        self._text = canonical([record.call.name, snapshot(self.arguments)])

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ReadKey) or self._text != other._text:
            return False
        return _are_equal(self.arguments, other.arguments)


def _are_equal(first: Json, second: Json) -> bool:
    with suppress(Exception):  # A validator can make a value, such as an array, that refuses `==`.
        return first == second
    return False


def lapse_of(record: CallRecord) -> Outcome:
    """The outcome of a call that has waited for too long."""
    if not record.awaits_answer:
        return declined(record.verdict)
    late = "Its answer did not come in time."
    return outcome_unknown(late) if record.is_write else failure("timeout", late)
