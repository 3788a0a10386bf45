"""What `connection.py` assumes of `websockets`. A failure here means that it has changed."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from async_tools._wires.websocket.connection import Connection


@asynccontextmanager
async def talking_to(handler, **options):
    messages = []
    async with serve(handler, "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        create = partial(Connection, messages.append)
        async with connect(url, create_connection=create, compression=None, **options) as client:
            yield client, messages


async def test_messages_come_whole_and_in_order_and_then_recv_raises():
    async def handler(server):
        async def pieces():
            yield "in "
            await (await server.ping())
            yield "piéces"

        for message in ("one", pieces(), b"binary", "", "last"):
            await server.send(message)

    async with talking_to(handler) as (client, messages):
        with pytest.raises(ConnectionClosed):
            await client.recv()
    assert messages == [b"one", "in piéces".encode(), b"binary", b"", b"last"]


async def test_a_message_in_pieces_is_held_to_max_size():
    async def handler(server):
        await server.send(["x" * 60, "x" * 60])

    async with talking_to(handler, max_size=100) as (client, messages):
        with pytest.raises(ConnectionClosed) as raised:
            await client.recv()
    assert (raised.value.sent.code, messages) == (CloseCode.MESSAGE_TOO_BIG, [])


async def test_a_pong_still_answers_a_ping():
    async with talking_to(lambda server: server.wait_closed()) as (client, messages):
        await asyncio.wait_for(await client.ping(), 10)
    assert messages == []


async def test_reading_pauses_for_a_turn_after_many_messages_and_loses_none(monkeypatch):
    async def handler(server):
        await server.recv()
        for number in range(10):
            await server.send(str(number))

    monkeypatch.setattr("async_tools._wires.websocket.connection._MESSAGES_A_TURN", 4)
    async with talking_to(handler) as (client, messages):
        paused_at, pause = [], client.transport.pause_reading
        client.transport.pause_reading = lambda: (paused_at.append(len(messages)), pause())
        await client.send("go")
        await client.wait_closed()
    assert (paused_at, messages) == ([4, 8], [b"%d" % number for number in range(10)])
