"""The routes."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any, cast
from uuid import uuid4

import anyio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .. import Runner
from .._base.errors import RunError
from .._base.json import Json
from .._base.limits import require_positive
from .._base.records import Result
from .._seams import journal_of
from ..journal._journal import BaseJournal
from ..journal._leases import is_name
from ._bodies import NewRun, Resumption, read_body
from ._page import Page, page_routes
from ._problems import HANDLERS, Problem
from ._public import json_response, public_result
from ._responses import StreamedRun, WholeRun
from ._traffic import Start, Traffic, server_is_stopping

Authenticate = Callable[[Request], Awaitable[str | None] | str | None]

_PROBE_SECONDS = 2


def create_app(
    runner: Runner,
    *,
    authenticate: Authenticate,
    deps: Any = None,
    max_runs: int = 1000,
    drain_timeout: float = 25,
    run_prefix: str = "",
    page: Page | bool = False,
) -> Starlette:
    """Serve `runner`. `authenticate(request)` returns the user, or None for a 401.

    Past `max_runs` at once, a request gets a 503. When uvicorn is told to stop, runs in flight
    have `drain_timeout` seconds to finish. Run ids begin with `run_prefix`, and others are unknown.
    """
    if not isinstance(runner, Runner):
        raise TypeError(f"runner must be a Runner, not {type(runner).__name__}")
    if not callable(authenticate):
        raise TypeError("authenticate must be a function that takes the request and gives the user")
    require_positive("max_runs", max_runs, whole=True)
    require_positive("drain_timeout", drain_timeout)
    if not re.fullmatch(r"[a-zA-Z0-9_-]{0,64}", run_prefix):
        raise ValueError("run_prefix has up to 64 letters, digits, '_' or '-'")
    journal = cast(BaseJournal | None, journal_of(runner))
    traffic = Traffic(max_runs, drain_timeout)
    service = _Service(runner, journal, authenticate, deps, traffic, run_prefix)
    routes = [
        Route("/runs", service.start, methods=["POST"]),
        Route("/runs/{run_id}", service.show),
        Route("/runs/{run_id}/resume", service.resume, methods=["POST"]),
        Route("/healthz", service.readiness),
        *page_routes(page, service.user, journal=bool(journal), may_decide=False),
    ]
    return Starlette(routes=routes, exception_handlers=HANDLERS)


@dataclass
class _Service:
    runner: Runner
    journal: BaseJournal | None
    authenticate: Authenticate
    deps: Any
    traffic: Traffic
    run_prefix: str

    async def start(self, request: Request) -> Response:
        user = await self.user(request)
        body = await read_body(request, NewRun)
        run_id = self.run_prefix + self._run_id(request, user)
        history = await self._history(body.previous_run_id, user) if body.previous_run_id else []
        items = [*history, {"role": "user", "content": body.input}]
        start = partial(self.runner.run, items, deps=self.deps, user=user, run_id=run_id)
        return self._respond(request, run_id, start)

    async def resume(self, request: Request) -> Response:
        user = await self.user(request)
        body = await read_body(request, Resumption)
        run_id = request.path_params["run_id"]
        if not run_id.startswith(self.run_prefix):
            raise Problem("unknown_run")
        start = partial(self.runner.resume, run_id, body.decisions, deps=self.deps, user=user)
        return self._respond(request, run_id, start)

    async def show(self, request: Request) -> Response:
        user = await self.user(request)
        result = await self._stored(request.path_params["run_id"], user)
        if result is None:
            raise Problem("unknown_run")
        return json_response(public_result(result))

    async def readiness(self, request: Request) -> Response:
        if server_is_stopping():
            raise Problem("shutting_down")
        with anyio.move_on_after(_PROBE_SECONDS):
            # Any answer shows that the journal is there.
            await self._stored(f"{self.run_prefix}healthz", "healthz")
            return json_response({"status": "ready"})
        raise Problem("journal")

    async def user(self, request: Request) -> str:
        answer = self.authenticate(request)
        user = await answer if inspect.isawaitable(answer) else answer
        if user is None:
            raise Problem("unauthorized")
        if not is_name(user):
            raise TypeError(
                "authenticate must return None or a string of 1 to 255 printable characters; "
                f"this {type(user).__name__} is neither"
            )
        return user

    def _run_id(self, request: Request, user: str) -> str:
        key = request.headers.get("idempotency-key")
        if key is None:
            return uuid4().hex
        if not self.journal:
            raise Problem("no_journal", "Idempotency-Key: this service has no journal")
        if not is_name(key):
            raise Problem("invalid_request", "Idempotency-Key: use 1 to 255 printable characters")
        # Hashed, so that it fits a URL and cannot take an id that the application means to use.
        return sha256(f"{user}\n{key}".encode()).hexdigest()[:32]

    async def _history(self, run_id: str, user: str) -> list[Json]:
        if not self.journal:
            raise Problem("no_journal", "previous_run_id: this service has no journal")
        result = await self._stored(run_id, user)
        if result is None:
            raise Problem("unknown_run", "previous_run_id: there is no such run")
        if result.status in ("paused", "running", "interrupted"):
            raise Problem("unfinished", f"previous_run_id: that run is still {result.status}")
        return result.items

    async def _stored(self, run_id: str, user: str) -> Result[Any] | None:
        if not (self.journal and run_id.startswith(self.run_prefix)):
            return None
        try:
            return await self.journal.result(run_id, user=user)
        except RunError as error:
            if error.code == "unknown_run":
                return None
            raise Problem.of(error, run_id) from None

    def _respond(self, request: Request, run_id: str, start: Start) -> Response:
        wants_events = "text/event-stream" in request.headers.get("accept", "").lower()
        return (StreamedRun if wants_events else WholeRun)(self.traffic, run_id, start)
