"""Front ends, which name a chat and a message. The journal holds the history, not the client."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from .._types.records import Result
from ._ag_ui import AgUi, AgUiBody
from ._ai_sdk import AiSdk, AiSdkBody
from ._bodies import read_body
from ._chats import NO_PAST, Past, past_of
from ._content import Content
from ._front_end import FrontEnd
from ._narrator import Narrator
from ._problems import Problem
from ._public import public_result
from ._responses import Listener, Outcome, StreamedRun
from ._run_routes import hashed
from ._service import Service


async def ai_sdk(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, AiSdkBody, service.max_body_bytes)
    return await _answer(service, request, user, AiSdk(body))


async def ag_ui(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, AgUiBody, service.max_body_bytes)
    front = AgUi(body, takes_edits=service.may_decide is not None)
    return await _answer(service, request, user, front)


async def _answer(service: Service, request: Request, user: str, front: FrontEnd) -> Response:
    runs, turn = service.runs, front.turn
    thread = hashed(service.run_prefix, turn.thread_id)
    run_id = service.run_prefix + hashed(user, thread, turn.message_id)
    run = await runs.summary(user, run_id)
    if turn.decisions:
        if not (run := run or await runs.newest(user, thread)):
            raise Problem("unknown_run")
        run_id = run.run_id
        start = await service.resuming(user, user, run_id, turn.decisions)
    elif run:  # a repeat has its own past
        start = service.beginning(user, run_id, turn.content, NO_PAST, thread)
    else:
        start = partial(_begin, service, user, run_id, turn.content, thread)
    stored = await runs.result(user, run_id) if run else None
    narrator = Narrator(front, run_id, public_result(stored, False) if stored else None)
    carry_out = service.work(request, user, run_id, None, start)  # no front end shows links

    async def work(listener: Listener | None) -> Outcome:
        outcome = await carry_out(listener)
        if not isinstance(outcome, Problem) and (stored or outcome["pending"]):
            narrator.requests = await runs.requests(await runs.asked(user, run_id))
        return outcome

    return StreamedRun(work, run_id, narrator)


async def _begin(
    service: Service, user: str, run_id: str, content: Content, thread: str, **options: Any
) -> Result[Any]:
    # The journal shows a chat as busy only once its run is stored.
    with service.traffic.alone((user, thread)):
        past = await _past(service, user, thread)
        return await service.beginning(user, run_id, content, past, thread)(**options)


async def _past(service: Service, user: str, thread: str) -> Past:
    if (last := await service.runs.newest(user, thread)) is None:
        return NO_PAST
    if last.status == "paused":
        problem = Problem("unfinished", "this chat waits for a decision on a write")
        problem.beside["run_id"] = last.run_id
        raise problem
    if last.status == "running":
        raise Problem("busy")
    if last.status == "interrupted":  # its user stopped it or saw it fail, and has moved on
        await service.runs.cancel(user, last)
    return await past_of(service.runs, user, last.run_id)
