"""Answer with a run, as one document or as events. Either way, a disconnect cancels the run."""

import math
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import quote

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._base.records import Result
from ..events import Event
from ._problems import Problem
from ._public import EVENT_NAMES, json_response, public_event, public_result, stream_event
from ._traffic import Outcome, Start, Traffic

_BUFFERED_EVENTS = 16
_STALL_SECONDS = 30

_Message = ServerSentEvent | Outcome


class _RunResponse(Response):
    def __init__(self, traffic: Traffic, run_id: str, start: Start) -> None:
        super().__init__()
        self._traffic = traffic
        self._run_id = run_id
        self._start = start


class WholeRun(_RunResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Nobody reads this one, but middleware expects a response and access logs show its status.
        response = Response(status_code=499)
        async with anyio.create_task_group() as group:
            group.start_soon(_cancel_on_disconnect, receive, group.cancel_scope)
            outcome = await self._traffic.carry(self._run_id, self._start)
            if isinstance(outcome, Problem):
                response = outcome.response()
            else:
                response = json_response(public_result(outcome))
            group.cancel_scope.cancel()
        await response(scope, receive, send)


class StreamedRun(_RunResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outbox, inbox = anyio.create_memory_object_stream[_Message](_BUFFERED_EVENTS)
        async with anyio.create_task_group() as group:
            group.start_soon(self._produce, outbox)
            # Closed first, so that a run that is ending does not wait for a reader who has gone.
            with inbox, suppress(SendTimeoutError):
                first = await inbox.receive()  # a run that cannot begin gets its own status
                response = (
                    first.response() if isinstance(first, Problem) else self._stream(first, inbox)
                )
                await response(scope, receive, send)
            group.cancel_scope.cancel()

    async def _produce(self, outbox: ObjectSendStream[_Message]) -> None:
        began = anyio.current_time()

        async def post(message: _Message) -> None:
            with suppress(anyio.BrokenResourceError):
                await outbox.send(message)  # waits for a slow reader, and so does the run

        async def on_event(event: Event) -> None:
            if type(event) in EVENT_NAMES:
                await post(public_event(event, anyio.current_time() - began))

        async with outbox:
            await post(await self._traffic.carry(self._run_id, self._start, on_event))

    def _stream(
        self,
        message: _Message,
        inbox: ObjectReceiveStream[_Message],
    ) -> Response:
        return EventSourceResponse(
            _events(message, inbox),
            headers={"Run-Id": quote(self._run_id)},
            sep="\n",
            send_timeout=_STALL_SECONDS,
            shutdown_grace_period=math.inf,  # `Traffic` ends the run, and the run ends the stream
        )


async def _events(
    message: _Message, inbox: ObjectReceiveStream[_Message]
) -> AsyncIterator[ServerSentEvent]:
    while isinstance(message, ServerSentEvent):
        yield message
        message = await inbox.receive()
    if isinstance(message, Result):
        yield stream_event("result", public_result(message))
    else:
        yield stream_event("error", message.body())


async def _cancel_on_disconnect(receive: Receive, run: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    run.cancel()
