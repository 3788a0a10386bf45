"""openai-agents."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    OpenAIResponsesWSModel,
    RunConfig,
    Runner,
    set_tracing_disabled,
)

from benchmarks.contenders import Converse, Setup
from benchmarks.contenders.bare import call_for_json, declaration
from benchmarks.script import MODEL, QUESTION
from benchmarks.tools import Function

MODELS = {
    "http": OpenAIResponsesModel,
    "websocket": OpenAIResponsesWSModel,
    "chat": OpenAIChatCompletionsModel,
}


def as_tool(function: Function) -> FunctionTool:
    async def invoke(_context: object, arguments: str) -> str:
        return await call_for_json(function, json.loads(arguments))

    declared = declaration(function)
    return FunctionTool(declared["name"], declared["description"], declared["parameters"], invoke)


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
    set_tracing_disabled(True)
    options: dict[str, Any] = {
        "max_turns": setup.requests,
        "run_config": RunConfig(tracing_disabled=True),
        "auto_previous_response_id": setup.wire == "websocket",
    }
    tools = [as_tool(function) for function in setup.tools.functions]
    # A model's socket carries one response at a time, so each conversation gets a model.
    models = [MODELS[setup.wire](MODEL, setup.client) for _ in range(setup.conversations)]
    idle = [Agent(name="benchmark", model=model, tools=tools) for model in models]

    async def converse() -> str:
        agent = idle.pop()
        if setup.script.stream and setup.wire != "websocket":  # a socket streams either way
            result = Runner.run_streamed(agent, QUESTION, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, QUESTION, **options)
        idle.append(agent)
        return str(result.final_output)

    try:
        yield converse
    finally:
        for model in models:
            await model.close()
