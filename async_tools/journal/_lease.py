"""One process's hold on one run: everything that it writes while it has the run."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

import anyio

from .._base.calls import place_of
from .._base.errors import RunError
from .._base.json import Json
from .._base.lease import Asked, Earlier, Intent, Verdict
from .._base.progress import Progress
from .._base.records import Call, Result
from ._format import dump_call, dump_progress, dump_result, load_call, load_progress
from ._queue import Queue
from ._store import THIS_RUN, Sql


class Lease:
    def __init__(self, queue: Queue, user: str, run_id: str, approval_timeout: float) -> None:
        self.names = {"user": user, "run_id": run_id, "holder": uuid4().hex}
        self.progress = Progress(request={"model": None}, tools={})
        self.stored: Result[Any] | None = None
        self.is_held = False
        self._queue = queue
        self._approval_timeout = approval_timeout
        self.earlier = Earlier()
        self._unsaved: list[Call] = []
        self._asking: list[Asked] = []

    async def load(self, sql: Sql, progress: str) -> None:
        """Read what earlier attempts left of the response that was being answered."""
        self.progress = load_progress(progress)
        round = self.progress.rounds + 1
        values = {**self.names, "round": round}
        for index, status, record, arguments, key, idempotent in await sql.run(
            "SELECT place, status, record, arguments, idempotency_key, idempotent "
            f"FROM async_tools_calls WHERE {THIS_RUN} AND round = :round",
            values,
        ):
            if status == "started":
                self.earlier.begun[round, index] = Intent(json.loads(arguments), key, idempotent)
            else:
                self.earlier.ended[round, index] = load_call(record)
        for index, id, name, arguments, verdict in await sql.run(
            "SELECT place, id, name, arguments, verdict "
            f"FROM async_tools_approvals WHERE {THIS_RUN} AND round = :round",
            values,
        ):
            shown = json.loads(arguments), json.loads(verdict or "null")
            self.earlier.asked[round, index] = Asked(id, (round, index), name, *shown)

    def note(self, call: Call) -> None:
        self._unsaved.append(call)

    async def save(self) -> None:
        async with self._transaction() as sql:
            await sql.run(
                f"UPDATE async_tools_runs SET progress = :progress WHERE {THIS_RUN}",
                {**self.names, "progress": dump_progress(self.progress)},
            )

    def ask(self, request: Asked) -> None:
        self._asking.append(request)

    async def inner(self, call: Call, progress: Progress) -> "Lease":
        raise RunError("format 1 cannot store a sub-agent that writes", code="journal")

    async def _ask(self, sql: Sql) -> None:
        requests, self._asking = self._asking, []
        rows = [
            {
                **self._place(each.place),
                **each._asdict(),
                "place": each.place[1],
                "arguments": json.dumps(each.arguments),
                "wait": self._approval_timeout,
            }
            for each in requests
        ]
        if rows:
            await sql.run_each(
                "INSERT INTO async_tools_approvals "
                "(user_id, run_id, round, place, id, name, arguments, requested_at, expires_at) "
                "VALUES (:user, :run_id, :round, :place, :id, :name, :arguments, :now, "
                ":now + :wait) ON CONFLICT DO NOTHING",
                rows,
            )
            verdicts = {row["id"]: row["verdict"] for row in rows if row["verdict"] is not None}
            await self.decide(sql, verdicts, self.names["user"])

    async def decide(self, sql: Sql, verdicts: dict[str, Verdict], by: str) -> None:
        """The first decision on a request stands."""
        await sql.run_each(
            "UPDATE async_tools_approvals SET verdict = :verdict, decided_by = :by, "
            f"decided_at = :now WHERE {THIS_RUN} AND id = :id AND verdict IS NULL",
            [
                {**self.names, "id": k, "verdict": json.dumps(v), "by": by}
                for k, v in verdicts.items()
            ],
        )

    async def begin_write(self, call: Call, intent: Intent) -> None:
        values = {
            "arguments": json.dumps(intent.arguments),
            "key": intent.idempotency_key,
            "idempotent": int(intent.idempotent),
        }
        async with self._transaction(must_be_current=True) as sql:
            await sql.run(
                "INSERT INTO async_tools_calls VALUES (:user, :run_id, :round, :place, 'started', "
                ":record, :arguments, :key, :idempotent, :now) ON CONFLICT DO NOTHING",
                {**self._record(call), **values},
            )

    async def release(self, result: Result[Any], *, resumable: bool) -> None:
        self.is_held = False  # if the rest fails, the lease lapses by itself
        is_interrupted = resumable and result.status != "paused"
        values = {
            "status": "interrupted" if is_interrupted else result.status,
            "progress": dump_progress(self.progress) if resumable else None,
            "result": None if is_interrupted else dump_result(result),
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
                ended = list(self._unsaved)
                await sql.run_each(
                    "INSERT INTO async_tools_calls (user_id, run_id, round, place, status, record) "
                    "VALUES (:user, :run_id, :round, :place, :status, :record) "
                    "ON CONFLICT (user_id, run_id, round, place) "
                    "DO UPDATE SET status = excluded.status, record = excluded.record",
                    [self._record(call) for call in ended],
                )
                await self._ask(sql)
                yield sql
            stored = set(map(id, ended))
            self._unsaved = [call for call in self._unsaved if id(call) not in stored]

    def _place(self, place: tuple[int, int]) -> Json:
        return {**self.names, "round": place[0], "place": place[1]}

    def _record(self, call: Call) -> Json:
        return {**self._place(place_of(call)), "status": call.status, "record": dump_call(call)}
