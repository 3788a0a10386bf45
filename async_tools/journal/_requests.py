"""Requests for approval. The first verdict stands, and a request that is overdue has had its."""

from datetime import UTC, datetime
from typing import Any

from .._engine.lease import Asked, Edited, Verdict
from .._types.json import Json
from .._types.outcomes import failure
from ._format import dump, dump_verdict, load, load_verdict
from ._records import Approval
from ._store import THIS_RUN, Sql

LAPSED = "the request for approval was left undecided for too long"
LAPSED_OUTCOME = failure("denied", f"This call was declined: {LAPSED}")
WITHDRAWN = "the request for approval was withdrawn"
_YEAR_9999 = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # A `datetime` goes little further.

IS_OPEN = "verdict IS NULL AND expires_at > :now"
IS_OVERDUE = "verdict IS NULL AND expires_at <= :now"
APPROVAL = (
    "id, user_id, run_id, name, arguments, requested_at, expires_at, verdict, decided_by, "
    f"decided_at, closed, {IS_OVERDUE}"
)
"""The columns that `approval_of` takes."""


async def record(sql: Sql, names: Json, asked: list[tuple[Asked, bool]], wait: float) -> None:
    """Each with whether it is late: its run goes on without it."""
    await sql.run_each(
        "INSERT INTO async_tools_requests (user_id, run_id, path, round, place, id, name, late, "
        "arguments, requested_at, expires_at) VALUES (:user, :run_id, :path, :round, :place, :id, "
        ":name, :late, :arguments, :now, :now + :wait) ON CONFLICT DO NOTHING",
        [
            {**names, "round": each.place[0], "place": each.place[1], "wait": wait}
            | {"id": each.id, "name": each.name, "arguments": dump(each.arguments)}
            | {"late": int(is_late)}
            for each, is_late in asked
        ],
    )
    verdicts = {each.id: each.verdict for each, _ in asked if each.verdict is not None}
    await decide(sql, names, verdicts, names["user"])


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
        withdrawn=closed == "withdrawn",
        lapsed=closed == "lapsed",
        expires_at=time_of(due) if due < _YEAR_9999 else None,
    )


def time_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
