"""One process's hold on one run: everything that it writes while it has the run."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

import anyio

from .._base.errors import RunError
from .._base.json import Json, canonical
from .._base.outcomes import outcome_unknown
from .._base.progress import Progress
from .._base.records import Call, Pending, Result
from .._round.check import Job
from ._queue import Queue
from ._records import CALL, PROGRESS, RESULT
from ._store import THIS_RUN, Sql

_CHANGED = "its arguments are no longer the ones that were put up for approval"


class Lease:
    def __init__(self, queue: Queue, user: str, run_id: str, approval_timeout: float) -> None:
        self.names = {"user": user, "run_id": run_id, "holder": uuid4().hex}
        self.progress = Progress(request={"model": None}, tools=[])
        self.stored: Result[Any] | None = None
        self.is_held = False
        self._queue = queue
        self._approval_timeout = approval_timeout
        self._unsaved: list[Job] = []
        self._earlier_calls: list[Any] = []
        self._earlier_approvals: list[Any] = []

    async def load(self, sql: Sql, progress: str) -> None:
        """Read what earlier attempts left of the response that was being answered."""
        self.progress = PROGRESS.validate_json(progress)
        values = {**self.names, "round": self.progress.rounds + 1}
        self._earlier_calls = await sql.run(
            "SELECT place, status, record, arguments, idempotency_key, idempotent "
            f"FROM async_tools_calls WHERE {THIS_RUN} AND round = :round",
            values,
        )
        self._earlier_approvals = await sql.run(
            "SELECT place, id, arguments, verdict "
            f"FROM async_tools_approvals WHERE {THIS_RUN} AND round = :round",
            values,
        )

    def restore(self, jobs: list[Job]) -> list[tuple[Job, Call]]:
        for place, approval_id, arguments, verdict in self._earlier_approvals:
            job = jobs[place]
            job.approval_id = approval_id
            job.verdict = json.loads(verdict or "null") if _has(job, arguments) else _CHANGED
        ended = {}
        for place, status, record, arguments, key, was_idempotent in self._earlier_calls:
            job = jobs[place]
            if status != "started":
                ended[job] = CALL.validate_json(record)
                continue
            job.is_retry, job.idempotency_key = True, key
            if not (
                was_idempotent and job.is_write and job.tool.idempotent and _has(job, arguments)
            ):
                job.refusal = outcome_unknown("Its process stopped midway.")
        self._earlier_calls, self._earlier_approvals = [], []
        self._unsaved = [job for job in jobs if job not in ended]
        return list(ended.items())

    async def save(self) -> None:
        async with self._transaction() as sql:
            await sql.run(
                f"UPDATE async_tools_runs SET progress = :progress WHERE {THIS_RUN}",
                {**self.names, "progress": PROGRESS.dump_json(self.progress).decode()},
            )

    async def ask(self, jobs: list[Job]) -> list[Pending]:
        pending, rows = [], []
        for job in jobs:
            job.approval_id = job.approval_id or uuid4().hex
            row = {**self._intent(job), "id": job.approval_id, "name": job.call.name}
            rows.append({**row, "wait": self._approval_timeout, "verdict": job.verdict})
            if job.verdict is None:
                pending.append(Pending(job.approval_id, job.call.name, job.snapshot or {}))
        async with self._transaction() as sql:
            await sql.run_each(
                "INSERT INTO async_tools_approvals "
                "(user_id, run_id, round, place, id, name, arguments, requested_at, expires_at) "
                "VALUES (:user, :run_id, :round, :place, :id, :name, :arguments, :now, "
                ":now + :wait) ON CONFLICT DO NOTHING",
                rows,
            )
            verdicts = {row["id"]: row["verdict"] for row in rows if row["verdict"] is not None}
            await self.decide(sql, verdicts, self.names["user"])
        return pending

    async def decide(self, sql: Sql, verdicts: dict[str, bool | str], by: str) -> None:
        """The first decision on a request stands."""
        await sql.run_each(
            "UPDATE async_tools_approvals SET verdict = :verdict, decided_by = :by, "
            f"decided_at = :now WHERE {THIS_RUN} AND id = :id AND verdict IS NULL",
            [
                {**self.names, "id": k, "verdict": json.dumps(v), "by": by}
                for k, v in verdicts.items()
            ],
        )

    async def begin_write(self, job: Job) -> None:
        values = {"key": job.idempotency_key, "idempotent": int(job.tool.idempotent)}
        async with self._transaction(must_be_current=True) as sql:
            await sql.run(
                "INSERT INTO async_tools_calls VALUES (:user, :run_id, :round, :place, 'started', "
                ":record, :arguments, :key, :idempotent, :now) ON CONFLICT DO NOTHING",
                {**self._intent(job), **self._record(job), **values},
            )

    async def end_write(self) -> None:
        async with self._transaction():
            pass  # every transaction stores the calls that have ended

    async def release(self, result: Result[Any], *, resumable: bool) -> None:
        self.is_held = False  # if the rest fails, the lease lapses by itself
        is_interrupted = resumable and result.status != "paused"
        values = {
            "status": "interrupted" if is_interrupted else result.status,
            "progress": PROGRESS.dump_json(self.progress).decode() if resumable else None,
            "result": None if is_interrupted else RESULT.dump_json(result).decode(),
        }
        async with self._transaction() as sql:
            await sql.run(
                "UPDATE async_tools_runs SET status = :status, progress = :progress, "
                f"result = :result, holder = NULL, lease_until = 0 WHERE {THIS_RUN}",
                {**self.names, **values},
            )

    @asynccontextmanager
    async def _transaction(self, *, must_be_current: bool = False) -> AsyncIterator[Sql]:
        """Locks the run, and refuses if another process has taken it over."""
        with anyio.CancelScope(shield=True):
            async with self._queue.transaction() as sql:
                ours = await sql.run(
                    f"UPDATE async_tools_runs SET updated_at = :now WHERE {THIS_RUN} "
                    "AND holder = :holder RETURNING lease_until > :now",
                    self.names,
                )
                if not ours or (must_be_current and not ours[0][0]):
                    message = "this process stalled past its lease on the run; resume the run"
                    raise RunError(message, code="lease_lost")
                ended = {job for job in self._unsaved if job.done and not job.is_abandoned}
                await sql.run_each(
                    "INSERT INTO async_tools_calls (user_id, run_id, round, place, status, record) "
                    "VALUES (:user, :run_id, :round, :place, :status, :record) "
                    "ON CONFLICT (user_id, run_id, round, place) "
                    "DO UPDATE SET status = excluded.status, record = excluded.record",
                    [self._record(job) for job in ended],
                )
                yield sql
            self._unsaved = [job for job in self._unsaved if job not in ended]

    def _place(self, job: Job) -> Json:
        return {**self.names, "round": job.call.round, "place": job.call.index}

    def _intent(self, job: Job) -> Json:
        return {**self._place(job), "arguments": json.dumps(job.snapshot)}

    def _record(self, job: Job) -> Json:
        record = CALL.dump_json(job.call).decode()
        return {**self._place(job), "status": job.call.status, "record": record}


def _has(job: Job, arguments: str) -> bool:
    """New code, or a default that is not constant, can validate the same text differently."""
    return canonical(job.snapshot) == canonical(json.loads(arguments))
