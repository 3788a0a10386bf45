"""Load a run's ledger, with those of its sub-agents, from the journal's tables."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._seams import CallRecord, Checked, Edited, Halt, Ledger, State, new_intent
from .._types.calls import Place, read_call
from .._types.json import Json
from .._types.records import Pending, Result
from . import _items
from ._format import (
    load,
    load_answer,
    load_call,
    load_ledger,
    load_reply,
    load_responses,
    load_verdict,
)
from ._requests import IS_OVERDUE, LAPSED
from ._store import THIS_RUN, Sql, unknown_run

UNSETTLED = ("pending", "awaiting_approval", "started", "awaiting_answer")
"""The statuses of a stored call that has no outcome."""


def path_of(ledger: Ledger) -> str:
    """It is '' for the run itself, and '2.0/' for the sub-agent that answers call 0 of round 2."""
    return _path_through(ledger.path)


def _path_through(places: Iterable[Place]) -> str:
    return "".join(f"{round}.{index}/" for round, index in places)


def places_in(path: str) -> list[Place]:
    steps = (step.partition(".") for step in path.split("/")[:-1])
    return [(int(round), int(index)) for round, _, index in steps]


def place_names(names: Json, ledger: Ledger, record: CallRecord) -> Json:
    """The values that name a call's row."""
    return names | {"path": path_of(ledger), "round": record.call.round, "place": record.call.index}


class Tips(NamedTuple):
    """The last entries of the two lists that a ledger has in the tree of items."""

    last_item: str | None
    setup: str | None


class Stored(NamedTuple):
    ledger: Ledger
    tips: dict[Ledger, Tips]
    """For each ledger of the family."""


class History(NamedTuple):
    """A run without its calls, which is all that the next turn of its chat needs."""

    ledger: Ledger
    last_item: str | None


class _Outcome(NamedTuple):
    """A call's row."""

    path: str
    round: int
    place: int
    record: str
    status: str
    late: int
    marks: str | None
    started_at: float | None
    idempotency_key: str | None
    idempotent: int | None
    arguments: str | None
    ticket: str | None
    waits_for: str | None
    answer: str | None
    error: str | None
    operator: str | None
    is_overdue: bool | None


Records = dict[tuple[str, Place], tuple[Ledger, CallRecord]]
"""Every call of a run, by its ledger's path and its own place."""


async def read(sql: Sql, names: Json, after: Stored | None = None) -> Stored:
    """`names` has `user` and `run_id`. Raises `unknown_run`.

    If the run's history goes on from that of `after`, only the rest of it is read.
    """
    ledgers: dict[str, Ledger] = {}
    tips: dict[Ledger, Tips] = {}
    known = (after.tips[after.ledger].last_item, after.ledger.items) if after else None
    for path, last_item, setup, body, chat in await sql.run(
        f"SELECT path, last_item, setup, body, (SELECT chat_id FROM async_tools_runs WHERE "
        f"{THIS_RUN}) FROM async_tools_progress WHERE {THIS_RUN}",
        names,
    ):
        *_, tools, request = await _items.read(sql, setup)
        items = await _items.read(sql, last_item, known)
        ledgers[path] = load_ledger(body, names["run_id"], request, tools, items)
        ledgers[path].family.chat = chat
        tips[ledgers[path]] = Tips(last_item, setup)
    if "" not in ledgers:
        raise unknown_run(names["run_id"])
    await _read_parts(sql, names, ledgers)
    rows = await sql.run(
        f"SELECT {', '.join(_Outcome._fields[:-1])}, expires_at <= :now "
        f"FROM async_tools_outcomes WHERE {THIS_RUN} ORDER BY round, place",
        names,
    )
    outcomes = [_Outcome(*row) for row in rows]
    records = _make_records(ledgers, outcomes)
    _join_family(ledgers, records)
    await _read_requests(sql, names, records)
    for row in outcomes:
        _restore(*records[row.path, (row.round, row.place)], row)
    return Stored(ledgers[""], tips)


async def read_history(sql: Sql, names: Json, *, with_items: bool = True) -> History:
    own = f"{THIS_RUN} AND path = ''"
    rows = await sql.run(
        f"SELECT last_item, body, (SELECT body FROM async_tools_parts WHERE {own} "
        f"AND name = 'state') FROM async_tools_progress WHERE {own}",
        names,
    )
    if not rows:
        raise unknown_run(names["run_id"])
    [(last_item, body, state)] = rows
    items = await _items.read(sql, last_item) if with_items else []
    ledger = load_ledger(body, names["run_id"], {}, {}, items)
    ledger.state = State(load(state))
    return History(ledger, last_item)


def as_it_stands(ledger: Ledger, status: str) -> Result[Any]:
    """The result of a run that was loaded only to be read. `status` is that of its row."""
    ledger.settle_lapsed()
    if status in ("running", "interrupted", "paused"):
        ledger.halt = Halt(status)
    return ledger.result()


async def _read_parts(sql: Sql, names: Json, ledgers: dict[str, Ledger]) -> None:
    for path, name, place, body in await sql.run(
        f"SELECT path, name, place, body FROM async_tools_parts WHERE {THIS_RUN} ORDER BY place",
        names,
    ):
        ledger = ledgers[path]
        if name == "responses":
            ledger.responses[place:] = load_responses(body)
        elif name == "reply":
            ledger.reply = load_reply(body)
        elif name == "state":
            ledger.state = State(load(body))
        elif name == "unknown_writes":
            ledgers[""].family.repeats.unknown.update(load(body))
        elif name == "untold_writes":
            ledgers[""].family.repeats.untold.update(load(body))


def _make_records(ledgers: dict[str, Ledger], outcomes: list[_Outcome]) -> Records:
    """A call of the open round has no row until something has happened to it."""
    records: Records = {}
    for row in outcomes:
        ledger = ledgers[row.path]
        record = CallRecord(load_call(row.record, row.round, row.place, ledger.items))
        records[row.path, record.place] = ledger, record
        if row.round <= ledger.rounds:
            ledger.records.append(record)
    for path, ledger in ledgers.items():
        for index, item in enumerate(ledger.reply.calls() if ledger.reply else ()):
            key = path, (ledger.round, index)
            if key not in records:
                records[key] = ledger, CallRecord(read_call(item, *key[1], sys.maxsize)[0])
            ledger.open.append(records[key][1])
    return records


def _join_family(ledgers: dict[str, Ledger], records: Records) -> None:
    ledgers[""].keep_changes()
    for path in sorted(ledgers, key=places_in)[1:]:
        *above, place = places_in(path)
        outer, record = records[_path_through(above), place]
        outer.delegate(record, ledgers[path], can_write=True)
        record.phase = "begun"


async def _read_requests(sql: Sql, names: Json, records: Records) -> None:
    for path, round, index, id, name, arguments, verdict, closed, is_overdue in await sql.run(
        f"SELECT path, round, place, id, name, arguments, verdict, closed, {IS_OVERDUE} "
        f"FROM async_tools_requests WHERE {THIS_RUN}",
        names,
    ):
        _, record = records[path, (round, index)]
        record.phase, record.request = "waiting", Pending(id, name, load(arguments))
        record.has_lapsed = bool(is_overdue) or closed == "lapsed"
        record.verdict = LAPSED if is_overdue else load_verdict(verdict)


def _restore(ledger: Ledger, record: CallRecord, row: _Outcome) -> None:
    """Put a call back in the phase that its row describes."""
    record.pauses, record.marks = not row.late, tuple(load(row.marks) or ())
    record.error, record.operator = row.error, row.operator
    arguments = record.call.arguments if row.arguments is None else load(row.arguments)
    if row.started_at is not None:
        ledger.note_write()
    if row.idempotency_key:
        fresh = new_intent(arguments, idempotent=bool(row.idempotent))
        ticket = row.ticket or fresh.ticket  # Older formats had none.
        record.intent = fresh._replace(idempotency_key=row.idempotency_key, ticket=ticket)
        record.checked = Checked(snapshot=arguments)
        record.call.kind = record.call.kind or "write"  # Format 1 kept no kinds.
        if isinstance(record.verdict, Edited):
            ledger.edit(record, record.verdict.fields, record.checked)
    if row.waits_for and row.ticket:
        record.request = Pending(row.ticket, record.call.name, arguments, row.waits_for)

    if row.status == "started":
        record.phase, record.in_doubt = "begun", True
        record.call.status, record.call.output = "pending", ""
    elif row.status == "awaiting_answer":
        record.phase, record.in_doubt = "waiting", record.intent is not None
        record.has_lapsed = bool(row.is_overdue)
    elif row.status not in UNSETTLED:
        record.phase = "unknown" if row.status == "outcome_unknown" else "settled"
    is_being_retried = row.status == "started" and row.round <= ledger.rounds
    if not record.has_outcome and (row.late or is_being_retried):
        ledger.add_late(record, record.marks)
    ledger.answer(record, load_answer(row.answer))
