"""pydantic-ai's Vercel adapter. It stores nothing: by default the client sends the history."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from benchmarks import contenders
from benchmarks.contenders.pydantic_ai import model_for
from benchmarks.script import Script
from benchmarks.served.apps import Setup
from benchmarks.tools import Tools


@asynccontextmanager
async def service(setup: Setup) -> AsyncIterator[Starlette]:
    of_the_model = contenders.Setup(setup.client, Tools([]), Script([]), wire=setup.wire)
    # A model has one socket, and goes over HTTP when its lanes are taken.
    places = contenders.LANES if setup.wire == "websocket" else 10_000
    idle: list[Agent] = []

    class Endpoint:
        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            if not idle:
                agent = Agent(model_for(of_the_model), name="benchmark", tools=setup.functions)
                agent.instrument = False
                idle.extend([await stack.enter_async_context(agent)] * places)
            agent = idle.pop()
            response = await VercelAIAdapter.dispatch_request(Request(scope, receive), agent=agent)
            await response(scope, receive, send)
            idle.append(agent)

    async with AsyncExitStack() as stack:
        yield Starlette(routes=[Route("/ai-sdk", Endpoint(), methods=["POST"])])
