"""A user's own runs."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import anyio
from starlette.requests import Request
from starlette.responses import Response

from .._seams import Turn
from .._types.errors import Unfinished
from .._types.names import is_name
from .._types.records import Result
from .._types.stored import RunSummary
from ..events import Event
from ._bodies import Empty, NewRun, Resumption, read_body, read_paging
from ._joining import joining
from ._problems import Problem
from ._public import json_response
from ._responses import OwnDialect, StreamedRun, WholeRun, Work
from ._service import Service, Start
from ._stored import checking_the_cursor, hashed
from ._uvicorn import server_is_stopping

_PROBE_SECONDS = 2


async def start(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, NewRun, service.max_body_bytes)
    run_id = service.run_prefix + _run_id(service, request, user)
    previous = await _previous(service, user, body)
    if body.chat_id:
        chat = await service.stored.chat_key(user, body.chat_id)
        turn = Turn(chat.id, identity=["chat", chat.id, body.input])
    else:
        after = body.previous_run_id
        turn = Turn(after=after, agents_pause=True, identity=[after, body.input])
    is_keyed = "idempotency-key" in request.headers
    before = await service.stored.find.run(user, run_id) if is_keyed else None
    begin = service.beginning(request, user, run_id, body.input, turn, is_repeat=bool(before))
    begin = _going_on_from(previous, begin) if previous else begin
    return _respond(request, run_id, service.work(request, user, run_id, begin, before))


async def _previous(service: Service, user: str, body: NewRun) -> RunSummary | None:
    for name in ("chat_id", "previous_run_id"):
        if getattr(body, name) and not service.journalled:
            raise Problem("no_journal", f"{name}: this service has no journal")
    if body.previous_run_id is None:
        return None
    if body.chat_id:
        raise Problem("invalid_request", "chat_id: give this or previous_run_id, not both")
    previous = await service.stored.find.summary(user, body.previous_run_id)
    if previous is None:
        raise Problem("unknown_run", "previous_run_id: there is no such run")
    return previous


def _going_on_from(previous: RunSummary, begin: Start) -> Start:
    """Name `previous_run_id` if the journal refuses it.

    Its status cannot be checked beforehand: a paused run will do if its requests have all lapsed.
    """

    async def start(deps: Any, on_event: Callable[[Event], object]) -> Result[Any]:
        try:
            return await begin(deps, on_event)
        except Unfinished as error:
            problem = Problem("unfinished", f"previous_run_id: that run is still {previous.status}")
            problem.beside["run_id"] = error.run_id
            raise problem from None

    return start


async def resume(service: Service, request: Request) -> Response:
    user, run_id = await service.user(request), request.path_params["run_id"]
    body = await read_body(request, Resumption, service.max_body_bytes)
    run = await service.stored.run(user, run_id)
    go_on = await service.resuming(request, user, run, body.decisions)
    return _respond(request, run_id, service.work(request, user, run_id, go_on, run))


async def cancel(service: Service, request: Request) -> Response:
    user, run_id = await _user_and_run_id(service, request)
    await service.stored.summary(user, run_id)
    result = await service.stored.journal.cancel(run_id, user=user)
    return json_response(await service.shown(user, result))


async def stop(service: Service, request: Request) -> Response:
    user, run_id = await _user_and_run_id(service, request)
    await service.stored.own_summary(user, run_id)
    result = await service.stored.journal.stop(run_id, user=user)
    return json_response(await service.shown(user, result))


async def _user_and_run_id(service: Service, request: Request) -> tuple[str, str]:
    user = await service.user(request)
    await read_body(request, Empty, service.max_body_bytes)
    return user, request.path_params["run_id"]


async def events(service: Service, request: Request) -> Response:
    user = await service.user(request)
    run = await service.stored.own_summary(user, request.path_params["run_id"])
    return StreamedRun(joining(service, run), run.run_id, OwnDialect())


async def show(service: Service, request: Request) -> Response:
    user = await service.user(request)
    if not service.journalled:
        raise Problem("unknown_run")
    run = await service.stored.run(user, request.path_params["run_id"])
    return json_response(await service.shown_stored(run))


async def listing(service: Service, request: Request) -> Response:
    user, paging = await service.user(request), read_paging(request)
    with checking_the_cursor():
        runs, cursor = await service.stored.find.runs(user, paging.limit, paging.cursor or None)
    listed = [
        {
            "run_id": run.run_id,
            "chat_id": service.stored.chat_name(run.chat or run.run_id),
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
        if service.journalled:  # There is no such run, but any answer shows that it is up.
            await service.stored.find.summary("healthz", f"{service.run_prefix}healthz")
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


def _respond(request: Request, run_id: str, work: Work) -> Response:
    wants_events = "text/event-stream" in request.headers.get("accept", "").lower()
    return StreamedRun(work, run_id, OwnDialect()) if wants_events else WholeRun(work)
