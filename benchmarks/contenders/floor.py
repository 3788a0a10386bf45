"""The floor: plain dicts through `AsyncOpenAI`, a task a call, and no checks at all."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from openai import AsyncAPIResponse

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import declaration, output_item
from benchmarks.script import MODEL, QUESTION


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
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
                        arguments = json.loads(item["arguments"])
                        call = output_item(functions[item["name"]], item["call_id"], arguments)
                        calls.append(asyncio.create_task(call))
            if not calls:
                return str(items[-1]["content"][0]["text"])
            items += await asyncio.gather(*calls)

    yield converse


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
