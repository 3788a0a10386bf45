"""One process's hold on one run: every commit that it makes while it has the run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from .._seams import CallRecord, Halt, Ledger
from .._types.errors import RunError
from .._types.json import Json
from .._types.mask import mask_text
from ._queue import Queue
from ._store import THIS_RUN, JournalError, Sql
from ._writer import Writer


class Lease:
    def __init__(
        self, queue: Queue, names: Json, ledger: Ledger, writer: Writer, approval_timeout: float
    ) -> None:
        """`names` has `user`, `run_id`, and the `holder` that the run's row now names."""
        self.ledger = ledger
        self.names = names
        self.is_held = False
        """A run that has nothing left to do is lent without being held, and nothing is stored."""
        self._queue = queue
        self._writer = writer
        self._approval_timeout = approval_timeout
        self._turn = asyncio.Lock()
        self._failure: JournalError | None = None

    async def commit(self) -> None:
        async with self._commit():
            pass

    async def begin_write(self, ledger: Ledger, record: CallRecord) -> None:
        async with self._commit(must_be_current=True) as sql:
            await self._writer.write_intent(sql, ledger, record)

    async def release(self) -> None:
        if self.is_held:
            self.is_held = False  # If the rest fails, the lease lapses by itself.
            async with self._commit() as sql:
                await let_go(sql, self.names, self.ledger)

    @asynccontextmanager
    async def _commit(self, *, must_be_current: bool = False) -> AsyncIterator[Sql]:
        """Store all that is new, unless another process has taken the run over."""
        earlier_failure = self._failure
        with anyio.CancelScope(shield=True):
            async with self._turn:
                if self._failure is not earlier_failure:  # Or each would wait out the timeout.
                    raise JournalError(str(self._failure))
                try:
                    async with self._queue.transaction() as sql:
                        await self._lock(sql, must_be_current)
                        committed = await self._writer.write(sql, self._approval_timeout)
                        yield sql
                except JournalError as error:
                    self._failure = error
                    raise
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


async def let_go(sql: Sql, names: Json, ledger: Ledger) -> None:
    """Leave the run to whoever comes next, with the status that operators see."""
    halt, ending = ledger.halt, ledger.ending
    if halt and halt.status == "paused":
        status, reason = "paused", None
    elif ending and (halt is None or (halt.error and halt.error.code == "aborted")):
        status, reason = ending.status, None
    else:
        status, reason = "interrupted", _reason(halt or Halt("cancelled"))
    await sql.run_each(
        "UPDATE async_tools_runs SET status = :status, reason = :reason, holder = NULL, "
        f"lease_until = 0, updated_at = :now WHERE {THIS_RUN}",
        [{**names, "status": status, "reason": reason}],
    )


def _reason(halt: Halt) -> str:
    why = mask_text(halt.reason or "the task that ran it was cancelled")
    if halt.error is None:
        return f"{halt.status}: {why}"
    servers_code = getattr(halt.error.__cause__, "code", None) if halt.error.code == "api" else None
    if servers_code and str(servers_code) not in why:
        why += f" ({mask_text(str(servers_code), 64)})"
    return f"{halt.error.code}: {why}"
