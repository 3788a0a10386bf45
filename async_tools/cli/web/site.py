"""The service and its page, as one app."""

from starlette.requests import Request
from starlette.types import ASGIApp

import async_tools as at
from async_tools.asgi import Page, create_app

from ..application import Application
from .guard import Guard
from .people import People


def create_site(runner: at.Runner, app: Application, people: People, notice: str) -> ASGIApp:
    async def authenticate(request: Request) -> str | None:
        return people.user(request.headers.get("authorization", ""))

    service = create_app(
        runner,
        authenticate=authenticate,
        may_decide=people.may_decide,
        deps=app.deps,
        run_prefix=app.run_prefix,
        page=Page(title=app.title, notice=notice, examples=app.examples),
    )
    return Guard(service, any_host=people.need_tokens)
