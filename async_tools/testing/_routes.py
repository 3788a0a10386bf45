"""The scripted model's answers over HTTP."""

import json
from collections.abc import Iterable

import anyio
import httpx2

from .._base.json import Json
from ._events import Pace, bursts, events_of, whole
from ._server import Refused, Server, invalid


async def handle(server: Server, pace: Pace, http: httpx2.Request) -> httpx2.Response:
    try:
        if http.method != "POST" or not http.url.path.endswith("/responses"):
            raise invalid("The scripted model answers POST /responses alone.", status=404)
        request = server.receive(http.content)
        if "stream_id" in request:
            raise invalid("Unknown parameter: 'stream_id'.")
        answer = server.respond(request, len(http.content), {})
        events, body = events_of(answer, pace), whole(answer)
    except Refused as refusal:
        headers = refusal.error.get("headers")
        return httpx2.Response(refusal.status, headers=headers, json={"error": refusal.error})
    if request.get("stream"):
        chunks = ((delay, _sse(burst)) for delay, burst in bursts(events))
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=_Body(chunks, answer.breaks))
    await anyio.sleep(sum(delay for delay, _ in events))
    headers, content = {"content-type": "application/json"}, json.dumps(body).encode()
    if answer.breaks:
        half = _Body([(0, content[: len(content) // 2])], breaks=True)
        return httpx2.Response(200, headers=headers, stream=half)
    return httpx2.Response(200, headers=headers, content=content)


def _sse(events: list[Json]) -> bytes:
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


class _Body(httpx2.AsyncByteStream):
    """Chunks, each after its delay. Not a generator: none to close."""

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
