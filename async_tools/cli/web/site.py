"""The service and its page, as one app."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

import async_tools as at
from async_tools.asgi import create_app

from ..application import Application
from .guard import Guard
from .people import People

_STATIC = Path(__file__).parents[2] / "asgi" / "static"


def create_site(runner: at.Runner, app: Application, people: People, notice: str) -> ASGIApp:
    async def authenticate(request: Request) -> str | None:
        return people.user(request.headers.get("authorization", ""))

    async def page(request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    async def about(request: Request) -> Response:
        return JSONResponse({"notice": notice, "user": await authenticate(request)})

    site = create_app(runner, authenticate=authenticate, deps=app.deps, run_prefix=app.run_prefix)
    site.add_route("/", page)
    site.add_route("/about", about)
    site.mount("/static", StaticFiles(directory=_STATIC))
    return Guard(site, any_host=people.need_tokens)
