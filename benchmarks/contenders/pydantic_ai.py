"""pydantic-ai."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.contenders import LANES, Converse, Setup
from benchmarks.script import MODEL, QUESTION


def model_for(setup: Setup) -> Model:
    provider = OpenAIProvider(openai_client=setup.client)
    if setup.wire == "chat":
        return OpenAIChatModel(MODEL, provider=provider)
    if setup.wire == "http":
        return OpenAIResponsesModel(MODEL, provider=provider)
    return OpenAIResponsesModel(
        MODEL,
        provider=provider,
        profile={"openai_responses_supports_websocket_stream_id": True},
        settings={"openai_transport": "websocket"},
    )


@asynccontextmanager
async def build(setup: Setup) -> AsyncIterator[Converse]:
    limits = UsageLimits(request_limit=None)
    # A model has one socket, and goes over HTTP when its lanes are taken.
    places = LANES if setup.wire == "websocket" else setup.conversations
    idle: list[Agent] = []

    async def converse() -> str:
        agent = idle.pop()
        if setup.script.stream and setup.wire != "websocket":  # a socket streams either way
            async with agent.run_stream(QUESTION, usage_limits=limits) as result:
                answer = await result.get_output()
        else:
            answer = (await agent.run(QUESTION, usage_limits=limits)).output
        idle.append(agent)
        return answer

    async with AsyncExitStack() as stack:
        while len(idle) < setup.conversations:
            agent = Agent(model_for(setup), name="benchmark", tools=setup.tools.functions)
            agent.instrument = False
            idle += [await stack.enter_async_context(agent)] * places
        yield converse
