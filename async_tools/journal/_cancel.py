"""End a run that nobody is running, without its tools or its model."""

from dataclasses import replace
from typing import Any

from .._engine.lease import Edited
from .._engine.progress import Ending
from .._types.calls import place_of
from .._types.json import Json
from .._types.outcomes import failure, outcome_unknown, telling_of_edit
from .._types.records import Call, Result
from . import _requests
from ._lease import let_go
from ._leases import lock_run, read_run
from ._reader import Stored
from ._store import THIS_RUN, Busy, Sql
from ._writer import Writer

# A yes stays on record, as withdrawn, if its write never began.
_WITHDRAW_UNUSED = (
    f"UPDATE async_tools_requests AS r SET closed = 'withdrawn' WHERE {THIS_RUN} "
    "AND (verdict = 'true' OR substr(verdict, 1, 1) = '{') AND NOT EXISTS ("
    f"SELECT 1 FROM async_tools_outcomes WHERE {THIS_RUN} AND path = r.path AND round = r.round "
    "AND place = r.place AND status NOT IN ('pending', 'awaiting_approval'))"
)


async def cancel(sql: Sql, names: Json, by: str) -> Result[Any]:
    await sql.lock(names["user"], shared=True)
    _, seconds_left = await lock_run(sql, names)
    if seconds_left > 0:
        raise Busy(names["run_id"], seconds_left)
    await _requests.lapse(sql, names)
    stored = await read_run(sql, names)
    progress, writer = stored.progress, Writer.after(stored)
    await _requests.withdraw(sql, "TRUE", [names], by)
    await sql.run_each(_WITHDRAW_UNUSED, [names])
    ending = progress.ending or Ending("cancelled", f"cancelled by {by}", progress.text())
    if progress.reply and not progress.ending:
        # The model has not yet been told of a write that waits in this response.
        calls = [_ended(stored, call) for call in stored.open_calls()]
        progress.advance(progress.reply.answered(calls))
    for waiting in progress.waiting:
        progress.amend(call := _ended(stored, progress.call_at(waiting.place)))
        writer.noted.append(call)
    progress.ending = ending
    await writer.write(sql)
    await let_go(sql, names, ending.status)
    return stored.result(ending.status)


def _ended(stored: Stored, call: Call) -> Call:
    if call.status not in ("pending", "awaiting_approval"):
        return call
    earlier, place = stored.earlier, place_of(call)
    verdict = earlier.asked[place].verdict if place in earlier.asked else None
    if place in earlier.begun or place in earlier.delegated:
        outcome = outcome_unknown("The run was cancelled after it had begun.")
        if isinstance(verdict, Edited):
            call = replace(call, arguments=call.arguments | verdict.fields)
            outcome = telling_of_edit(outcome, verdict.fields)
    elif verdict == _requests.LAPSED and call.status == "awaiting_approval":
        outcome = _requests.LAPSED_OUTCOME
    else:
        outcome = failure("cancelled", "Not run: the run was cancelled.")
    return replace(call, status=outcome.status, output=outcome.output)
