"""Requests for approval. The first verdict stands, and an overdue request counts as refused."""

from datetime import UTC, datetime
from typing import Any

from .._seams import CallRecord, Edited, Verdict
from .._types.json import Json
from .._types.stored import WITHDRAWN
from ._format import dump, dump_verdict, load, load_verdict
from ._records import Approval
from ._store import THIS_RUN, Sql, time_of

LAPSED = "the request for approval was left undecided for too long"
_YEAR_9999 = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # A `datetime` goes little further.

IS_OPEN = "verdict IS NULL AND expires_at > :now"
IS_OVERDUE = "verdict IS NULL AND expires_at <= :now"
APPROVAL = (
    "id, user_id, run_id, name, arguments, requested_at, expires_at, verdict, decided_by, "
    f"decided_at, closed, {IS_OVERDUE}"
)
"""The columns that `approval_of` takes."""


# A yes stays on record, as withdrawn, if its write never began.
_WITHDRAW_UNUSED = (
    f"UPDATE async_tools_requests AS r SET closed = 'withdrawn' WHERE {THIS_RUN} "
    "AND (verdict = 'true' OR substr(verdict, 1, 1) = '{') AND NOT EXISTS ("
    f"SELECT 1 FROM async_tools_outcomes WHERE {THIS_RUN} AND path = r.path AND round = r.round "
    "AND place = r.place AND status NOT IN ('pending', 'awaiting_approval'))"
)


async def record(sql: Sql, names: Json, records: list[CallRecord], wait: float) -> None:
    """Store these calls' requests and verdicts. One that has ended undecided is withdrawn."""
    rows, verdicts, ended = [], {}, []
    for each in records:
        assert each.request is not None
        row = {**names, "id": each.request.id, "name": each.request.name, "wait": wait}
        row |= {"round": each.call.round, "place": each.call.index, "late": int(not each.pauses)}
        rows.append(row | {"arguments": dump(each.request.arguments)})
        if each.verdict is not None:
            verdicts[each.request.id] = each.verdict
        elif each.has_outcome:
            ended.append(row)
    await sql.run_each(
        "INSERT INTO async_tools_requests (user_id, run_id, path, round, place, id, name, late, "
        "arguments, requested_at, expires_at) VALUES (:user, :run_id, :path, :round, :place, :id, "
        ":name, :late, :arguments, :now, :now + :wait) ON CONFLICT DO NOTHING",
        rows,
    )
    await decide(sql, names, verdicts, names["user"])
    await withdraw(sql, "id = :id", ended)


async def withdraw_all(sql: Sql, names: Json, by: str | None, *, late_too: bool = True) -> None:
    """Withdraw a run's open requests, and each yes whose write has not begun."""
    which = "TRUE" if late_too else "late = 0"
    await withdraw(sql, which, [names], by)
    await sql.run_each(f"{_WITHDRAW_UNUSED} AND {which}", [names])


async def decide(sql: Sql, names: Json, verdicts: dict[str, Verdict], by: str) -> None:
    await sql.run_each(
        "UPDATE async_tools_requests SET verdict = :verdict, decided_by = :by, decided_at = :now "
        f"WHERE id = :id AND {THIS_RUN} AND verdict IS NULL",
        [{**names, "id": id, "verdict": dump_verdict(v), "by": by} for id, v in verdicts.items()],
    )


async def lapse(sql: Sql, names: Json) -> None:
    await sql.run_each(
        "UPDATE async_tools_requests SET verdict = :verdict, decided_at = expires_at, "
        f"closed = 'lapsed' WHERE {THIS_RUN} AND {IS_OVERDUE}",
        [{**names, "verdict": dump(LAPSED)}],
    )


async def withdraw(sql: Sql, which: str, values: list[Json], by: str | None = None) -> None:
    await sql.run_each(
        "UPDATE async_tools_requests SET verdict = :verdict, decided_by = :by, decided_at = :now, "
        f"closed = 'withdrawn' WHERE {THIS_RUN} AND {IS_OPEN} AND ({which})",
        [{**each, "verdict": dump(WITHDRAWN), "by": by} for each in values],
    )


def approval_of(row: Any) -> Approval:
    id, user, run_id, name, arguments, asked_at, due, stored, by, decided_at, closed, overdue = row
    verdict = load_verdict(stored)
    if overdue:
        verdict, decided_at, closed = LAPSED, due, "lapsed"
    edit = verdict if isinstance(verdict, Edited) else None
    return Approval(
        id=id,
        user=user,
        run_id=run_id,
        name=name,
        arguments=load(arguments),
        requested_at=time_of(asked_at),
        approved=None if verdict is None else verdict is True or edit is not None,
        reason=verdict if isinstance(verdict, str) else None,
        by=by,
        decided_at=None if decided_at is None else time_of(decided_at),
        changes=edit.fields if edit else None,
        edited=edit.arguments if edit else None,
        withdrawn=closed == "withdrawn" or verdict == WITHDRAWN,
        lapsed=closed == "lapsed",
        expires_at=expiry_of(due),
    )


def expiry_of(seconds: float) -> datetime | None:
    return time_of(seconds) if seconds < _YEAR_9999 else None
