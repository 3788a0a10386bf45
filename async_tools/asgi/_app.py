"""The app, and its routes."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, cast

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .. import Runner
from .._seams import journal_of
from .._types.callbacks import require_callback
from .._types.limits import require_positive
from ..journal import PostgresJournal, SQLiteJournal
from . import _approval_routes as approvals
from . import _chat_routes as chats
from . import _run_routes as runs
from . import _thread_routes as threads
from ._deps import DepsFor, opener
from ._options import OptionsFor
from ._page import Page, page_routes
from ._problems import HANDLERS, Problem
from ._service import Authenticate, MayDecide, Service
from ._stored import Stored
from ._traffic import Traffic

_Handler = Callable[[Service, Request], Awaitable[Response]]

_ROUTES: list[tuple[str, str, _Handler]] = [
    ("POST", "/runs", runs.start),
    ("GET", "/runs", runs.listing),
    ("GET", "/runs/{run_id}", runs.show),
    ("POST", "/runs/{run_id}/resume", runs.resume),
    ("POST", "/runs/{run_id}/cancel", runs.cancel),
    ("POST", "/runs/{run_id}/stop", runs.stop),
    ("GET", "/runs/{run_id}/events", runs.events),
    ("GET", "/chats", chats.listing),
    ("GET", "/chats/{id}", chats.show),
    ("DELETE", "/chats/{id}", chats.delete),
    ("GET", "/approvals", approvals.listing),
    ("GET", "/approvals/{id}", approvals.show),
    ("POST", "/approvals/{id}", approvals.decide),
    ("POST", "/ai-sdk", threads.ai_sdk),
    ("GET", "/ai-sdk/{id:path}/stream", threads.ai_sdk_stream),
    ("POST", "/ag-ui", threads.ag_ui),
    ("GET", "/me", runs.me),
    ("GET", "/healthz", runs.readiness),
]


def create_app(
    runner: Runner,
    *,
    authenticate: Authenticate,
    deps: Any = None,
    deps_for: DepsFor | None = None,
    options_for: OptionsFor | None = None,
    may_decide: MayDecide | None = None,
    page: Page | bool = False,
    show_reasoning: bool = False,
    max_body_bytes: int = 1 << 20,
    max_runs: int = 1000,
    drain_timeout: float = 25,
    run_prefix: str = "",
) -> Starlette:
    """Serve a runner over HTTP. Each function given here may be async.

    Args:
        runner: Without a journal, no run is stored and a write that needs approval is refused.
        authenticate: `(request)` gives the user, 1 to 255 printable characters, or None for a 401.
            It may raise an `HTTPException`. Any other value or exception is a 500.
        deps: One value, which is every run's `ctx.deps`.
        deps_for: In place of `deps`: `(request, user)` gives one run's, or an async context manager
            or generator for them. `user` owns the run, while `request` may be a decider's.
        options_for: `(request, user)` gives a dict of any of `request`, `tools`, `limits`, `state`
            and `output`, as `Runner.run` takes them, for a run that begins. `state` only begins a
            new chat. It is asked again when a run goes on, and then only `output` and the fields
            of `request` that hold a secret are used. It may raise an `HTTPException`.
        may_decide: `(user, owner, pending)` says whether `user` may decide on a write. Only True
            permits. By default a run's owner decides, and nobody can edit.
        page: True or a `Page` serves the page at `/`.
        show_reasoning: Send clients the model's reasoning, which can quote your instructions.
        max_body_bytes: The largest request. Base64 makes images and files a third larger.
        max_runs: The most runs at once in this process, and the most clients that have joined one.
            Past either, a request gets a 503.
        drain_timeout: The seconds that runs have to finish once uvicorn is told to stop.
        run_prefix: Begins each run's id. The app sees only such runs, and only its own chats. Give
            apps that share a journal one each, such as "eu-" and "us-", with neither the start of
            the other. It has up to 64 letters, digits, `_` or `-`.

    Returns:
        An ASGI app, to run alone or to mount.

    Raises:
        TypeError: If an argument has the wrong type, or both `deps` and `deps_for` are given.
        ValueError: If a limit is not positive, or `run_prefix` is not as above.
    """
    if not isinstance(runner, Runner):
        raise TypeError(f"runner must be a Runner, not {type(runner).__name__}")
    if not callable(authenticate):
        raise TypeError("authenticate must be a function that takes the request and gives the user")
    require_callback("options_for", options_for, "request", "user")
    require_callback("may_decide", may_decide, "user", "owner", "pending")
    require_positive("max_body_bytes", max_body_bytes, whole=True)
    require_positive("max_runs", max_runs, whole=True)
    require_positive("drain_timeout", drain_timeout)
    if not isinstance(show_reasoning, bool):
        raise TypeError("show_reasoning must be True or False")
    if not re.fullmatch(r"[a-zA-Z0-9_-]{0,64}", run_prefix):
        raise ValueError("run_prefix has up to 64 letters, digits, '_' or '-'")
    journal = cast(SQLiteJournal | PostgresJournal | None, journal_of(runner))
    service = Service(
        runner=runner,
        journalled=Stored(journal, run_prefix) if journal else None,
        authenticate=authenticate,
        open_deps=opener(deps, deps_for),
        options_for=options_for,
        may_decide=may_decide,
        traffic=Traffic(max_runs, drain_timeout),
        run_prefix=run_prefix,
        show_reasoning=show_reasoning,
        max_body_bytes=max_body_bytes,
    )
    routes = [
        *(_route(service, *each) for each in _ROUTES),
        *page_routes(page),
    ]
    return Starlette(routes=routes, exception_handlers=HANDLERS)


def _route(service: Service, method: str, path: str, handler: _Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        with service.traffic.until_drained():  # a body, or `authenticate`, may never end
            return await handler(service, request)
        raise Problem("shutting_down")

    return Route(path, endpoint, methods=[method], name=handler.__name__)
