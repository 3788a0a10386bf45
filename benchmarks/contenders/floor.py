"""The floor of each wire: plain dicts through `AsyncOpenAI`, a task a call, and no checks."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from openai import AsyncAPIResponse

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import call_for_json, declaration, output_item
from benchmarks.script import MODEL, QUESTION, Json


def build(setup: Setup) -> AbstractAsyncContextManager[Converse]:
    return {"http": over_http, "websocket": over_sockets, "chat": over_chat}[setup.wire](setup)


@asynccontextmanager
async def over_http(setup: Setup) -> AsyncIterator[Converse]:
    functions = {function.__name__: function for function in setup.tools.functions}
    tools = [declaration(function) for function in setup.tools.functions]
    create = setup.client.responses.with_streaming_response.create
    stream = setup.script.stream
    read_items = streamed_items if stream else whole_items

    async def converse() -> str:
        items: list[Any] = [{"role": "user", "content": QUESTION}]
        while True:
            calls = []
            body = {"tools": tools, "input": items}
            async with create(model=MODEL, stream=stream, extra_body=body) as response:
                async for item in read_items(response):
                    items.append(item)
                    if item["type"] == "function_call":
                        calls.append(start(functions, item))
            if not calls:
                return str(items[-1]["content"][0]["text"])
            items += await asyncio.gather(*calls)

    yield converse


@asynccontextmanager
async def over_sockets(setup: Setup) -> AsyncIterator[Converse]:
    """A socket for each conversation in progress, which sends only what is new."""
    functions = {function.__name__: function for function in setup.tools.functions}
    tools = [declaration(function) for function in setup.tools.functions]
    options: Any = {"max_queue": None, "open_timeout": None}
    idle: list[Any] = []

    async def converse() -> str:
        if not idle:
            opening = setup.client.responses.connect(websocket_connection_options=options)
            idle.append(await sockets.enter_async_context(opening))
        socket = idle.pop()
        body = {"type": "response.create", "model": MODEL, "tools": tools}
        new: list[Any] = [{"role": "user", "content": QUESTION}]
        while True:
            calls = []
            await socket.send_raw(json.dumps({**body, "input": new}))
            while (event := json.loads(await socket.recv_bytes()))["type"] != "response.completed":
                if event["type"] == "response.output_item.done":
                    if (item := event["item"])["type"] == "function_call":
                        calls.append(start(functions, item))
                elif event["type"] == "error":
                    raise RuntimeError(event["error"]["message"])  # or it would wait for ever
            if not calls:
                idle.append(socket)
                return str(item["content"][0]["text"])
            body["previous_response_id"] = event["response"]["id"]
            new = await asyncio.gather(*calls)

    async with AsyncExitStack() as sockets:
        yield converse


@asynccontextmanager
async def over_chat(setup: Setup) -> AsyncIterator[Converse]:
    functions = {function.__name__: function for function in setup.tools.functions}
    declared = [declaration(function) for function in setup.tools.functions]
    tools = [{"type": each.pop("type"), "function": each} for each in declared]
    create = setup.client.chat.completions.with_streaming_response.create
    stream = setup.script.stream

    async def answer(call: Json) -> Json:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        output = await call_for_json(functions[name], arguments)
        return {"role": "tool", "tool_call_id": call["id"], "content": output}

    async def converse() -> str:
        messages: list[Any] = [{"role": "user", "content": QUESTION}]
        while True:
            body = {"tools": tools, "messages": messages}
            async with create(model=MODEL, messages=[], stream=stream, extra_body=body) as response:
                message = await (streamed_message if stream else whole_message)(response)
            if not message.get("tool_calls"):
                return str(message["content"])
            messages += [message, *await asyncio.gather(*map(answer, message["tool_calls"]))]

    yield converse


def start(functions: Json, item: Json) -> asyncio.Task[Any]:
    arguments = json.loads(item["arguments"])
    return asyncio.create_task(output_item(functions[item["name"]], item["call_id"], arguments))


async def whole_items(response: AsyncAPIResponse[Any]) -> AsyncIterator[Any]:
    for item in json.loads(await response.read())["output"]:
        yield item


async def streamed_items(response: AsyncAPIResponse[Any]) -> AsyncIterator[Any]:
    unfinished = b""
    async for chunk in response.http_response.aiter_bytes():
        *frames, unfinished = (unfinished + chunk).split(b"\n\n")
        for frame in frames:
            event = json.loads(frame.partition(b"\ndata: ")[2].decode())
            if event["type"] == "response.output_item.done":
                yield event["item"]


async def whole_message(response: AsyncAPIResponse[Any]) -> Any:
    return json.loads(await response.read())["choices"][0]["message"]


async def streamed_message(response: AsyncAPIResponse[Any]) -> Any:
    unfinished, text, calls = b"", "", []
    async for chunk in response.http_response.aiter_bytes():
        *frames, unfinished = (unfinished + chunk).split(b"\n\n")
        for frame in frames:
            choices = [] if frame == b"data: [DONE]" else json.loads(frame[6:].decode())["choices"]
            for choice in choices:
                text += choice["delta"].get("content") or ""
                for part in choice["delta"].get("tool_calls", ()):
                    if (index := part.pop("index")) == len(calls):
                        calls.append(part)
                    else:
                        calls[index]["function"]["arguments"] += part["function"]["arguments"]
    return {"role": "assistant", "content": text, "tool_calls": calls}
