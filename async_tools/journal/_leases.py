"""Who may take a run, and keeping hold of those that this process has."""

from hashlib import sha256
from typing import Any
from weakref import WeakSet

import anyio

from .._engine.lease import Revise, Verdict
from .._engine.progress import Progress
from .._types.errors import RunError
from .._types.json import Json, canonical, clip
from . import _requests
from ._format import dump, dump_title
from ._label import label_of
from ._lease import Hold, Lease
from ._queue import Queue
from ._reader import Stored, read
from ._renewal import renew_for_ever
from ._store import THIS_RUN, Busy, Sql
from ._writer import Writer

_MAX_NAME_LENGTH = 255


class Leases:
    def __init__(self, queue: Queue, seconds: float, approval_timeout: float) -> None:
        self._queue = queue
        self._seconds = seconds
        self._approval_timeout = approval_timeout
        self._holds: WeakSet[Hold] = WeakSet()

    async def start(
        self, user: str | None, run_id: str, progress: Progress, revise: Revise
    ) -> Lease:
        hold = self._new_hold(user, require_name("run_id", run_id))
        names, label = hold.names, label_of(user, run_id)
        inputs = [progress.items] if label.identity is None else [label.identity, progress.items]
        values = {
            "hash": _hash(inputs[0]),
            "lease": self._seconds,
            "title": dump_title(progress.items),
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
                    writer = Writer(names, progress)
                    (await writer.write(sql))()  # if the commit fails, nobody gets the lease
                    lease = Lease(hold, writer)
                else:
                    lease = await self._take_over(sql, hold, inputs, {}, names["user"], revise)
        hold.is_held = lease.stored is None
        return lease

    async def resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        by: str | None,
        revise: Revise,
    ) -> Lease:
        hold = self._new_hold(user, run_id)
        by = hold.names["user"] if by is None else require_name("by", by)
        if not is_name(run_id):
            raise unknown_run(run_id)
        with anyio.CancelScope(shield=True):
            async with self._queue.transaction() as sql:
                await sql.lock(hold.names["user"], shared=True)
                lease = await self._take_over(sql, hold, [], verdicts, by, revise)
        hold.is_held = lease.stored is None
        return lease

    async def renew_for_ever(self) -> None:
        await renew_for_ever(
            self._queue.store,
            self._seconds,
            lambda: [each.names for each in self._holds if each.is_held],
        )

    def _new_hold(self, user: str | None, run_id: str) -> Hold:
        if user is None:
            raise ValueError("a journalled run needs a user, who owns it: pass user=...")
        hold = Hold(self._queue, require_name("user", user), run_id, self._approval_timeout)
        self._holds.add(hold)
        return hold

    async def _take_over(
        self,
        sql: Sql,
        hold: Hold,
        inputs: list[Any],
        verdicts: dict[str, Verdict],
        by: str,
        revise: Revise,
    ) -> Lease:
        names, run_id = hold.names, hold.names["run_id"]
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
        stored = await read_run(sql, names)
        writer = Writer.after(stored)
        revise(stored.progress)
        lease = Lease(hold, writer, stored)
        if lease.stored:
            # Its process may have died between its last outcome and letting go.
            await sql.run_each(
                "UPDATE async_tools_runs SET status = :status, reason = NULL, holder = NULL "
                f"WHERE {THIS_RUN} AND status <> :status",
                [names | {"status": lease.stored.status}],
            )
        else:
            (await writer.write(sql))()
            await sql.run_each(
                "UPDATE async_tools_runs SET status = 'running', reason = NULL, holder = :holder, "
                f"lease_until = :now + :lease, updated_at = :now WHERE {THIS_RUN}",
                [{**names, "lease": self._seconds}],
            )
        return lease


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


async def read_run(sql: Sql, names: Json) -> Stored:
    if stored := await read(sql, names):
        return stored
    raise unknown_run(names["run_id"])


def _hash(value: Any) -> str:
    return sha256(canonical(value).encode()).hexdigest()


def is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_NAME_LENGTH and value.isprintable()


def require_name(what: str, value: str) -> str:
    if not is_name(value):
        raise ValueError(f"{what} must be a string of 1 to {_MAX_NAME_LENGTH} printable characters")
    return value


def unknown_run(run_id: object) -> RunError:
    """Another user's run gets this very answer."""
    return RunError(f"there is no run {clip(str(run_id), 64)!r} of this user", code="unknown_run")
