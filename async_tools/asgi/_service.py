"""What every route needs: who asks, who may decide, and carrying a run out."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.requests import Request

from .. import Runner
from .._seams import Log, Turn, call_back, edited_arguments
from .._types.calls import place_of
from .._types.errors import RunError
from .._types.json import Json, copied
from .._types.names import is_name
from .._types.records import Pending, Result
from .._types.waiting import Edit
from ..events import Event, RunEnded
from ..journal import Approval
from ._bodies import Decision
from ._content import Content
from ._deps import OpenDeps
from ._problems import Problem
from ._public import public_event, public_result
from ._responses import Listener, Outcome, Work
from ._runs import Runs
from ._traffic import Traffic

Authenticate = Callable[[Request], Awaitable[str | None] | str | None]
MayDecide = Callable[[str, str, Pending], Awaitable[bool] | bool]
Start = Callable[..., Awaitable[Result[Any]]]
"""`Runner.run` or `Runner.resume`, with every argument but `deps` and `on_event`."""


@dataclass
class Service:
    runner: Runner
    journalled: Runs | None
    authenticate: Authenticate
    open_deps: OpenDeps
    may_decide: MayDecide | None
    traffic: Traffic
    run_prefix: str
    show_reasoning: bool
    max_body_bytes: int

    @property
    def runs(self) -> Runs:
        if self.journalled is None:
            raise Problem("no_journal")
        return self.journalled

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

    async def permits(self, user: str, owner: str, run_id: str, write: Pending | Approval) -> bool:
        if self.may_decide is None:
            return user == owner
        pending = Pending(write.id, write.name, copied(write.arguments))
        answer = await call_back(Log(run_id), "may_decide", self.may_decide, user, owner, pending)
        return answer is True

    def beginning(
        self, user: str, run_id: str, content: Content, chat: str | None, after: str | None
    ) -> Start:
        identity = [chat or after, content]
        turn = Turn(chat, after, self.run_prefix, agents_pause=True, identity=identity)
        items = [{"role": "user", "content": content}]
        in_chat: Any = turn if self.journalled else None
        return partial(self.runner.run, items, user=user, run_id=run_id, chat=in_chat)

    async def resuming(
        self, user: str, owner: str, run_id: str, decisions: Mapping[str, Decision]
    ) -> Start:
        """The only way from a client's decision to the runner."""
        refusal = Problem("forbidden" if user == owner else "unknown_request")
        edits: list[tuple[Approval, Edit]] = []
        requests = await self.runs.asked(owner, run_id) if decisions else {}
        for id, decision in decisions.items():
            if id not in requests:
                raise Problem("unknown_approval")
            if not await self.permits(user, owner, run_id, asked := requests[id][0]):
                raise refusal
            if isinstance(decision, Edit):
                if self.may_decide is None:
                    raise Problem("forbidden", "this service takes no edits")
                edits.append((asked, decision))

        async def start(deps: Any, **options: Any) -> Result[Any]:
            for asked, edit in edits:
                # As the tool would get them: validation can turn " 900 " into 900.
                vet = partial(edited_arguments, self.runner, run_id, asked.id, edit)
                if (arguments := await vet(deps=deps, user=owner)) is None:
                    continue  # it has been decided, so the edit will not count
                edited = Pending(asked.id, asked.name, arguments)
                if not await self.permits(user, owner, run_id, edited):
                    raise refusal
            resume = partial(self.runner.resume, run_id, decisions, user=owner, by=user)
            return await resume(deps=deps, **options)

        return start

    def work(self, request: Request, owner: str, run_id: str, start: Start) -> Work:
        async def work(listener: Listener | None) -> Outcome:
            result, problem = await self.carry(request, owner, run_id, start, listener)
            try:
                shown = await self.shown(owner, result) if result else {}
            except RunError as error:
                return problem or Problem.of(error, run_id)
            if problem and shown:
                problem.beside["result"] = shown
            return problem or shown

        return work

    async def carry(
        self, request: Request, owner: str, run_id: str, start: Start, listener: Listener | None
    ) -> tuple[Result[Any] | None, Problem | None]:
        """The run as far as it got, and what went wrong."""
        result: Result[Any] | None = None
        problem: Problem | None = Problem("shutting_down")

        def on_event(event: Event) -> object:
            nonlocal result
            if isinstance(event, RunEnded):
                result = event.result
            elif listener and (shown := public_event(event, self.show_reasoning)):
                return listener(*shown)
            return None

        async def run(deps: Any) -> None:
            # No error passes through `deps`, to roll back a write that the journal has as done.
            nonlocal result, problem
            try:
                result, problem = await start(deps=deps, on_event=on_event), None
            except Exception as error:
                problem = Problem.of(error, run_id)

        try:
            await self.traffic.carry(self.open_deps(request, owner), run)
        except Exception as error:
            problem = Problem.of(error, run_id)
        return result, problem

    async def shown(self, user: str, result: Result[Any]) -> Json:
        """A result, for its owner."""
        asked = await self.runs.asked(user, result.run_id) if result.pending else {}
        call_ids = {place_of(call): call.call_id for call in result.calls}
        pending = [
            {
                "id": each.id,
                "name": each.name,
                "arguments": each.arguments,
                "call_id": call_ids.get(asked[each.id][1]) if each.id in asked else None,
                "may_decide": await self.permits(user, user, result.run_id, each),
            }
            for each in result.pending
        ]
        shown = public_result(result, self.show_reasoning)
        run = await self.runs.summary(user, result.run_id) if self.journalled else None
        links = {
            "chat_id": result.chat or result.run_id,
            "previous_run_id": run and run.previous_run_id,
        }
        return {**shown, **links, "pending": pending}
