"""Store what is new in a run's ledger, and in those of its sub-agents.

Every row has a fixed key, so what is written next is right whether or not a commit in doubt landed.
All that a write stores is read from the ledger before the first await, since the run's other tasks
go on meanwhile. What has been stored is noted only once the transaction has committed.

The same commit tells others of what it stores: chats by mail, and the application by notices.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import uuid4

from .._seams import CallRecord, Change, Ledger, changes_between
from .._types.calls import Place
from .._types.errors import RunError
from .._types.json import Json
from . import _answers, _items, _mail, _notices, _requests
from ._format import dump, dump_call, dump_ledger, dump_reply, dump_responses
from ._notices import Awaited
from ._reader import Tips, path_of, place_names
from ._store import THIS_CALL, THIS_RUN, Sql

_PROGRESS = (
    "INSERT INTO async_tools_progress VALUES (:user, :run_id, :path, :last_item, :setup, :body) "
    "ON CONFLICT (user_id, run_id, path) DO UPDATE "
    "SET last_item = excluded.last_item, setup = excluded.setup, body = excluded.body"
)
_PART = (
    "INSERT INTO async_tools_parts VALUES (:user, :run_id, :path, :name, :place, :body) "
    "ON CONFLICT (user_id, run_id, path, name, place) DO UPDATE SET body = excluded.body"
)
_NO_PART = f"DELETE FROM async_tools_parts WHERE {THIS_RUN} AND path = :path AND name = :name"
_CALL = "async_tools_outcomes AS o (user_id, run_id, path, round, place, status, record, marks"
_SAME_CALL = "ON CONFLICT (user_id, run_id, path, round, place) DO UPDATE"
_IS_OPEN = "excluded.status IN ('outcome_unknown', 'awaiting_answer')"
# Arguments and an answer are kept for as long as someone may need them. An intent whose commit was
# in doubt may have landed, so nothing from before the write's start can take its place.
_OUTCOME = (
    f"INSERT INTO {_CALL}, late) "
    f"VALUES (:user, :run_id, :path, :round, :place, :status, :record, :marks, :late) {_SAME_CALL} "
    "SET status = excluded.status, record = excluded.record, marks = excluded.marks, "
    f"late = excluded.late, arguments = CASE WHEN {_IS_OPEN} THEN o.arguments END, "
    f"answer = CASE WHEN {_IS_OPEN} THEN o.answer END "
    "WHERE o.status <> 'started' OR excluded.status NOT IN ('pending', 'awaiting_approval')"
)
_INTENT = (
    f"INSERT INTO {_CALL}, started_at, idempotency_key, idempotent, arguments, ticket) "
    "VALUES (:user, :run_id, :path, :round, :place, 'started', :record, :marks, :now, :key, "
    f":idempotent, :arguments, :ticket) {_SAME_CALL} SET status = 'started', "
    "started_at = excluded.started_at, idempotency_key = :key, idempotent = :idempotent, "
    "arguments = excluded.arguments, record = excluded.record, marks = excluded.marks, "
    "ticket = :ticket WHERE o.status <> 'started'"
)
# A sub-agent's call has no intent on disk, but an operator must be able to find it all the same.
_DOUBT = (
    "UPDATE async_tools_outcomes SET started_at = :now, idempotency_key = :key, "
    f"idempotent = :idempotent, arguments = :arguments WHERE {THIS_CALL} AND started_at IS NULL"
)
_FOR_OPERATORS = (
    "UPDATE async_tools_outcomes SET error = coalesce(:error, error), "
    f"operator = coalesce(:operator, operator) WHERE {THIS_CALL}"
)
_IN_DOUBT = object()

Committed = Callable[[], None]
"""To be called once the transaction has committed."""


@dataclass
class _Tidings:
    """What one commit has to tell others."""

    facts: list[_notices.Fact] = field(default_factory=list)
    news: list[tuple[Json, Json]] = field(default_factory=list)
    """The place of each call that there is news of, and the letter."""
    state: Json | None = None
    """A letter with what a late write has changed, after its run had ended."""
    follows: list[Json] = field(default_factory=list)
    unfollows: list[Json] = field(default_factory=list)


class Writer:
    """Stores a whole family of ledgers."""

    def __init__(
        self,
        names: Json,
        ledger: Ledger,
        tips: dict[Ledger, Tips] | None = None,
        approval_timeout: float = 0,
        on_notice: Callable[[], None] = lambda: None,
    ) -> None:
        """`tips` are given for a run that was read from the journal."""
        self._names = names
        self._family = ledger.family
        self._approval_timeout = approval_timeout
        self._on_notice = on_notice
        self._seed = uuid4().hex
        self._writers = {each: _LedgerWriter(names, each, at) for each, at in (tips or {}).items()}

    def begin_after(self, last_item: str | None, count: int) -> None:
        """The first items of this new run are stored already, as the list that ends here."""
        self._writer_of(self._family.ledgers[0]).begin_after(last_item, count)

    def _writer_of(self, ledger: Ledger) -> "_LedgerWriter":
        if ledger not in self._writers:
            self._writers[ledger] = _LedgerWriter(self._names, ledger, None)
        return self._writers[ledger]

    async def write(self, sql: Sql, *, with_notices: bool = True) -> Committed:
        afterwards, tidings = [], _Tidings()
        for ledger in list(self._family.ledgers):
            writer = self._writer_of(ledger)
            if not writer.is_finished:
                afterwards.append(await writer.write(sql, self._approval_timeout, tidings))
        if tidings.news or tidings.state or tidings.follows or tidings.unfollows:
            await self._tell_chats(sql, tidings)
        if tidings.facts and with_notices:
            tidings.facts.sort(key=lambda fact: fact[0] == "run_ended")
            await _notices.store(sql, self._names, self._family.chat, tidings.facts, self._seed)
            afterwards.append(self._on_notice)

        def committed() -> None:
            for note in afterwards:
                note()

        return committed

    async def _tell_chats(self, sql: Sql, tidings: _Tidings) -> None:
        chat = self._family.chat
        if tidings.news or tidings.state:
            own = {chat} if chat else set()
            followers = defaultdict(set)
            for follower, *place in await _mail.followers(sql, self._names):
                followers[tuple(place)].add(follower)
            letters = [
                (each, letter)
                for at, letter in tidings.news
                for each in own | followers[at["path"], at["round"], at["place"]]
            ]
            if tidings.state:
                letters += [(each, tidings.state) for each in own.union(*followers.values())]
            await _mail.post(sql, self._names["user"], letters)
        await _mail.follow(sql, [row | {"chat": chat} for row in tidings.follows if chat])
        await _mail.unfollow(sql, tidings.unfollows)

    async def write_intent(self, sql: Sql, ledger: Ledger, record: CallRecord) -> None:
        # After a crash, its other marks can be worked out from the stored arguments.
        marks = [*record.marks, *record.key_marks()]
        row = self._writers[ledger].row(record, []) | {"marks": dump(marks) if marks else None}
        await sql.run_each(_INTENT, [row | _intent_of(record)])


class _Saved(NamedTuple):
    """How much of a ledger is in the journal."""

    parts: Json
    tips: Tips = Tips(None, None)
    items: int = 0
    records: int = 0
    responses: int = 0
    setup: list[Json] | None = None
    row: Json | None = None
    final_state: Json | None = None
    """The state, if the ledger has its ending."""


class _LedgerWriter:
    def __init__(self, names: Json, ledger: Ledger, tips: Tips | None) -> None:
        self._names = names | {"path": path_of(ledger)}
        self._ledger = ledger
        self._saved = self._whole(tips) if tips else _Saved(dict.fromkeys(_parts(ledger)))
        stored = (*ledger.records, *ledger.open) if tips else ()
        self._verdicts = {each.request.id: each.verdict for each in stored if each.request}
        """The requests that are stored, each with the verdict that is."""
        self._awaited = {each.place: _awaited_as(ledger, each) for each in stored}
        """The calls that others may be waiting to hear of."""

    def begin_after(self, last_item: str | None, count: int) -> None:
        self._saved = self._saved._replace(tips=Tips(last_item, None), items=count)

    @property
    def is_finished(self) -> bool:
        """A sub-agent that has ended need not be looked at in every commit of its caller."""
        has_ended = self._saved.final_state is not None
        return bool(self._ledger.parent) and has_ended and not self._ledger.changes

    async def write(self, sql: Sql, approval_timeout: float, tidings: _Tidings) -> Committed:
        ledger, saved, names = self._ledger, self._saved, self._names
        if any(not each.ending for each in ledger.inner.values()):
            with suppress(RunError):  # A sub-agent's commit stores its caller's state too.
                ledger.state.keep()
        items = _items.entries(names["user"], saved.tips.last_item, ledger.items[saved.items :])
        setup = [ledger.tools, ledger.request]
        # A changed setup follows the one before, which is so freed with the run.
        setups = _items.entries(names["user"], saved.tips.setup, setup * (setup != saved.setup))
        now = self._whole(Tips(_last(items, saved.tips.last_item), _last(setups, saved.tips.setup)))
        row = {**now.tips._asdict(), "body": dump_ledger(ledger)}
        parts = self._changed_parts(now.parts)
        changes = list(ledger.changes or ())
        changed = [each.record for each in changes]
        records = {each.place: each for each in (*changed, *ledger.records[saved.records :])}
        statements = self._calls(list(records.values())) if records else {}
        waits = [
            self._place(each.record) | _answers.wait_row(each.record, approval_timeout)
            for each in changes
            if each.move == "wait" and each.record.awaits_answer
        ]
        requests = [each for each in changed if self._has_news_of_request(each)]
        awaited = self._gather(tidings, changes, now)
        self._saved = saved._replace(
            parts={k: _IN_DOUBT if (k, 0) in parts else v for k, v in saved.parts.items()}, row=None
        )

        is_first = saved.tips.setup is None
        entries = await _items.unstored(sql, [setups, items]) if is_first else setups + items
        if entries:
            await _items.append(sql, entries)
        if row != saved.row:
            await sql.run_each(_PROGRESS, [names | row])
        for (name, place), body in parts.items():
            part = names | {"name": name, "place": place, "body": body}
            await sql.run_each(_PART if body else _NO_PART, [part])
        for statement, values in statements.items():
            await sql.run_each(statement, values)
        if waits:
            await _answers.begin_waits(sql, waits)
        if requests:
            await _requests.record(sql, names, requests, approval_timeout)

        def committed() -> None:
            self._saved = now._replace(row=row)
            self._verdicts |= {each.request.id: each.verdict for each in requests if each.request}
            self._awaited |= awaited
            if ledger.changes:
                del ledger.changes[: len(changes)]

        return committed

    def _whole(self, tips: Tips) -> _Saved:
        ledger = self._ledger
        counts = len(ledger.items), len(ledger.records), len(ledger.responses)
        setup, final_state = [ledger.tools, ledger.request], ledger.ending and ledger.state.kept
        return _Saved(_parts(ledger), tips, *counts, setup, final_state=final_state)

    def _changed_parts(self, now: Json) -> dict[tuple[str, int], str | None]:
        saved, changed = self._saved, {}
        for name, value in now.items():
            if value is not saved.parts[name] and (name == "reply" or value != saved.parts[name]):
                changed[name, 0] = dump_reply(value) if name == "reply" and value else value
        responses = self._ledger.responses[saved.responses :]
        if responses:
            changed["responses", saved.responses] = dump_responses(responses)
        return changed

    def _has_news_of_request(self, record: CallRecord) -> bool:
        """It is new, it has been decided, or its call has ended without a decision."""
        if record.request is None or record.request.kind != "approval":
            return False
        is_withdrawn = record.has_outcome and record.verdict is None
        return is_withdrawn or self._verdicts.get(record.request.id, _IN_DOUBT) != record.verdict

    def _calls(self, records: list[CallRecord]) -> dict[str, list[Json]]:
        """The statements that store these calls, in order, each with its rows."""
        items, positions = self._ledger.items, defaultdict(list)
        for position in range(self._saved.items, len(items)):
            positions[str(items[position].get("call_id"))].append(position)
        rows: dict[str, list[Json]] = {_OUTCOME: [], _DOUBT: [], _FOR_OPERATORS: []}
        for record in records:
            # Some servers give all calls one id, and then the nearest items will do.
            row = self.row(record, positions[record.call.call_id][-4:])
            needs_marks = record.is_followed or record.awaits_answer
            row["marks"] = _mail.dump_marks(record) if needs_marks else None
            rows[_OUTCOME].append(row | {"status": _status(record), "late": int(not record.pauses)})
            if record.phase == "unknown" and record.intent:
                rows[_DOUBT].append(row | _intent_of(record))
            if record.error or record.operator:
                rows[_FOR_OPERATORS].append(
                    row | {"error": record.error, "operator": record.operator}
                )
        return rows

    def _gather(
        self, tidings: _Tidings, changes: list[Change], now: _Saved
    ) -> dict[Place, Awaited]:
        """Add what others must hear of. Returns the calls that they are now waiting for."""
        ledger = self._ledger
        awaited: dict[Place, Awaited] = {}
        for change in changes:
            record = change.record
            was_awaited = awaited.get(record.place) or self._awaited.get(record.place)
            is_plain = record.pauses and record.phase not in ("waiting", "unknown")
            if is_plain and not (was_awaited or change.is_news):
                continue  # Most calls are nobody else's concern.
            place = self._place(record)
            tidings.facts += _notices.facts_of_call(ledger, change, was_awaited)
            if change.move == "wait" or change.move == "doubt":
                awaited[record.place] = change.move
            if change.is_news:
                tidings.news.append((place, _mail.news_letter(place, record)))
            if record.is_followed:
                tidings.follows.append(place | {"marks": _mail.dump_marks(record)})
            elif record.phase == "settled" and (was_awaited == "doubt" or not record.pauses):
                tidings.unfollows.append(place)
        before, after = self._saved.final_state, now.final_state
        if after is not None and not ledger.parent:
            if before is None:
                tidings.facts.append(_notices.fact_of_ending(ledger))
            elif before != after:
                tidings.state = _mail.letter("state", changes_between(before, after))
        return awaited

    def _place(self, record: CallRecord) -> Json:
        return place_names(self._names, self._ledger, record)

    def row(self, record: CallRecord, positions: list[int]) -> Json:
        text = dump_call(record.call, self._ledger.items, positions)
        return self._place(record) | {"record": text}


def _awaited_as(ledger: Ledger, record: CallRecord) -> Awaited | None:
    """A call that is late though it pauses is one whose retry was cut off."""
    if record.phase == "unknown" or (record.pauses and record in ledger.late):
        return "doubt"
    return "wait" if record.request else None


def _status(record: CallRecord) -> str:
    if record.has_outcome:
        return record.call.status
    if record.awaits_answer:
        return "awaiting_answer"
    return "pending" if record.pauses else "awaiting_approval"


def _intent_of(record: CallRecord) -> Json:
    intent = record.intent
    assert intent is not None
    values = {"key": intent.idempotency_key, "idempotent": int(intent.idempotent)}
    return values | {"arguments": dump(intent.arguments), "ticket": intent.ticket}


def _parts(ledger: Ledger) -> dict[str, Any]:
    """What may be large, and so is written only when it has changed."""
    repeats = ledger.family.repeats
    unknown, untold = ((), ()) if ledger.parent else (repeats.unknown, repeats.untold)
    return {
        "reply": ledger.reply,
        "state": dump(ledger.state.kept) if ledger.state.kept else None,
        "unknown_writes": dump(sorted(unknown)) if unknown else None,
        "untold_writes": dump(sorted(untold)) if untold and not ledger.ending else None,
    }


def _last(rows: list[Json], otherwise: str | None) -> str | None:
    return rows[-1]["id"] if rows else otherwise
