"""The OpenAI SDK's own `AsyncResponsesToolRunner`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai.lib.responses_tool_runner import AsyncRegisteredFunction, AsyncResponsesToolRunner

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import call_for_json, declaration
from benchmarks.script import MODEL, QUESTION
from benchmarks.tools import Function


def register(function: Function) -> AsyncRegisteredFunction:
    async def execute(arguments: dict[str, object]) -> str:
        return await call_for_json(function, arguments)

    return AsyncRegisteredFunction(declaration(function), execute, independent=True)


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
    functions = [register(function) for function in setup.tools.functions]
    # A runner holds one conversation at a time.
    idle = [AsyncResponsesToolRunner(functions=functions) for _ in range(setup.conversations)]
    stream, requests, widest_round = setup.script.stream, setup.requests, setup.widest_round

    async def converse() -> str:
        runner = idle.pop()
        response = await runner.run(
            setup.client,
            {"model": MODEL, "input": QUESTION},
            max_steps=requests,
            stream=stream,
            eager=stream,
            # It stops reading the stream when this many calls have started.
            max_concurrent_calls=widest_round + 1,
        )
        idle.append(runner)
        return response.output_text

    yield converse
