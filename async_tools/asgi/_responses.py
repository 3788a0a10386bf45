"""Answer with a run, as one document or as events.

A response is given `Work`, and knows nothing of where its events come from. The work may carry out
a run, or pass on the events of a run that goes on elsewhere. A client that leaves or stalls cancels
the work, and so the run only if the work owns it.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Protocol
from urllib.parse import quote

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._types.json import Json
from .._types.tasks import loop_clock
from ._problems import Problem
from ._public import json_response
from ._sse import EventStream, stream_event
from ._traffic import beside

Outcome = Json | Problem
Listener = Callable[[str, Json], Awaitable[None]]
"""Takes an event's name and data, one event at a time, and waits for a slow reader. It does not
change the data, so several listeners may be given the same."""
Work = Callable[[Listener | None], Awaitable[Outcome]]
"""Tells the listener of a run, and gives its outcome. Both are already what the client may see."""

# Nobody reads this answer, but middleware expects one and access logs show its status.
_CLIENT_LEFT = 499


class Dialect(Protocol):
    """How a stream spells a run: each method gives any number of whole server-sent events."""

    @property
    def headers(self) -> Mapping[str, str]: ...

    def event(self, name: str, data: Json) -> bytes: ...

    def end(self, outcome: Outcome) -> bytes: ...


class OwnDialect:
    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self._now = loop_clock()
        self._began = self._now()

    def event(self, name: str, data: Json) -> bytes:
        elapsed_ms = round((self._now() - self._began) * 10_000) / 10
        return stream_event(name, {"elapsed_ms": elapsed_ms, **data})  # A replay has its own.

    def end(self, outcome: Outcome) -> bytes:
        if isinstance(outcome, Problem):
            return stream_event("error", outcome.body())
        return stream_event("result", outcome)


class WholeRun(Response):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = Response(status_code=_CLIENT_LEFT)
        async with beside(partial(_cancel_on_disconnect, receive)):
            outcome = await self._work(None)
            response = (
                outcome.response() if isinstance(outcome, Problem) else json_response(outcome)
            )
        await response(scope, receive, send)


class StreamedRun(Response):
    def __init__(self, work: Work, run_id: str, dialect: Dialect) -> None:
        super().__init__()
        self._work, self._run_id, self._dialect = work, run_id, dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        dialect = self._dialect
        stream = EventStream(send, {"Run-Id": quote(self._run_id), **dialect.headers})

        async def listener(name: str, data: Json) -> None:
            events = dialect.event(name, data)
            if events:
                await stream.write(events)

        async def cancel_on_stall(work: anyio.CancelScope) -> None:
            await stream.watch()
            work.cancel()

        instead = Response(status_code=_CLIENT_LEFT)
        async with beside(partial(_cancel_on_disconnect, receive), cancel_on_stall):
            try:
                outcome = await self._work(listener)
            except Exception as error:  # Front ends take a stream that just ends for a success.
                outcome = Problem.of(error, self._run_id)
            if isinstance(outcome, Problem) and not stream.has_begun:
                instead = outcome.response()  # A run that cannot begin gets its own status.
            else:
                await stream.write(dialect.end(outcome), is_last=True)
        if not stream.has_begun:
            await instead(scope, receive, send)


async def _cancel_on_disconnect(receive: Receive, work: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    work.cancel()
