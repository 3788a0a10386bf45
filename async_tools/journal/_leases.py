"""Who may take a run, and keeping hold of those that this process has."""

import json
from hashlib import sha256
from weakref import WeakSet

import anyio

from .._base.errors import RunError
from .._base.json import canonical, clip
from .._base.lease import Verdict
from .._base.progress import Progress
from ._format import dump_progress, load_result
from ._lease import Lease
from ._queue import Queue
from ._renewal import renew_for_ever
from ._store import THIS_RUN, Sql

_MAX_NAME_LENGTH = 255
_LAPSED = json.dumps("the request for approval was left undecided for too long")


class Leases:
    def __init__(self, queue: Queue, seconds: float, approval_timeout: float) -> None:
        self._queue = queue
        self._seconds = seconds
        self._approval_timeout = approval_timeout
        self._leases: WeakSet[Lease] = WeakSet()

    async def start(self, user: str | None, run_id: str, progress: Progress) -> Lease:
        lease = self._new_lease(user, require_name("run_id", run_id))
        input_hash = sha256(canonical(progress.items).encode()).hexdigest()
        values = {"hash": input_hash, "progress": dump_progress(progress)}
        with anyio.CancelScope(shield=True):  # a run that is taken must reach its release
            async with self._queue.transaction() as sql:
                if await sql.run(
                    "INSERT INTO async_tools_runs VALUES (:user, :run_id, :hash, 'running', "
                    ":progress, NULL, :holder, :now + :lease, :now) "
                    "ON CONFLICT DO NOTHING RETURNING 1",
                    {**lease.names, **values, "lease": self._seconds},
                ):
                    lease.progress, lease.is_held = progress, True
                else:
                    await self._take_over(sql, lease, input_hash, {}, lease.names["user"])
        return lease

    async def resume(
        self, user: str | None, run_id: str, verdicts: dict[str, Verdict], by: str | None
    ) -> Lease:
        lease = self._new_lease(user, run_id)
        by = lease.names["user"] if by is None else require_name("by", by)
        if not is_name(run_id):
            raise unknown_run(run_id)
        with anyio.CancelScope(shield=True):
            async with self._queue.transaction() as sql:
                await self._take_over(sql, lease, None, verdicts, by)
        return lease

    async def renew_for_ever(self) -> None:
        await renew_for_ever(
            self._queue.store,
            self._seconds,
            lambda: [each.names for each in self._leases if each.is_held],
        )

    def _new_lease(self, user: str | None, run_id: str) -> Lease:
        if user is None:
            raise ValueError("a journalled run needs a user, who owns it: pass user=...")
        lease = Lease(self._queue, require_name("user", user), run_id, self._approval_timeout)
        self._leases.add(lease)
        return lease

    async def _take_over(
        self,
        sql: Sql,
        lease: Lease,
        input_hash: str | None,
        verdicts: dict[str, Verdict],
        by: str,
    ) -> None:
        names, run_id = lease.names, lease.names["run_id"]
        rows = await sql.run(  # an update, because that locks the row in every database
            f"UPDATE async_tools_runs SET holder = holder WHERE {THIS_RUN} "
            "RETURNING input_hash, progress, result, lease_until > :now",
            names,
        )
        if not rows:
            raise unknown_run(run_id)
        [(known_hash, progress, result, is_busy)] = rows
        if input_hash not in (None, known_hash):
            raise RunError(f"run {run_id!r} was begun with other input", code="input_mismatch")
        known = await sql.run(f"SELECT id FROM async_tools_approvals WHERE {THIS_RUN}", names)
        for unknown in verdicts.keys() - {approval_id for (approval_id,) in known}:
            message = f"run {run_id!r} has no pending call {clip(str(unknown), 64)!r}"
            raise RunError(message, code="unknown_approval")
        if progress is None:
            lease.stored = load_result(result)
            return
        if is_busy:
            raise RunError(f"run {run_id!r} is busy; try again shortly", code="busy")
        await sql.run(
            "UPDATE async_tools_runs SET status = 'running', result = NULL, holder = :holder, "
            f"lease_until = :now + :lease, updated_at = :now WHERE {THIS_RUN}",
            {**names, "lease": self._seconds},
        )
        await sql.run(
            "UPDATE async_tools_approvals SET verdict = :verdict, decided_at = expires_at "
            f"WHERE {THIS_RUN} AND verdict IS NULL AND expires_at <= :now",
            {**names, "verdict": _LAPSED},
        )
        await lease.decide(sql, verdicts, by)
        await lease.load(sql, progress)
        lease.is_held = True


def is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_NAME_LENGTH and value.isprintable()


def require_name(what: str, value: str) -> str:
    if not is_name(value):
        raise ValueError(f"{what} must be a string of 1 to {_MAX_NAME_LENGTH} printable characters")
    return value


def unknown_run(run_id: object) -> RunError:
    """Another user's run gets this very answer."""
    return RunError(f"there is no run {clip(str(run_id), 64)!r}", code="unknown_run")
