"""The floor: plain dicts from `AsyncOpenAI` to ASGI's `send`. Nothing is checked or stored."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from benchmarks.contenders.bare import declaration, output_item
from benchmarks.script import MODEL, Json
from benchmarks.served.apps import Setup, event, stored_items

Write = Callable[[bytes], Awaitable[None]]


@asynccontextmanager
async def service(setup: Setup) -> AsyncIterator[ASGIApp]:
    functions = {function.__name__: function for function in setup.functions}
    tools = [declaration(function) for function in setup.functions]
    histories: dict[str, list[Json]] = defaultdict(list)
    idle: list[Any] = []

    async def over_http(items: list[Json], write: Write) -> None:
        create = setup.client.responses.with_streaming_response.create
        while "content" not in items[-1] or items[-1]["role"] == "user":
            body, unfinished = {"tools": tools, "input": items}, b""
            async with create(model=MODEL, stream=True, extra_body=body) as response:
                async for chunk in response.http_response.aiter_bytes():
                    *frames, unfinished = (unfinished + chunk).split(b"\n\n")
                    for frame in frames:
                        last = await pass_on(frame.partition(b"\ndata: ")[2], write)
            items += last["response"]["output"] + await outputs_for(last["response"])

    async def over_a_socket(items: list[Json], write: Write) -> None:
        if not idle:
            options: Any = {"max_queue": None, "max_size": None, "compression": None}
            opening = setup.client.responses.connect(websocket_connection_options=options)
            idle.append(await sockets.enter_async_context(opening))
        socket, new = idle.pop(), items
        body = {"type": "response.create", "model": MODEL, "tools": tools}
        while new:
            await socket.send_raw(to_json({**body, "input": new}).decode())
            last: Json = {"type": None}
            while last["type"] != "response.completed":
                last = await pass_on(await socket.recv_bytes(), write)
            body["previous_response_id"] = last["response"]["id"]
            new = await outputs_for(last["response"])
            items += last["response"]["output"] + new
        idle.append(socket)

    async def outputs_for(response: Json) -> list[Json]:
        return await asyncio.gather(
            *(
                output_item(functions[item["name"]], item["call_id"], from_json(item["arguments"]))
                for item in response["output"]
                if item["type"] == "function_call"
            )
        )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        def write(data: bytes) -> Awaitable[None]:
            return send({"type": "http.response.body", "body": data, "more_body": True})

        body = await Request(scope, receive).json()
        items = histories[body["chat"]]
        await send({"type": "http.response.start", "status": 200})
        if "earlier" in body:
            items += stored_items(body["earlier"])
        else:
            items.append({"role": "user", "content": body["input"]})
            await (over_a_socket if setup.wire == "websocket" else over_http)(items, write)
        await send({"type": "http.response.body"})

    async with AsyncExitStack() as sockets:
        yield app


async def pass_on(frame: bytes, write: Write) -> Json:
    said: Json = from_json(frame)
    if said["type"] == "response.output_text.delta":
        await write(event("text_delta", {"text": said["delta"]}))
    elif said["type"] == "error":
        raise RuntimeError(said["error"]["message"])  # or it would wait for ever
    return said
