"""Store what is new in a run's ledger, and in those of its sub-agents.

Every row has a fixed key, so what is written next is right whether or not a commit in doubt landed.
All that a write stores is read from the ledger before the first await, since the run's other tasks
go on meanwhile. What has been stored is noted only once the transaction has committed.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .._seams import CallRecord, Ledger
from .._types.errors import RunError
from .._types.json import Json
from . import _items, _requests
from ._format import dump, dump_call, dump_ledger, dump_reply, dump_responses
from ._reader import Tips, path_of
from ._store import THIS_RUN, Sql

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
_CALL = "async_tools_outcomes AS o (user_id, run_id, path, round, place, status, record"
_SAME_CALL = "ON CONFLICT (user_id, run_id, path, round, place) DO UPDATE"
# An intent's arguments are kept for as long as someone may have to check the write. An intent
# whose commit was in doubt may have landed, so only an outcome can take its place.
_OUTCOME = (
    f"INSERT INTO {_CALL}, marks) "
    f"VALUES (:user, :run_id, :path, :round, :place, :status, :record, :marks) {_SAME_CALL} "
    "SET status = :status, record = excluded.record, marks = excluded.marks, "
    "arguments = CASE WHEN :status = 'outcome_unknown' THEN o.arguments END "
    "WHERE o.status <> 'started' OR :status NOT IN ('pending', 'awaiting_approval')"
)
_INTENT = (
    f"INSERT INTO {_CALL}, started_at, idempotency_key, idempotent, arguments) "
    "VALUES (:user, :run_id, :path, :round, :place, 'started', :record, :now, :key, :idempotent, "
    f":arguments) {_SAME_CALL} SET status = 'started', started_at = excluded.started_at, "
    "idempotency_key = :key, idempotent = :idempotent, arguments = excluded.arguments, "
    "record = excluded.record WHERE o.status <> 'started'"
)
_IN_DOUBT = object()

Committed = Callable[[], None]
"""To be called once the transaction has committed."""


class Writer:
    """Stores a whole family of ledgers."""

    def __init__(self, names: Json, ledger: Ledger, tips: dict[Ledger, Tips] | None = None) -> None:
        """`tips` are given for a run that was read from the journal."""
        self._names = names
        self._family = ledger.family
        self._writers = {each: _LedgerWriter(names, each, at) for each, at in (tips or {}).items()}

    async def write(self, sql: Sql, approval_timeout: float = 0) -> Committed:
        afterwards = []
        for ledger in list(self._family.ledgers):
            if ledger not in self._writers:
                self._writers[ledger] = _LedgerWriter(self._names, ledger, None)
            if not self._writers[ledger].is_finished:
                afterwards.append(await self._writers[ledger].write(sql, approval_timeout))

        def committed() -> None:
            for note in afterwards:
                note()

        return committed

    async def write_intent(self, sql: Sql, ledger: Ledger, record: CallRecord) -> None:
        intent = record.intent
        assert intent is not None
        values = {"key": intent.idempotency_key, "idempotent": int(intent.idempotent)}
        row = self._writers[ledger].row(record, [])
        await sql.run_each(_INTENT, [row | values | {"arguments": dump(intent.arguments)}])


class _Saved(NamedTuple):
    """How much of a ledger is in the journal."""

    parts: Json
    tips: Tips = Tips(None, None)
    items: int = 0
    records: int = 0
    responses: int = 0
    setup: list[Json] | None = None
    row: Json | None = None
    has_ended: bool = False


class _LedgerWriter:
    def __init__(self, names: Json, ledger: Ledger, tips: Tips | None) -> None:
        self._names = names | {"path": path_of(ledger)}
        self._ledger = ledger
        self._saved = self._whole(tips) if tips else _Saved(dict.fromkeys(_parts(ledger)))
        self._verdicts = {
            record.request.id: record.verdict
            for record in (*ledger.late, *ledger.open)
            if record.request and tips
        }
        """The requests that are stored, each with the verdict that is."""

    @property
    def is_finished(self) -> bool:
        """A sub-agent that has ended need not be looked at in every commit of its caller."""
        return bool(self._ledger.caller) and self._saved.has_ended and not self._ledger.changes

    async def write(self, sql: Sql, approval_timeout: float) -> Committed:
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
        changes = ledger.changes or []
        change_count = len(changes)
        records = {each.place: each for each in (*changes, *ledger.records[saved.records :])}
        outcomes = self._outcomes(list(records.values()))
        requests = [each for each in changes if self._has_news_of_request(each)]
        self._saved = saved._replace(
            parts={k: _IN_DOUBT if (k, 0) in parts else v for k, v in saved.parts.items()}, row=None
        )

        is_first = saved.tips.setup is None
        entries = await _items.unstored(sql, [setups, items]) if is_first else setups + items
        await _items.append(sql, entries)
        await sql.run_each(_PROGRESS, [] if row == saved.row else [names | row])
        rows = [names | {"name": k, "place": n, "body": body} for (k, n), body in parts.items()]
        await sql.run_each(_PART, [each for each in rows if each["body"]])
        await sql.run_each(_NO_PART, [each for each in rows if not each["body"]])
        await sql.run_each(_OUTCOME, outcomes)
        await _requests.record(sql, names, requests, approval_timeout)

        def committed() -> None:
            self._saved = now._replace(row=row)
            self._verdicts |= {each.request.id: each.verdict for each in requests if each.request}
            del changes[:change_count]

        return committed

    def _whole(self, tips: Tips) -> _Saved:
        ledger = self._ledger
        counts = len(ledger.items), len(ledger.records), len(ledger.responses)
        setup = [ledger.tools, ledger.request]
        return _Saved(_parts(ledger), tips, *counts, setup, has_ended=ledger.ending is not None)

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
        if record.request is None:
            return False
        is_withdrawn = record.has_outcome and record.verdict is None
        return is_withdrawn or self._verdicts.get(record.request.id, _IN_DOUBT) != record.verdict

    def _outcomes(self, records: list[CallRecord]) -> list[Json]:
        items, positions = self._ledger.items, defaultdict(list)
        for position in range(self._saved.items, len(items)) if records else ():
            positions[str(items[position].get("call_id"))].append(position)
        rows = []
        for record in records:
            is_late = not (record.pauses or record.has_outcome)
            status = record.call.status if record.has_outcome else "pending"
            # Some servers give all calls one id, and then the nearest items will do.
            row = self.row(record, positions[record.call.call_id][-4:])
            row["status"] = "awaiting_approval" if is_late else status
            row["marks"] = dump(record.marks) if is_late else None
            rows.append(row)
        return rows

    def row(self, record: CallRecord, positions: list[int]) -> Json:
        text = dump_call(record.call, self._ledger.items, positions)
        return self._names | {
            "round": record.call.round,
            "place": record.call.index,
            "record": text,
        }


def _parts(ledger: Ledger) -> dict[str, Any]:
    """What may be large, and so is written only when it has changed."""
    unknown_writes = None if ledger.caller else ledger.family.unknown_writes
    return {
        "reply": ledger.reply,
        "state": dump(ledger.state.kept) if ledger.state.kept else None,
        "unknown_writes": dump(sorted(unknown_writes)) if unknown_writes else None,
    }


def _last(rows: list[Json], otherwise: str | None) -> str | None:
    return rows[-1]["id"] if rows else otherwise
