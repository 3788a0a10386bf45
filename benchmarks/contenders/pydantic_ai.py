"""pydantic-ai."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.contenders import Converse, Setup
from benchmarks.script import MODEL, QUESTION


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(openai_client=setup.client))
    agent = Agent(model, name="benchmark", tools=setup.tools.functions)
    agent.instrument = False

    async def whole() -> str:
        return (await agent.run(QUESTION)).output

    async def streamed() -> str:
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    async with agent:
        yield streamed if setup.script.stream else whole
