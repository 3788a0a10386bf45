"""The sockets that all runs share: opened on demand, and owned by the wire, not by a run."""

import asyncio
import contextvars
import logging
import ssl
from contextlib import suppress
from typing import Any

import httpx2
from openai import AsyncOpenAI

from ..._observe.log import Log
from ..._types.limits import Limits
from .lanes import Lane
from .sockets import LanesIgnored, Socket

_MAX_AGE = 50 * 60
"""The server ends a connection after an hour, even in the middle of a response."""
_PAUSE = 60
"""Seconds on HTTP after a refusal, before the next try."""
# At DEBUG, `websockets` logs the key and each frame, so this does not follow the root's level.
_FRAMES_LOG = logging.getLogger("websockets.client.async_tools")
_FRAMES_LOG.setLevel(_FRAMES_LOG.level or logging.WARNING)


def socket_url(client: AsyncOpenAI) -> httpx2.URL:
    return httpx2.URL(str(client.websocket_base_url or client.base_url))


def log_fallback(reason: str) -> None:
    Log("").warning("websocket_unavailable", reason=reason, using="http")


class Pool:
    def __init__(self, client: AsyncOpenAI, lanes: int, max_sockets: int) -> None:
        self._client = client
        self._lanes = lanes
        self._max_sockets = max_sockets
        self._max_frame = Limits().max_response_bytes
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # so that no socket keeps a run's
        self._sockets: set[Socket] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._free: dict[Lane, None] = {}
        self._room = asyncio.Semaphore(max_sockets)  # also counts those that are still closing
        self._probe = asyncio.Lock()
        self._is_accepted = False
        self._refused_until: float | None = None
        self._tls: ssl.SSLContext | None = None

    def take(self, max_response_bytes: int) -> Lane | None:
        """A lane, whose socket may still be opening, or None if the request must go over HTTP."""
        if max_response_bytes > self._max_frame:
            self._max_frame = max_response_bytes
            for socket in list(self._sockets):
                socket.retire()
        if not self._free:
            if len(self._sockets) >= self._max_sockets or self._is_refused():
                return None
            socket = Socket(self._lanes, self._free, self._sockets.discard)
            socket.task = self._loop.create_task(self._serve(socket), context=self._context.copy())
            socket.task.add_done_callback(self._tasks.discard)
            self._sockets.add(socket)
            self._tasks.add(socket.task)
        lane, _ = self._free.popitem()
        lane.is_held = True
        return lane

    def served(self) -> None:
        if self._is_accepted:  # an old socket can serve on while new ones are refused
            self._refused_until = None

    def refuse(self, reason: str) -> None:
        """Open no socket for a while. It is logged once, until a socket has served again."""
        if self._refused_until is None:
            log_fallback(reason)
        self._refused_until, self._is_accepted = self._loop.time() + _PAUSE, False

    async def aclose(self) -> None:
        self._max_sockets = 0
        for socket in list(self._sockets):
            socket.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _is_refused(self) -> bool:
        return self._refused_until is not None and self._loop.time() < self._refused_until

    async def _serve(self, socket: Socket) -> None:
        async with self._room:
            if not await self._open(socket):
                socket.close()
                return
            socket.settled.set()
            ageing = self._loop.call_later(_MAX_AGE, socket.retire)
            try:
                await socket.read()
            except Exception as error:
                if isinstance(error, LanesIgnored):
                    self._lanes = 1
                socket.close(error)
            finally:
                ageing.cancel()
                socket.close()
                with suppress(Exception):
                    await socket.connection.close()

    async def _open(self, socket: Socket) -> bool:
        async with self._probe:  # a burst asks once whether the server accepts, not 64 times
            if not self._is_accepted:
                self._is_accepted = not self._is_refused() and await self._dial(socket)
                return self._is_accepted
        return await self._dial(socket)

    async def _dial(self, socket: Socket) -> bool:
        options: Any = {
            "max_size": self._max_frame,
            "max_queue": 4096,  # at 16, each burst of frames would pause and resume the transport
            "write_limit": 1 << 40,  # waiting to write would hold up pings and closing, with no end
            "compression": None,  # it costs more CPU time than the frames themselves
            "close_timeout": 1,
            "use_sdk_errors": True,
            "logger": _FRAMES_LOG,
        }
        try:
            if socket_url(self._client).scheme in ("https", "wss"):
                # Left to asyncio, each socket would load the certificates, on the event loop.
                self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
                options["ssl"] = self._tls
            connect = self._client.responses.connect(websocket_connection_options=options)
            socket.connection = await connect.enter()
        except Exception as error:
            # Not the message, which may quote the key. If the fault is real, HTTP will report it.
            self.refuse(f"{type(error).__name__} {getattr(error, 'status_code', '')}".strip())
            return False
        return True
