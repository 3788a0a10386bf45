"""A run's progress. While a run is under way, no other code changes it.

The ledger holds all that another process would need to carry a run on: the history, a record for
each call, the response being answered, and how the run ended. None of its methods waits, so between
any two awaits it is in a state that a run can go on from. That is what makes it safe to cancel a
run anywhere, and to store it at any moment.

It needs no tools and no model. So a journal can load a ledger, have it cancel the run or build its
`Result`, and store the changes, with the same code that a live run uses. Only in making or loading
a ledger does other code set its fields.

A round is *open* from its first call until every call has an output. Then it is *closed*: its items
join the history, which only grows. A call that has to be taken up outside its round is in `late`.

A run can stop in five ways. Only the first two leave it to be resumed:

                the open round's calls          late calls   when
    pause       wait                            wait         a call needs a verdict or an answer
    interrupt   are taken up by a resume        wait         a failure, or a cancelled task
    end         are settled as `cancelled`      wait         a limit, a timeout or a hook's `stop`
    abandon     as `end`, but nobody runs it    wait         its chat or its caller goes on
    cancel      are settled as `cancelled`      withdrawn    `journal.cancel`; `abort` is alike
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._observe.observer import Observer
from .._types.calls import Place, portable
from .._types.errors import RunError
from .._types.events import ResponseEnded
from .._types.json import Json, copied
from .._types.limits import Limits
from .._types.mask import mask_text
from .._types.outcomes import Outcome, failure, outcome_unknown, telling_of_edit
from .._types.records import Call, Pending, Result
from .._types.reply import Reply
from .call import Answered, CallRecord, Checked, Intent, Move, Verdict, lapse_of, new_intent
from .chat import Mail, Rejection, items_of, without_rejected, without_unanswered
from .repeats import Path, Repeats
from .state import State

_AWAITING = failure(
    "awaiting_approval",
    "Not run yet: it waits for approval, and will run if that is given. Do not ask again.",
)
_ANSWER_LATER = failure(
    "answer_later", "It has been started, and you will be told its result. Do not start it again."
)
_INTERRUPTED = failure("cancelled", "The run was interrupted before this call finished.")
_CANCELLED = failure("cancelled", "Not run: the run was cancelled.")


class Ending(NamedTuple):
    """How a run ended for good."""

    status: str
    reason: str | None = None
    text: str = ""
    output: Any = None


class Halt(Exception):
    """Why a run goes no further for now. Raised, it unwinds the run through tools and hooks."""

    def __init__(self, status: str, reason: str | None = None, error: RunError | None = None):
        self.status = status
        self.reason = reason
        self.error = error


@dataclass(slots=True)
class Family:
    """What the ledgers of a run and of its sub-agents share."""

    ledgers: list["Ledger"] = field(default_factory=list)
    """Those that a journal stores, the run's own first. It is empty if there is no journal."""
    repeats: Repeats = field(default_factory=Repeats)
    chat: str | None = None
    agents_pause: bool = True
    """Whether `pause=False` is ignored inside sub-agents."""


class Parent(NamedTuple):
    """The call that a sub-agent answers, and the ledger that it is in."""

    ledger: "Ledger"
    record: CallRecord


class Change(NamedTuple):
    """A copy of a record, for a journal to store."""

    record: CallRecord
    move: Move | None
    """The move that it has just made, if others may want to hear of it."""
    is_news: bool
    """The model has already read another output for this call."""


@dataclass(eq=False, slots=True)
class Ledger:
    run_id: str
    request: Json
    """The run's body fields, with secrets hidden. Its `tools` are the hosted ones alone."""
    tools: dict[str, Json]
    """The schema of each of the run's own tools."""
    items: list[Json] = field(default_factory=list)
    state: State = field(default_factory=State)
    limits: Limits | None = None
    """The run's own, in place of the executor's."""
    usage: Json = field(default_factory=dict)
    usage_by_model: dict[str, Json] = field(default_factory=dict)
    responses: list[ResponseEnded] = field(default_factory=list)
    response_id: str | None = None
    sent: int = 0
    """How many of the items the model has been sent and has responded to."""
    ending: Ending | None = None
    halt: Halt | None = None
    prefetches: dict[str, int] = field(default_factory=lambda: {"started": 0, "used": 0})

    # The run's place in its chat.
    start: int | None = None
    """How many of the items are from earlier turns."""
    heard: int = 0
    """The number of the last mail that has joined the items."""
    state_heard: int = 0
    """The number of the last mail whose changes have reached the state."""
    rejection: Rejection | None = None
    """Who stopped the last request, if it was for what was in it."""

    # The closed rounds.
    rounds: int = 0
    sent_back: int = 0
    """How many of them held an answer that did not fit. Those are not held to `max_rounds`."""
    records: list[CallRecord] = field(default_factory=list)
    late: list[CallRecord] = field(default_factory=list)
    """The late calls that have no outcome, and unknown ones that an answer or a retry reopened."""
    last_text: str = ""
    staged_reads: list[CallRecord] = field(default_factory=list)
    """The reads that a hook is adding to the last closed round, until all have outputs."""

    # The open round. Reads that start early are in `open` before there is a `reply`.
    offered: list[str] | None = None
    """The tools that its request named, if a hook chose them."""
    reply: Reply | None = None
    cut_off_text: str = ""
    """What the model had said when its response was cancelled. Only an ending stores it."""
    open: list[CallRecord] = field(default_factory=list)

    # Sub-agents.
    family: Family = field(default_factory=Family)
    parent: Parent | None = None
    path: Path = ()
    """The places of the calls that lead from the outermost run to this one."""
    inner: dict[Place, "Ledger"] = field(default_factory=dict)
    """The sub-agents that can write, by the call that each answers."""

    # Who is told of each change.
    observer: Observer = field(default_factory=Observer)
    changes: list[Change] | None = None
    """What has happened to calls, until a journal has stored it."""

    # ---- The run

    def keep_changes(self) -> None:
        """From now on a journal stores this ledger."""
        self.changes = []
        self.family.ledgers.append(self)

    def revise(self, request: Json, tools: list[str] | None, limits: Limits | None) -> None:
        """What the application says now wins over what was stored, but it can add no tool."""
        if request:
            merged = self.request | request
            self.request = {name: value for name, value in merged.items() if value is not None}
        if tools is not None:
            self.tools = {name: self.tools[name] for name in tools if name in self.tools}
            if self.offered is not None:
                self.offered = [name for name in self.offered if name in self.tools]
        self.limits = limits or self.limits

    def delegate(self, record: CallRecord, inner: "Ledger", *, can_write: bool) -> None:
        """Make `inner` the ledger of the sub-agent that answers this call."""
        inner.family, inner.parent = self.family, Parent(self, record)
        inner.path = self.path_to(record)
        inner.run_id = f"{self.run_id}/{record.call.round}.{record.call.index}"
        if can_write:  # One that only reads is simply run again after a crash.
            self.inner[record.place] = inner
            if self.changes is not None:
                inner.keep_changes()

    def path_to(self, record: CallRecord) -> Path:
        return (*self.path, record.place)

    def spend(self, model: str, usage: Json) -> None:
        if usage:
            add_usage(self.usage, usage)
            add_usage(self.usage_by_model.setdefault(model, {}), usage)
        if self.parent:
            self.parent.ledger.spend(model, usage)

    def count_prefetch(self, what: str) -> None:
        self.prefetches[what] += 1
        if self.parent:
            self.parent.ledger.count_prefetch(what)

    @property
    def has_server_state(self) -> bool:
        """An unstored response cannot be chained to, so the run's own items are sent again."""
        chains = "previous_response_id" in self.request and self.request.get("store") is not False
        return chains or "conversation" in self.request

    def custom_tools(self) -> list[str]:
        """Also those that a hook has hidden, so that a call to one gets its `unknown_tool`."""
        return [name for name, schema in self.tools.items() if schema["type"] == "custom"]

    def has_dropped(self, record: CallRecord) -> bool:
        """Whether `tools=` has taken away this call's tool, or a sub-agent that leads to it."""
        is_above = self.parent is not None and self.parent.ledger.has_dropped(self.parent.record)
        return is_above or record.call.name not in self.tools

    # ---- A chat

    def follow(self, before: "Ledger | None", mail: list[Mail], first_state: Json) -> None:
        """Put a chat's history and mail before this new run's input, and its state underneath."""
        own_items, own_state = self.items, self.state.kept
        history, sent = before.history() if before else ([], 0)
        self.items = without_unanswered(history, own_items)
        self.sent = max(0, sent - (len(history) - len(self.items)))
        self.start = len(self.items)
        if before:
            self.heard, self.state_heard = before.heard, before.state_heard
        self.state = State(before.state.kept if before else first_state)
        self.hear(mail)
        self.items += own_items
        self.state = State(self.state.values | own_state)

    def hear(self, mail: list[Mail]) -> None:
        if mail:
            self.hear_state(mail)
            self.items += items_of(mail)
            self.heard = mail[-1].number
            self.family.repeats.untold.clear()

    def hear_state(self, mail: list[Mail]) -> None:
        """Take what other runs' late writes have changed, once, and leave the rest for `hear`."""
        for each in mail:
            if each.number > self.state_heard:
                self.state_heard = each.number
                if each.kind == "state":
                    self.state.apply(each.body)

    def history(self) -> tuple[list[Json], int]:
        """The items that the chat's next turn begins with, and how many the model has had."""
        sent = self.sent
        if self.start is None and not sent:  # It was given a history that ends with what was new.
            sent = len(self.items)
            while sent and self.items[sent - 1].get("role") == "user":
                sent -= 1
        if self.rejection is None:
            return list(self.items), sent
        return without_rejected(self.items, sent, self.start or 0, self.rejection), sent

    def reject(self, by: Rejection | None) -> None:
        self.rejection = by

    def note_accepted(self) -> None:
        """The model has begun to respond, so nothing in this request can be what is refused."""
        if self.family.chat:
            self.sent = len(self.items)

    # ---- A round

    @property
    def round(self) -> int:
        """The number of the open round."""
        return self.rounds + 1

    def is_closed(self, record: CallRecord) -> bool:
        """Whether this call's round is closed, so the history has an output for it already."""
        return record.call.round <= self.rounds

    def offer(self, names: list[str] | None) -> None:
        self.offered = names

    def start_early(self, record: CallRecord) -> None:
        self.open.append(record)

    def note_response(self, response: ResponseEnded) -> None:
        self.spend(response.model, response.usage)
        self.responses.append(response)
        self.observer.response_ended(response)

    def note_cut_off(self, text: str) -> None:
        self.cut_off_text = text

    def receive(self, reply: Reply, records: list[CallRecord]) -> None:
        """The response is whole, and these are its calls. Some may have ended already."""
        self.reply, self.response_id, self.open = reply, reply.id, records
        for record in records:
            if record.has_outcome:
                self._changed(record)

    def discard_response(self) -> None:
        """The response broke, and what its early reads did goes with it."""
        self._interrupt_open_calls()
        self.drop_early_state()
        self.open = []

    def drop_early_state(self) -> None:
        """Undo what reads did to `ctx.state`, if their response never came whole."""
        if self.reply is None and self.open:
            self.state.roll_back()

    def round_items(self) -> tuple[list[Json], list[Json]]:
        """The open round's items, as they are to be replayed, and its outputs."""
        if self.reply is None:
            return [], []
        return self.reply.answered([record.call for record in self.open])

    def close_round(self, ending: Ending | None) -> None:
        items, outputs = self.round_items()
        self.items += self._to_keep(items + outputs)
        self.records += self.open
        self.sent = len(self.items) - len(outputs)
        self.last_text = self.reply.text() if self.reply else self.last_text
        self.rounds += 1
        self.reply, self.offered, self.open, self.ending = None, None, [], ending

    def send_back(self, note: str) -> None:
        """Close a round whose answer does not fit the run's `output`, and tell the model why."""
        self.close_round(None)
        self.items.append({"role": "developer", "content": note})
        self.sent_back += 1

    @contextmanager
    def staging_reads(self, records: list[CallRecord]) -> Iterator[None]:
        """Unless the block calls `add_staged_reads`, these leave no trace but their events."""
        self.state.keep()
        self.staged_reads = records
        try:
            yield
        finally:
            if self.staged_reads:
                self.state.roll_back()
            for record in self.staged_reads:
                self.settle(record, _INTERRUPTED)
            self.staged_reads = []

    def add_staged_reads(self, items: list[Json]) -> None:
        self.items += items
        self.records += self.staged_reads
        self.staged_reads = []

    def _to_keep(self, items: list[Json]) -> list[Json]:
        """A fallback server's reasoning and ids would make the run's own server refuse them all."""
        return portable(items) if self.reply and self.reply.foreign else items

    # ---- A call

    def recheck(self, record: CallRecord, call: Call, checked: Checked) -> None:
        """Give a stored call what this process's tools make of it."""
        record.checked, record.call.arguments = checked, call.arguments
        if record.place in self.inner:  # New code may have left its sub-agent with no write.
            record.call.kind = "write"
        elif not (record.request and record.call.kind):  # A waiting call keeps its stored kind.
            record.call.kind = call.kind or record.call.kind

    def rename(self, record: CallRecord, call_id: str) -> None:
        """Some servers change a call's id between its first event and its last."""
        record.call.call_id = call_id

    def wait(
        self,
        record: CallRecord,
        request: Pending,
        *,
        pauses: bool = True,
        timeout: float | None = None,
    ) -> None:
        """Have a call wait. If that does not pause the run, the model is told so now."""
        record.move("wait")
        record.request, record.timeout = request, timeout
        if record.is_job:  # It has started, so any outcome other than its answer is unknown.
            record.in_doubt = True
        is_already_late = not record.pauses or record in self.late
        if is_already_late or not pauses:
            self._go_on_without(record)
        self._changed(record, "wait")

    def _go_on_without(self, record: CallRecord) -> None:
        if record.pauses:
            record.pauses = False
            self.add_late(record, record.current_marks())
        _give_output(record, _as_waiting(record))
        self.observer.call_ended(record.call, None)

    def add_late(self, record: CallRecord, marks: tuple[str, ...]) -> None:
        """The run goes on without this call, and skips any write to the same thing."""
        record.marks = marks
        if record not in self.late:
            self.late.append(record)
        self.family.repeats.add_waiting(record, self.path_to(record))

    def decide(self, record: CallRecord, request: Pending, verdict: Verdict) -> None:
        """The `approve` callback has given its verdict. Nobody is notified that the call waited."""
        if record.phase == "checked":
            record.move("wait")
        record.request, record.verdict = record.request or request, verdict
        self._changed(record)

    def answer(self, record: CallRecord, answer: Answered | None) -> None:
        """The first answer stands. It may resolve a call that is long since `outcome_unknown`."""
        if answer and not record.answer and record.phase != "settled":
            record.answer, record.has_lapsed = answer, False
            self._reopen(record)

    def retry(self, record: CallRecord, by: str | None) -> None:
        record.operator = by
        self._reopen(record)
        if record.phase == "unknown":
            record.move("retry")
        record.is_retry = record.in_doubt = True

    def _reopen(self, record: CallRecord) -> None:
        if record.phase == "unknown" and record not in self.late:
            self.late.append(record)

    def edit(self, record: CallRecord, fields: Json, checked: Checked) -> None:
        record.edit, record.checked = fields, checked
        record.call.arguments = record.call.arguments | fields

    def clear(self, record: CallRecord, intent: Intent | None = None) -> None:
        """Let a call run. A write that is repeated keeps its intent, and so its key."""
        record.move("repeat" if record.phase == "begun" else "clear")
        record.intent, record.has_delegated = record.intent or intent, False
        if record.has_output:  # It is late, and the history keeps what the model was told.
            record.call = replace(record.call, status="pending", output="")

    def begin(self, record: CallRecord, now: float) -> None:
        """Its tool starts. A write's intent is on disk by now."""
        if record.phase != "cleared":
            return  # A hook is repeating it, or it was dropped while it waited for a thread.
        record.move("begin")
        record.call.started_at = now
        if record.intent and record.tool.changes_things:
            self.note_write()

    def take_prefetched(self, record: CallRecord, guessed: Call, asked_at: float) -> None:
        """Its tool has already run, as `guessed`."""
        call, started_at = record.call, guessed.started_at or asked_at
        self.begin(record, started_at)
        call.prefetched, call.duration_ms = True, guessed.duration_ms
        call.ahead_ms = max(0.0, round((asked_at - started_at) * 1000, 3))
        self.count_prefetch("used")

    def claim_sub_agent(self, record: CallRecord) -> bool:
        """Whether a call's sub-agent may start. That is true once, and only of a cleared call."""
        may_start = record.phase in ("cleared", "begun") and not record.has_delegated
        record.has_delegated = True
        return may_start

    def note_duration(self, records: list[CallRecord], duration_ms: float) -> None:
        for record in records:
            record.call.duration_ms = duration_ms

    def note_doubt(self, record: CallRecord) -> None:
        """An attempt may have taken effect, so only a success can make the outcome known."""
        record.in_doubt = True

    def note_write(self) -> None:
        """A write has begun, so each sub-agent above it is in doubt if it ends unfinished."""
        if self.parent:
            outer, record = self.parent
            outer.note_doubt(record)
            outer.note_write()

    def settle(self, record: CallRecord, outcome: Outcome) -> None:
        """Give a call its outcome, unless it has one. Only `resolve` replaces an unknown one."""
        if not record.has_outcome:
            self._give_outcome(record, outcome)

    def resolve(self, record: CallRecord, outcome: Outcome, by: str | None = None) -> None:
        """Settle a call by its answer or an operator's word, which ends any doubt about it."""
        if record.phase != "settled":
            record.in_doubt, record.operator = False, by or record.operator
            self._give_outcome(record, outcome)

    def _give_outcome(self, record: CallRecord, outcome: Outcome) -> None:
        outcome = _as_told(record, outcome)
        move: Move = "doubt" if outcome.status == "outcome_unknown" else "settle"
        record.move(move)
        if move == "doubt" and not record.intent:  # An operator finds it by its intent's key.
            record.intent = new_intent(record.call.arguments, idempotent=False)
        if outcome.status == "ok" and record.checked.tool and record.checked.tool.final:
            record.value = outcome.value
        if outcome.error and self.changes is not None:
            record.error = f"{type(outcome.error).__name__}: {mask_text(str(outcome.error))}"
        if self.late and record in self.late:
            self.late.remove(record)
            self.family.repeats.remove_waiting(record, self.path_to(record))
        if self.inner and record.place in self.inner:
            self.inner[record.place].abandon("its caller went on without it")
        was_interrupted = self.halt is not None and record.pauses and record.has_output
        _give_output(record, outcome)
        if record.intent:
            is_news, is_in_chat = self.is_closed(record), self.family.chat is not None
            self.family.repeats.note_outcome(record, is_news=is_news, by_key=is_in_chat)
        self._changed(record, None if record.is_retry and move == "doubt" else move)
        if not was_interrupted:  # Then the observers have had its end already.
            self.observer.call_ended(record.call, outcome.error)
        if record.answer:  # If the outcome is unknown, the answer that has come will resolve it.
            self._reopen(record)

    def refuse_excess(self, records: list[CallRecord], refusal: Outcome) -> None:
        """Settle the calls past `max_calls`. They can be very many, so observers are told once."""
        for record in records:
            record.move("settle")
            _give_output(record, refusal)
        self.observer.excess_refused([record.call for record in records])

    def settle_lapsed(self) -> None:
        """Settle the calls, at any depth, that have waited for too long. That takes no tools.

        A request for approval that holds the run up is left for the schedule.
        """
        for inner in self.inner.values():
            inner.settle_lapsed()
        for record in self.unsettled():
            if record.has_lapsed and (record.awaits_answer or not record.pauses):
                self.settle(record, lapse_of(record))

    def unsettled(self) -> list[CallRecord]:
        """The late calls, and those of the open round that have no outcome."""
        return self.late + [each for each in self.open if each.pauses and not each.has_outcome]

    def _changed(self, record: CallRecord, move: Move | None = None) -> None:
        if self.changes is None:
            return
        if self.staged_reads and not record.is_write:
            return  # Included reads are stored together with their items.
        is_closed = self.is_closed(record)
        # An early read is not stored before its response is, since it may yet be dropped.
        if self.reply or is_closed:
            snapshot = copy(record)
            snapshot.call = copy(record.call)
            self.changes.append(Change(snapshot, move, is_closed and move in ("settle", "doubt")))

    # ---- Stopping

    def begin_attempt(self) -> None:
        self.halt = None

    def pause(self) -> None:
        self.halt = Halt("paused")
        for record in self.open:  # so that a stored result shows the calls still to come
            self._changed(record)

    def interrupt(self, halt: Halt) -> None:
        """Stop for now. Calls without an outcome get an output for this attempt's result alone.

        Their phases do not change and nothing is stored, so a resume takes them up again.
        """
        self.halt = halt
        self._interrupt_open_calls()
        for record in self.late:
            if not record.has_output:
                self._show_interrupted(record)
                if record.phase == "cleared" and not record.in_doubt:
                    told = _as_waiting(record)
                    record.call = replace(record.call, status=told.status, output=told.output)

    def end(self, ending: Ending) -> None:
        """End the run for good. Late calls go on waiting."""
        self._settle_open_calls(_INTERRUPTED)
        if self.reply or self.open:
            self.close_round(ending)
        self.ending = ending

    def abort(self, halt: Halt) -> None:
        """A tool has raised `Abort`. If it was a late one, the run keeps its answer."""
        self.end(self.ending or Ending("failed", halt.reason, self.last_text))
        self.withdraw(failure("cancelled", "Not run: the run was aborted."))
        self.halt = halt

    def withdraw(self, outcome: Outcome) -> None:
        """Settle every late call, at any depth."""
        for inner in self.inner.values():
            inner.withdraw(outcome)
        for record in list(self.late):
            self.settle(record, outcome)

    def abandon(self, reason: str) -> None:
        """End a run that nobody is running, unless it has ended. Late calls go on waiting."""
        if not self.ending:
            self.settle_lapsed()
            self._settle_open_calls(_CANCELLED)
            text = self.reply.text() if self.reply else self.cut_off_text
            self.end(Ending("cancelled", reason, text))
        self.halt = None

    def cancel(self, reason: str) -> None:
        """As `abandon`, and withdraw all that waits."""
        self.settle_lapsed()
        for record in self.open:  # The model has not yet been told that any of these waits.
            self.settle(record, _CANCELLED)
        self.abandon(reason)
        self.withdraw(_CANCELLED)

    def _settle_open_calls(self, outcome: Outcome) -> None:
        for record in self.open:
            if record.pauses and record.awaits_answer and record.is_job:
                self._go_on_without(record)  # A job is under way, and its answer may yet come.
                self._changed(record)
            elif record.pauses:
                self.settle(record, outcome)

    def _interrupt_open_calls(self) -> None:
        for record in self.open:
            if not record.has_output:
                self._show_interrupted(record)

    def _show_interrupted(self, record: CallRecord) -> None:
        _give_output(record, _as_told(record, _INTERRUPTED))
        self.observer.call_ended(record.call, None)

    # ---- The result

    def waiting(self) -> Iterator[CallRecord]:
        """The calls that wait, at any depth, in the order in which the model made them."""
        records = {record.place: record for record in (*self.late, *self.open)}
        for place in sorted(records.keys() | self.inner.keys()):
            if place in self.inner:
                yield from self.inner[place].waiting()
            elif records[place].phase == "waiting":
                yield records[place]

    @property
    def is_over(self) -> bool:
        """It has its ending, and has not halted since, unless a tool aborted it."""
        error = self.halt.error if self.halt else None
        return self.ending is not None and (
            not self.halt or bool(error and error.code == "aborted")
        )

    @property
    def has_late_calls(self) -> bool:
        return bool(self.late) or any(inner.has_late_calls for inner in self.inner.values())

    @property
    def has_work(self) -> bool:
        """Whether a late call, at any depth, can be taken up."""
        is_own = any(not record.is_undecided for record in self.late)
        return is_own or any(inner.has_work for inner in self.inner.values())

    def result(self) -> Result[Any]:
        """The run as it stands."""
        result: Result[Any] = Result(
            status="running",
            run_id=self.run_id,
            items=list(self.items),
            calls=[record.call for record in self.records],
            usage=self.usage,
            response_id=self.response_id,
            responses=list(self.responses),
            state=copied(self.state.kept),
            prefetches=dict(self.prefetches),
            chat=self.family.chat,
            usage_by_model=self.usage_by_model,
        )
        if self.halt and not self.is_over:
            result.status, result.reason = self.halt.status, self.halt.reason
            result.text = self.reply.text() if self.reply and result.status == "paused" else ""
        elif self.ending:
            result.status, result.reason, result.text, result.output = self.ending
        if result.status in ("running", "interrupted"):  # These are read from a journal.
            result.calls += [each.call for each in self.open if each.has_output or each.intent]
        else:
            items, outputs = self.round_items()
            result.items += self._to_keep(items + outputs)
            result.calls += [record.call for record in self.open]
            if self.halt and not self.is_over and result.status != "paused":
                result.text = self.last_text
        if result.status != "failed":
            result.pending = self._pending(is_paused=result.status == "paused")
        return result

    def _pending(self, *, is_paused: bool) -> list[Pending]:
        """The requests that hold the run up, and then those of its late calls."""
        if not (is_paused or self.late or self.inner):
            return []
        # A sub-agent's result is passed on among events, where a job's ticket must not be.
        undecided = [r for r in self.waiting() if r.is_undecided and not (self.parent and r.intent)]
        pausing = [record for record in undecided if record.pauses and is_paused]
        late = [record for record in undecided if not record.pauses]
        requests = (record.request for record in pausing + late)
        return [replace(each, arguments=copied(each.arguments)) for each in requests if each]


def _give_output(record: CallRecord, told: Outcome) -> None:
    record.call.status, record.call.output = told.status, told.output


def _as_waiting(record: CallRecord) -> Outcome:
    """What the model is told of a call that the run goes on without."""
    return _ANSWER_LATER if record.awaits_answer else _AWAITING


def _as_told(record: CallRecord, outcome: Outcome) -> Outcome:
    """A failure must not hide that the call may have taken effect, nor that it was edited."""
    if record.in_doubt and outcome.status not in ("ok", "outcome_unknown"):
        outcome = outcome_unknown("It was interrupted after it had begun.", outcome.error)
    return outcome if record.edit is None else telling_of_edit(outcome, record.edit)


def add_usage(total: Json, usage: Json) -> None:
    for name, count in usage.items():
        if isinstance(count, dict):
            add_usage(total.setdefault(name, {}), count)
        elif isinstance(count, int | float):
            total[name] = total.get(name, 0) + count
