"""Responses over shared WebSockets. A run keeps one lane, and sends only what is new to it."""

import asyncio
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import anyio
import httpx2
from openai import AsyncOpenAI

from ..._types.json import Json
from ..._types.limits import require_positive
from ..._types.reply import Reply
from ..encoder import Encoder, encode, sendable
from ..failures import ResponseFailed, TooLarge, broken, wire_error
from ..responses.stream import StreamReader
from ..responses.wire import Http
from ..wire import Ask, Request, Wire, WireError
from .lanes import Lane
from .pool import Pool, log_fallback, socket_url
from .sockets import MAX_NAMES, Unaddressed, error_of, is_about_the_socket


class WebSocket(Wire):
    """A pool of sockets for any number of runs and runners. Use it in `async with`.

    `lanes` is the responses at once on a socket: by default 16 on OpenAI's own host, and 1
    elsewhere. When `max_sockets` are full, or the server refuses them, requests go over HTTP.
    """

    def __init__(
        self, client: AsyncOpenAI, *, lanes: int | None = None, max_sockets: int = 64
    ) -> None:
        super().__init__(client)
        if lanes is None:
            lanes = 16 if f".{socket_url(client).host}".endswith(".api.openai.com") else 1
        require_positive("lanes", lanes, whole=True)
        require_positive("max_sockets", max_sockets, whole=True)
        if lanes > MAX_NAMES:
            raise ValueError(f"lanes can be at most {MAX_NAMES}, the API's limit, not {lanes}")
        self._lanes, self._max_sockets = lanes, max_sockets
        self._http = Http(client)
        self._is_open = False
        self._pool: Pool | None = None

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this WebSocket is already open: share it within one `async with`")
        self._is_open = True
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            self._pool = Pool(self._client, self._lanes, self._max_sockets)
        else:
            log_fallback("the SDK's sockets need asyncio")
        return self

    async def __aexit__(self, *exception: object) -> None:
        pool, self._pool, self._is_open = self._pool, None, False
        if pool:
            with anyio.CancelScope(shield=True):
                await pool.aclose()

    def _for_run(self) -> AbstractContextManager[Ask]:
        return _Conversation(self)


@dataclass(slots=True)
class _Cached:
    """The response that the run's lane holds on the server."""

    id: str
    parent: object
    """The request's own `previous_response_id`."""
    sent: int
    items: list[Json]


class _Unanswered(Exception):
    """The request got no response, and can be sent again whole."""


class _Conversation:
    def __init__(self, wire: WebSocket) -> None:
        self._wire = wire
        self._encoder = Encoder()
        self._lane: Lane | None = None
        self._cached: _Cached | None = None

    def __enter__(self) -> Ask:
        return self._ask

    def __exit__(self, *exception: object) -> None:
        self._let_go()

    def _let_go(self) -> None:
        lane, self._lane, self._cached = self._lane, None, None
        if lane:
            lane.release()

    async def _ask(self, request: Request) -> Reply:
        wire, unproven = self._wire, 0
        for _ in range(3):  # enough for a lost response, and then a lost socket
            if not wire._is_open:
                raise WireError("the wire is not open: use `async with wires.WebSocket(client)`")
            if self._lane and self._lane.socket.is_retired:
                self._let_go()
            pool = wire._pool
            if not pool or not (lane := self._lane or pool.take(request.limits.max_response_bytes)):
                break
            self._lane = lane
            try:
                reply = await self._over(lane, request)
            except BaseException as error:
                self._let_go()
                if not isinstance(error, _Unanswered):
                    raise
                unproven += not lane.socket.has_served
                if unproven == 3:
                    pool.refuse("the server closes each socket unanswered")
            else:
                pool.served()
                return reply
        return await wire._http._ask(self._encoder, request)

    async def _over(self, lane: Lane, request: Request) -> Reply:
        await lane.socket.settled.wait()
        if lane.socket.is_retired:
            raise _Unanswered
        body, reader, is_chained = request.body, StreamReader.of(request), False
        timeout: Any = self._wire._client.timeout
        silence = getattr(timeout, "read", timeout)
        try:
            frame, is_chained = self._frame(body, lane)
            try:
                await lane.send(frame, request.limits.max_response_bytes)
            except Exception as error:
                lane.socket.close(error)
            while not reader.ended:
                reader.read_all(await self._receive(lane, body, silence))
                if request.flush:
                    await request.flush()
            reply = reader.reply()
        except _Unanswered:
            raise
        except Exception as error:
            if isinstance(error, ResponseFailed):
                is_lost = is_chained and _is_lost(error_of(error.event))
                if not lane.begun and (is_lost or is_about_the_socket(error.event)):
                    raise _Unanswered from None
            http = httpx2.Request("GET", socket_url(self._wire._client))
            raise wire_error(error, http, begun=lane.begun)  # noqa: B904 (its cause is set)
        self._cached = None
        if reply.id and reader.is_verbatim and not (reply.cut_short or body.get("conversation")):
            parent = body.get("previous_response_id")
            self._cached = _Cached(reply.id, parent, len(body["input"]), list(reply.items))
        return reply

    async def _receive(self, lane: Lane, body: Json, silence: float | None) -> list[Json]:
        try:
            return await lane.receive(silence)
        except TooLarge:
            raise
        except Exception as error:
            is_cut_off = lane.socket.is_closed or isinstance(error, Unaddressed)
            # A conversation may have stored the request's items, so they are not sent twice.
            if is_cut_off and not (lane.begun or body.get("conversation")):
                raise _Unanswered from None
            raise broken(error) from error

    def _frame(self, body: Json, lane: Lane) -> tuple[bytes, bool]:
        """The request, and whether it leaves out what the lane has."""
        items, cached = body["input"], self._cached
        kept = self._encoder.take(items)
        fields = {**body, "type": "response.create"}
        fields.pop("background", None)
        if lane.name is not None:
            fields["stream_id"] = lane.name
        if cached and kept == cached.sent and body.get("previous_response_id") == cached.parent:
            known = kept + len(cached.items)
            if items[kept:known] == cached.items and not body.get("conversation"):
                fields.update(previous_response_id=cached.id, input=sendable(items[known:]))
                return encode(fields), True
        return self._encoder.body(fields), False


def _is_lost(error: Json) -> bool:
    """The Codex backend gives no code, and names the field in its message."""
    return any("previous_response" in str(error.get(name)) for name in ("code", "param", "message"))
