"""The scripted model's answers over a WebSocket, by the rules of OpenAI's WebSocket mode.

A request may name a lane in its `stream_id`. Each lane has a task that answers its requests in
order, and remembers only its latest response, which a later request can go on from even with
`store: false`. A connection takes 32 lane names, and runs 16 responses at once.

`websockets` is used without its I/O, so that this runs on trio too.
"""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import anyio
from anyio.abc import SocketStream, TaskGroup
from anyio.streams.memory import MemoryObjectSendStream
from websockets.frames import DATA_OPCODES, Frame
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from .._types.json import Json
from ._events import Pace, bursts, events_of
from ._server import Refused, Server, invalid

_LANE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,256}")
_MAX_NAMES, _MAX_AT_ONCE = 32, 16


async def converse(server: Server, pace: Pace, stream: SocketStream, handshake: bytes) -> None:
    """Serve one connection until it closes. `handshake` is what has already been read from it."""
    async with anyio.create_task_group() as group:
        await _Socket(server, pace, stream, group).read(handshake)
        group.cancel_scope.cancel()


class _Socket:
    """One connection, with a queue of requests for each of its lanes."""

    def __init__(self, server: Server, pace: Pace, stream: SocketStream, group: TaskGroup) -> None:
        self._server, self._pace, self._stream, self._group = server, pace, stream, group
        self._protocol = ServerProtocol(max_size=None)
        self._sending = anyio.Lock()
        self._at_once = anyio.Semaphore(_MAX_AT_ONCE)
        self._lanes: dict[str | None, MemoryObjectSendStream[tuple[Json, int]]] = {}
        self._latest: dict[str | None, tuple[str, list[Json]]] = {}

    async def read(self, data: bytes) -> None:
        protocol, message = self._protocol, bytearray()
        while True:
            protocol.receive_data(data)
            for event in protocol.events_received():
                if isinstance(event, Request):
                    protocol.send_response(protocol.accept(event))
                elif isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                    message += event.data
                    if event.fin:
                        await self._take(bytes(message))
                        message.clear()
            await self._send(None, ())  # the handshake's answer, a pong or a closing frame
            if protocol.state is not State.OPEN:
                return
            data = await self._stream.receive()

    async def _take(self, message: bytes) -> None:
        lane = None
        try:
            request = self._server.receive(message)
            lane = _lane_name(request.get("stream_id"))
            if request.get("type") != "response.create":
                raise invalid(f"Unknown event type {request.get('type')!r}.")
            if lane not in self._lanes:
                await self._open(lane)
            self._lanes[lane].send_nowait((request, len(message)))
        except Refused as refusal:
            await self._refuse(lane, refusal)

    async def _open(self, lane: str | None) -> None:
        if lane and len(self._lanes.keys() - {None}) >= _MAX_NAMES:
            message = f"A connection takes at most {_MAX_NAMES} stream ids."
            raise invalid(message, "websocket_stream_limit_reached")

        async def answer_in_order(task_status: Any) -> None:
            queue, requests = anyio.create_memory_object_stream[tuple[Json, int]](math.inf)
            with queue, requests:
                task_status.started(queue)
                async for request, size in requests:
                    async with self._at_once:
                        await self._answer(lane, request, size)

        self._lanes[lane] = await self._group.start(answer_in_order)

    async def _answer(self, lane: str | None, request: Json, size: int) -> None:
        cached = dict(self._latest.values())
        self._latest.pop(lane, None)  # replaced by this response, or evicted by its error
        try:
            answer = self._server.respond(request, size, cached)
        except Refused as refusal:
            await self._refuse(lane, refusal)
            return
        for delay, events in bursts(events_of(answer, self._pace)):
            await anyio.sleep(delay)
            # On a socket, an error frame ends its request, and no `response.failed` follows.
            await self._send(lane, (e for e in events if e["type"] != "response.failed"))
        if answer.breaks:
            self._group.cancel_scope.cancel()
        elif not answer.error:
            self._latest[lane] = answer.response["id"], answer.history

    async def _refuse(self, lane: str | None, refusal: Refused) -> None:
        frame = {"type": "error", "status": refusal.status, "error": refusal.error}
        await self._send(lane, [frame])

    async def _send(self, lane: str | None, events: Iterable[Json]) -> None:
        async with self._sending:
            for event in events if self._protocol.state is State.OPEN else ():
                named = {**event, "stream_id": lane} if lane else event
                self._protocol.send_text(json.dumps(named).encode())
            data = b"".join(self._protocol.data_to_send())
            if data:
                await self._stream.send(data)


def _lane_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and _LANE_NAME.fullmatch(name)):
        return name
    raise invalid(f"'stream_id' must match {_LANE_NAME.pattern!r}.", "invalid_stream_id")
