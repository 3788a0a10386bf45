"""Load a run's ledger, with those of its sub-agents, from the journal's tables."""

import sys
from typing import Any, NamedTuple

from .._seams import CallRecord, Checked, Edited, Intent, Ledger, State
from .._types.calls import Place, read_call
from .._types.json import Json
from .._types.records import Pending
from . import _items
from ._format import load, load_call, load_ledger, load_reply, load_responses, load_verdict
from ._requests import IS_OVERDUE, LAPSED
from ._store import THIS_RUN, Sql, unknown_run


def path_of(ledger: Ledger) -> str:
    """It is '' for the run itself, and '2.0/' for the sub-agent that answers call 0 of round 2."""
    return "".join(f"{round}.{index}/" for round, index in ledger.path)


def places_in(path: str) -> list[Place]:
    steps = (step.partition(".") for step in path.split("/")[:-1])
    return [(int(round), int(index)) for round, _, index in steps]


class Tips(NamedTuple):
    """The last entries of the two lists that a ledger has in the tree of items."""

    last_item: str | None
    setup: str | None


class Stored(NamedTuple):
    ledger: Ledger
    tips: dict[Ledger, Tips]
    """For each ledger of the family."""


Records = dict[tuple[str, Place], tuple[Ledger, CallRecord]]
"""Every call of a run, by its ledger's path and its own place."""


async def read(sql: Sql, names: Json) -> Stored:
    """`names` has `user` and `run_id`. Raises `unknown_run`."""
    ledgers: dict[str, Ledger] = {}
    tips: dict[Ledger, Tips] = {}
    for path, last_item, setup, body in await sql.run(
        f"SELECT path, last_item, setup, body FROM async_tools_progress WHERE {THIS_RUN}", names
    ):
        *_, tools, request = await _items.read(sql, setup)
        items = await _items.read(sql, last_item)
        ledgers[path] = load_ledger(body, names["run_id"], request, tools, items)
        tips[ledgers[path]] = Tips(last_item, setup)
    if "" not in ledgers:
        raise unknown_run(names["run_id"])
    await _read_parts(sql, names, ledgers)
    rows = await sql.run(
        "SELECT path, round, place, record, status, marks, started_at, idempotency_key, "
        f"idempotent, arguments FROM async_tools_outcomes WHERE {THIS_RUN} ORDER BY round, place",
        names,
    )
    records = _make_records(ledgers, rows)
    _join_family(ledgers, records)
    await _read_requests(sql, names, records)
    for path, round, index, _, *columns in rows:
        _restore_phase(*records[path, (round, index)], *columns)
    return Stored(ledgers[""], tips)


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
            ledgers[""].family.unknown_writes.update(load(body))


def _make_records(ledgers: dict[str, Ledger], rows: list[Any]) -> Records:
    """A call of the open round has no row until something has happened to it."""
    records: Records = {}
    for path, round, index, text, *_ in rows:
        ledger = ledgers[path]
        record = CallRecord(load_call(text, round, index, ledger.items))
        records[path, record.place] = ledger, record
        if round <= ledger.rounds:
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
        outer, record = records["".join(f"{round}.{index}/" for round, index in above), place]
        outer.delegate(record, ledgers[path], can_write=True)
        record.phase = "begun"


async def _read_requests(sql: Sql, names: Json, records: Records) -> None:
    for path, round, index, id, name, late, arguments, verdict, closed, is_overdue in await sql.run(
        f"SELECT path, round, place, id, name, late, arguments, verdict, closed, {IS_OVERDUE} "
        f"FROM async_tools_requests WHERE {THIS_RUN}",
        names,
    ):
        _, record = records[path, (round, index)]
        record.phase, record.request = "waiting", Pending(id, name, load(arguments))
        record.pauses, record.has_lapsed = not late, bool(is_overdue) or closed == "lapsed"
        record.verdict = LAPSED if is_overdue else load_verdict(verdict)


def _restore_phase(
    ledger: Ledger,
    record: CallRecord,
    status: str,
    marks: str | None,
    started_at: float | None,
    key: str | None,
    idempotent: int | None,
    arguments: str | None,
) -> None:
    if started_at is not None:
        ledger.note_write()
    if key and arguments:
        record.intent = Intent(load(arguments), key, bool(idempotent))
        record.checked = Checked(snapshot=record.intent.arguments)
    if status == "started":
        record.phase, record.in_doubt = "begun", True
        record.call.status, record.call.output = "pending", ""
        if isinstance(record.verdict, Edited):
            ledger.edit(record, record.verdict.fields, record.checked)
    elif status not in ("pending", "awaiting_approval"):
        record.phase = "unknown" if status == "outcome_unknown" else "settled"
    if marks:
        ledger.hold(record, tuple(load(marks)))
