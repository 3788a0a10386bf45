"""Who may take a run, and keeping hold of those that this process has."""

from hashlib import sha256
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import anyio

from .._seams import Ledger, Revise, Verdict
from .._types.errors import RunError
from .._types.json import Json, canonical, clip
from . import _requests
from ._format import dump, dump_title
from ._label import label_of
from ._lease import Lease, let_go
from ._queue import Queue
from ._reader import read
from ._renewal import renew_for_ever
from ._store import THIS_RUN, Busy, Sql, unknown_run
from ._writer import Writer

_MAX_NAME_LENGTH = 255


class Leases:
    def __init__(self, queue: Queue, seconds: float, approval_timeout: float) -> None:
        self._queue = queue
        self._seconds = seconds
        self._approval_timeout = approval_timeout
        self._lent: WeakSet[Lease] = WeakSet()

    async def start(self, user: str | None, ledger: Ledger, revise: Revise) -> Lease:
        run_id = require_name("run_id", ledger.run_id)
        names, label = _new_holder(user, run_id), label_of(user, run_id)
        inputs = [ledger.items] if label.identity is None else [label.identity, ledger.items]
        values = {
            "hash": _hash(inputs[0]),
            "lease": self._seconds,
            "title": dump_title(ledger.items),
            "label": None if label.value is None else dump(label.value),
            "thread": None if label.thread is None else dump(label.thread),
        }
        with anyio.CancelScope(shield=True):  # a run that is taken must reach its release
            async with self._queue.transaction() as sql:
                await sql.lock(names["user"], shared=True)
                if await sql.run(
                    "INSERT INTO async_tools_runs (user_id, run_id, input_hash, status, holder, "
                    "lease_until, updated_at, created_at, title, label, thread) VALUES (:user, "
                    ":run_id, :hash, 'running', :holder, :now + :lease, :now, :now, :title, "
                    ":label, :thread) ON CONFLICT DO NOTHING RETURNING 1",
                    names | values,
                ):
                    ledger.keep_changes()
                    lease = await self._lend(sql, names, ledger, Writer(names, ledger))
                else:
                    lease = await self._take_over(sql, names, inputs, {}, names["user"], revise)
        self._lent.add(lease)
        return lease

    async def resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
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
                lease = await self._take_over(sql, names, [], verdicts, by, revise)
        self._lent.add(lease)
        return lease

    async def renew_for_ever(self) -> None:
        await renew_for_ever(
            self._queue.store,
            self._seconds,
            lambda: [each.names for each in self._lent if each.is_held],
        )

    async def _lend(self, sql: Sql, names: Json, ledger: Ledger, writer: Writer) -> Lease:
        (await writer.write(sql))()  # if the commit fails, nobody gets the lease
        lease = Lease(self._queue, names, ledger, writer, self._approval_timeout)
        lease.is_held = True
        return lease

    async def _take_over(
        self,
        sql: Sql,
        names: Json,
        inputs: list[Any],
        verdicts: dict[str, Verdict],
        by: str,
        revise: Revise,
    ) -> Lease:
        run_id = names["run_id"]
        known_hash, seconds_left = await lock_run(sql, names)
        if inputs and known_hash not in map(_hash, inputs):
            message = f"run {run_id!r} was begun with other input: each turn needs its own run_id"
            raise RunError(message, code="input_mismatch")
        if verdicts:
            known = await sql.run(f"SELECT id FROM async_tools_requests WHERE {THIS_RUN}", names)
            for unknown in verdicts.keys() - {approval_id for (approval_id,) in known}:
                message = f"run {run_id!r} has no pending call {clip(str(unknown), 64)!r}"
                raise RunError(f"{message}: use a `pending.id`", code="unknown_approval")
        if seconds_left > 0:
            raise Busy(run_id, seconds_left)
        await _requests.lapse(sql, names)
        await _requests.decide(sql, names, verdicts, by)
        ledger, tips = await read(sql, names)
        writer = Writer(names, ledger, tips)
        revise(ledger)
        if ledger.ending and not ledger.late:
            # Its process may have died between its last outcome and letting go.
            await sql.run_each(
                "UPDATE async_tools_runs SET status = :status, reason = NULL, holder = NULL "
                f"WHERE {THIS_RUN} AND status <> :status",
                [names | {"status": ledger.ending.status}],
            )
            return Lease(self._queue, names, ledger, writer, self._approval_timeout)
        await sql.run_each(
            "UPDATE async_tools_runs SET status = 'running', reason = NULL, holder = :holder, "
            f"lease_until = :now + :lease, updated_at = :now WHERE {THIS_RUN}",
            [{**names, "lease": self._seconds}],
        )
        return await self._lend(sql, names, ledger, writer)


def _new_holder(user: str | None, run_id: str) -> Json:
    if user is None:
        raise ValueError("a journalled run needs a user, who owns it: pass user=...")
    return {"user": require_name("user", user), "run_id": run_id, "holder": uuid4().hex}


async def cancel(sql: Sql, names: Json, by: str) -> Ledger:
    """End a run that nobody is running, without its tools or its model."""
    await sql.lock(names["user"], shared=True)
    _, seconds_left = await lock_run(sql, names)
    if seconds_left > 0:
        raise Busy(names["run_id"], seconds_left)
    await _requests.lapse(sql, names)
    ledger, tips = await read(sql, names)
    writer = Writer(names, ledger, tips)
    await _requests.withdraw_all(sql, names, by)
    ledger.cancel(f"cancelled by {by}")
    await writer.write(sql)
    await let_go(sql, names, ledger)
    return ledger


async def lock_run(sql: Sql, names: Json) -> tuple[str, float]:
    """Returns the hash of its input, and the seconds that are left of its lease."""
    rows = await sql.run(  # an update, because that locks the row in every database
        f"UPDATE async_tools_runs SET holder = holder WHERE {THIS_RUN} "
        "RETURNING input_hash, lease_until - :now",
        names,
    )
    if not rows:
        raise unknown_run(names["run_id"])
    return rows[0][0], rows[0][1]


def _hash(value: Any) -> str:
    return sha256(canonical(value).encode()).hexdigest()


def is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_NAME_LENGTH and value.isprintable()


def require_name(what: str, value: str) -> str:
    if not is_name(value):
        raise ValueError(f"{what} must be a string of 1 to {_MAX_NAME_LENGTH} printable characters")
    return value
