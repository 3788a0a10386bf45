"""The scripted server for all three wires: a bare protocol on loopback, in a process of its own.

`POST /scripts` stores a script and returns the path under which it is served as an API. A client
may add a name of its own to that path, and `POST PATH/traffic` tells what has come under the name.
"""

import asyncio
import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from benchmarks.examiner import Examiner, WrongRequest
from benchmarks.framing import Reply, frame, json_reply
from benchmarks.script import Call, Json, Script, Wire

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
ROUTE = re.compile(r"(/(\d+)/v1.*?)/(responses|chat/completions|traffic)")


@dataclass
class Traffic:
    wires: set[Wire] = field(default_factory=set)
    bytes: int = 0  # headers and frames included
    sockets: int = 0  # the most that were open at once
    open: set["Connection"] = field(default_factory=set)


class Connection(asyncio.Protocol):
    """HTTP/1.1 with keep-alive, until a GET makes it a WebSocket. asyncio sets TCP_NODELAY."""

    def __init__(self, examiners: list[Examiner], traffics: dict[str, Traffic]) -> None:
        self.examiners, self.traffics = examiners, traffics
        self.received = bytearray()
        self.socket: ServerProtocol | None = None
        self.traffic = Traffic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.traffic.open.discard(self)

    def data_received(self, data: bytes) -> None:
        arrived = asyncio.get_running_loop().time()
        if self.socket is None and not self.received and data.startswith(b"GET "):
            self.socket = ServerProtocol(max_size=None)  # it offers nobody compression
        if self.socket:
            self.frames_received(self.socket, data, arrived)
        else:
            self.http_received(data, arrived)

    def http_received(self, data: bytes, arrived: float) -> None:
        self.received += data
        head_end = self.received.find(b"\r\n\r\n")
        if head_end < 0:
            return
        head = bytes(self.received[:head_end])
        length = CONTENT_LENGTH.search(head)
        end = head_end + 4 + (int(length[1]) if length else 0)
        if len(self.received) < end:
            return
        body = self.received[head_end + 4 : end]
        del self.received[:end]
        try:
            reply = self.route(head.split()[1].decode(), json.loads(body), end)
        except (WrongRequest, ValueError) as error:
            reply = [(0, json_reply("400 Bad Request", refusal(error)))]
        self.send(reply, 0, arrived)

    def route(self, path: str, body: Json, size: int) -> Reply:
        if path == "/scripts":
            rounds = [[Call(**call) for call in calls] for calls in body.pop("rounds")]
            self.examiners.append(Examiner(Script(rounds, **body)))
            return [(0, json_reply("200 OK", {"path": f"/{len(self.examiners) - 1}/v1"}))]
        if path.endswith("/traffic"):
            had = self.traffics[path.removesuffix("/traffic")]
            report = {"wires": sorted(had.wires), "bytes": had.bytes, "sockets": had.sockets}
            return [(0, json_reply("200 OK", report))]
        wire: Wire = "chat" if path.endswith("/completions") else "http"
        self.enter(path, wire)
        self.traffic.bytes += size
        return self.examiner.reply_to(wire, body)

    def frames_received(self, socket: ServerProtocol, data: bytes, arrived: float) -> None:
        socket.receive_data(data)
        for event in socket.events_received():
            if not isinstance(event, Frame):
                self.enter(event.path, "websocket")
                socket.send_response(socket.accept(event))
            elif event.opcode is Opcode.TEXT:
                self.send(self.answer_frame(json.loads(event.data)), 0, arrived)
        self.traffic.bytes += len(data)
        for piece in socket.data_to_send():
            self.transport.write(piece) if piece else self.transport.close()

    def answer_frame(self, request: Json) -> Reply:
        try:
            return self.examiner.reply_to("websocket", request)
        except WrongRequest as error:
            event = {"type": "error", "status": 400, **refusal(error)}
            return [(0, frame(event, request.get("stream_id")))]

    def enter(self, path: str, wire: Wire) -> None:
        route = ROUTE.fullmatch(path)
        if not route or int(route[2]) >= len(self.examiners):
            raise WrongRequest(f"no script is served at {path}")
        self.examiner, self.traffic = self.examiners[int(route[2])], self.traffics[route[1]]
        self.traffic.wires.add(wire)
        self.traffic.open.add(self)
        self.traffic.sockets = max(self.traffic.sockets, len(self.traffic.open))

    def send(self, reply: Reply, position: int, arrived: float) -> None:
        # Every part is due at a fixed time after the request, so late timers do not add up.
        loop = asyncio.get_running_loop()
        while position < len(reply) and not self.transport.is_closing():
            due, data = reply[position]
            if arrived + due > loop.time():
                loop.call_at(arrived + due, self.send, reply, position, arrived)
                return
            self.transport.write(data)
            position += 1


def refusal(error: Exception) -> Json:
    return {"error": {"message": str(error), "type": "invalid_request_error"}}


async def serve() -> None:
    examiners: list[Examiner] = []
    traffics: dict[str, Traffic] = defaultdict(Traffic)
    async with await asyncio.get_running_loop().create_server(
        lambda: Connection(examiners, traffics), "127.0.0.1", 0, backlog=4096
    ) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        # The parent holds our stdin, so the server ends with it however the parent ends.
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
