"""The service and its page, as one app."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

import async_tools as at
from async_tools.asgi import create_app
from async_tools_db import Database

from ...shop.run_ids import run_prefix
from .guard import Guard
from .tokens import Tokens

_STATIC = Path(__file__).parents[2] / "asgi" / "static"


def create_site(
    runner: at.Runner, db: Database, *, user: str, tokens: Tokens | None, notice: str
) -> ASGIApp:
    """Without `tokens`, every request is `user`'s. The page shows `notice`."""

    async def authenticate(request: Request) -> str | None:
        return tokens.user(request.headers.get("authorization", "")) if tokens else user

    async def page(request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    async def about(request: Request) -> Response:
        return JSONResponse({"notice": notice, "user": await authenticate(request)})

    app = create_app(runner, authenticate=authenticate, deps=db, run_prefix=run_prefix(db))
    app.add_route("/", page)
    app.add_route("/about", about)
    app.mount("/static", StaticFiles(directory=_STATIC))
    return Guard(app, any_host=tokens is not None)
