"""Serve a request handler over HTTP/1.1 on loopback."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import cast

import anyio
import h11
import httpx2
from anyio.abc import SocketAttribute, SocketStream

from .._types.errors import first_leaf

Handler = Callable[[httpx2.Request], Awaitable[httpx2.Response]]
Upgrade = Callable[[SocketStream, bytes], Awaitable[None]]
"""Takes over a connection, given the request that asked for it."""
_GONE = (
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    h11.RemoteProtocolError,
    httpx2.RemoteProtocolError,  # the script breaks the connection
)


@asynccontextmanager
async def serve(handler: Handler, upgrade: Upgrade, port: int) -> AsyncIterator[str]:
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port)
    origin = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"

    async def converse(stream: SocketStream) -> None:
        async with stream:
            try:
                await _answer_requests(stream, handler, upgrade, origin)
            except* _GONE:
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
    http = h11.Connection(h11.SERVER)

    async def receive() -> object:
        while (event := http.next_event()) is h11.NEED_DATA:
            http.receive_data(await stream.receive())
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
        if ending := http.send(h11.EndOfMessage()):
            await stream.send(ending)
        if http.our_state is not h11.DONE:
            return
        http.start_next_cycle()
