"""One process's hold on one run: everything that it writes while it has the run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from typing import Any
from uuid import uuid4

import anyio

from .._engine.lease import Asked, Earlier, Intent
from .._engine.progress import Progress
from .._types.calls import place_of
from .._types.errors import RunError
from .._types.mask import mask_text
from .._types.records import Call, Result
from . import _requests
from ._queue import Queue
from ._reader import Stored, path_to, read
from ._store import THIS_RUN, JournalError, Sql
from ._writer import Writer


class Hold:
    """What a run's lease shares with those of its sub-agents: the row, and every commit."""

    def __init__(self, queue: Queue, user: str, run_id: str, approval_timeout: float) -> None:
        self.names = {"user": user, "run_id": run_id, "path": "", "holder": uuid4().hex}
        self.is_held = False
        self.queue = queue
        self.writers: dict[str, Writer] = {}
        self._approval_timeout = approval_timeout
        self._turn = asyncio.Lock()
        self._failure: JournalError | None = None

    @asynccontextmanager
    async def commit(self, *, must_be_current: bool = False) -> AsyncIterator[Sql]:
        """Stores all that is new, unless another process has taken the run over."""
        earlier_failure = self._failure
        with anyio.CancelScope(shield=True):
            async with self._turn:
                if self._failure is not earlier_failure:  # or each would wait out the timeout
                    raise JournalError(str(self._failure))
                try:
                    async with self.queue.transaction() as sql:
                        await self._lock(sql, must_be_current)
                        writers, wait = list(self.writers.values()), self._approval_timeout
                        afterwards = [await each.write(sql, wait) for each in writers]
                        yield sql
                except JournalError as error:
                    self._failure = error
                    raise
                for committed in afterwards:
                    committed()

    async def _lock(self, sql: Sql, must_be_current: bool) -> None:
        await sql.lock(self.names["user"], shared=True)
        ours = await sql.run(
            f"UPDATE async_tools_runs SET updated_at = :now WHERE {THIS_RUN} "
            "AND holder = :holder RETURNING lease_until > :now",
            self.names,
        )
        if not ours or (must_be_current and not ours[0][0]):
            message = "this process stalled past its lease on the run; resume the run"
            raise RunError(message, code="lease_lost")


class Lease:
    def __init__(self, hold: Hold, writer: Writer, stored: Stored | None = None) -> None:
        self.progress = progress = writer.progress
        self.earlier = stored.earlier if stored else Earlier()
        self.stored: Result[Any] | None = None
        self._hold, self._writer, self._path = hold, writer, writer.names["path"]
        if stored and progress.ending and not progress.waiting:
            self.stored = stored.result(progress.ending.status)
        else:
            hold.writers[self._path] = writer

    def note(self, call: Call) -> None:
        self._writer.noted.append(call)

    def ask(self, request: Asked) -> None:
        self._writer.asked.append(request)
        if request.verdict is None:
            self._writer.undecided.add(request.place)

    async def save(self) -> None:
        async with self._hold.commit():
            pass

    async def begin_write(self, call: Call, intent: Intent) -> None:
        async with self._hold.commit(must_be_current=True) as sql:
            await self._writer.write_intent(sql, call, intent)

    async def inner(self, call: Call, progress: Progress) -> "Lease":
        names = self._writer.names | {"path": path_to(self._path, place_of(call))}
        self._writer.undecided.add(place_of(call))
        with anyio.CancelScope(shield=True):
            async with self._hold.queue.transaction(write=False) as sql:
                stored = await read(sql, names)
        writer = Writer.after(stored) if stored else Writer(names, progress)
        return Lease(self._hold, writer, stored)

    async def release(
        self, result: Result[Any], *, resumable: bool, error: RunError | None
    ) -> None:
        if result.status == "paused":  # so that the stored result has the calls that are open
            # Copies: if this commit fails they are abandoned, which no later commit may store.
            self._writer.noted += map(copy, result.calls[len(self.progress.calls) :])
        if self._path:
            await self.save()
            del self._hold.writers[self._path]
            return
        self._hold.is_held = False  # if the rest fails, the lease lapses by itself
        status, reason = result.status, None
        if resumable and status != "paused":
            status, reason = "interrupted", _reason(result, error)
        async with self._hold.commit() as sql:
            await let_go(sql, self._hold.names, status, reason)
            if not resumable:
                await _requests.withdraw(sql, "late = 0", [self._hold.names])


def _reason(result: Result[Any], error: RunError | None) -> str:
    why = mask_text(result.reason or "the task that ran it was cancelled")
    if error is None:
        return f"{result.status}: {why}"
    servers_code = getattr(error.__cause__, "code", None) if error.code == "api" else None
    if servers_code and str(servers_code) not in why:
        why += f" ({mask_text(str(servers_code), 64)})"
    return f"{error.code}: {why}"


async def let_go(sql: Sql, names: dict[str, str], status: str, reason: str | None = None) -> None:
    await sql.run_each(
        "UPDATE async_tools_runs SET status = :status, reason = :reason, holder = NULL, "
        f"lease_until = 0, updated_at = :now WHERE {THIS_RUN}",
        [{**names, "status": status, "reason": reason}],
    )
