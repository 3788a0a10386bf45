"""What waits in a journal, across its runs: for a decision, an answer, a resume or an operator."""

from .._types.json import Json
from .._types.records import Pending
from . import _answers, _requests
from ._format import load
from ._reader import places_in
from ._records import Approval, InterruptedRun, PausedRun, UnknownOutcome, WaitingCall
from ._store import ITS_RUN, Sql, time_of

_REASONS = {
    "running": "process_lost: its process died, or stalled past its lease",
    "paused": "lapsed: what it waited for did not come in time",
}
_CALL = "user_id, run_id, late, path, round, place"
# Every call that waits, whatever for. The name of its tool is in the `record` of its outcome.
_OPEN = (
    f"SELECT {_CALL}, id, 'approval' AS kind, arguments, name, NULL AS record "
    f"FROM async_tools_requests WHERE {_requests.IS_OPEN} {{only}} UNION ALL "
    f"SELECT {_CALL}, ticket, waits_for, arguments, NULL, record "
    f"FROM async_tools_outcomes WHERE {_answers.IS_OPEN} {{only}}"
)


async def paused(sql: Sql, values: Json) -> list[PausedRun]:
    rows = await sql.run(
        f"SELECT updated_at, {_CALL}, id, kind, arguments, name, record "
        f"FROM ({_OPEN.format(only=_only(values))}) AS w JOIN async_tools_runs "
        "USING (user_id, run_id) WHERE status = 'paused' OR late = 1",
        values,
    )
    rows.sort(key=lambda row: (*row[:4], [*places_in(row[4]), (row[5], row[6])]))
    runs: dict[tuple[str, str], PausedRun] = {}
    for at, user, run_id, *_, id, kind, arguments, name, record in rows:
        run = runs.setdefault((user, run_id), PausedRun(user, run_id, [], time_of(at)))
        run.pending.append(Pending(id, name or load(record)["name"], load(arguments), kind))
    return list(runs.values())


async def interrupted(sql: Sql, values: Json) -> list[InterruptedRun]:
    holds_it_up = f"AND {ITS_RUN} AND late = 0"
    rows = await sql.run(
        "SELECT user_id, run_id, updated_at, status, reason FROM async_tools_runs AS r "
        f"WHERE held_until <= :now {_only(values)} AND (status IN ('running', 'interrupted') "
        f"OR status = 'paused' AND NOT EXISTS ({_OPEN.format(only=holds_it_up)})) "
        "ORDER BY updated_at",
        values,
    )
    return [
        InterruptedRun(user, run_id, time_of(at), reason or _REASONS[status])
        for user, run_id, at, status, reason in rows
    ]


async def unknown_outcomes(sql: Sql, values: Json) -> list[UnknownOutcome]:
    columns = "SELECT user_id, run_id, record, arguments, idempotency_key, started_at"
    rows = await sql.run(
        f"{columns} FROM async_tools_outcomes AS o JOIN async_tools_runs USING (user_id, run_id) "
        "WHERE o.status IN ('started', 'outcome_unknown') AND started_at IS NOT NULL "
        f"AND (o.status <> 'started' OR held_until <= :now) {_only(values)} UNION ALL "
        f"{columns} FROM async_tools_outcomes WHERE {_answers.IS_WAITING} AND waits_for = 'later' "
        f"AND expires_at <= :now {_only(values)} ORDER BY started_at",
        values,
    )
    return [
        UnknownOutcome(user, run_id, load(record)["name"], load(arguments), key, time_of(at))
        for user, run_id, record, arguments, key, at in rows
    ]


async def approvals(sql: Sql, values: Json) -> list[Approval]:
    rows = await sql.run(
        f"SELECT {_requests.APPROVAL} FROM async_tools_requests WHERE TRUE {_only(values)} "
        "ORDER BY requested_at, round, place",
        values,
    )
    return [_requests.approval_of(row) for row in rows]


async def waiting_call(sql: Sql, values: Json) -> list[WaitingCall]:
    """The call that can be decided or answered with the `id`, if there is one."""
    rows = await sql.run(
        "SELECT user_id, run_id, chat_id, kind, arguments, name, record FROM ("
        "SELECT user_id, run_id, 'approval' AS kind, arguments, name, NULL AS record "
        f"FROM async_tools_requests WHERE id = :id AND {_requests.IS_OPEN} UNION ALL "
        "SELECT user_id, run_id, coalesce(waits_for, 'later'), arguments, NULL, record "
        f"FROM async_tools_outcomes WHERE ticket = :id AND {_answers.MAY_BE_ANSWERED}"
        ") AS w JOIN async_tools_runs USING (user_id, run_id)",
        values,
    )
    return [
        WaitingCall(
            *(values["id"], name or load(record)["name"], load(arguments), kind),
            user=user,
            run_id=run_id,
            chat=chat,
        )
        for user, run_id, chat, kind, arguments, name, record in rows
    ]


async def owners(sql: Sql, values: Json) -> list[tuple[str, str]]:
    """The user and the run that have the `id` as a request, a ticket or an idempotency key."""
    return await sql.run(
        "SELECT user_id, run_id FROM async_tools_requests WHERE id = :id UNION ALL "
        "SELECT user_id, run_id FROM async_tools_outcomes WHERE ticket = :id UNION ALL "
        "SELECT user_id, run_id FROM async_tools_outcomes WHERE idempotency_key = :id",
        values,
    )


async def users(sql: Sql, values: Json) -> list[str]:
    """Who has a run with the `run_id`. No index serves this, so it is for operators alone."""
    rows = await sql.run("SELECT user_id FROM async_tools_runs WHERE run_id = :run_id", values)
    return sorted(user for (user,) in rows)


def _only(values: Json) -> str:
    of_user = "" if values.get("user") is None else "AND user_id = :user "
    return of_user if values.get("run_id") is None else f"{of_user}AND run_id = :run_id"
