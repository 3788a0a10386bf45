"""Calls that wait for a value. Each is found by its ticket, and the first answer stands.

An answer is written to its call's row, whoever holds the run. If someone does, the run's row is
flagged, and the holder, who locks that row for every commit, fetches the answer with its next one.
"""

from .._seams import Answered, CallRecord, Ledger, calls_of
from .._types.json import Json
from ._format import dump, dump_answer, load_answer
from ._store import THIS_CALL, THIS_RUN, Sql

IS_WAITING = "status = 'awaiting_answer' AND answered_at IS NULL"
IS_OPEN = f"{IS_WAITING} AND expires_at > :now"
# A job takes its answer at any time from its start, until its outcome is known.
MAY_BE_ANSWERED = (
    "(status IN ('started', 'outcome_unknown') OR status = 'awaiting_answer' "
    "AND (waits_for = 'later' OR expires_at > :now OR answered_at IS NOT NULL))"
)


def wait_row(record: CallRecord, default_seconds: float) -> Json:
    request = record.request
    assert request is not None
    values = {"kind": request.kind, "ticket": request.id, "arguments": dump(request.arguments)}
    return values | {"seconds": record.timeout or default_seconds}


async def begin_waits(sql: Sql, rows: list[Json]) -> None:
    await sql.run_each(
        "UPDATE async_tools_outcomes SET waits_for = :kind, ticket = :ticket, arguments = "
        f":arguments, expires_at = :now + :seconds WHERE {THIS_CALL} AND waits_for IS NULL",
        rows,
    )


async def record(sql: Sql, names: Json, answers: dict[str, Answered | None], by: str) -> None:
    await sql.run_each(
        "UPDATE async_tools_outcomes SET answer = :answer, answered_at = :now, operator = :by "
        f"WHERE {THIS_RUN} AND ticket = :ticket AND answered_at IS NULL AND {MAY_BE_ANSWERED}",
        [
            names | {"ticket": ticket, "answer": dump_answer(answer), "by": by}
            for ticket, answer in answers.items()
            if answer
        ],
    )


async def fetch(sql: Sql, names: Json, root: Ledger) -> None:
    """Give a held run's calls the answers that have been recorded for them."""
    rows = await sql.run(
        f"SELECT ticket, answer FROM async_tools_outcomes WHERE {THIS_RUN} AND answer IS NOT NULL",
        names,
    )
    answers = dict(rows)
    for ledger, record in calls_of(root):
        if record.ticket in answers:
            ledger.answer(record, load_answer(answers[record.ticket]))
    await sql.run_each(f"UPDATE async_tools_runs SET has_answers = 0 WHERE {THIS_RUN}", [names])
