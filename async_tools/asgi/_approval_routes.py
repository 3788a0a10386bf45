"""The inbox of those who decide. They see a call, and never the conversation that it is in."""

from starlette.requests import Request
from starlette.responses import Response

from .._types.errors import RunError
from .._types.json import Json
from .._types.waiting import Edit
from ..journal import Approval
from ._bodies import Decision, Paging, Ruling, read_body, read_paging
from ._problems import Problem
from ._public import json_response
from ._responses import Listener, Outcome, WholeRun
from ._runs import Requested
from ._service import Service

_MOST_LOOKED_AT = 1000
_UNDONE = ("pending", "awaiting_approval")


async def listing(service: Service, request: Request) -> Response:
    user, paging = await service.user(request), read_paging(request)
    owner = None if service.may_decide else user
    listed: list[Json] = []
    for _ in range(_MOST_LOOKED_AT // paging.limit):  # the first pages may all be for others
        waiting, cursor = await service.runs.waiting(owner, paging)
        for each in waiting:
            if await service.permits(user, each.user, each.run_id, each):
                listed.append(_asked(each))
        if listed or not cursor:
            break
        paging = Paging(limit=paging.limit, cursor=cursor)
    return json_response({"approvals": listed, "next": cursor})


async def decide(service: Service, request: Request) -> Response:
    user, id = await service.user(request), request.path_params["id"]
    decision = (await read_body(request, Ruling, service.max_body_bytes)).decision
    if not (found := await service.runs.request(id)):
        raise Problem("unknown_request")
    owner, run_id = found[0].user, found[0].run_id
    go_on = await service.resuming(user, owner, run_id, {id: decision})
    if not _is_open(found[0]) and not _is_unfinished(found, decision):
        outcome = _outcome(found, decision)
        return outcome.response() if isinstance(outcome, Problem) else json_response(outcome)

    async def work(listener: Listener | None) -> Outcome:
        _, problem = await service.carry(request, owner, run_id, go_on, None)
        try:
            now = await service.runs.request(id)
        except RunError as error:
            return Problem.of(error, run_id)
        if not now or _is_open(now[0]):
            return problem or Problem("unknown_request")
        # A failure after the call has ended is the owner's affair.
        if problem and _is_unfinished(now, decision):
            problem.beside["approval"] = _decided(now)
            return problem
        return _outcome(now, decision)

    return WholeRun(work, outlives_client=True)  # the owner's run is not the decider's to drop


def _is_open(request: Approval) -> bool:
    return request.approved is None and not (request.withdrawn or request.lapsed)


def _is_unfinished(found: Requested, decision: Decision) -> bool:
    return _is_as(found[0], decision) and found[1].status in _UNDONE


def _is_as(request: Approval, decision: Decision) -> bool:
    if request.withdrawn or request.lapsed:
        return False
    if isinstance(decision, Edit):
        return request.changes == decision.arguments
    return request.approved is (decision is True) and request.edited is None


def _outcome(found: Requested, decision: Decision) -> Outcome:
    if _is_as(found[0], decision):
        return _decided(found)
    problem = Problem("already_decided")
    problem.beside["approval"] = _decided(found)
    return problem


def _asked(request: Approval) -> Json:
    return {
        "id": request.id,
        "owner": request.user,
        "run_id": request.run_id,
        "name": request.name,
        "arguments": request.arguments,
        "requested_at": request.requested_at,
    }


def _decided(found: Requested) -> Json:
    request, call = found
    return _asked(request) | {
        "arguments": request.edited or request.arguments,
        "approved": request.approved is True,
        "by": request.by,
        "status": call.status,
        "output": call.output,
    }
