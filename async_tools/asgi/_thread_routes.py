"""Front ends, which name a chat and a message. The journal holds the history, not the client."""

from starlette.requests import Request
from starlette.responses import Response

from .._seams import Turn
from .._types.stored import StoredRun
from .._types.waiting import Answer
from ._ag_ui import AgUi, AgUiBody
from ._ai_sdk import AiSdk, AiSdkBody
from ._bodies import read_body
from ._front_end import FrontEnd
from ._joining import joining
from ._narrator import Narrator, own_id, shown_id
from ._problems import Problem
from ._responses import Listener, Outcome, StreamedRun, Work
from ._service import Service
from ._stored import hashed


async def ai_sdk(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, AiSdkBody, service.max_body_bytes)
    return await _answer(service, request, user, AiSdk(body))


async def ag_ui(service: Service, request: Request) -> Response:
    user = await service.user(request)
    body = await read_body(request, AgUiBody, service.max_body_bytes)
    front = AgUi(body, takes_edits=service.may_decide is not None)
    return await _answer(service, request, user, front)


async def ai_sdk_stream(service: Service, request: Request) -> Response:
    user = await service.user(request)
    run_id = (await service.stored.chat_key(user, request.path_params["id"])).last_run_id
    summary = await service.stored.find.summary(user, run_id) if run_id else None
    if not (summary and summary.status == "running"):
        return Response(status_code=204, headers={"Cache-Control": "no-store"})
    work = joining(service, user, summary.run_id)
    return _narrated(service, user, summary.run_id, work, AiSdk(), None)


async def _answer(service: Service, request: Request, user: str, front: FrontEnd) -> Response:
    stored, given = service.stored, front.submission
    chat = await stored.chat_key(user, given.thread_id)
    thread = hashed(service.run_prefix, given.thread_id)
    run_id = service.run_prefix + hashed(user, thread, given.message_id)
    run = waiting = await stored.find.run(user, run_id)
    if not run and chat.last_run_id and (given.decisions or given.outputs):
        waiting = await stored.find.run(user, chat.last_run_id)  # The last message was refused.
    decisions = given.decisions | (_answers(waiting, given.outputs) if waiting else {})
    if decisions:
        if waiting is None:
            raise Problem("unknown_run")
        run, run_id = waiting, waiting.summary.run_id
        start = await service.resuming(request, user, run, decisions)
    else:
        turn = Turn(chat.id, agents_pause=True, identity=[thread, given.content])
        start = service.beginning(request, user, run_id, given.content, turn, is_repeat=bool(run))
    work = service.work(request, user, run_id, start, run)
    return _narrated(service, user, run_id, work, front, run)


def _answers(run: StoredRun, outputs: dict[str, Answer]) -> dict[str, Answer]:
    """The outputs of the client tools that wait. A client's other outputs are only its history."""
    run_id, answers = run.summary.run_id, {}
    for id, wait in run.waits.items():
        given = {shown_id(run_id, wait), own_id(run_id, wait)} & outputs.keys()
        if not (wait.is_open and given):
            continue
        if wait.pending.kind != "client" or given != {shown_id(run_id, wait)}:
            raise Problem("invalid_decision", "that call waits, but not for this client's output")
        answers[id] = outputs[given.pop()]
    return answers


def _narrated(
    service: Service, user: str, run_id: str, work: Work, front: FrontEnd, before: StoredRun | None
) -> Response:
    narrator = Narrator(front, run_id, service.so_far(before) if before else None)

    async def narrated(listener: Listener | None) -> Outcome:
        outcome = await work(listener)
        if not isinstance(outcome, Problem) and (before or outcome["pending"]):
            run = await service.stored.find.run(user, run_id)
            narrator.waits = list(run.waits.values()) if run else []
        return outcome

    return StreamedRun(narrated, run_id, narrator)
