"""Runs that outlive their clients, and how other clients follow them in the same process.

A detached run stays in the task of the request that began it, shielded from that client's leaving.
So it has that request's context variables, the server waits for it at shutdown, and no task is ever
left over. Only the drain, or a stop, ends it early.

It waits for no reader. Its events go to a backlog for each follower, and to one for those who join
later. A backlog joins text together and drops old progress, so it grows with the answer and not
with the number of events. Runs that are not detached pay nothing for any of this.
"""

from collections import deque
from collections.abc import Iterable

import anyio

from .._types.bell import Bell
from .._types.json import Json
from .._types.tasks import loop_clock
from ._problems import Problem
from ._responses import Listener, Outcome, Work

_MAX_EMITTED = 1000

Events = Iterable[tuple[str, Json]]


class _Backlog:
    def __init__(self, events: Events = ()) -> None:
        self.bell = Bell()
        self._entries: dict[object, tuple[str, Json, list[str]]] = {}
        self._emitted: deque[object] = deque()
        for name, data in events:
            self.add(name, data)

    def add(self, name: str, data: Json) -> None:
        is_text = name in ("text_delta", "reasoning_delta")
        if is_text and self._entries:
            last_name, last, pieces = next(reversed(self._entries.values()))
            if last_name == name and last["round"] == data["round"]:
                pieces.append(data["text"])
                return
        key = name if name == "output_delta" else object()  # Each holds the whole answer so far.
        self._entries.pop(key, None)
        self._entries[key] = name, data, [data["text"]] if is_text else []
        if name == "call_emitted":
            self._emitted.append(key)
            if len(self._emitted) > _MAX_EMITTED:
                del self._entries[self._emitted.popleft()]
        self.bell.ring()

    def events(self) -> list[tuple[str, Json]]:
        return [
            (name, data | {"text": "".join(pieces)} if len(pieces) > 1 else data)
            for name, data, pieces in self._entries.values()
        ]

    def take(self) -> list[tuple[str, Json]]:
        events = self.events()
        self._entries.clear()
        self._emitted.clear()
        return events


class Broadcast:
    """The events of one attempt at a run, after those that were rebuilt from the journal."""

    def __init__(self, earlier: Events) -> None:
        self._history = _Backlog(earlier)
        self._followers: set[_Backlog] = set()
        self._outcome: Outcome | None = None
        self._now = loop_clock()
        self._began = self._now()

    def publish(self, name: str, data: Json) -> None:
        data = data | {"elapsed_ms": round((self._now() - self._began) * 1000, 1)}
        for backlog in (self._history, *self._followers):
            backlog.add(name, data)

    def end(self, outcome: Outcome) -> None:
        self._outcome = outcome
        for backlog in self._followers:
            backlog.bell.ring()

    def subscribe(self, *, from_the_start: bool) -> _Backlog:
        backlog = _Backlog(self._history.events() if from_the_start else ())
        self._followers.add(backlog)
        return backlog

    async def follow(self, backlog: _Backlog, listener: Listener) -> Outcome:
        try:
            while True:
                events = backlog.take()
                for name, data in events:
                    await listener(name, data)
                if not events:
                    if self._outcome is not None:
                        return self._outcome
                    await backlog.bell.wait()
        finally:
            self._followers.remove(backlog)


class DetachedRuns:
    def __init__(self) -> None:
        self._running: dict[tuple[str, str], Broadcast] = {}

    def find(self, user: str, run_id: str) -> Broadcast | None:
        return self._running.get((user, run_id))

    def detach(self, work: Work, user: str, run_id: str, earlier: Events) -> Work:
        """The same work, which goes on if it is cancelled, and which others can join."""

        async def detached(listener: Listener | None) -> Outcome:
            broadcast = Broadcast(earlier)
            outcome: Outcome = Problem("shutting_down")

            async def publish(name: str, data: Json) -> None:
                # Only an event shows that this request holds the run, and has not found it busy.
                self._running[user, run_id] = broadcast
                broadcast.publish(name, data)

            async with anyio.create_task_group() as group:
                if listener:
                    backlog = broadcast.subscribe(from_the_start=False)
                    group.start_soon(broadcast.follow, backlog, listener)
                try:
                    with anyio.CancelScope(shield=True):
                        outcome = await work(publish)
                except Exception as error:
                    outcome = Problem.of(error, run_id)
                finally:
                    broadcast.end(outcome)
                    if self.find(user, run_id) is broadcast:
                        del self._running[user, run_id]
            return outcome

        return detached
