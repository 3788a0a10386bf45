"""A mounted service whose tools go on until the server has been told to stop.

SIGUSR1 lets the time to drain run out.
"""

import asyncio
import math
import os
import signal
import sys

import httpx2
from fastapi import FastAPI

import async_tools as at
from async_tools.asgi import _bodies, create_app
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel

from ..clock import NO_TIME_LIMITS, skip_ahead
from .support import script

DRAIN_SECONDS = 1000
_bodies._BODY_SECONDS = math.inf
stuck_cancelled = asyncio.Event()


@at.read_tool
async def until_unready(text: str) -> str:
    """Ask /healthz from inside, since the server no longer takes connections."""
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        print("started", file=sys.stderr, flush=True)
        while (response := await http.get("http://app/api/healthz")).is_success:
            await asyncio.sleep(0.05)
    await asyncio.sleep(1)  # outlast the service's next look at the signal
    return response.json()["error"]["code"]


@at.read_tool
async def stuck(text: str) -> str:
    """Never ends by itself."""
    print("started", file=sys.stderr, flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        stuck_cancelled.set()


@at.write_tool(approval=False)
async def late_write(text: str) -> str:
    """Still going when the time to drain is up."""
    print("started", file=sys.stderr, flush=True)
    await stuck_cancelled.wait()
    await asyncio.sleep(1)
    return "written"


async def authenticate(request):
    if user := request.headers.get("user"):
        print("started", file=sys.stderr, flush=True)
    if user == "stuck":
        await asyncio.Event().wait()
    return user or "ada"


async def deps_for(request, user):
    if user == "no-deps":
        await asyncio.Event().wait()


async def lifespan(app):
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, skip_ahead, DRAIN_SECONDS)
    async with SQLiteJournal(os.environ["JOURNAL"]) as journal:
        executor = at.Executor([until_unready, stuck, late_write], limits=NO_TIME_LIMITS)
        runner = at.Runner(ScriptedModel(script).client(), executor, model="m", journal=journal)
        service = create_app(
            runner, authenticate=authenticate, deps_for=deps_for, drain_timeout=DRAIN_SECONDS
        )
        app.mount("/api", service)
        yield


app = FastAPI(lifespan=lifespan)
