from contextlib import AsyncExitStack

import pytest

import async_tools as at
from async_tools.asgi import create_app
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel

from .support import TOOLS, Desk, client_for, script, serving


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def model():
    return ScriptedModel(script)


@pytest.fixture
async def journal(tmp_path):
    async with SQLiteJournal(tmp_path / "journal.db") as journal:
        yield journal


@pytest.fixture
def runner(model, journal):
    return at.Runner(model.client(), at.Executor(TOOLS), model="scripted", journal=journal)


@pytest.fixture
async def serve(runner, desk):
    """Starts a service under uvicorn, and gives a client that is signed in as ada."""

    async def by_header(request):
        return request.headers.get("user")

    async with AsyncExitStack() as stack:

        async def start(runner=runner, authenticate=by_header, wrap=lambda app: app, **options):
            deps = None if "deps_for" in options else desk
            app = create_app(runner, authenticate=authenticate, deps=deps, **options)
            url = await stack.enter_async_context(serving(wrap(app)))
            return await stack.enter_async_context(client_for(url, user="ada"))

        yield start
        desk.released.set()


@pytest.fixture
async def replica(serve, model, tmp_path):
    """Starts another service, with a connection of its own to the same journal."""
    async with SQLiteJournal(tmp_path / "journal.db") as journal:

        def start(tools=TOOLS, **options):
            runner = at.Runner(model.client(), at.Executor(tools), model="m", journal=journal)
            return serve(runner, **options)

        yield start


@pytest.fixture
async def http(serve):
    return await serve()
