"""Front ends, which name a chat and a message. The journal holds the history, not the client."""

from starlette.requests import Request
from starlette.responses import Response

from ._ag_ui import AgUi, AgUiBody
from ._ai_sdk import AiSdk, AiSdkBody
from ._bodies import read_body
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
    else:
        start = service.beginning(user, run_id, turn.content, thread, None)
    stored = await runs.result(user, run_id) if run else None
    narrator = Narrator(front, run_id, public_result(stored, False) if stored else None)
    carry_out = service.work(request, user, run_id, start)

    async def work(listener: Listener | None) -> Outcome:
        outcome = await carry_out(listener)
        if not isinstance(outcome, Problem) and (stored or outcome["pending"]):
            narrator.requests = await runs.requests(await runs.asked(user, run_id))
        return outcome

    return StreamedRun(work, run_id, narrator)
