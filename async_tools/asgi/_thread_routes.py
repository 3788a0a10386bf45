"""Front ends, which name a chat and a message. The journal holds the history, not the client."""

from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from .._seams import Turn
from .._types.json import Json
from .._types.stored import StoredRun
from .._types.waiting import Answer
from ._ag_ui import AgUi, AgUiBody
from ._ai_sdk import AiSdk, AiSdkBody
from ._bodies import read_body
from ._front_end import FrontEnd, Submission
from ._joining import joining
from ._narrator import Narrator, own_id, shown_id
from ._problems import Problem
from ._responses import Listener, Outcome, StreamedRun, Work
from ._service import Service
from ._stored import hashed, is_undone


class _Step(NamedTuple):
    """What a request does to one run. A request that both answers and asks has two steps."""

    run_id: str
    before: StoredRun | None
    """The run as it stood, if it is not new."""
    work: Work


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
    work = joining(service, summary)
    return _narrated(service, user, AiSdk(), _Step(summary.run_id, None, work))


async def _answer(service: Service, request: Request, user: str, front: FrontEnd) -> Response:
    find, given = service.stored.find, front.submission
    chat = await service.stored.chat_key(user, given.thread_id)
    thread = hashed(service.run_prefix, given.thread_id)
    run_id = service.run_prefix + hashed(user, thread, given.message_id)
    run = waiting = await find.run(user, run_id)
    turn = Turn(chat.id, agents_pause=True, identity=[thread, given.content])
    begin = service.beginning(request, user, run_id, given.content, turn, is_repeat=bool(run))
    earlier_id = run.summary.previous_run_id if run else chat.last_run_id
    if earlier_id and _may_answer_an_earlier_run(given, run):
        waiting = await find.run(user, earlier_id)
    decisions = given.decisions | (_answers(waiting, given.outputs) if waiting else {})
    if waiting and waiting is not run:
        for id in given.decisions:
            if await _is_left_over(service, user, front, id, waiting):
                del decisions[id]
    if not decisions:
        asking = service.work(request, user, run_id, begin, run)
        return _narrated(service, user, front, _Step(run_id, run, asking))
    if waiting is None:
        raise Problem("unknown_run")
    waiting_id = waiting.summary.run_id
    go_on = await service.resuming(request, user, waiting, decisions)
    answering = _Step(waiting_id, waiting, service.work(request, user, waiting_id, go_on, waiting))
    if waiting is run or not front.has_message_after(waiting_id):
        return _narrated(service, user, front, answering)
    asking = service.work(request, user, run_id, begin, run)
    return _narrated(service, user, front, answering, _Step(run_id, run, asking))


def _may_answer_an_earlier_run(given: Submission, run: StoredRun | None) -> bool:
    """`run` is the message's own, which exists already if this request is a retry."""
    if run:
        return not given.decisions.keys() <= run.waits.keys()
    return bool(given.decisions or given.outputs)


async def _is_left_over(
    service: Service, user: str, front: FrontEnd, id: str, last: StoredRun
) -> bool:
    """Whether a decision has been acted on, and only comes along with a new message.

    After an error, AG-UI's client sends its last decisions again with every request. To resume
    their run first could fail as before, and then no message would ever be taken.
    """
    asked = last if id in last.waits else await service.stored.find.run_that_asked(id)
    if asked is None or asked.summary.user != user:
        return False
    wait, summary = asked.waits[id], asked.summary
    has_outcome = not (wait.is_open or is_undone(wait))
    is_past = asked is not last or summary.status in ("interrupted", "cancelled", "failed")
    return has_outcome and is_past and front.has_message_after(summary.run_id)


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
    service: Service, user: str, front: FrontEnd, first: _Step, then: _Step | None = None
) -> Response:
    """`then` follows in the same stream, unless `first` fails or asks the client for more.

    In that case the client's next request has the same last message, which is taken then.
    """

    def so_far(step: _Step) -> Json | None:
        return service.so_far(step.before) if step.before else None

    narrator = Narrator(front, first.run_id, so_far(first))

    async def take(step: _Step, listener: Listener | None) -> Outcome:
        outcome = await step.work(listener)
        if not isinstance(outcome, Problem) and (step.before or outcome["pending"]):
            run = await service.stored.find.run(user, step.run_id)
            narrator.waits = list(run.waits.values()) if run else []
        return outcome

    async def work(listener: Listener | None) -> Outcome:
        outcome = await take(first, listener)
        if then is None or isinstance(outcome, Problem) or _asks_the_client(outcome):
            return outcome
        narrator.go_on(outcome, then.run_id, so_far(then))
        assert listener is not None
        await listener("answered", {})  # The stream begins, so no status can deny the answer.
        return await take(then, listener)

    return StreamedRun(work, first.run_id, narrator)


def _asks_the_client(result: Json) -> bool:
    return any(each["may_decide"] and not each["late"] for each in result["pending"])
