"""Send one HTTP request, and feed its response to a reader.

The events of a response come from one of two sources. Usually we decode the raw body ourselves.
If the client is instrumented, they come from the SDK's typed stream, which the tracer is
watching, and are turned back into dicts. The reader cannot tell the two apart.

Servers do not always end a stream when its answer is whole. So from that point on the stream is
read only for a short while, and losing the connection is no longer a failure.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Protocol

import anyio
import httpx2
import openai

from .._types.json import Json, loads, plain_items
from .._types.reply import Reply
from .decoding import GARBLED_EVENT, EventDecoder, within_limit
from .failures import ResponseFailed, TooLarge, broken, wire_error
from .sdk import Endpoint, limited_bodies
from .wire import Request, WireError

_GRACE = 0.1
"""Seconds for the body to end after its last event. A connection is reused only if it does."""
_TRACER_GRACE = 1.0
"""The same for an instrumented client. A tracer records the answer as the stream ends."""
_NOT_A_RESPONSE = "the server's answer is not a response: it is not a JSON object"

_Batches = AsyncGenerator[list[Json] | None]
"""The events that arrive together. None stands for `[DONE]`, after which there are no more."""


class Reader(Protocol):
    """Makes a reply of one response. Any method may raise `ResponseFailed`."""

    ended: bool
    """The response's last event has been read."""
    patience: float
    """Zero until the answer is whole. Then, the seconds to wait for an event that may follow."""

    def read_all(self, events: list[Json]) -> None:
        """Read events that arrived together. Any after the response's last are ignored."""

    def reply(self) -> Reply:
        """The reply that the events add up to."""

    def whole(self, response: Json) -> Reply:
        """The reply for a response that was not streamed."""


async def exchange(endpoint: Endpoint, content: bytes, request: Request, reader: Reader) -> Reply:
    """Send `content` and read the response. Every failure is raised as a `WireError`."""
    client, max_bytes = endpoint.client, request.limits.max_response_bytes
    is_instrumented = endpoint.is_instrumented()
    try:
        with limited_bodies(client, max_bytes, errors_only=not is_instrumented):
            answer = await (endpoint.create if is_instrumented else endpoint.post)(content)
    except Exception as error:
        raise wire_error(error, None, begun=False)  # noqa: B904 (its cause is set)
    try:
        return await (_read_typed if is_instrumented else _read_raw)(answer, request, reader)
    except Exception as error:
        sent = httpx2.Request("POST", client.base_url) if is_instrumented else answer.request
        raise wire_error(error, sent, begun=True)  # noqa: B904


async def _read_raw(response: httpx2.Response, request: Request, reader: Reader) -> Reply:
    chunks, max_bytes = response.aiter_bytes(), request.limits.max_response_bytes
    try:
        if request.stream and not _is_json(response):
            return await _read_events(_decoded_events(chunks, max_bytes), request, reader, _GRACE)
        return reader.whole(await _decoded_object(chunks, max_bytes))
    finally:
        if not response.is_closed:
            with anyio.CancelScope(shield=True), suppress(Exception):
                async with aclosing(chunks):
                    await response.aclose()


async def _read_typed(answer: Any, request: Request, reader: Reader) -> Reply:
    if not request.stream:
        if not isinstance(answer, openai.BaseModel):
            raise ResponseFailed(_NOT_A_RESPONSE)
        return reader.whole(*plain_items([answer]))
    with anyio.CancelScope() as scope:
        # A tracer gives a proxy of the SDK's stream, or else a generator of its own.
        async with answer if hasattr(answer, "__aenter__") else aclosing(answer):
            try:
                if hasattr(answer, "response") and _is_json(answer.response):
                    reply = await _read_raw(answer.response, request, reader)
                else:
                    reply = await _read_events(
                        _typed_events(answer), request, reader, _TRACER_GRACE
                    )
            finally:
                scope.shield = True  # Even a cancelled run closes its connection and its span.
    return reply


def _is_json(response: httpx2.Response) -> bool:
    """Some servers answer in one piece though they were asked to stream."""
    return "json" in response.headers.get("content-type", "")


async def _read_events(batches: _Batches, request: Request, reader: Reader, grace: float) -> Reply:
    is_over = False
    try:
        with anyio.CancelScope() as scope:
            async for events in batches:
                if is_over or events == []:
                    continue  # Only an event extends the wait, and a keep-alive does not.
                reader.read_all(events or [])
                is_over = events is None or reader.ended
                if is_over or reader.patience:
                    wait = grace if is_over else max(grace, reader.patience)
                    scope.deadline = anyio.current_time() + wait
                elif request.flush and not request.hand_on():
                    await request.flush()
    except (WireError, TooLarge) as error:
        if not (is_over or (reader.patience and isinstance(error, WireError))):
            raise
    finally:
        await batches.aclose()
    if request.flush:
        await request.flush()
    return reader.reply()


async def _decoded_events(chunks: AsyncGenerator[bytes], max_bytes: int) -> _Batches:
    decoder, size = EventDecoder(), 0
    try:
        async for chunk in chunks:
            size += len(chunk)
            if size > max_bytes:
                break
            yield decoder.feed(chunk)
            if decoder.done:
                yield None
    except Exception as error:
        raise broken(error) from error
    if size > max_bytes:
        raise TooLarge(max_bytes)
    yield decoder.feed(b"\n\n")  # The last event may lack its blank line.


async def _typed_events(stream: Any) -> _Batches:
    try:
        while True:
            event = await anext(stream)
            yield plain_items([event]) if isinstance(event, openai.BaseModel) else []
    except StopAsyncIteration:
        return
    except TooLarge:
        raise
    except openai.APIConnectionError as error:
        raise broken(error.__cause__ or error)  # noqa: B904 (its cause is set)
    except openai.APIError as error:  # This is how the SDK reports an error event.
        yield [{"type": "error", "error": error.body}]
    except ValueError:
        yield [GARBLED_EVENT]
    except Exception as error:
        raise broken(error) from error


async def _decoded_object(chunks: AsyncGenerator[bytes], max_bytes: int) -> Json:
    try:
        data = b"".join([chunk async for chunk in within_limit(chunks, max_bytes)])
    except TooLarge:
        raise
    except Exception as error:
        raise broken(error) from error
    with suppress(ValueError, RecursionError):
        response = loads(data)
        if isinstance(response, dict):
            return response
    raise ResponseFailed(_NOT_A_RESPONSE)
