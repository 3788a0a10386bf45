"""What every route needs: who asks, who may decide, carrying a run out, and showing it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from starlette.requests import Request

from .. import Runner
from .._seams import Log, Turn, call_back, edited_arguments, tool_at
from .._types.errors import RunError
from .._types.json import Json, copied
from .._types.names import is_name
from .._types.records import Pending, Result
from .._types.stored import WITHDRAWN, Approval, RunSummary, StoredRun, Wait
from .._types.waiting import Answer, Edit
from ..events import Event, RunEnded
from ._bodies import Decision, Verdict, Withdrawal
from ._content import Content
from ._deps import OpenDeps
from ._detached import DetachedRuns
from ._options import OptionsFor, options_to_begin, options_to_go_on
from ._problems import Problem
from ._public import public_approval, public_event, public_place, public_result
from ._replay import Replay
from ._responses import Listener, Outcome, Work
from ._stored import Stored
from ._traffic import Traffic

Authenticate = Callable[[Request], Awaitable[str | None] | str | None]
MayDecide = Callable[[str, str, Pending], Awaitable[bool] | bool]
Start = Callable[[Any, Callable[[Event], object]], Awaitable[Result[Any]]]
"""Begins or resumes a run, given its `deps` and its listener."""


@dataclass
class Service:
    runner: Runner
    journalled: Stored | None
    authenticate: Authenticate
    open_deps: OpenDeps
    options_for: OptionsFor | None
    may_decide: MayDecide | None
    traffic: Traffic
    run_prefix: str
    show_reasoning: bool
    max_body_bytes: int
    detached: DetachedRuns = field(default_factory=DetachedRuns)

    @property
    def stored(self) -> Stored:
        if self.journalled is None:
            raise Problem("no_journal")
        return self.journalled

    # ---- Who asks, and what they may do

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
        if answer and answer is not True:
            why = f"it gave a {type(answer).__name__}, and only True permits"
            Log(run_id).warning("may_decide_refused", reason=why)
        return answer is True

    async def _vetted(
        self, user: str, run: StoredRun, id: str, decision: Decision
    ) -> Verdict | Answer:
        wait, owner = run.waits.get(id), run.summary.user
        if wait is None or wait.pending.kind == "later":  # Not even a job's real ticket is taken.
            raise Problem("unknown_approval")
        if isinstance(decision, Answer) != (wait.pending.kind == "client"):
            takes = "a yes or a no" if wait.approval else 'an answer, as {"answer": ...}'
            raise Problem("invalid_decision", f"that call takes {takes}")
        if isinstance(decision, Answer | Withdrawal):
            is_permitted = user == owner
        else:
            is_permitted = await self.permits(user, owner, run.summary.run_id, wait.pending)
        if not is_permitted:
            raise _refusal(user, owner)
        if isinstance(decision, Edit) and self.may_decide is None:
            raise Problem("forbidden", "this service takes no edits")
        return WITHDRAWN if isinstance(decision, Withdrawal) else decision

    # ---- Carrying a run out

    def beginning(
        self,
        request: Request,
        user: str,
        run_id: str,
        content: Content,
        turn: Turn,
        *,
        is_repeat: bool,
    ) -> Start:
        async def start(deps: Any, on_event: Callable[[Event], object]) -> Result[Any]:
            choose = options_to_go_on if is_repeat else options_to_begin
            options = await choose(self.options_for, request, user)
            if self.journalled:
                state = copied(dict(options.pop("state", None) or {}))
                options["chat"] = replace(turn, scope=self.run_prefix, first_state=state)
            items = [{"role": "user", "content": content}]
            return await self.runner.run(
                items, user=user, run_id=run_id, deps=deps, on_event=on_event, **options
            )

        return start

    async def resuming(
        self, request: Request, user: str, run: StoredRun, given: Mapping[str, Decision]
    ) -> Start:
        """Every decision of a client passes through here, and is checked, before the runner."""
        owner, run_id = run.summary.user, run.summary.run_id
        decisions = {id: await self._vetted(user, run, id, each) for id, each in given.items()}

        async def start(deps: Any, on_event: Callable[[Event], object]) -> Result[Any]:
            for id, edit in decisions.items():
                if not isinstance(edit, Edit):
                    continue
                # `may_decide` must see what the tool would get: validation turns " 900 " into 900.
                vet = partial(edited_arguments, self.runner, run_id, id, edit)
                arguments = await vet(deps=deps, user=owner)
                if arguments is None:
                    continue  # It has been decided, so the edit will not count.
                edited = replace(run.waits[id].pending, arguments=arguments)
                if not await self.permits(user, owner, run_id, edited):
                    raise _refusal(user, owner)
            options = await options_to_go_on(self.options_for, request, owner)
            return await self.runner.resume(
                run_id, decisions, user=owner, by=user, deps=deps, on_event=on_event, **options
            )

        return start

    def work(
        self,
        request: Request,
        owner: str,
        run_id: str,
        start: Start,
        before: StoredRun | None,
        *,
        detach: bool = False,
    ) -> Work:
        """`before` is the run as it stood, if it is not new. The request can ask to detach too."""

        async def work(listener: Listener | None) -> Outcome:
            result, problem = await self._carry(request, owner, run_id, start, listener)
            if problem and problem.code == "busy" and before:
                problem.beside["run_id"] = run_id
            try:
                shown = await self.shown(owner, result) if result else {}
            except RunError as error:
                return problem or Problem.of(error, run_id)
            if problem and shown:
                problem.beside["result"] = shown
            return problem or shown

        if not (self.journalled and (detach or _asks_to_detach(request))):
            return work
        earlier = Replay().news(self.so_far(before)) if before else []
        return self.detached.detach(work, owner, run_id, earlier)

    async def _carry(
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
            # An error must not reach `deps`, which could roll back a write that is stored as done.
            nonlocal result, problem
            try:
                result, problem = await start(deps, on_event), None
            except Exception as error:
                problem = Problem.of(error, run_id)

        try:
            await self.traffic.carry(self.open_deps(request, owner), run)
        except Exception as error:
            problem = Problem.of(error, run_id)
        return result, problem

    # ---- Showing a run to its owner

    async def shown(self, user: str, result: Result[Any]) -> Json:
        find = self.journalled.find if self.journalled else None
        summary = await find.summary(user, result.run_id) if find else None
        has_waits = summary and (summary.has_asked or result.pending)
        run = await find.run(user, result.run_id) if find and has_waits else None
        return await self._shown(user, result, summary, run.waits if run else {})

    async def shown_stored(self, run: StoredRun, *, own_items_only: bool = False) -> Json:
        items = run.result.items if own_items_only else run.earlier + run.result.items
        result = replace(run.result, items=items)
        return await self._shown(run.summary.user, result, run.summary, run.waits)

    def so_far(self, run: StoredRun) -> Json:
        """A stored run, to rebuild its events from. Reasoning is left out: it is only streamed."""
        shown = public_result(run.result, show_reasoning=False)
        if run.open_text:
            shown["items"].append({"type": "message", "content": run.open_text})
        return shown

    async def _shown(
        self, user: str, result: Result[Any], summary: RunSummary | None, waits: dict[str, Wait]
    ) -> Json:
        pending = [
            await self._shown_pending(user, result.run_id, each, waits.get(each.id))
            for each in result.pending
        ]
        asked = (each for each in waits.values() if each.approval)
        return public_result(result, self.show_reasoning) | {
            "chat_id": self.stored.chat_name(result.chat) if result.chat else result.run_id,
            "previous_run_id": summary and summary.previous_run_id,
            "pending": pending,
            "approvals": [public_approval(each) | public_place(each) for each in asked],
        }

    async def _shown_pending(
        self, user: str, run_id: str, pending: Pending, wait: Wait | None
    ) -> Json:
        is_clients, is_approval = pending.kind == "client", pending.kind == "approval"
        may_decide = is_clients or (is_approval and await self.permits(user, user, run_id, pending))
        return {
            "id": pending.id if is_clients or is_approval else None,  # A job's is a secret.
            "kind": pending.kind,
            "name": pending.name,
            "arguments": pending.arguments,
            "may_decide": may_decide,
            **public_place(wait),
            **self._form(wait if is_clients else None),
        }

    def _form(self, wait: Wait | None) -> Json:
        """What a client needs to ask its user for a client tool's answer."""
        tool = tool_at(self.runner, [call.name for call in wait.calls]) if wait else None
        if not (tool and tool.answer_validator):
            return {"description": None, "answer_schema": None}
        whole = tool.answer_validator.schema
        definitions = {"$defs": whole["$defs"]} if "$defs" in whole else {}
        schema = whole["properties"]["answer"] | definitions
        return {"description": tool.schema.get("description"), "answer_schema": schema}


def _refusal(user: str, owner: str) -> Problem:
    """A 403 for the run's owner. Anyone else gets a 404, and does not learn of the request."""
    return Problem("forbidden" if user == owner else "unknown_request")


def _asks_to_detach(request: Request) -> bool:
    value = request.headers.get("run-detached", "false").strip().lower()
    if value not in ("true", "false"):
        raise Problem("invalid_request", "Run-Detached: must be true or false")
    return value == "true"
