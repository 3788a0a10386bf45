"""A user's own runs."""

from hashlib import sha256
from uuid import uuid4

import anyio
from starlette.requests import Request
from starlette.responses import Response

from .._types.names import is_name
from ._bodies import Empty, NewRun, Resumption, read_body, read_paging
from ._problems import Problem
from ._public import json_response
from ._responses import OwnDialect, StreamedRun, WholeRun, Work
from ._service import Service
from ._uvicorn import server_is_stopping

_PROBE_SECONDS = 2


async def start(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, NewRun, service.max_body_bytes)
    run_id = service.run_prefix + _run_id(service, request, user)
    if body.previous_run_id:
        if not service.journalled:
            raise Problem("no_journal", "previous_run_id: this service has no journal")
        previous = await service.runs.summary(user, body.previous_run_id)
        if previous is None:
            raise Problem("unknown_run", "previous_run_id: there is no such run")
    begin = service.beginning(user, run_id, body.input, None, body.previous_run_id or None)
    return _respond(request, run_id, service.work(request, user, run_id, begin))


async def resume(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, Resumption, service.max_body_bytes)
    run = await service.runs.require(user, request.path_params["run_id"])
    go_on = await service.resuming(user, user, run.run_id, body.decisions)
    return _respond(request, run.run_id, service.work(request, user, run.run_id, go_on))


async def cancel(service: Service, request: Request) -> Response:
    user = await service.user(request)
    await read_body(request, Empty, service.max_body_bytes)
    run = await service.runs.require(user, request.path_params["run_id"])
    return json_response(await service.shown(user, await service.runs.cancel(user, run)))


async def show(service: Service, request: Request) -> Response:
    user, run_id = await service.user(request), request.path_params["run_id"]
    runs = service.journalled
    if not (runs and (result := await runs.result(user, run_id))):
        raise Problem("unknown_run")
    return json_response(await service.shown(user, result))


async def listing(service: Service, request: Request) -> Response:
    user = await service.user(request)
    runs, cursor = await service.runs.of(user, read_paging(request))
    listed = [
        {
            "run_id": run.run_id,
            "chat_id": run.chat or run.run_id,
            "previous_run_id": run.previous_run_id,
            "title": run.title,
            "status": run.status,
            "created_at": run.created_at,
            "updated_at": run.updated_at,
        }
        for run in runs
    ]
    return json_response({"runs": listed, "next": cursor})


async def me(service: Service, request: Request) -> Response:
    offered = {
        "journal": service.journalled is not None,
        "edits": service.may_decide is not None,
        "max_body_bytes": service.max_body_bytes,
    }
    return json_response({"user": await service.user(request), **offered})


async def readiness(service: Service, request: Request) -> Response:
    if server_is_stopping():
        raise Problem("shutting_down")
    with anyio.move_on_after(_PROBE_SECONDS):
        if service.journalled:  # any answer shows that it is there
            await service.runs.summary("healthz", f"{service.run_prefix}healthz")
        return json_response({"status": "ready"})
    raise Problem("journal")


def _run_id(service: Service, request: Request, user: str) -> str:
    key = request.headers.get("idempotency-key")
    if key is None:
        return uuid4().hex
    if not service.journalled:
        raise Problem("no_journal", "Idempotency-Key: this service has no journal")
    if not is_name(key):
        raise Problem("invalid_request", "Idempotency-Key: use 1 to 255 printable characters")
    return hashed(user, key)


def hashed(*names: str) -> str:
    """So that it fits a URL, and cannot take an id that the application means to use."""
    return sha256("\n".join(names).encode()).hexdigest()[:32]


def _respond(request: Request, run_id: str, work: Work) -> Response:
    wants_events = "text/event-stream" in request.headers.get("accept", "").lower()
    return StreamedRun(work, run_id, OwnDialect()) if wants_events else WholeRun(work)
