"""The scripted Responses server: a bare protocol on loopback, in a process of its own.

`POST /scripts` stores a script and returns the path under which it is served as an API.
"""

import asyncio
import json
import re
import sys
from typing import cast

from benchmarks.examiner import Examiner, WrongRequest
from benchmarks.script import Call, Script
from benchmarks.wire import Json, Reply, json_reply

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection(asyncio.Protocol):
    """HTTP/1.1 with keep-alive. asyncio sets TCP_NODELAY itself."""

    def __init__(self, examiners: dict[str, Examiner]) -> None:
        self.examiners = examiners
        self.received = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        arrived = asyncio.get_running_loop().time()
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
            reply = self.route(head.split()[1].decode(), json.loads(body))
        except (WrongRequest, ValueError) as error:
            problem = {"message": str(error), "type": "invalid_request_error"}
            reply = [(0, json_reply("400 Bad Request", {"error": problem}))]
        self.send(reply, 0, arrived)

    def route(self, path: str, body: Json) -> Reply:
        if path == "/scripts":
            rounds = [[Call(**call) for call in calls] for calls in body.pop("rounds")]
            base = f"/{len(self.examiners)}/v1"
            self.examiners[f"{base}/responses"] = Examiner(Script(rounds, **body))
            return [(0, json_reply("200 OK", {"path": base}))]
        if path not in self.examiners:
            raise WrongRequest(f"no script is served at {path}")
        return self.examiners[path].reply_to(body)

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


async def serve() -> None:
    examiners: dict[str, Examiner] = {}
    async with await asyncio.get_running_loop().create_server(
        lambda: Connection(examiners), "127.0.0.1", 0, backlog=4096
    ) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        # The parent holds our stdin, so the server ends with it however the parent ends.
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
