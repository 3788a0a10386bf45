"""A journal as the application sees it, whichever database holds it."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

import anyio

from .._seams import Halt, Ledger, Revise, Verdict
from .._types.json import Json
from .._types.limits import require_positive
from .._types.records import Pending, Result
from .._types.tasks import in_own_task
from ._format import load
from ._lease import Lease
from ._leases import Leases, cancel, is_name, require_name
from ._prune import prune
from ._queue import Queue
from ._reader import places_in, read
from ._records import Approval, InterruptedRun, PausedRun, UnknownOutcome
from ._requests import APPROVAL, IS_OPEN, approval_of, time_of
from ._store import THIS_RUN, Store, unknown_run

DAY = 86_400.0
STATUS = "CASE WHEN status = 'running' AND lease_until <= :now THEN 'interrupted' ELSE status END"

_REASONS = {
    "running": "process_lost: its process died, or stalled past its lease",
    "paused": "lapsed: its requests for approval were left undecided for too long",
}


class BaseJournal:
    def __init__(self, store: Store, lease: float, approval_timeout: float) -> None:
        require_positive("lease", lease)
        require_positive("approval_timeout", approval_timeout)
        self._queue = Queue(store)
        self._leases = Leases(self._queue, float(lease), float(approval_timeout))

    async def __aenter__(self) -> Self:
        await self._queue.open()
        # Not in a task group, so that another task may close the journal, as lifespans do.
        self._renewing = asyncio.create_task(self._leases.renew_for_ever())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._renewing.cancel()
        with anyio.CancelScope(shield=True):
            try:
                await asyncio.wait([self._renewing])
            finally:
                await self._queue.store.close()

    async def result(self, run_id: str, *, user: str) -> Result[Any]:
        """A run as it stands. One under way is `running`, and one to resume is `interrupted`."""
        names = _names(user, run_id)
        async with self._queue.transaction(write=False) as sql:
            ledger, _ = await read(sql, names)
            [(status,)] = await sql.run(
                f"SELECT {STATUS} FROM async_tools_runs WHERE {THIS_RUN}", names
            )
        ledger.settle_lapsed()
        if status in ("running", "interrupted", "paused"):
            ledger.halt = Halt(status)
        return ledger.result()

    async def cancel(self, run_id: str, *, user: str, by: str | None = None) -> Result[Any]:
        """End a paused or interrupted run for good, and withdraw every write that waits."""
        names, by = _names(user, run_id), user if by is None else require_name("by", by)

        async def work() -> Result[Any]:
            with anyio.CancelScope(shield=True):
                async with self._queue.transaction() as sql:
                    ledger = await cancel(sql, names, by)
            return ledger.result()

        return await in_own_task(work)

    async def paused(self, *, user: str | None = None) -> list[PausedRun]:
        """The runs that wait for a decision, or have a write that does, oldest first."""
        rows = await self._read(
            "SELECT updated_at, user_id, run_id, late, path, round, place, id, name, arguments "
            "FROM async_tools_requests JOIN async_tools_runs USING (user_id, run_id) "
            f"WHERE {IS_OPEN} AND (status = 'paused' OR late = 1) {_only(user=user)}",
            {"user": user},
        )
        rows.sort(key=lambda row: (*row[:4], [*places_in(row[4]), (row[5], row[6])]))
        runs: dict[tuple[str, str], PausedRun] = {}
        for at, owner, run_id, *_, id, name, arguments in rows:
            run = runs.setdefault((owner, run_id), PausedRun(owner, run_id, [], time_of(at)))
            run.pending.append(Pending(id, name, load(arguments)))
        return list(runs.values())

    async def interrupted(self, *, user: str | None = None) -> list[InterruptedRun]:
        """The runs that wait for no decision, only to be resumed or cancelled, oldest first."""
        rows = await self._read(
            "SELECT user_id, run_id, updated_at, status, reason FROM async_tools_runs AS r "
            f"WHERE lease_until <= :now {_only(user=user)} AND (status IN ('running', "
            "'interrupted') OR status = 'paused' AND NOT EXISTS (SELECT 1 FROM "
            "async_tools_requests WHERE user_id = r.user_id AND run_id = r.run_id AND late = 0 "
            f"AND {IS_OPEN})) ORDER BY updated_at",
            {"user": user},
        )
        return [
            InterruptedRun(owner, run_id, time_of(at), reason or _REASONS[status])
            for owner, run_id, at, status, reason in rows
        ]

    async def unknown_outcomes(self, *, user: str | None = None) -> list[UnknownOutcome]:
        """The writes that someone has to check, those of dead processes too, oldest first."""
        rows = await self._read(
            "SELECT user_id, run_id, record, arguments, idempotency_key, started_at "
            "FROM async_tools_outcomes AS o JOIN async_tools_runs USING (user_id, run_id) "
            "WHERE o.status IN ('started', 'outcome_unknown') AND started_at IS NOT NULL "
            f"AND (o.status <> 'started' OR lease_until <= :now) {_only(user=user)} "
            "ORDER BY started_at",
            {"user": user},
        )
        return [
            UnknownOutcome(owner, run_id, load(record)["name"], load(arguments), key, time_of(at))
            for owner, run_id, record, arguments, key, at in rows
        ]

    async def approvals(
        self, *, user: str | None = None, run_id: str | None = None
    ) -> list[Approval]:
        """Who decided what, and when, oldest request first."""
        rows = await self._read(
            f"SELECT {APPROVAL} FROM async_tools_requests "
            f"WHERE TRUE {_only(user=user, run_id=run_id)} ORDER BY requested_at, round, place",
            {"user": user, "run_id": run_id},
        )
        return [approval_of(row) for row in rows]

    async def prune(self, older_than: float | timedelta, *, unresolved: bool = False) -> int:
        """Delete runs untouched for that many seconds, with their approvals. Returns how many.

        Runs that are paused or interrupted, or have a write that waits or whose outcome is
        unknown, go only with `unresolved`.
        """
        return await prune(self._queue, _seconds(older_than), unresolved)

    async def _read(self, statement: str, values: Json) -> list[Any]:
        if any(isinstance(each, str) and not each.isprintable() for each in values.values()):
            return []  # no stored name is like that, and PostgreSQL would refuse some
        async with self._queue.transaction(write=False) as sql:
            return await sql.run(statement, values)

    async def _start(self, user: str | None, ledger: Ledger, revise: Revise) -> Lease:
        return await self._leases.start(user, ledger, revise)

    async def _resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        by: str | None,
        revise: Revise,
    ) -> Lease:
        return await self._leases.resume(user, run_id, verdicts, by, revise)

    async def _load(self, user: str | None, run_id: str) -> Ledger:
        names = _names(user, run_id)
        async with self._queue.transaction(write=False) as sql:
            return (await read(sql, names)).ledger


def _seconds(age: float | timedelta) -> float:
    with suppress(TypeError, ValueError):
        if (seconds := age.total_seconds() if isinstance(age, timedelta) else float(age)) >= 0:
            return seconds
    raise ValueError(f"older_than cannot be {age!r}: give seconds or a timedelta, 0 or more")


def _names(user: str | None, run_id: str) -> Json:
    if not (is_name(run_id) and is_name(user)):
        raise unknown_run(run_id)
    return {"user": user, "run_id": run_id}


def _only(user: str | None, run_id: str | None = None) -> str:
    of_user = "" if user is None else "AND user_id = :user "
    return of_user if run_id is None else f"{of_user}AND run_id = :run_id"
