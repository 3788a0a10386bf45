"""A journal as the application sees it, whichever database holds it."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import anyio

from .._base.json import Json
from .._base.lease import Verdict
from .._base.limits import require_positive
from .._base.progress import Progress
from .._base.records import Result
from ._format import load_call, load_progress, load_result
from ._lease import Lease
from ._leases import Leases, is_name, unknown_run
from ._queue import Queue
from ._records import Approval, InterruptedRun, PausedRun, UnknownOutcome
from ._store import THIS_RUN, Store

DAY = 86_400.0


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
        if not (is_name(run_id) and is_name(user)):
            raise unknown_run(run_id)
        names = {"user": user, "run_id": run_id}
        rows = await self._read(
            f"SELECT progress, result, lease_until > :now FROM async_tools_runs WHERE {THIS_RUN}",
            names,
        )
        if not rows:
            raise unknown_run(run_id)
        [(stored_progress, result, is_busy)] = rows
        if result is not None:
            return load_result(result)
        progress = load_progress(stored_progress)
        records = await self._read(
            f"SELECT record FROM async_tools_calls WHERE {THIS_RUN} AND round = :round "
            "ORDER BY place",
            {**names, "round": progress.rounds + 1},
        )
        return Result(
            status="running" if is_busy else "interrupted",
            items=progress.items,
            calls=[*progress.calls, *(load_call(record) for (record,) in records)],
            usage=progress.usage,
            run_id=run_id,
            response_id=progress.response_id,
        )

    async def paused(self, *, user: str | None = None) -> list[PausedRun]:
        """The runs that wait for a decision, oldest first."""
        rows = await self._read(
            "SELECT user_id, run_id, result, updated_at FROM async_tools_runs "
            f"WHERE status = 'paused' {_only(user=user)} ORDER BY updated_at",
            {"user": user},
        )
        return [
            PausedRun(owner, run_id, load_result(result).pending, _time(at))
            for owner, run_id, result, at in rows
        ]

    async def interrupted(self, *, user: str | None = None) -> list[InterruptedRun]:
        """The runs that stopped midway and wait to be resumed, oldest first."""
        rows = await self._read(
            "SELECT user_id, run_id, updated_at FROM async_tools_runs "
            f"WHERE result IS NULL AND lease_until <= :now {_only(user=user)} ORDER BY updated_at",
            {"user": user},
        )
        return [InterruptedRun(owner, run_id, _time(at)) for owner, run_id, at in rows]

    async def unknown_outcomes(self, *, user: str | None = None) -> list[UnknownOutcome]:
        """The writes that someone has to check, those of dead processes too, oldest first."""
        rows = await self._read(
            "SELECT user_id, run_id, record, arguments, idempotency_key, started_at "
            "FROM async_tools_calls AS c JOIN async_tools_runs USING (user_id, run_id) "
            "WHERE c.status IN ('started', 'outcome_unknown') "
            f"AND (c.status <> 'started' OR lease_until <= :now) {_only(user=user)} "
            "ORDER BY started_at",
            {"user": user},
        )
        return [
            UnknownOutcome(
                owner, run_id, json.loads(record)["name"], json.loads(arguments), key, _time(at)
            )
            for owner, run_id, record, arguments, key, at in rows
        ]

    async def approvals(
        self, *, user: str | None = None, run_id: str | None = None
    ) -> list[Approval]:
        """Who decided what, and when, oldest request first."""
        rows = await self._read(
            "SELECT id, user_id, run_id, name, arguments, requested_at, verdict, decided_by, "
            f"decided_at FROM async_tools_approvals WHERE TRUE {_only(user=user, run_id=run_id)} "
            "ORDER BY requested_at, round, place",
            {"user": user, "run_id": run_id},
        )
        return [_approval(row) for row in rows]

    async def prune(self, older_than: float | timedelta, *, unresolved: bool = False) -> int:
        """Delete runs untouched for that many seconds, with their approvals. Returns how many.

        Runs that are paused, interrupted or have an unknown outcome go only with `unresolved`.
        """
        age = older_than.total_seconds() if isinstance(older_than, timedelta) else float(older_than)
        if not age >= 0:
            raise ValueError(f"older_than cannot be {older_than!r}: give an age of 0 or more")
        is_resolved = (
            "progress IS NULL AND NOT EXISTS (SELECT 1 FROM async_tools_calls AS c "
            "WHERE c.user_id = async_tools_runs.user_id AND c.run_id = async_tools_runs.run_id "
            "AND c.status IN ('started', 'outcome_unknown'))"
        )
        async with self._queue.transaction() as sql:
            deleted = await sql.run(
                "DELETE FROM async_tools_runs WHERE updated_at <= :now - :age "
                f"AND lease_until <= :now AND {'TRUE' if unresolved else is_resolved} RETURNING 1",
                {"age": age},
            )
        await self._queue.store.reclaim()
        return len(deleted)

    async def _read(self, statement: str, values: Json) -> list[Any]:
        async with self._queue.transaction(write=False) as sql:
            return await sql.run(statement, values)

    async def _undecided(self, user: str | None, run_id: str, ids: Any) -> list[Any]:
        raise ValueError("format 1 cannot store an edit")

    async def _start(self, user: str | None, run_id: str, progress: Progress) -> Lease:
        return await self._leases.start(user, run_id, progress)

    async def _resume(
        self, user: str | None, run_id: str, decisions: dict[str, Verdict], by: str | None
    ) -> Lease:
        return await self._leases.resume(user, run_id, decisions, by)


def _only(user: str | None, run_id: str | None = None) -> str:
    of_user = "" if user is None else "AND user_id = :user "
    return of_user if run_id is None else f"{of_user}AND run_id = :run_id"


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _approval(row: Any) -> Approval:
    approval_id, user, run_id, name, arguments, requested_at, stored_verdict, by, decided_at = row
    verdict = json.loads(stored_verdict or "null")
    return Approval(
        id=approval_id,
        user=user,
        run_id=run_id,
        name=name,
        arguments=json.loads(arguments),
        requested_at=_time(requested_at),
        approved=None if verdict is None else verdict is True,
        reason=verdict if isinstance(verdict, str) else None,
        by=by,
        decided_at=None if decided_at is None else _time(decided_at),
    )
