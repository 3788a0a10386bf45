"""The inbox of those who decide. They see a call, and never the conversation that it is in."""

from starlette.requests import Request
from starlette.responses import Response

from .._types.errors import RunError
from .._types.json import Json
from .._types.stored import Approval, StoredRun, Wait
from .._types.waiting import Edit
from ._bodies import Ruling, Verdict, read_body, read_paging
from ._problems import Problem
from ._public import json_response, public_approval
from ._responses import Listener, Outcome, WholeRun
from ._service import Service
from ._stored import checking_the_cursor, is_undone

_MOST_LOOKED_AT = 1000


async def listing(service: Service, request: Request) -> Response:
    """Only `may_decide` knows who may see a request, so the database cannot filter them.

    One query reads a page's worth. If too few of those are this user's, a second reads many more.
    """
    user, paging = await service.user(request), read_paging(request)
    owner = None if service.may_decide else user
    listed: list[Json] = []
    cursor = paging.cursor or None
    for size in (paging.limit + 1, _MOST_LOOKED_AT - paging.limit - 1):
        with checking_the_cursor():
            batch = await service.stored.find.undecided(owner, size, cursor)
        for each, after in batch:
            if await service.permits(user, each.user, each.run_id, each):
                if len(listed) == paging.limit:
                    return json_response({"approvals": listed, "next": cursor, "more": True})
                listed.append(_asked(each))
            cursor = after
        if len(batch) < size:
            cursor = None
            break
    return json_response({"approvals": listed, "next": cursor, "more": False})


async def show(service: Service, request: Request) -> Response:
    user, id = await service.user(request), request.path_params["id"]
    run = await _run_that_asked(service, id)
    if not await service.permits(user, run.summary.user, run.summary.run_id, run.waits[id].pending):
        raise Problem("unknown_request")
    return json_response(_decided(run.waits[id]))


async def decide(service: Service, request: Request) -> Response:
    user, id = await service.user(request), request.path_params["id"]
    verdict = (await read_body(request, Ruling, service.max_body_bytes)).decision
    run = await _run_that_asked(service, id)
    owner, run_id, before = run.summary.user, run.summary.run_id, run.waits[id]
    start = await service.resuming(request, user, run, {id: verdict})
    if not before.is_open and not _is_unfinished(before, verdict):
        outcome = _outcome(before, verdict)
        return outcome.response() if isinstance(outcome, Problem) else json_response(outcome)
    # It is detached, so that a decider who disconnects does not cancel the owner's run.
    go_on = service.work(request, owner, run_id, start, run, detach=True)

    async def work(listener: Listener | None) -> Outcome:
        owners = await go_on(None)
        problem = owners.without_the_run() if isinstance(owners, Problem) else None
        try:
            after = await service.stored.find.run_that_asked(id)
        except RunError as error:
            return Problem.of(error, run_id)
        if not after or after.waits[id].is_open:
            return problem or Problem("unknown_request")
        # The decider is told of a failure only if it kept this call from ending.
        if problem and _is_unfinished(after.waits[id], verdict):
            problem.beside["approval"] = _decided(after.waits[id])
            return problem
        return _outcome(after.waits[id], verdict)

    return WholeRun(work)


async def _run_that_asked(service: Service, id: str) -> StoredRun:
    run = await service.stored.find.run_that_asked(id)
    if run is None:
        raise Problem("unknown_request")
    return run


def _is_unfinished(wait: Wait, verdict: Verdict) -> bool:
    return _is_as(wait, verdict) and is_undone(wait)


def _is_as(wait: Wait, verdict: Verdict) -> bool:
    request = wait.approval
    if request is None or request.withdrawn or request.lapsed:
        return False
    if isinstance(verdict, Edit):
        return request.changes == verdict.arguments
    return request.approved is (verdict is True) and request.edited is None


def _outcome(wait: Wait, verdict: Verdict) -> Outcome:
    if _is_as(wait, verdict):
        return _decided(wait)
    problem = Problem("already_decided")
    problem.beside["approval"] = _decided(wait)
    return problem


def _asked(request: Approval) -> Json:
    return {
        "id": request.id,
        "owner": request.user,
        "run_id": request.run_id,
        "name": request.name,
        "arguments": request.arguments,
        "requested_at": request.requested_at,
        "expires_at": request.expires_at,
    }


def _decided(wait: Wait) -> Json:
    request = wait.approval
    assert request is not None
    in_force = {"arguments": request.edited or request.arguments}
    return _asked(request) | public_approval(wait) | in_force
