from contextlib import AsyncExitStack

import pytest

import async_tools as at
from async_tools.asgi import create_app
from async_tools.testing import ScriptedModel

from ..clock import NO_TIME_LIMITS
from ..journal.conftest import postgres  # noqa: F401
from ..journal.world import open_journal
from .support import TOOLS, Desk, client_for, script, serving


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def model():
    return ScriptedModel(script)


@pytest.fixture
def address(request, tmp_path):
    """SQLite, unless the test is marked `on_both_databases`."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "journal.db")


@pytest.fixture
async def journal(address):
    async with open_journal(address) as journal:
        yield journal


@pytest.fixture
async def other_journal(address):
    async with open_journal(address) as journal:
        yield journal


@pytest.fixture
def runner(model, journal):
    executor = at.Executor(TOOLS, limits=NO_TIME_LIMITS)  # A test may hold a tool for long.
    return at.Runner(model.client(), executor, model="scripted", journal=journal)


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
def replica(other_journal, serve, model):
    """Starts another service, with a connection of its own to the same journal."""

    def start(tools=TOOLS, **options):
        runner = at.Runner(model.client(), at.Executor(tools), model="m", journal=other_journal)
        return serve(runner, **options)

    return start


@pytest.fixture
async def http(serve):
    return await serve()
