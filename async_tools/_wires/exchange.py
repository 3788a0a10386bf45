"""One HTTP request and its response, whole or streamed, for any wire."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from typing import Any, Protocol

import anyio
import httpx2
from openai import AsyncOpenAI

from .._types.json import Json, loads
from .._types.reply import Reply
from .failures import ResponseFailed, TooLarge, broken, wire_error
from .sse import EventDecoder
from .wire import Request

_GRACE = 0.1
"""Seconds for the body to end after its last event. A connection is reused only if it does."""
_limit: ContextVar[int | None] = ContextVar("max_response_bytes", default=None)


class Reader(Protocol):
    """Makes a reply of one response. Any method may raise `ResponseFailed`."""

    ended: bool

    def read_all(self, events: list[Json]) -> None:
        """Events that arrived together. Any after the response's last are ignored."""

    def reply(self) -> Reply: ...

    def whole(self, response: Json) -> Reply:
        """For a response that was not streamed."""


async def exchange(
    send: Callable[[], Awaitable[httpx2.Response]], request: Request, reader: Reader
) -> Reply:
    """`send` gives a response whose body is unread. Every failure is a `WireError`."""
    token = _limit.set(request.limits.max_response_bytes)
    try:
        response = await send()
    except Exception as error:
        raise wire_error(error, None, begun=False)  # noqa: B904 (its cause is set)
    finally:
        _limit.reset(token)
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            body = _Body(chunks, request.limits.max_response_bytes)
            if request.stream and "json" not in response.headers.get("content-type", ""):
                return await _streamed(body, request, reader)
            return reader.whole(await _whole(body))
    except Exception as error:
        raise wire_error(error, response.request, begun=True)  # noqa: B904
    finally:
        if not response.is_closed:
            with anyio.CancelScope(shield=True), suppress(Exception):
                await response.aclose()


def bound_error_bodies(client: AsyncOpenAI) -> None:
    """The SDK reads an error's body itself, to any length. The hook affects only our requests."""
    hooks = getattr(getattr(client, "_client", None), "event_hooks", {}).get("response")
    if isinstance(hooks, list) and _bound_error_body not in hooks:
        hooks.append(_bound_error_body)


async def _bound_error_body(response: Any) -> None:
    if response.status_code >= 300 and (limit := _limit.get()):
        unbounded = response.aiter_bytes

        async def bounded(*args: Any) -> AsyncGenerator[bytes]:
            size = 0
            async with aclosing(unbounded(*args)) as chunks:
                async for chunk in chunks:
                    if (size := size + len(chunk)) > limit:
                        raise TooLarge(limit)
                    yield chunk

        response.aiter_bytes = bounded


class _Body:
    def __init__(self, chunks: AsyncGenerator[bytes], limit: int) -> None:
        self._chunks = chunks
        self._limit = limit
        self._size = 0

    async def next(self) -> bytes | None:
        try:
            chunk = await anext(self._chunks, None)
        except Exception as error:
            raise broken(error) from error
        self._size += len(chunk or b"")
        if self._size > self._limit:
            raise TooLarge(self._limit)
        return chunk


async def _whole(body: _Body) -> Json:
    data = bytearray()
    while (chunk := await body.next()) is not None:
        data += chunk
    with suppress(ValueError, RecursionError):
        if isinstance(response := loads(bytes(data)), dict):
            return response
    raise ResponseFailed("the server's answer is not a response: it is not a JSON object")


async def _streamed(body: _Body, request: Request, reader: Reader) -> Reply:
    decoder = EventDecoder()
    while not (reader.ended or decoder.done):
        chunk = await body.next()
        # The last event may lack its blank line.
        reader.read_all(decoder.feed(b"\n\n" if chunk is None else chunk))
        if chunk is None:
            return reader.reply()
        if request.flush:
            await request.flush()
    with anyio.move_on_after(_GRACE), suppress(Exception):
        while await body.next() is not None:
            pass
    return reader.reply()
