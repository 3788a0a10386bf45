"""openai-agents."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import (
    Agent,
    FunctionTool,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    set_tracing_disabled,
)

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import call_for_json, declaration
from benchmarks.script import MODEL, QUESTION
from benchmarks.tools import Function


def as_tool(function: Function) -> FunctionTool:
    async def invoke(_context: object, arguments: str) -> str:
        return await call_for_json(function, json.loads(arguments))

    declared = declaration(function)
    return FunctionTool(declared["name"], declared["description"], declared["parameters"], invoke)


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
    set_tracing_disabled(True)
    config = RunConfig(tracing_disabled=True)
    agent = Agent(
        name="benchmark",
        model=OpenAIResponsesModel(MODEL, setup.client),
        tools=[as_tool(function) for function in setup.tools.functions],
    )

    async def whole() -> str:
        result = await Runner.run(agent, QUESTION, max_turns=setup.requests, run_config=config)
        return str(result.final_output)

    async def streamed() -> str:
        result = Runner.run_streamed(agent, QUESTION, max_turns=setup.requests, run_config=config)
        async for _ in result.stream_events():
            pass
        return str(result.final_output)

    yield streamed if setup.script.stream else whole
