"""Front ends, which name a chat and a message. The journal holds the history, not the client."""

from starlette.requests import Request
from starlette.responses import Response

from .._base.errors import RunError
from ._ag_ui import AgUi, AgUiBody
from ._ai_sdk import AiSdk, AiSdkBody
from ._bodies import read_body
from ._chats import NO_PAST, Past, past_of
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
    return await _answer(service, request, user, AgUi(body))


async def _answer(service: Service, request: Request, user: str, front: FrontEnd) -> Response:
    runs, turn = service.runs, front.turn
    thread = hashed(service.run_prefix, turn.thread_id)
    run_id = service.run_prefix + hashed(user, thread, turn.message_id)
    run = await runs.summary(user, run_id)
    if turn.decisions:
        if not (run := run or await runs.newest(user, thread)):
            raise Problem("unknown_run")
        run_id, label = run.run_id, run.label
        start = await service.resuming(user, user, run_id, turn.decisions)
    else:
        past = NO_PAST if run else await _past(service, user, thread)  # a repeat has its own
        label = run.label if run else past.label
        start = service.beginning(user, run_id, turn.content, past, thread)
    stored = await runs.result(user, run_id) if run else None
    narrator = Narrator(front, run_id, public_result(stored, False) if stored else None)
    carry_out = service.work(request, user, run_id, label, start)

    async def work(listener: Listener | None) -> Outcome:
        outcome = await carry_out(listener)
        if isinstance(outcome, Problem) or not (stored or outcome["pending"]):
            return outcome
        try:
            narrator.requests = await runs.requests(await runs.asked(user, run_id))
        except RunError as error:
            return Problem.of(error, run_id)
        return outcome

    return StreamedRun(work, run_id, narrator)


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
