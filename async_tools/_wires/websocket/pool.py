"""The sockets that all runs share. They are opened on demand, and belong to the wire, not a run.

Each socket has a task that dials it, waits for its end and closes it. When a socket cannot be
opened, the pool stops dialling with that key for a minute, and its requests go over HTTP, which
reports the fault if it is a real one.
"""

import asyncio
import contextvars
import math
import ssl
from contextlib import suppress

from openai import AsyncOpenAI

from ..._observe.log import Log
from ..._types.limits import Limits
from .dial import Handshake, dial, is_within, why_refused
from .sockets import LanesIgnored, Socket

_PAUSE = 60
"""Seconds on HTTP after a refusal, before the next try."""
_MAX_REFUSALS = 1024


def log_fallback(reason: str) -> None:
    Log("").warning("websocket_unavailable", reason=reason, using="http")


class Pool:
    def __init__(self, client: AsyncOpenAI, lanes: int, max_sockets: int) -> None:
        self.safe_size = 1 << 20
        """The bytes that a request can have with no risk that the server closes its socket."""
        self._client = client
        self._lanes = lanes
        self._max_sockets = max_sockets
        self._max_frame = Limits().max_response_bytes
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # so that no socket keeps a run's context alive
        self._sockets: list[Socket] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._connections = asyncio.Semaphore(max_sockets)  # it also counts those still closing
        self._refused_until: dict[Handshake, float] = {}
        self._warned_at = math.inf
        self._tls: ssl.SSLContext | None = None

    def socket_for(self, handshake: Handshake, max_frame: int, *, is_new: bool) -> Socket | None:
        """A socket with a free lane, which may still be opening, or None if there can be none."""
        if max_frame > self._max_frame:  # the open sockets would refuse this run's largest frames
            self._max_frame = max_frame
            for socket in list(self._sockets):
                socket.retire()
        for socket in () if is_new else self._sockets:
            if socket.has_free_lane() and socket.handshake == handshake:
                return socket
        if self._is_refused(handshake) or not self._make_room():
            return None
        socket = Socket(handshake, self._lanes, self._forget)
        socket.task = self._loop.create_task(self._serve(socket), context=self._context.copy())
        socket.task.add_done_callback(self._tasks.discard)
        self._sockets.append(socket)
        self._tasks.add(socket.task)
        return socket

    def note_answer(self, socket: Socket, request_size: int) -> None:
        self.safe_size = max(self.safe_size, request_size)
        if socket.created_at > self._warned_at:  # an old socket can serve while new ones cannot
            self._warned_at = math.inf

    def refuse(self, handshake: Handshake, reason: str) -> None:
        """Stop dialling for a while. That is logged once, until a new socket has served."""
        now = self._loop.time()
        if self._warned_at == math.inf:
            log_fallback(reason)
        self._warned_at = now
        self._refused_until.pop(handshake, None)
        self._refused_until[handshake] = now + _PAUSE
        if len(self._refused_until) > _MAX_REFUSALS:
            del self._refused_until[next(iter(self._refused_until))]

    async def aclose(self) -> None:
        self._max_sockets = 0
        for socket in list(self._sockets):
            socket.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _forget(self, socket: Socket, cause: Exception | None) -> None:
        self._sockets.remove(socket)
        if isinstance(cause, LanesIgnored) and not socket.has_served:
            self._lanes = 1

    def _is_refused(self, handshake: Handshake) -> bool:
        return self._loop.time() < self._refused_until.get(handshake, -math.inf)

    def _make_room(self) -> bool:
        """Whether a socket can be added. A full pool closes its oldest idle one, if it has any."""
        if len(self._sockets) >= self._max_sockets:
            idle = next(filter(Socket.is_idle, self._sockets), None)
            if idle is None:
                return False
            idle.close()
        return True

    async def _serve(self, socket: Socket) -> None:
        async with self._connections:
            if not await self._open(socket):
                socket.close()
                return
            socket.dialled.set()
            ageing = self._loop.call_later(_max_age(socket.handshake), socket.retire)
            try:
                await socket.connection.recv_bytes()  # It only raises why the connection ended.
            except Exception as error:
                socket.close(error)
            finally:
                ageing.cancel()
                socket.close()
                with suppress(Exception):
                    await socket.connection.close()

    async def _open(self, socket: Socket) -> bool:
        handshake = socket.handshake
        first = next(each for each in self._sockets if each.handshake == handshake)
        if first is not socket:  # a burst asks once whether the server accepts a key, not 64 times
            await first.dialled.wait()
        if self._is_refused(handshake):
            return False
        try:
            tls = None
            if handshake.url.scheme in ("https", "wss"):
                # Left to asyncio, each socket would load the certificates, on the event loop.
                tls = self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
            socket.connection = await dial(
                self._client, handshake, self._max_frame, tls, socket.on_message
            )
        except Exception as error:
            self.refuse(handshake, why_refused(error))
            return False
        return True


def _max_age(handshake: Handshake) -> float:
    """Ten minutes less than the age at which the server closes a socket, even in a response."""
    return 60 * (15 if is_within(handshake.url, "x.ai") else 50)
