"""The public wire, and how one run asks through it.

A run keeps its lane from one round to the next. While the history still begins with what the lane's
latest response knows, a request names that response and holds only the new items. That is only a
saving: whenever the lane is lost, the whole history is sent on another, or over HTTP.
"""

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
from ..sdk import can_sign_in_to_sockets
from ..wire import Ask, Request, Wire, WireError
from .dial import Handshake, Handshakes, is_within, socket_url
from .lanes import Lane, ReadText, Unattributed
from .pool import Pool, log_fallback
from .sockets import (
    MAX_LANES,
    MAX_NAMES,
    Socket,
    error_of,
    is_about_the_socket,
    was_request_too_big,
)

_MAX_REQUEST_BYTES = 15 << 20
"""OpenAI's Codex back end closes a socket at a frame of 16 MiB, and a proxy may add to one."""
_TRIES = 3
"""Enough for a response that the server has forgotten, and then a socket that has closed."""


class WebSocket(Wire):
    """Responses over a pool of sockets, for any number of runs and runners. Use it in `async with`.

    A request goes over HTTP when every lane is taken, or the server refuses the sockets.

    Choose it for a service that runs many tool loops: it costs the least CPU time, and a round
    sends only its new items. Each socket is opened when a run needs it, if need be in place of an
    idle one. Azure and xAI allow only one lane on a socket.

    Args:
        client: Gives the URL, the key, the headers and the read timeout.
        lanes: The runs that share a socket: by default 16 on OpenAI's own host, and 1 elsewhere.
            The API runs 16 responses at once on a socket, so 17 to 32 are taken as 16.
        max_sockets: The sockets that may be open at once.

    Raises:
        TypeError: `client` is not an `AsyncOpenAI`.
        ValueError: `lanes` or `max_sockets` is out of range.
    """

    def __init__(
        self, client: AsyncOpenAI, *, lanes: int | None = None, max_sockets: int = 64
    ) -> None:
        super().__init__(client)
        if lanes is None:
            lanes = MAX_LANES if is_within(socket_url(client), "api.openai.com") else 1
        require_positive("lanes", lanes, whole=True)
        require_positive("max_sockets", max_sockets, whole=True)
        if lanes > MAX_NAMES:
            raise ValueError(f"lanes can be at most {MAX_NAMES}, the API's limit, not {lanes}")
        self._lanes, self._max_sockets = min(lanes, MAX_LANES), max_sockets
        self._http = Http(client)
        self._handshakes = Handshakes(client)
        self._is_open = False
        self._pool: Pool | None = None

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this WebSocket is already open: share it within one `async with`")
        self._is_open = True
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            log_fallback("the SDK's sockets need asyncio")
        elif not can_sign_in_to_sockets(self._client):
            log_fallback("the SDK has no sockets for Bedrock, Vertex or a workload identity")
        else:
            self._pool = Pool(self._client, self._lanes, self._max_sockets)
        return self

    async def __aexit__(self, *exception: object) -> None:
        pool, self._pool, self._is_open = self._pool, None, False
        if pool:
            with anyio.CancelScope(shield=True):
                await pool.aclose()

    def _for_run(self) -> AbstractContextManager[Ask]:
        return _Asker(self)


@dataclass(slots=True)
class _Latest:
    """The latest response on the run's lane, which the server remembers."""

    id: str
    root: object
    """The `previous_response_id` that the run itself gave, if any."""
    input_length: int
    items: list[Json]


class _Forgotten(Exception):
    """The server has lost the lane or its latest response, so another lane must be sent it all."""


class _Unanswered(Exception):
    """The request failed before its response began, and another run's may have been the cause."""


class _TooBig(Exception):
    """The server closed the run's own socket over the size of its request."""


class _Asker:
    """Sends one run's requests, and holds its lane in between."""

    def __init__(self, wire: WebSocket) -> None:
        self._wire = wire
        self._encoder = Encoder()
        self._held: tuple[Socket, Lane] | None = None
        self._latest: _Latest | None = None
        self._max_bytes = _MAX_REQUEST_BYTES

    def __enter__(self) -> Ask:
        return self._ask

    def __exit__(self, *exception: object) -> None:
        self._release()

    def _release(self) -> None:
        if self._held:
            socket, lane = self._held
            socket.release(lane)
        self._held = self._latest = None

    async def _ask(self, request: Request) -> Reply:
        wire, reply = self._wire, None
        try:
            if wire._pool:
                reply = await self._ask_sockets(wire._pool, request)
        except Exception as error:
            raise wire_error(error, None, begun=False)  # noqa: B904 (its cause is set)
        finally:
            if reply is None:
                self._release()
        if reply is None and not wire._is_open:
            raise WireError("the wire is not open: use `async with wires.WebSocket(client)`")
        return reply or await wire._http._ask(self._encoder, request)

    async def _ask_sockets(self, pool: Pool, request: Request) -> Reply | None:
        """Return the reply, or None if the request must go over HTTP."""
        handshake = await self._wire._handshakes.current()
        if not self._follows_latest(request.body):
            self._latest = None
        is_alone, fruitless_sockets = False, 0
        for _ in range(_TRIES):
            frame = self._frame(request.body)
            if self._held and not _is_usable(*self._held, handshake, len(frame) > pool.safe_size):
                self._release()
                frame = self._frame(request.body)
            if len(frame) > self._max_bytes:
                return None
            is_alone = is_alone or len(frame) > pool.safe_size
            if not self._held:
                max_frame = request.limits.max_response_bytes
                socket = pool.socket_for(handshake, max_frame, is_new=is_alone)
                if socket is None:
                    return None
                self._held = socket, socket.take()
            socket, lane = self._held
            socket.is_reserved = is_alone
            try:
                reply = await self._exchange(socket, lane, frame, request)
            except _TooBig:
                self._max_bytes = len(frame) // 2
                pool.safe_size = min(pool.safe_size, self._max_bytes)
                return None
            except (_Forgotten, _Unanswered) as error:
                self._release()
                is_alone = isinstance(error, _Unanswered)
                fruitless_sockets += not socket.has_served
            else:
                pool.note_answer(socket, len(frame))
                return reply
        if fruitless_sockets == _TRIES:
            pool.refuse(handshake, "the server closes each socket unanswered")
        return None

    def _follows_latest(self, body: Json) -> bool:
        """Give the input to the encoder, and say whether it goes on from the latest response."""
        unchanged, latest = self._encoder.take(body["input"]), self._latest
        if latest is None or body.get("conversation"):
            return False
        return (
            body.get("previous_response_id") == latest.root
            and unchanged == latest.input_length
            and body["input"][unchanged : unchanged + len(latest.items)] == latest.items
        )

    def _frame(self, body: Json) -> bytes:
        """Encode the request, without the items that the lane already has."""
        fields, latest = {**body, "type": "response.create"}, self._latest
        fields.pop("background", None)
        fields.pop("stream_id", None)
        if latest is None:
            return self._encoder.body(fields)
        new = body["input"][latest.input_length + len(latest.items) :]
        return encode({**fields, "previous_response_id": latest.id, "input": sendable(new)})

    async def _exchange(self, socket: Socket, lane: Lane, frame: bytes, request: Request) -> Reply:
        """Send the request on a lane, and read its response."""
        await socket.dialled.wait()
        if socket.is_retired:
            raise _Forgotten
        body, reader = request.body, StreamReader.of(request)
        root = body.get("previous_response_id")

        def read_text(event: Json) -> bool:
            reader.read(event)
            return request.hand_on()

        lane.expect(self._latest.id if self._latest else root, request.limits.max_response_bytes)
        await socket.send(lane, frame)
        try:
            while not reader.ended:
                reader.read_all(await self._receive(socket, lane, body, read_text))
                if request.flush and (reader.ended or not request.hand_on()):
                    await request.flush()
            reply = reader.reply()
            lane.confirm(reply)
        except (_Unanswered, _TooBig):
            raise
        except Exception as error:
            if isinstance(error, ResponseFailed) and not lane.has_begun:
                self._raise_if_worth_another_try(error.event, lane, body)
            http = httpx2.Request("GET", socket.handshake.url)
            raise wire_error(error, http, begun=lane.has_begun)  # noqa: B904 (its cause is set)
        self._latest = None
        if reply.id and reader.is_verbatim and not (reply.cut_short or body.get("conversation")):
            self._latest = _Latest(reply.id, root, len(body["input"]), list(reply.items))
        return reply

    async def _receive(
        self, socket: Socket, lane: Lane, body: Json, read_text: ReadText
    ) -> list[Json]:
        timeout: Any = self._wire._client.timeout
        try:
            return await lane.receive(getattr(timeout, "read", timeout), read_text)
        except TooLarge:
            raise
        except Exception as error:
            if not lane.has_begun:
                if socket.runs == 1 and was_request_too_big(error):
                    raise _TooBig from None
                if (socket.is_closed or isinstance(error, Unattributed)) and _may_repeat(body):
                    raise _Unanswered from None
            raise broken(error) from error

    def _raise_if_worth_another_try(self, refusal: Json, lane: Lane, body: Json) -> None:
        """Look at an error event that came in place of a response."""
        error = error_of(refusal)
        # The Codex back end gives no code for a lost response, and names the field in its message.
        words = " ".join(str(error.get(name)) for name in ("code", "param", "message"))
        if is_about_the_socket(refusal) or (self._latest and "previous_response" in words):
            raise _Forgotten from None
        # The error may trail an earlier run's response. A rate limit never does, and to ask again
        # at once would make it worse.
        if lane.is_shared and refusal.get("status") != 429 and _may_repeat(body):
            raise _Unanswered from None


def _is_usable(socket: Socket, lane: Lane, handshake: Handshake, is_large: bool) -> bool:
    """Whether a run can stay on its lane for its next request."""
    endangers_others = is_large and socket.runs > 1
    is_current = socket.handshake == handshake and not socket.is_retired
    return lane.is_trusted and is_current and not endangers_others


def _may_repeat(body: Json) -> bool:
    """A `conversation` may have stored the request's items, and would store them again."""
    return not body.get("conversation")
