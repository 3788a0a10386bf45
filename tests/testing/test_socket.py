"""The served model's WebSocket, seen through the `websockets` client."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from async_tools.testing import ScriptedModel, broken, call, error


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


class Peer:
    """A blocking client in a thread, so that the server can be on either event loop."""

    def __init__(self, socket):
        self.socket = socket

    async def send(self, input="?", **fields):
        frame = {"type": "response.create", "model": "m", "store": False, "input": input, **fields}
        await anyio.to_thread.run_sync(self.socket.send, json.dumps(frame))

    async def ending(self):
        def read():
            events = map(json.loads, iter(self.socket.recv, None))
            return next(e for e in events if e["type"] in ("error", "response.completed"))

        return await anyio.to_thread.run_sync(read)

    async def ask(self, input="?", **fields):
        await self.send(input, **fields)
        return await self.ending()


@asynccontextmanager
async def peer_of(script, **pace):
    async with ScriptedModel(script, **pace).serve() as url:
        address = url.replace("http", "ws") + "/responses"
        socket = await anyio.to_thread.run_sync(lambda: connect(address, proxy=None).__enter__())
        try:
            yield Peer(socket)
        finally:
            await anyio.to_thread.run_sync(socket.close)


def answering(ending):
    response = ending["response"]
    output = {"type": "function_call_output", "call_id": response["output"][0]["call_id"]}
    return {"input": [{**output, "output": "12"}], "previous_response_id": response["id"]}


def text(ending):
    return ending["response"]["output"][0]["content"][0]["text"]


async def test_a_lane_remembers_only_its_latest_response():
    async with peer_of([call("f"), lambda turn: f"{turn.question} {turn.outputs}"]) as peer:
        first, other = await peer.ask("a", stream_id="a"), await peer.ask("b" * 2**21)
        assert (first["stream_id"], "stream_id" in other) == ("a", False)
        assert text(await peer.ask(**answering(first), stream_id="a")) == "a [12]"
        again = await peer.ask(**answering(first), stream_id="a")
        assert (again["status"], again["stream_id"]) == (400, "a")
        assert again["error"]["code"] == "previous_response_not_found"


@pytest.mark.parametrize("store", [False, True])
async def test_an_error_evicts_the_parent_unless_it_is_stored(store):
    limit = error("rate_limit_exceeded", status=429, retry_after=2)
    async with peer_of([call("f"), lambda turn: limit if turn.attempt == 1 else "ok"]) as peer:
        follow_up = answering(await peer.ask(store=store))
        refused = await peer.ask(**follow_up)
        assert (refused["status"], refused["error"]["headers"]) == (429, {"retry-after": "2"})
        assert (await peer.ask(**follow_up))["type"] == ("response.completed" if store else "error")


async def test_lanes_interleave_and_each_keeps_its_order():
    script = {"slow": call("f"), "behind": "behind", "one": "one", "two": "two"}
    async with peer_of(lambda turn: script[turn.question], per_call=1000) as peer:
        for question, lane in [("slow", "a"), ("behind", "a"), ("one", "b"), ("two", "b")]:
            await peer.send(question, stream_id=lane)
        assert [text(await peer.ending()) for _ in range(2)] == ["one", "two"]


async def test_bad_frames_are_refused_and_the_socket_lives_on():
    async with peer_of("ok") as peer:
        assert (await peer.ask(stream_id="a b"))["error"]["code"] == "invalid_stream_id"
        assert (await peer.ask(type="response.cancel"))["status"] == 400
        endings = [await peer.ask(stream_id=str(lane)) for lane in range(33)]
        assert endings.pop()["error"]["code"] == "websocket_stream_limit_reached"
        assert {text(ending) for ending in endings} == {"ok"}
        assert (await peer.ask(generate=False))["response"]["output"] == []


async def test_an_error_ends_its_request_and_a_break_the_socket():
    async with peer_of(lambda turn: ["Half", error() if turn.attempt == 1 else broken()]) as peer:
        assert (await peer.ask())["error"]["code"] == "server_error"
        with pytest.raises(ConnectionClosedError):
            await peer.ask()
