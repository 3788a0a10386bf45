"""The scripted model over HTTP.

`handle` turns a request into a response. A client from `ScriptedModel.client` calls it directly, as
its transport. `serve` puts it behind a small HTTP/1.1 server on loopback. That server is our own
because a script must be able to break a connection in mid-body, and a plain install has no other.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import chain
from typing import cast

import anyio
import h11
import httpx2
from anyio.abc import SocketAttribute, SocketStream

from .._types.errors import first_leaf
from .._types.json import Json
from ._chat_request import chat_faults, chat_history
from ._chat_response import chunks_of, completion
from ._events import Pace, bursts, events_of, whole
from ._server import Refused, Server, invalid, refuse

Handler = Callable[[httpx2.Request], Awaitable[httpx2.Response]]
Upgrade = Callable[[SocketStream, bytes], Awaitable[None]]
"""Takes over a connection, given the request that asked for it."""
_CONNECTION_ENDED = (
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    h11.RemoteProtocolError,
    httpx2.RemoteProtocolError,  # The script has broken the connection.
)


async def handle(server: Server, pace: Pace, http: httpx2.Request) -> httpx2.Response:
    chat, size = http.url.path.endswith("/chat/completions"), len(http.content)
    try:
        if http.method != "POST" or not (chat or http.url.path.endswith("/responses")):
            message = "The scripted model answers POST /responses and /chat/completions alone."
            raise invalid(message, status=404)
        request = server.receive(http.content)
        if "stream_id" in request:
            raise invalid("Unknown parameter: 'stream_id'.")
        if chat:
            refuse(chat_faults(request))
            answer = server.answer(request, size, chat_history(request))
            with_usage = bool((request.get("stream_options") or {}).get("include_usage"))
            events, body = chunks_of(answer, pace, with_usage=with_usage), completion(answer)
        else:
            answer = server.respond(request, size, {})
            events, body = events_of(answer, pace), whole(answer)
    except Refused as refusal:
        headers = refusal.error.get("headers")
        return httpx2.Response(refusal.status, headers=headers, json={"error": refusal.error})
    if request.get("stream"):
        chunks = ((delay, b"".join(map(_sse, burst))) for delay, burst in bursts(events))
        ending = [(0.0, b"data: [DONE]\n\n")] if chat and not answer.breaks else []
        stream = _Body(chain(chunks, ending), answer.breaks)
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)
    await anyio.sleep(sum(delay for delay, _ in events))
    headers, content = {"content-type": "application/json"}, json.dumps(body).encode()
    if answer.breaks:
        half = _Body([(0, content[: len(content) // 2])], breaks=True)
        return httpx2.Response(200, headers=headers, stream=half)
    return httpx2.Response(200, headers=headers, content=content)


def _sse(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class _Body(httpx2.AsyncByteStream):
    """A body whose chunks each come after a delay, and which may then break the connection.

    It is not a generator, since one that a client stops reading would have to be closed.
    """

    def __init__(self, chunks: Iterable[tuple[float, bytes]], breaks: bool) -> None:
        self._chunks = iter(chunks)
        self._breaks = breaks

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        for delay, chunk in self._chunks:
            await anyio.sleep(delay)
            return chunk
        if self._breaks:
            await anyio.sleep(0)
            raise httpx2.RemoteProtocolError("the scripted model broke the connection")
        raise StopAsyncIteration


@asynccontextmanager
async def serve(handler: Handler, upgrade: Upgrade, port: int) -> AsyncIterator[str]:
    """Listen on loopback for the length of the block, and give the server's origin."""
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port)
    origin = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"

    async def converse(stream: SocketStream) -> None:
        async with stream:
            try:
                await _answer_requests(stream, handler, upgrade, origin)
            except* _CONNECTION_ENDED:
                pass

    try:
        async with listener, anyio.create_task_group() as group:
            group.start_soon(listener.serve, converse)
            yield origin
            group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        error = first_leaf(errors)
    else:
        return
    raise error


async def _answer_requests(
    stream: SocketStream, handler: Handler, upgrade: Upgrade, origin: str
) -> None:
    """Answer one connection's requests in turn, until it closes or becomes a WebSocket."""
    http = h11.Connection(h11.SERVER)

    async def receive() -> object:
        event = http.next_event()
        while event is h11.NEED_DATA:
            http.receive_data(await stream.receive())
            event = http.next_event()
        return event

    while isinstance(head := await receive(), h11.Request):
        body = bytearray()
        while isinstance(part := await receive(), h11.Data):
            body += part.data
        asks_for_socket = (b"upgrade", b"websocket") in ((k, v.lower()) for k, v in head.headers)
        if asks_for_socket and head.target.partition(b"?")[0].endswith(b"/responses"):
            await upgrade(stream, h11.Connection(h11.CLIENT).send(head))
            return
        url = origin + head.target.decode()
        response = await handler(httpx2.Request(head.method.decode(), url, content=bytes(body)))
        await stream.send(
            http.send(h11.Response(status_code=response.status_code, headers=response.headers.raw))
        )
        async for chunk in cast(httpx2.AsyncByteStream, response.stream):
            await stream.send(http.send(h11.Data(data=chunk)))
        ending = http.send(h11.EndOfMessage())
        if ending:
            await stream.send(ending)
        if http.our_state is not h11.DONE:
            return
        http.start_next_cycle()
