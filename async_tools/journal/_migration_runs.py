"""Bring the runs of older formats into today's tables. Format 1 kept each as one JSON text."""

from uuid import uuid4

from .._seams import CallRecord, Change, Ending, Ledger, calls_of
from .._types.json import Json
from .._types.records import Call
from .._types.reply import Reply
from . import _requests
from ._format import dump, dump_title, load
from ._reader import place_names, read
from ._store import THIS_CALL, THIS_RUN, Sql
from ._writer import Writer

_UNRECORDED = "unrecorded: it stopped under a release that kept no reason"
_CALL = (
    *("call_id", "name", "round", "index", "arguments"),
    *("status", "output", "started_at", "duration_ms"),
)


async def move_runs_of_format_1(sql: Sql) -> None:
    await sql.run(
        "INSERT INTO async_tools_requests SELECT user_id, run_id, '', round, place, id, name, 0, "
        "requested_at, expires_at, verdict, decided_by, decided_at, "
        "CASE WHEN verdict IS NOT NULL AND decided_by IS NULL THEN 'lapsed' END, arguments "
        "FROM async_tools_approvals",
        {},
    )
    names = {"user": "", "run_id": ""}
    while rows := await sql.run(
        "SELECT user_id, run_id, status, progress, result FROM async_tools_runs "
        "WHERE (user_id, run_id) > (:user, :run_id) ORDER BY user_id, run_id LIMIT 8",
        names,
    ):
        for user, run_id, status, progress, result in rows:
            names = {"user": user, "run_id": run_id, "path": ""}
            await _move(sql, names, status, load(progress), load(result))


async def list_unknown_sub_agents(sql: Sql) -> None:
    """Format 2 gave a sub-agent that ended unfinished no key, so no operator could find it."""
    for user, run_id in await sql.run(
        "SELECT DISTINCT user_id, run_id FROM async_tools_outcomes "
        "WHERE status = 'outcome_unknown' AND started_at IS NULL",
        {},
    ):
        names = {"user": user, "run_id": run_id}
        await sql.run_each(
            "UPDATE async_tools_outcomes SET started_at = coalesce(:started_at, :now), "
            f"idempotency_key = :key, idempotent = 0, arguments = :arguments WHERE {THIS_CALL}",
            [
                place_names(names, ledger, record)
                | {"started_at": record.call.started_at, "key": uuid4().hex}
                | {"arguments": dump(record.call.arguments)}
                for ledger, record in calls_of((await read(sql, names)).ledger)
                if record.phase == "unknown" and not record.intent
            ],
        )


async def _move(sql: Sql, names: Json, status: str, under_way: Json | None, result: Json) -> None:
    ledger = _unfinished(under_way) if under_way else _finished(result)
    ledger.keep_changes()
    ledger.family.repeats.unknown.update(under_way["unknown_writes"] if under_way else ())
    rows = await sql.run(
        "SELECT round, place, status, record, started_at, idempotency_key, idempotent, arguments "
        f"FROM async_tools_calls WHERE {THIS_RUN}",
        names,
    )
    calls = result["calls"][len(ledger.records) :] if status == "paused" else []
    calls += [load(row[3]) for row in rows if row[0] > ledger.rounds]
    ledger.changes = [Change(_record(call), None, False) for call in calls]
    await Writer(names, ledger).write(sql)
    await sql.run_each(
        "UPDATE async_tools_outcomes SET status = :status, started_at = :started_at, "
        "idempotency_key = :key, idempotent = :idempotent, arguments = :arguments "
        f"WHERE {THIS_RUN} AND path = '' AND round = :round AND place = :place",
        [
            names
            | {"round": round, "place": place, "status": state, "started_at": started_at}
            | {"key": key, "idempotent": idempotent}
            | {"arguments": arguments if state in ("started", "outcome_unknown") else None}
            for round, place, state, _, started_at, key, idempotent, arguments in rows
            if key
        ],
    )
    if ledger.ending:
        await _requests.withdraw(sql, "TRUE", [names])
    reason = _UNRECORDED if status == "interrupted" else None
    await sql.run_each(
        "UPDATE async_tools_runs SET created_at = updated_at, title = :title, reason = :reason, "
        f"progress = NULL, result = NULL WHERE {THIS_RUN}",
        [names | {"title": dump_title(ledger.items), "reason": reason}],
    )


def _unfinished(stored: Json) -> Ledger:
    request, names, reply = stored["request"], stored["tools"], stored["reply"]
    own, hosted = {}, []
    for schema in request.pop("tools", ()):
        if schema.get("type") == "function" and schema.get("name") in names:
            own[schema["name"]] = schema
        else:
            hosted.append(schema)
    return Ledger(
        run_id="",
        request=request | ({"tools": hosted} if hosted else {}),
        tools=own,
        records=list(map(_record, stored["calls"])),
        reply=reply and Reply(reply["items"], reply["id"], reply["usage"], reply["cut_short"]),
        **{name: stored[name] for name in ("items", "rounds", "response_id", "sent", "usage")},
    )


def _finished(result: Json) -> Ledger:
    records = list(map(_record, result["calls"]))
    return Ledger(
        run_id="",
        request={"model": None},
        tools={},
        records=records,
        rounds=max((each.call.round for each in records), default=0),
        ending=Ending(result["status"], result["reason"], result["text"], result["output"]),
        **{name: result[name] for name in ("items", "response_id", "usage")},
    )


def _record(stored: Json) -> CallRecord:
    call = Call(**{name: stored[name] for name in _CALL})
    return CallRecord(call, phase="checked" if call.status == "pending" else "settled")
