"""Who may take a run, and what may be done to one that nobody holds.

A run is held until a time, which its holder keeps moving on. Whoever finds that time past may take
the run, and the old holder's next commit then fails. All of it is decided under the lock of the
run's row, by the database's clock.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakSet

import anyio

from .._seams import Answered, Halt, Ledger, Revise, Turn, Verdict
from .._types.errors import Busy, RunError, Unfinished
from .._types.json import Json, clip
from .._types.names import is_name, require_name
from . import _answers, _requests, _turns
from ._format import dump_title, hash_input
from ._lease import Lease, cancel, let_go
from ._queue import Queue
from ._reader import Tips, read, read_history
from ._store import THIS_RUN, Sql, unknown_run
from ._writer import Writer


class _Row(NamedTuple):
    """A run's row, locked."""

    input_hash: str
    seconds_left: float
    status: str
    stop_by: str | None

    def require_free(self, run_id: str) -> None:
        if self.seconds_left > 0:
            raise Busy(f"run {run_id!r}", self.seconds_left)


class Leases:
    def __init__(
        self, queue: Queue, seconds: float, approval_timeout: float, on_notice: Callable[[], None]
    ) -> None:
        self.seconds = seconds
        self._queue = queue
        self._approval_timeout = approval_timeout
        self._on_notice = on_notice
        self._lent: WeakSet[Lease] = WeakSet()

    def held(self) -> list[Lease]:
        return [each for each in self._lent if each.is_held]

    # ---- Taking a run

    async def start(
        self, user: str | None, ledger: Ledger, revise: Revise, turn: Turn | None
    ) -> Lease:
        names = _new_holder(user, require_name("run_id", ledger.run_id))
        is_alone, tidied = False, set[str]()
        with anyio.CancelScope(shield=True):  # A run that is taken must reach its release.
            while True:
                try:
                    async with self._queue.transaction() as sql:
                        await sql.lock(names["user"], shared=not is_alone)
                        new = await self._begin(sql, names, ledger, turn, is_alone, tidied)
                        lease = new or await self._repeat(sql, names, ledger, turn, revise)
                    break
                except _turns.NeedsUsersLock:
                    is_alone = True
                except _turns.NeedsTidying as untidy:
                    await self._tidy(names["user"], untidy, may_end=not (turn and turn.after))
                    tidied |= untidy.lapsed
        self._lent.add(lease)
        return lease

    async def _begin(
        self,
        sql: Sql,
        names: Json,
        ledger: Ledger,
        turn: Turn | None,
        is_alone: bool,
        tidied: set[str],
    ) -> Lease | None:
        """Store a new run. Returns None if there is one with its id."""
        values = {"hash": hash_input(_identity(ledger, turn)), "title": dump_title(ledger.items)}
        if not await sql.run(
            "INSERT INTO async_tools_runs (user_id, run_id, input_hash, status, holder, "
            "held_until, updated_at, created_at, title) VALUES (:user, :run_id, :hash, 'running', "
            ":holder, :now + :lease, :now, :now, :title) ON CONFLICT DO NOTHING RETURNING 1",
            names | values | {"lease": self.seconds},
        ):
            return None
        before = None
        if turn:
            before = await _turns.join(sql, names, ledger, turn, is_alone=is_alone, tidied=tidied)
        ledger.keep_changes()
        writer = self._writer(names, ledger)
        if before and ledger.items[: ledger.start] == before.ledger.items:
            writer.begin_after(before.last_item, len(before.ledger.items))
        lease = await self._lend(sql, names, ledger, writer)
        lease.has_fresh_mail = True
        return lease

    async def _repeat(
        self, sql: Sql, names: Json, ledger: Ledger, turn: Turn | None, revise: Revise
    ) -> Lease:
        row = await _lock_run(sql, names)
        is_same = row.input_hash == hash_input(_identity(ledger, turn))
        if not is_same and turn and turn.identity:  # Format 1 knew a run by its whole history.
            after = turn.after and await read_history(sql, names | {"run_id": turn.after})
            is_same = row.input_hash == hash_input(
                (after.ledger.items if after else []) + ledger.items
            )
        if not is_same:
            why = "was begun with other input: each turn needs its own run_id"
            raise RunError(f"run {names['run_id']!r} {why}", code="input_mismatch")
        row.require_free(names["run_id"])
        await _requests.lapse(sql, names)
        return await self._take_over(sql, names, row, revise)

    async def resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        answers: dict[str, Answered | None],
        by: str | None,
        revise: Revise,
    ) -> Lease:
        names = _new_holder(user, run_id)
        by = names["user"] if by is None else require_name("by", by)
        if not is_name(run_id):
            raise unknown_run(run_id)
        with anyio.CancelScope(shield=True):
            async with self._queue.transaction() as sql:
                await sql.lock(names["user"], shared=True)
                row = await _lock_run(sql, names)
                if verdicts or answers:
                    await _require_known(sql, names, set(verdicts), set(answers))
                await _answers.record(sql, names, answers, by)
                if row.seconds_left > 0 and answers and not verdicts:
                    return await self._leave_to_holder(sql, names)
                row.require_free(run_id)
                await _requests.lapse(sql, names)
                await _requests.decide(sql, names, verdicts, by)
                lease = await self._take_over(sql, names, row, revise)
        self._lent.add(lease)
        return lease

    async def _leave_to_holder(self, sql: Sql, names: Json) -> Lease:
        await sql.run_each(f"UPDATE async_tools_runs SET has_answers = 1 WHERE {THIS_RUN}", [names])
        ledger, tips = await read(sql, names)
        ledger.halt = Halt("running")
        lease = Lease(self._queue, names, ledger, self._writer(names, ledger, tips))
        lease.is_anothers = True
        return lease

    async def _take_over(self, sql: Sql, names: Json, row: _Row, revise: Revise) -> Lease:
        if row.stop_by:  # Its holder died before it could stop.
            async with self.amending(sql, names):
                pass
        ledger, tips = await read(sql, names)
        await _turns.catch_up(sql, names, ledger)
        writer = self._writer(names, ledger, tips)
        await _turns.catch_up_unended(sql, names, ledger)
        revise(ledger)
        if ledger.ending and not ledger.has_late_calls:
            if row.status != ledger.ending.status:  # Its process died just before it let go.
                await let_go(sql, names, ledger)
            return Lease(self._queue, names, ledger, writer)
        await sql.run_each(
            "UPDATE async_tools_runs SET status = 'running', reason = NULL, holder = :holder, "
            f"held_until = :now + :lease, has_answers = 0, updated_at = :now WHERE {THIS_RUN}",
            [{**names, "lease": self.seconds}],
        )
        return await self._lend(sql, names, ledger, writer)

    async def _lend(self, sql: Sql, names: Json, ledger: Ledger, writer: Writer) -> Lease:
        (await writer.write(sql))()  # If the commit fails, nobody gets the lease.
        lease = Lease(self._queue, names, ledger, writer)
        lease.is_held = True
        return lease

    def _writer(
        self, names: Json, ledger: Ledger, tips: dict[Ledger, Tips] | None = None
    ) -> Writer:
        return Writer(names, ledger, tips, self._approval_timeout, self._on_notice)

    # ---- Changing a run that nobody holds, which takes neither its tools nor its model

    @asynccontextmanager
    async def amending(self, sql: Sql, names: Json) -> AsyncIterator[Ledger]:
        """Load a run, and store what the block does to it. Raises `Busy` if the run is held."""
        await sql.lock(names["user"], shared=True)
        row = await _lock_run(sql, names)
        row.require_free(names["run_id"])
        await _requests.lapse(sql, names)
        ledger, tips = await read(sql, names)
        writer = self._writer(names, ledger, tips)
        ledger.settle_lapsed()
        if row.stop_by:
            await cancel(sql, names, ledger, row.stop_by)
        elif row.status == "paused":
            ledger.halt = Halt("paused")
        yield ledger
        (await writer.write(sql))()
        if ledger.ending or ledger.halt:
            await let_go(sql, names, ledger)
        else:  # It stays interrupted, and a holder that has only stalled cannot come back.
            await sql.run_each(
                f"UPDATE async_tools_runs SET holder = NULL WHERE {THIS_RUN}", [names]
            )

    async def cancel(self, sql: Sql, names: Json, by: str) -> Ledger:
        async with self.amending(sql, names) as ledger:
            await cancel(sql, names, ledger, by)
        return ledger

    async def stop(self, names: Json, by: str) -> None:
        """Cancel a run, or else leave word for its holder, who can begin no write after this."""
        async with self._queue.transaction() as sql:
            try:
                await self.cancel(sql, names, by)
            except Busy:
                await sql.run_each(
                    "UPDATE async_tools_runs SET stop_by = coalesce(stop_by, :by) "
                    f"WHERE {THIS_RUN}",
                    [names | {"by": by}],
                )
        for lease in self.held():  # Any other process finds out when it next looks.
            if names.items() <= lease.names.items():
                lease.note_stop(by)

    async def _tidy(self, user: str, untidy: _turns.NeedsTidying, *, may_end: bool) -> None:
        """Let a chat go on: end its last run, and make a fact of each lapse."""
        try:
            if untidy.unended:
                await self._end_last_run({"user": user, "run_id": untidy.unended}, may_end)
            for run_id in untidy.lapsed:
                with suppress(Busy):  # Its holder will see to it.
                    async with (
                        self._queue.transaction() as sql,
                        self.amending(sql, {"user": user, "run_id": run_id}),
                    ):
                        pass
        except RunError as error:
            if error.code != "unknown_run":  # The chat has been deleted meanwhile.
                raise

    async def _end_last_run(self, names: Json, may_end: bool) -> None:
        """One who names the run to go on from is told that it is unfinished, and can resume it."""
        run_id = names["run_id"]
        try:
            async with self._queue.transaction() as sql, self.amending(sql, names) as ledger:
                is_paused = ledger.halt is not None
                if is_paused and any(
                    each.is_undecided and each.pauses for each in ledger.waiting()
                ):
                    raise Unfinished("this chat waits for a decision or an answer", run_id)
                if not (may_end or is_paused or ledger.ending):
                    raise Unfinished(f"run {run_id!r} is still interrupted", run_id)
                await _requests.withdraw_all(sql, names, names["user"], late_too=False)
                ledger.abandon("its chat went on without it")
        except Busy as busy:
            if may_end:
                raise Busy("this chat", busy.retry_after) from None
            raise Unfinished(f"run {run_id!r} is still running", run_id) from None


def _new_holder(user: str | None, run_id: str) -> Json:
    if user is None:
        raise ValueError("a journalled run needs a user, who owns it: pass user=...")
    return {"user": require_name("user", user), "run_id": run_id, "holder": uuid4().hex}


async def _lock_run(sql: Sql, names: Json) -> _Row:
    rows = await sql.run(  # an update, because that locks the row in every database
        f"UPDATE async_tools_runs SET holder = holder WHERE {THIS_RUN} "
        "RETURNING input_hash, held_until - :now, status, stop_by",
        names,
    )
    if not rows:
        raise unknown_run(names["run_id"])
    return _Row(*rows[0])


async def _require_known(sql: Sql, names: Json, decided: set[str], answered: set[str]) -> None:
    rows = await sql.run(
        f"SELECT id, 1 FROM async_tools_requests WHERE {THIS_RUN} UNION ALL "
        f"SELECT ticket, 0 FROM async_tools_outcomes WHERE {THIS_RUN} AND ticket IS NOT NULL",
        names,
    )
    is_approval = dict(rows)
    for id in decided | answered:
        shown = clip(str(id), 64 if id in decided else 8)  # It may be another run's ticket.
        if id not in is_approval:
            message = f"run {names['run_id']!r} has no pending call {shown!r}: use a `pending.id`"
            raise RunError(message, code="unknown_approval")
        if bool(is_approval[id]) != (id in decided):
            takes = "a yes or a no, not an answer" if id in answered else "an answer, not a verdict"
            raise RunError(f"that call takes {takes}", code="invalid_decision")


def _identity(ledger: Ledger, turn: Turn | None) -> Any:
    """What a retry has to match. For a turn that is what is new, since its chat goes on."""
    if turn is None:
        return ledger.items
    return turn.identity or [turn.chat or turn.after, ledger.items]
