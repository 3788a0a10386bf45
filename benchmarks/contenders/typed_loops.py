"""The loops that people write by hand over the SDK's typed calls, with no checks."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from openai.types.responses import Response

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import declaration, output_item
from benchmarks.script import MODEL, QUESTION

RunAll = Callable[[list[Awaitable[Any]]], Awaitable[list[Any]]]


@asynccontextmanager
async def serial(setup: Setup) -> AsyncIterator[Converse]:
    async def one_by_one(calls: list[Awaitable[Any]]) -> list[Any]:
        return [await call for call in calls]

    yield typed_loop(setup, one_by_one)


@asynccontextmanager
async def gather(setup: Setup) -> AsyncIterator[Converse]:
    yield typed_loop(setup, lambda calls: asyncio.gather(*calls))


def typed_loop(setup: Setup, run_all: RunAll) -> Converse:
    functions = {function.__name__: function for function in setup.tools.functions}
    tools = [declaration(function) for function in setup.tools.functions]
    create = setup.client.responses.create

    async def respond(items: list[Any]) -> Response:
        if not setup.script.stream:
            return await create(model=MODEL, tools=tools, input=items)
        async for event in await create(model=MODEL, tools=tools, input=items, stream=True):
            if event.type == "response.completed":
                response = event.response
        return response

    async def converse() -> str:
        items: list[Any] = [{"role": "user", "content": QUESTION}]
        while True:
            response = await respond(items)
            calls: list[Awaitable[Any]] = [
                output_item(functions[item.name], item.call_id, json.loads(item.arguments))
                for item in response.output
                if item.type == "function_call"
            ]
            if not calls:
                return response.output_text
            items += response.output
            items += await run_all(calls)

    return converse
