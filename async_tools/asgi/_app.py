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
from ..journal._journal import BaseJournal
from . import _approval_routes as approvals
from . import _run_routes as runs
from . import _thread_routes as threads
from ._deps import DepsFor, opener
from ._page import Page, page_routes
from ._problems import HANDLERS, Problem
from ._runs import Runs
from ._service import Authenticate, MayDecide, Service
from ._traffic import Traffic

_Handler = Callable[[Service, Request], Awaitable[Response]]

_ROUTES: list[tuple[str, str, _Handler]] = [
    ("POST", "/runs", runs.start),
    ("GET", "/runs", runs.listing),
    ("GET", "/runs/{run_id}", runs.show),
    ("POST", "/runs/{run_id}/resume", runs.resume),
    ("POST", "/runs/{run_id}/cancel", runs.cancel),
    ("GET", "/approvals", approvals.listing),
    ("POST", "/approvals/{id}", approvals.decide),
    ("POST", "/ai-sdk", threads.ai_sdk),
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
    may_decide: MayDecide | None = None,
    page: Page | bool = False,
    show_reasoning: bool = False,
    max_body_bytes: int = 1 << 20,
    max_runs: int = 1000,
    drain_timeout: float = 25,
    run_prefix: str = "",
) -> Starlette:
    """Serve `runner`. `authenticate(request)` returns the user, or None for a 401.

    `deps_for(request, user)` gives one run's deps, or an async context manager for them.
    `may_decide(user, owner, pending)` says who decides on a write; by default, its run's owner.
    Past `max_runs` at once, a request gets a 503. When uvicorn is told to stop, requests in flight
    have `drain_timeout` seconds to finish. Run ids begin with `run_prefix`, and others are unknown.
    """
    if not isinstance(runner, Runner):
        raise TypeError(f"runner must be a Runner, not {type(runner).__name__}")
    if not callable(authenticate):
        raise TypeError("authenticate must be a function that takes the request and gives the user")
    require_callback("may_decide", may_decide, "user", "owner", "pending")
    require_positive("max_body_bytes", max_body_bytes, whole=True)
    require_positive("max_runs", max_runs, whole=True)
    require_positive("drain_timeout", drain_timeout)
    if not isinstance(show_reasoning, bool):
        raise TypeError("show_reasoning must be True or False")
    if not re.fullmatch(r"[a-zA-Z0-9_-]{0,64}", run_prefix):
        raise ValueError("run_prefix has up to 64 letters, digits, '_' or '-'")
    journal = cast(BaseJournal | None, journal_of(runner))
    service = Service(
        runner=runner,
        journalled=Runs(journal, run_prefix) if journal else None,
        authenticate=authenticate,
        open_deps=opener(deps, deps_for),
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
