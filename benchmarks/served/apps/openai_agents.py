"""openai-agents with `SQLiteSession`, behind the least Starlette route."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agents import Agent, RunConfig, Runner, SQLiteSession, set_tracing_disabled
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from benchmarks.contenders.openai_agents import MODELS, as_tool
from benchmarks.script import MODEL
from benchmarks.served.apps import Setup, event, stored_items

TEXT_DELTA = "response.output_text.delta"


@asynccontextmanager
async def service(setup: Setup) -> AsyncIterator[Starlette]:
    set_tracing_disabled(True)
    config, tools = RunConfig(tracing_disabled=True), [as_tool(each) for each in setup.functions]
    idle: list[Agent] = []
    sessions: dict[str, SQLiteSession] = {}  # kept open, so that no turn pays to open one

    async def events(chat: str, question: str) -> AsyncIterator[bytes]:
        if not idle:  # A model's socket carries one response at a time.
            model = MODELS[setup.wire](MODEL, setup.client)
            stack.push_async_callback(model.close)
            idle.append(Agent(name="benchmark", model=model, tools=tools))
        agent = idle.pop()
        result = Runner.run_streamed(agent, question, session=sessions[chat], run_config=config)
        async for each in result.stream_events():
            if each.type == "run_item_stream_event":
                yield event(each.name, {"type": each.item.type})
            elif each.type == "raw_response_event" and each.data.type == TEXT_DELTA:
                yield event("text_delta", {"text": each.data.delta})
        idle.append(agent)

    async def chat(request: Request) -> Response:
        body = await request.json()
        if "earlier" in body:
            session = SQLiteSession(body["chat"], setup.folder / "sessions.db")
            stack.callback(session.close)
            sessions[body["chat"]] = session
            await session.add_items(stored_items(body["earlier"]))
            return Response()
        stream = events(body["chat"], body["input"])
        return StreamingResponse(stream, media_type="text/event-stream")

    async with AsyncExitStack() as stack:
        yield Starlette(routes=[Route("/chat", chat, methods=["POST"])])
