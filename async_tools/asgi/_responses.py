"""Answer with a run, as one document or as events. Either way, a disconnect cancels the run."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol
from urllib.parse import quote

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._types.json import Json
from ._problems import Problem
from ._public import json_response, stream_event
from ._traffic import beside

_BUFFERED_EVENTS = 16
_STALL_SECONDS = 30

Outcome = Json | Problem
Listener = Callable[[str, Json], Awaitable[None]]
Work = Callable[[Listener | None], Awaitable[Outcome]]
"""Carries a run out. Its events and its result are already what the client may see."""

_Message = ServerSentEvent | Problem


class Dialect(Protocol):
    """How a stream spells a run."""

    @property
    def headers(self) -> Mapping[str, str]: ...

    def event(self, name: str, data: Json) -> list[ServerSentEvent]: ...

    def end(self, outcome: Outcome) -> list[ServerSentEvent]: ...


class OwnDialect:
    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self._began = anyio.current_time()

    def event(self, name: str, data: Json) -> list[ServerSentEvent]:
        elapsed_ms = round((anyio.current_time() - self._began) * 1000, 1)
        return [stream_event(name, {**data, "elapsed_ms": elapsed_ms})]

    def end(self, outcome: Outcome) -> list[ServerSentEvent]:
        if isinstance(outcome, Problem):
            return [stream_event("error", outcome.body())]
        return [stream_event("result", outcome)]


class WholeRun(Response):
    def __init__(self, work: Work, *, outlives_client: bool = False) -> None:
        super().__init__()
        self._work, self._outlives_client = work, outlives_client

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Nobody reads this one, but middleware expects a response and access logs show its status.
        response = Response(status_code=499)
        async with beside(partial(self._cancel_on_disconnect, receive)):
            outcome = await self._work(None)
            response = (
                outcome.response() if isinstance(outcome, Problem) else json_response(outcome)
            )
        await response(scope, receive, send)

    async def _cancel_on_disconnect(self, receive: Receive, run: anyio.CancelScope) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not self._outlives_client:
            run.cancel()


class StreamedRun(Response):
    def __init__(self, work: Work, run_id: str, dialect: Dialect) -> None:
        super().__init__()
        self._work, self._run_id, self._dialect = work, run_id, dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outbox, inbox = anyio.create_memory_object_stream[_Message](_BUFFERED_EVENTS)
        async with beside(lambda _: self._produce(outbox)):
            # Closed first, so that a run that is ending does not wait for a reader who has gone.
            with inbox, suppress(SendTimeoutError, anyio.EndOfStream):
                first = await inbox.receive()
                response = (
                    first.response() if isinstance(first, Problem) else self._stream(first, inbox)
                )
                await response(scope, receive, send)

    async def _produce(self, outbox: ObjectSendStream[_Message]) -> None:
        has_begun = False

        async def post(*messages: _Message) -> None:
            nonlocal has_begun
            with suppress(anyio.BrokenResourceError):
                for message in messages:
                    has_begun = True
                    await outbox.send(message)  # waits for a slow reader, and so does the run

        async def listener(name: str, data: Json) -> None:
            await post(*self._dialect.event(name, data))

        async with outbox:
            try:
                outcome = await self._work(listener)
            except Exception as error:  # front ends take a stream that just ends for a success
                outcome = Problem.of(error, self._run_id)
            if isinstance(outcome, Problem) and not has_begun:
                await post(outcome)  # a run that cannot begin gets its own status
            else:
                await post(*self._dialect.end(outcome))

    def _stream(self, first: _Message, inbox: ObjectReceiveStream[_Message]) -> Response:
        async def messages() -> AsyncIterator[_Message]:
            yield first
            async for message in inbox:
                yield message

        return EventSourceResponse(
            messages(),
            headers={"Run-Id": quote(self._run_id), **self._dialect.headers},
            sep="\n",
            send_timeout=_STALL_SECONDS,
            shutdown_grace_period=math.inf,  # `Traffic` ends the run, and the run ends the stream
        )
