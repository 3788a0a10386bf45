"""async-tools, with every check and default on."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import async_tools as at
from async_tools.asgi import create_app
from async_tools.journal import SQLiteJournal
from benchmarks.contenders import LANES
from benchmarks.script import MODEL
from benchmarks.served.apps import Setup, event


@asynccontextmanager
async def open_runner(setup: Setup, **options: Any) -> AsyncIterator[at.Runner]:
    executor = at.Executor([at.read_tool(function) for function in setup.functions])
    is_socket = setup.wire == "websocket"
    opening = at.wires.WebSocket(setup.client, lanes=LANES) if is_socket else None
    async with opening or nullcontext(setup.client) as wire:
        yield at.Runner(wire, executor, model=MODEL, **options)


@asynccontextmanager
async def service(setup: Setup) -> AsyncIterator[Starlette]:
    async with (
        SQLiteJournal(setup.folder / "journal.db") as journal,
        open_runner(setup, journal=journal) as runner,
    ):
        yield create_app(runner, authenticate=lambda request: "ada")


def on_event(setup: Setup) -> AbstractAsyncContextManager[Starlette]:
    async def tokens(runner: at.Runner, question: str) -> list[str]:
        events: list[at.events.Event] = []
        await runner.run(question, on_event=events.append)
        return [each.text for each in events if isinstance(each, at.events.TextDelta)]

    return collecting(setup, tokens)


def stream(setup: Setup) -> AbstractAsyncContextManager[Starlette]:
    async def tokens(runner: at.Runner, question: str) -> list[str]:
        async with runner.stream(question) as events:
            return [each.text async for each in events if isinstance(each, at.events.TextDelta)]

    return collecting(setup, tokens)


@asynccontextmanager
async def collecting(
    setup: Setup, tokens: Callable[[at.Runner, str], Awaitable[list[str]]]
) -> AsyncIterator[Starlette]:
    """Answers once the run has ended, so that a token costs only its way to the listener."""

    async def chat(request: Request) -> Response:
        texts = await tokens(runner, (await request.json())["input"])
        return Response(b"".join([event("text_delta", {"text": text}) for text in texts]))

    async with open_runner(setup) as runner:
        yield Starlette(routes=[Route("/chat", chat, methods=["POST"])])
