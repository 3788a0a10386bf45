"""A journal as the application sees it, whichever database holds it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from typing import Any, Self, TypeVar

import anyio

from .._seams import Answered, Ledger, Lookups, Revise, Turn, Verdict, find_write
from .._types.callbacks import require_callback
from .._types.errors import RunError
from .._types.json import Json, input_items
from .._types.limits import require_positive
from .._types.names import is_name, require_name
from .._types.outcomes import failure, without_data
from .._types.records import Result
from .._types.tasks import in_own_task
from . import _chats, _lists, _turns
from ._lease import Lease
from ._leases import Leases
from ._lookups import JournalLookups
from ._notices import Courier, Notify
from ._prune import forget, prune
from ._queue import Queue
from ._reader import as_it_stands, read
from ._records import (
    Approval,
    Chat,
    ChatPage,
    InterruptedRun,
    PausedRun,
    UnknownOutcome,
    WaitingCall,
)
from ._renewal import renew_for_ever, watch_for_stops
from ._store import STATUS, THIS_RUN, Sql, Store, unknown_chat, unknown_run

T = TypeVar("T")

DAY = 86_400.0
_STOPPING_SECONDS = 2
_HAPPENED = without_data("its result was lost, and an operator has confirmed it since")
_DID_NOT_HAPPEN = failure("tool_error", "An operator has found that this write did not happen.")


class BaseJournal:
    """What `SQLiteJournal` and `PostgresJournal` both do. Open one with `async with`.

    Every method raises `JournalError` if the database fails. One that names a run raises a
    `RunError` with the code `unknown_run` if the user has no such run.
    """

    def __init__(
        self, store: Store, lease: float, approval_timeout: float, notify: Notify | None
    ) -> None:
        require_positive("lease", lease)
        require_positive("approval_timeout", approval_timeout)
        require_callback("notify", notify, "notice")
        self._queue = Queue(store)
        self._courier = Courier(self._queue, notify, float(lease)) if notify else None
        on_notice = self._courier.wake if self._courier else lambda: None
        self._leases = Leases(self._queue, float(lease), float(approval_timeout), on_notice)

    async def __aenter__(self) -> Self:
        await self._queue.open()
        async with AsyncExitStack() as closing:
            closing.push_async_callback(self._queue.store.close)
            leases = self._leases
            for chore in (
                renew_for_ever(self._queue.store, leases.seconds, leases.held),
                watch_for_stops(self._queue.store, leases.held),
            ):
                # Not in a task group, so that another task may close the journal, as lifespans do.
                closing.push_async_callback(_end, asyncio.create_task(chore))
            if self._courier:
                await self._courier.open()
                closing.push_async_callback(self._courier.close)
            self._closing = closing.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._closing.aclose()

    # ---- Runs

    async def result(self, run_id: str, *, user: str) -> Result[Any]:
        """Read a run as it stands.

        Args:
            run_id: The run's id.
            user: The run's owner.

        Returns:
            Its result. One under way has the status `running`, and one to resume `interrupted`.
        """
        names = _names(user, run_id)
        async with self._queue.transaction(write=False) as sql:
            ledger, _ = await read(sql, names)
            return as_it_stands(ledger, await _status(sql, names))

    async def cancel(self, run_id: str, *, user: str, by: str | None = None) -> Result[Any]:
        """End a paused or interrupted run for good, and withdraw every call of it that waits.

        A job cannot be withdrawn. It becomes `outcome_unknown`, which its answer still resolves.

        Args:
            run_id: The run's id.
            user: The run's owner.
            by: Who cancelled it, for the record. The default is `user`.

        Returns:
            The run's result. One that had already ended keeps its status.

        Raises:
            RunError: `busy` if the run is under way. `stop` takes such a run too.
        """
        names, by = _names(user, run_id), user if by is None else require_name("by", by)

        async def work() -> Result[Any]:
            async with self._queue.transaction() as sql:
                ledger = await self._leases.cancel(sql, names, by)
            return ledger.result()

        return await _to_its_end(work)

    async def stop(self, run_id: str, *, user: str, by: str | None = None) -> Result[Any]:
        """Cancel a run, even one that is under way in this or another process.

        No write of the run begins after this has returned. One that has begun is left to finish.

        Args:
            run_id: The run's id.
            user: The run's owner.
            by: Who stopped it, for the record. The default is `user`.

        Returns:
            The run's result. It is still `running` if the run has not ended within two seconds,
            which means that a write is finishing or that its process has died.
        """
        names, by = _names(user, run_id), user if by is None else require_name("by", by)
        await _to_its_end(lambda: self._leases.stop(names, by))
        deadline = anyio.current_time() + _STOPPING_SECONDS
        while anyio.current_time() < deadline:
            async with self._queue.transaction(write=False) as sql:
                if await _status(sql, names) != "running":
                    break
            await anyio.sleep(0.05)
        return await self.result(run_id, user=user)

    # ---- Chats

    async def chats(self, *, user: str, limit: int = 50, cursor: str | None = None) -> ChatPage:
        """List a user's chats, the most recently used first.

        Args:
            user: Whose chats to list.
            limit: The most chats on one page.
            cursor: The `next` of the page before.

        Returns:
            A page of chats, with the cursor of the next page.

        Raises:
            ValueError: If the cursor is not one that a page gave.
        """
        async with self._queue.transaction(write=False) as sql:
            return await _chats.page(sql, require_name("user", user), limit, cursor)

    async def chat(self, chat: str, *, user: str) -> Chat:
        """Read one chat: its history, its state, its runs and what waits.

        Args:
            chat: The chat's name, as it was given to `Runner.run`.
            user: The chat's owner.

        Returns:
            The chat as it stands.

        Raises:
            RunError: `unknown_chat` if the user has no such chat.
        """
        if not (is_name(chat) and is_name(user)):
            raise unknown_chat(chat)
        async with self._queue.transaction(write=False) as sql:
            return await _chats.whole(sql, user, chat)

    async def tell(
        self, chat: str, input: str | Iterable[Any], *, user: str, key: str | None = None
    ) -> None:
        """Add to a chat from outside its runs, such as from a webhook. This starts no run.

        A run under way takes it before its next request, and asks the model again if it came
        during the answer. Otherwise the next run takes it, before its own input.

        Args:
            chat: The chat, which is begun if the user has none of this name.
            input: A text, which counts as the user's, or a list of messages.
            key: If given, the chat takes only the first input with this key, so a retry is safe.
            user: The chat's owner.

        Raises:
            ValueError: If `input` is empty, or holds an item that is not a message.
        """
        names = require_name("user", user), require_name("chat", chat)
        items, key = _messages(input), None if key is None else require_name("key", key)

        async def work() -> None:
            async with self._queue.transaction() as sql:
                await _chats.tell(sql, *names, items, key)

        await _to_its_end(work)

    async def forget(self, *, user: str, chat: str | None = None, unresolved: bool = False) -> int:
        """Delete a chat, or all that a user has, and withdraw what waits for a yes.

        Notices that have not been delivered survive, without the chat's text. On SQLite this
        rewrites the file, so that no copy of the text is left in it.

        Args:
            user: Whose data to delete.
            chat: The chat to delete. With None, every chat and run of the user goes.
            unresolved: Delete it even if a write's outcome is unknown or a job is open. Nobody can
                then resolve or answer those.

        Returns:
            How many runs were deleted.

        Raises:
            RunError: `busy` if one of the runs is under way, and `unfinished` if one is unresolved.
                Nothing is deleted then.
        """
        names = require_name("user", user), None if chat is None else require_name("chat", chat)
        return await _to_its_end(lambda: forget(self._queue, self._leases, *names, unresolved))

    # ---- What waits

    async def pending(self, id: str) -> WaitingCall | None:
        """Find a call that waits, so that a webhook can choose `deps` or check who is asking.

        Args:
            id: A `Pending.id`, which for a job is its `ctx.ticket`.

        Returns:
            The call, with its user, run and chat. None if the id is unknown or the call is settled.
        """
        return next(iter(await self._list(_lists.waiting_call, id=str(id))), None)

    async def paused(self, *, user: str | None = None) -> list[PausedRun]:
        """List the runs that have a call which waits for a decision or an answer, oldest first.

        Args:
            user: Only this user's. The default is everyone's.

        Returns:
            Each such run, with what it waits for.
        """
        return await self._list(_lists.paused, user=user)

    async def interrupted(self, *, user: str | None = None) -> list[InterruptedRun]:
        """List the runs that wait only to be resumed or cancelled, oldest first.

        It reads every run, as `prune` does, so do not call it for each request.

        Args:
            user: Only this user's. The default is everyone's.

        Returns:
            Each such run, with the reason that it stopped.
        """
        return await self._list(_lists.interrupted, user=user)

    async def approvals(
        self, *, user: str | None = None, run_id: str | None = None
    ) -> list[Approval]:
        """List the requests for approval, with who decided what and when, oldest first.

        Args:
            user: Only this user's. The default is everyone's.
            run_id: Only this run's.

        Returns:
            Each request, whether it is open, decided, withdrawn or lapsed.
        """
        return await self._list(_lists.approvals, user=user, run_id=run_id)

    # ---- For operators

    async def unknown_outcomes(self, *, user: str | None = None) -> list[UnknownOutcome]:
        """List the writes that someone has to check, oldest first.

        Among them are the writes of processes that have died, and jobs whose time has run out.

        Args:
            user: Only this user's. The default is everyone's.

        Returns:
            Each such write. It stays listed until `resolve`, `Runner.retry` or a late answer
            settles it.
        """
        return await self._list(_lists.unknown_outcomes, user=user)

    async def resolve(self, id: str, *, happened: bool, by: str) -> None:
        """Record what became of a write of unknown outcome, and tell its chat.

        The write leaves `unknown_outcomes()`. If its outcome is known by now, nothing changes.

        Args:
            id: Its `UnknownOutcome.id`.
            happened: True makes its status `ok`. False makes it `tool_error`, after which the model
                may ask for the write again.
            by: Who checked, for the record.

        Raises:
            RunError: `unknown_approval` if there is no such id, and `busy` while its run is under
                way.
        """
        if not isinstance(happened, bool):
            raise TypeError("happened must be True or False")
        require_name("by", by)
        names = _names(*await self._run_of(id))

        async def work() -> None:
            async with self._queue.transaction() as sql, self._leases.amending(sql, names) as root:
                ledger, record = find_write(root, id)
                ledger.resolve(record, _HAPPENED if happened else _DID_NOT_HAPPEN, by)

        await _to_its_end(work)

    async def prune(self, older_than: float | timedelta, *, unresolved: bool = False) -> int:
        """Delete old runs, with their approvals. A chat goes whole, once all its runs may.

        A retry of a `run_id` that has been deleted runs afresh, writes and all, so keep runs for
        longer than clients retry.

        Args:
            older_than: For how long, in seconds or as a `timedelta`, a run has been untouched.
            unresolved: Also delete runs that are paused or interrupted, or have a call that waits
                or whose outcome is unknown, and notices of that age that were never delivered.

        Returns:
            How many runs were deleted.

        Raises:
            ValueError: If `older_than` is negative, or is not a time.
        """
        return await prune(self._queue, _seconds(older_than), unresolved)

    async def _list(
        self, query: Callable[[Sql, Json], Awaitable[list[T]]], **values: str | None
    ) -> list[T]:
        if any(isinstance(each, str) and not each.isprintable() for each in values.values()):
            return []  # No stored name is like that, and PostgreSQL would refuse some.
        async with self._queue.transaction(write=False) as sql:
            return await query(sql, values)

    # ---- For a service

    def _lookups(self, prefix: str) -> Lookups:
        return JournalLookups(self._queue, prefix)

    # ---- For the engine

    async def _start(
        self, user: str | None, ledger: Ledger, revise: Revise, turn: Turn | None
    ) -> Lease:
        return await self._leases.start(user, ledger, revise, turn)

    async def _resume(
        self,
        user: str | None,
        run_id: str,
        verdicts: dict[str, Verdict],
        answers: dict[str, Answered | None],
        by: str | None,
        revise: Revise,
    ) -> Lease:
        return await self._leases.resume(user, run_id, verdicts, answers, by, revise)

    async def _load(self, user: str | None, run_id: str) -> Ledger:
        names = _names(user, run_id)
        async with self._queue.transaction(write=False) as sql:
            ledger = (await read(sql, names)).ledger
            await _turns.catch_up(sql, names, ledger)
            await _turns.catch_up_unended(sql, names, ledger)
        return ledger

    async def _users_of(self, run_id: str) -> list[str]:
        return await self._list(_lists.users, run_id=run_id)

    async def _run_of(self, id: str) -> tuple[str, str]:
        for user, run_id in await self._list(_lists.owners, id=str(id)):
            return user, run_id
        raise RunError("no call in the journal has this id", code="unknown_approval")


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


async def _to_its_end(work: Callable[[], Awaitable[T]]) -> T:
    """A change is made whole, even if its caller is cancelled meanwhile."""

    async def shielded() -> T:
        with anyio.CancelScope(shield=True):
            return await work()
        raise AssertionError("nothing cancels this scope")

    return await in_own_task(shielded)


async def _status(sql: Sql, names: Json) -> str:
    rows = await sql.run(f"SELECT {STATUS} FROM async_tools_runs WHERE {THIS_RUN}", names)
    return str(rows[0][0]) if rows else ""


def _messages(input: str | Iterable[Any]) -> list[Json]:
    items = input_items(input, "message")
    if not items or not all(item.get("role") and item.get("content") for item in items):
        raise ValueError("tell takes a text, or messages that each have a role and some content")
    return items


def _seconds(age: float | timedelta) -> float:
    with suppress(TypeError, ValueError):
        seconds = age.total_seconds() if isinstance(age, timedelta) else float(age)
        if seconds >= 0:
            return seconds
    raise ValueError(f"older_than cannot be {age!r}: give seconds or a timedelta, 0 or more")


def _names(user: str | None, run_id: str) -> Json:
    if not (is_name(run_id) and is_name(user)):
        raise unknown_run(run_id)
    return {"user": user, "run_id": run_id}
