"""The scripted model's answers over HTTP."""

import json
from collections.abc import Iterable
from itertools import chain

import anyio
import httpx2

from .._types.json import Json
from ._chat_request import chat_faults, chat_history
from ._chat_response import chunks_of, completion
from ._events import Pace, bursts, events_of, whole
from ._server import Refused, Server, invalid, refuse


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
