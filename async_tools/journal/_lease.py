"""One process's hold on one run: every commit that it makes while it has the run.

Each commit first locks the run's row. That shows whether the process still holds the run, and
whether anyone has asked to stop it, has answered one of its calls, or has sent its chat mail.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from .._seams import CallRecord, Halt, Ledger, Mail
from .._types.errors import RunError
from .._types.json import Json
from .._types.mask import mask_text
from . import _answers, _mail, _notices, _requests
from ._queue import Queue
from ._store import THIS_CHAT, THIS_RUN, JournalError, Sql
from ._writer import Writer

_LAST_MAIL = f"(SELECT mail FROM async_tools_chats WHERE {THIS_CHAT})"
_WORK_LEFT = "work_left: one of its calls has a decision or an answer that was not acted on"


class Lease:
    def __init__(self, queue: Queue, names: Json, ledger: Ledger, writer: Writer) -> None:
        """`names` has `user`, `run_id`, and the `holder` that the run's row now names."""
        self.ledger = ledger
        self.names = names
        self.is_held = False
        """A run that has nothing left to do is lent without being held, and nothing is stored."""
        self.is_anothers = False
        self.is_stopped = False
        self.on_stop: Callable[[], object] = lambda: None
        self.has_fresh_mail = False
        """The run has only just joined its chat, and read the mail as it did."""
        self._queue = queue
        self._writer = writer
        self._turn = asyncio.Lock()
        self._failure: JournalError | None = None
        self._stopped_by = ""
        self._retried_for: set[CallRecord] = set()

    def note_stop(self, by: str) -> None:
        self.is_stopped, self._stopped_by = True, by
        self.on_stop()

    async def commit(self) -> None:
        async with self._commit():
            pass

    async def begin_write(self, ledger: Ledger, record: CallRecord) -> None:
        async with self._commit(must_be_current=True) as sql:
            if not self.is_stopped:
                await self._writer.write_intent(sql, ledger, record)
        if self.is_stopped:
            raise Halt("cancelled")

    async def mail(self) -> list[Mail]:
        family = self.ledger.family
        if self.has_fresh_mail or family.chat is None:
            self.has_fresh_mail = False
            return []
        async with self._queue.transaction(write=False) as sql:
            family.repeats.in_chat = await _mail.marks(sql, self.names, family.chat)
            return await _mail.unheard(sql, self.names["user"], family.chat, self.ledger.heard)

    async def release(self) -> bool:
        if not self.is_held:
            return True
        self.is_held = False  # If the rest fails, the lease lapses by itself.
        async with self._commit() as sql:
            is_done = not (self.is_stopped or self._has_new_answers())
            if is_done:
                await let_go(sql, self.names, self.ledger)
        if self.is_stopped and not is_done:
            is_done = await self._carry_out_stop()
        self.is_held = not is_done
        return is_done

    async def _carry_out_stop(self) -> bool:
        """Cancel the run. Returns False, and keeps it, if a job's answer is still to be taken up.

        No write can begin by then, since all that waited has been withdrawn.
        """
        async with self._commit(cancel_by=self._stopped_by) as sql:
            if not self._has_new_answers():
                await let_go(sql, self.names, self.ledger)
                return True
            await sql.run_each(
                f"UPDATE async_tools_runs SET stop_by = NULL WHERE {THIS_RUN}", [self.names]
            )
        self.is_stopped = False
        return False

    def _has_new_answers(self) -> bool:
        """Each answer gets one more attempt, so one that cannot be taken up makes no loop."""
        if self.ledger.halt and self.ledger.halt.status != "paused":
            return False
        ledgers = self.ledger.family.ledgers
        answered = {record for each in ledgers for record in each.unsettled() if record.answer}
        is_any_new = not answered <= self._retried_for
        self._retried_for |= answered
        return is_any_new

    @asynccontextmanager
    async def _commit(
        self, *, must_be_current: bool = False, cancel_by: str | None = None
    ) -> AsyncIterator[Sql]:
        """Store all that is new, unless another process has taken the run over."""
        earlier_failure = self._failure
        with anyio.CancelScope(shield=True):
            async with self._turn:
                if self._failure is not earlier_failure:  # Or each would wait out the timeout.
                    raise JournalError(str(self._failure))
                try:
                    async with self._queue.transaction() as sql:
                        keeps_notices = await self._lock(sql, must_be_current)
                        if cancel_by:
                            await cancel(sql, self.names, self.ledger, cancel_by)
                        committed = await self._writer.write(sql, with_notices=keeps_notices)
                        yield sql
                except JournalError as error:
                    self._failure = error
                    raise
                committed()

    async def _lock(self, sql: Sql, must_be_current: bool) -> bool:
        """Returns whether the journal keeps notices, which costs least to find out here."""
        ledger = self.ledger
        chat = None if ledger.ending else ledger.family.chat  # The next turn hears what is left.
        await sql.lock(self.names["user"], shared=True)
        ours = await sql.run(
            f"UPDATE async_tools_runs SET updated_at = :now WHERE {THIS_RUN} AND holder = :holder "
            f"RETURNING held_until > :now, stop_by, has_answers, {_notices.ARE_KEPT}, "
            f"{_LAST_MAIL if chat else 0}",
            self.names | {"chat": chat},
        )
        if not ours or (must_be_current and not ours[0][0]):
            message = "this process stalled past its lease on the run; resume the run"
            raise RunError(message, code="lease_lost")
        [(_, stop_by, has_answers, keeps_notices, last_mail)] = ours
        if stop_by:
            self.note_stop(stop_by)
        if has_answers:
            await _answers.fetch(sql, self.names, ledger)
        if chat and last_mail > ledger.state_heard:
            await _mail.fetch_state(sql, self.names["user"], chat, ledger)
        return bool(keeps_notices)


async def cancel(sql: Sql, names: Json, ledger: Ledger, by: str) -> None:
    """End the run, and withdraw all that waits. The caller stores the ledger."""
    await _requests.withdraw_all(sql, names, by)
    ledger.cancel(f"cancelled by {by}")


async def let_go(sql: Sql, names: Json, ledger: Ledger) -> None:
    """Leave the run to whoever comes next, with the status that operators see."""
    halt = ledger.halt
    if halt and halt.status == "paused":
        status, reason = "paused", None
    elif not (ledger.ending and ledger.is_over):
        status, reason = "interrupted", _reason(halt or Halt("cancelled"))
    elif ledger.has_work:
        status, reason = "interrupted", _WORK_LEFT
    else:
        status, reason = ledger.ending.status, None
    await sql.run_each(
        "UPDATE async_tools_runs SET status = :status, reason = :reason, holder = NULL, "
        f"held_until = 0, stop_by = NULL, updated_at = :now WHERE {THIS_RUN}",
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
