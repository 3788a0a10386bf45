"""`shared=`: the calls of many runs, answered by the same queries.

A call joins a query of its tool and scope that has not been sent, or else opens one. A query is
sent as soon as it has a permit, so calls gather only while all the permits are taken. No call joins
a query that has been sent, since that could miss a write which the call's run has just made.

A query belongs to no run. It has a task of its own, with no run's context variables, so a run that
is cancelled or out of time just stops waiting for it. The last call to stop waiting cancels the
query and awaits it, and so no task is left behind.

If a query fails as a whole with a message that a run would be shown, that message may quote another
run's arguments. So it is not passed on: each half of the query is sent again, down to a single run.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.lowlevel import RunVar

from .._types.context import SharedContext
from .._types.errors import Abort, ToolError
from .._types.json import Json, copied
from .._types.outcomes import Outcome, internal_error, timed_out
from .._types.tasks import start_detached
from .._types.values import as_plain
from .call import CallRecord, ReadKey
from .invoke import Captured, Invocation, Raised, Returned, caught, invoke, timeout_of
from .permits import Guess, Permits, current_guess, give_way
from .run import Run
from .slots import Slot

_QUERIES_IN_A_SCOPE = 4

_scopes: RunVar[dict[Hashable, "_Scope"]] = RunVar("async_tools shared scopes")
"""Those that have a query. Each executor has its own `Tool`, which is a part of the key."""


@dataclass(eq=False, slots=True)
class _Waiter:
    """One call's part in a query."""

    invocation: Invocation
    deadline: float
    result: Captured | None = None


_Call = tuple[Json, list[_Waiter]]
"""Some arguments, and all who wait for their value."""


@dataclass(eq=False, slots=True)
class _Scope:
    key: Hashable
    deps: Any
    listed_in: dict[Hashable, "_Scope"]
    permits: Permits = field(default_factory=lambda: Permits(_QUERIES_IN_A_SCOPE))
    queries: int = 0
    latest: "_Query | None" = None
    unsent: dict[ReadKey, "_Query"] = field(default_factory=dict)


class SharedInvocation(Invocation):
    """An invocation whose tool is called by shared queries. All else stays the call's own."""

    __slots__ = ()

    async def invoke(
        self, records: list[CallRecord], seconds: float | None = None
    ) -> list[Captured]:
        timeout = timeout_of(self.tool, self.run.limits)
        deadline = anyio.current_time() + (timeout if seconds is None else seconds)
        waiters = [_Waiter(self, deadline) for _ in records]
        joined: list[tuple[_Query, _Waiter]] = []
        await self._begin()
        try:
            with anyio.CancelScope(deadline=deadline):
                for record, waiter in zip(records, waiters, strict=True):
                    try:
                        joined.append((_join(self.run, record, waiter), waiter))
                    except Exception as error:  # The application's function gave no scope.
                        waiter.result = Raised(await caught(error, is_write=False))
                for query in dict.fromkeys(query for query, _ in joined):
                    await query.has_ended.wait()
                    if query.cancel_scope.cancel_called:
                        await give_way()
        finally:
            abandoned = [query for query, waiter in joined if query.leave(waiter)]
            with anyio.CancelScope(shield=True):
                for query in abandoned:
                    await query.has_ended.wait()
        return [each.result or timed_out(timeout, is_write=False) for each in waiters]


def _join(run: Run, record: CallRecord, waiter: _Waiter) -> "_Query":
    tool, read_key = record.tool, ReadKey(record)
    scope = _scope_of(run, record)
    query = scope.unsent.get(read_key)
    if query is None or query.cancel_scope.cancel_called:
        if scope.latest is None or not scope.latest.has_room():
            scope.latest = _Query(scope, tool.max_batch if tool.kind == "batch" else 1)
        query = scope.unsent[read_key] = scope.latest
    query.add(read_key, record.call.arguments if tool.remote else read_key.arguments, waiter)
    return query


def _scope_of(run: Run, record: CallRecord) -> _Scope:
    tool = record.tool
    deps = tool.shared(run.context(record)) if callable(tool.shared) else run.caller.deps
    which = ("equal to", deps) if callable(tool.shared) and _is_hashable(deps) else id(deps)
    key = tool, which, run.limits if tool.remote else None  # A worker applies the limits itself.
    scopes = _scopes.get(None)
    if scopes is None:
        scopes = {}
        _scopes.set(scopes)
    if key not in scopes:
        scopes[key] = _Scope(key, deps, scopes)
    return scopes[key]


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


class _Query(Guess):
    """One call of the tool's function. It gives way as long as only prefetches wait for it."""

    def __init__(self, within: _Scope, max_size: int | None) -> None:
        super().__init__()
        self.has_ended = anyio.Event()
        self._within = within
        self._max_size = max_size
        self._is_open = True
        self._calls: dict[ReadKey, _Call] = {}
        self._waiting: dict[_Waiter, None] = {}
        within.queries += 1
        self._task = start_detached(self._carry_out, self._end)

    def has_room(self) -> bool:
        is_open = self._is_open and not self.cancel_scope.cancel_called
        return is_open and len(self._calls) != self._max_size

    def add(self, read_key: ReadKey, arguments: Json, waiter: _Waiter) -> None:
        self._calls.setdefault(read_key, (arguments, []))[1].append(waiter)
        self._waiting[waiter] = None
        guess = current_guess.get()
        if guess and not guess.is_wanted:
            guess.waits_for.append(self)
        else:
            self.want()

    def leave(self, waiter: _Waiter) -> bool:
        """Returns whether that has cancelled the query, because nobody else waits for it."""
        del self._waiting[waiter]
        if self._waiting or self.has_ended.is_set():
            return False
        self.cancel_scope.cancel()
        return True

    async def _carry_out(self) -> None:
        current_guess.set(self)
        failure = None
        try:
            with self.cancel_scope:
                if self._waiting:
                    await self._send_in_turn()
        except Exception as error:  # It must reach the callers, since this task has no parent.
            failure = error
        finally:
            self._end(failure)

    def _end(self, failure: Exception | None = None) -> None:
        self._close()
        self.leave_queues()
        self._within.queries -= 1
        if not self._within.queries:
            self._within.listed_in.pop(self._within.key, None)
        for waiter in self._waiting:
            waiter.result = waiter.result or internal_error(failure)
        self.has_ended.set()

    async def _send_in_turn(self) -> None:
        invocation, permits = next(iter(self._waiting)).invocation, self._within.permits
        if invocation.tool.max_concurrency:
            slots = invocation.run.toolset.slots
            slot = await slots.take(invocation.tool.name, invocation.tool.max_concurrency)
        else:
            await permits.acquire()
            slot = Slot(permits, permits)
        try:
            self._close()
            await self._send(list(self._calls.values()), slot)
        finally:
            slot.leave()

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            for read_key in self._calls:
                if self._within.unsent.get(read_key) is self:
                    del self._within.unsent[read_key]

    async def _send(self, calls: list[_Call], slot: Slot) -> None:
        """Only what is still waited for is sent, with as much time as any of its calls has."""
        calls = [each for each in calls if self._waiting.keys() & each[1]]
        if not calls:
            return
        patient = max(self._waiting, key=lambda waiter: waiter.deadline)
        tool, limits = patient.invocation.tool, patient.invocation.run.limits
        seconds = patient.deadline - anyio.current_time()
        ctx, arguments = SharedContext(self._within.deps), [each for each, _ in calls]
        results = await invoke(tool, ctx, arguments, limits, slot, None, seconds)
        if _may_quote_another_run(calls, results):
            half = len(calls) // 2
            await self._send(calls[:half], slot)
            await self._send(calls[half:], slot)
            return
        for (_, waiters), result in zip(calls, results, strict=True):
            for waiter, own in zip(waiters, _copies(result, len(waiters)), strict=True):
                waiter.result = own


def _may_quote_another_run(calls: list[_Call], results: list[Captured]) -> bool:
    """Whether the different calls of several runs have all failed with one message to be shown."""
    first = results[0]
    if isinstance(first, Outcome):  # It comes from a remote tool.
        is_shown = first.status == "tool_error"
    else:
        is_shown = isinstance(first, Raised) and isinstance(first.error, ToolError | Abort)
    return (
        is_shown
        and len(calls) > 1
        and all(type(each) is type(first) and each == first for each in results)
        and len({waiter.invocation.run for _, waiters in calls for waiter in waiters}) > 1
    )


def _copies(result: Captured, count: int) -> list[Captured]:
    """A hook of one run may change the value, and no other run must see that."""
    if isinstance(result, Outcome):
        return [result._replace(output=copied(result.output)) for _ in range(count)]
    if isinstance(result, Raised):
        return [Raised(_copy_if_shown(result.error)) for _ in range(count)]
    try:
        try:
            return [Returned(copied(result.value)) for _ in range(count)]
        except Exception:  # A generator or a database's row cannot be copied, but its JSON can.
            plain = as_plain(result.value)
            return [Returned(copied(plain)) for _ in range(count)]
    except Exception as error:
        return [internal_error(error)] * count


def _copy_if_shown(error: BaseException) -> BaseException:
    if not isinstance(error, ToolError):
        return error
    own = ToolError.__new__(type(error), *error.args)  # A subclass may take other arguments.
    vars(own).update(vars(error))
    own.__cause__ = error.__cause__
    return own
