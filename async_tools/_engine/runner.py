"""`Runner`: it checks what the application passes, finds the ledger, and starts the loop."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, TypedDict, Unpack
from uuid import uuid4

from openai import AsyncOpenAI
from typing_extensions import TypeVar

from .._observe.callbacks import call_back
from .._observe.log import Log
from .._observe.outbox import Listener
from .._tools.answer_type import AnswerType, answer_type
from .._types.callbacks import hook_list
from .._types.errors import RunError
from .._types.events import Event, RunEnded
from .._types.json import Json, plain_items
from .._types.limits import Limits, require_limits
from .._types.names import require_name
from .._types.records import Result
from .._types.secrets import hidden
from .._types.tasks import in_own_task
from .._types.waiting import Answer
from .._wires.wire import Wire
from .agents import Agent, agent_tool
from .chat import Turn
from .decisions import Decisions, reopen_for_retry, require_compatible, require_decisions, vet
from .executor import Executor
from .fetch import Fetcher
from .lease import Journal, Revise
from .ledger import Ledger
from .loop import converse
from .models import Model, Models, fallbacks, wire_of
from .output import TypedAnswer
from .request import SERVER_STATE, body_fields, without_nulls
from .run import Approver, Caller, Run
from .state import State, json_copy
from .steering import BeforeRound
from .stream import Stream

Output = TypeVar("Output", default=Any)
Events = AbstractAsyncContextManager[AsyncIterator[Event]]


class _Options(TypedDict, total=False):
    deps: Any
    user: str | None
    on_event: Listener | None
    request: Mapping[str, Any] | None
    tools: Iterable[str] | None
    output: Any
    limits: Limits | None


class _RunOptions(_Options, total=False):
    approve: Approver | None
    answer: Approver | None
    run_id: str | None
    chat: str | None
    state: Mapping[str, Any] | None


class _ResumeOptions(_Options, total=False):
    by: str | None


class Runner:
    """The whole loop: ask the model, answer its calls, and repeat until it has an answer."""

    def __init__(
        self,
        client: AsyncOpenAI | Wire,
        executor: Executor,
        *,
        model: str,
        stream: bool = True,
        request: Mapping[str, Any] | None = None,
        journal: Journal | None = None,
        before_round: BeforeRound | Sequence[BeforeRound] | None = None,
        retries: int | None = None,
        fallback: Sequence[str | tuple[AsyncOpenAI | Wire, str]] | None = None,
        output_retries: int = 0,
    ) -> None:
        wire = wire_of(client)
        if not isinstance(executor, Executor):
            raise TypeError("executor must be an Executor: wrap the tools in Executor([...])")
        if journal is not None and not hasattr(journal, "_start"):
            raise TypeError("journal must be an open SQLiteJournal or PostgresJournal")
        if retries is not None and not (type(retries) is int and retries >= 0):
            raise ValueError(f"retries must be a whole number, 0 or more, not {retries!r}")
        if not (type(output_retries) is int and output_retries >= 0):
            why = f"must be a whole number, 0 or more, not {output_retries!r}"
            raise ValueError(f"output_retries {why}")
        self._models = [Model(wire), *fallbacks(() if fallback is None else fallback, wire)]
        self._retries, self._output_retries = retries, output_retries
        self._before_round = hook_list("before_round", before_round, "ctx", "round")
        self._executor, self._toolset = executor, executor._toolset
        self._stream = stream
        self._request = {"model": model, **body_fields(request, shared=True)}
        for each in self._models:
            each.wire._check({**self._request, "model": each.name or model})
        self._journal = journal

    async def run(
        self,
        input: str | Iterable[Any],
        *,
        deps: Any = None,
        user: str | None = None,
        approve: Approver | None = None,
        answer: Approver | None = None,
        on_event: Listener | None = None,
        run_id: str | None = None,
        chat: str | None = None,
        request: Mapping[str, Any] | None = None,
        tools: Iterable[str] | None = None,
        output: type[Output] | Any = None,
        state: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Result[Output]:
        """Answer a text or a list of items. With a journal, a known `run_id` is safe to retry."""
        caller, typed = Caller(deps, user, approve, on_event, answer), _answer_type(output)
        fields, names = body_fields(request, shared=False), self._toolset.names(tools)
        if typed:
            text = fields.get("text", self._request.get("text")) or {}
            fields["text"] = {**text, "format": typed.format}
        known_as = uuid4().hex if run_id is None else run_id
        ledger = self._new_ledger(_items(input), known_as, State(json_copy(state)))
        revise, turn = self._reviser(fields, names, limits), self._turn(chat)
        ledger.family.chat = (turn.chat or known_as) if turn else None
        revise(ledger)
        if fields:
            Models(self._models, self._retries, ledger.request).check(ledger.request)

        async def work() -> Result[Output]:
            journal = self._journal
            lease = await journal._start(user, ledger, revise, turn) if journal else None
            run = Run(lease.ledger if lease else ledger, self._toolset, caller, lease)
            return await self._converse(run, fields, typed)

        return await in_own_task(work)

    async def resume(
        self,
        run_id: str,
        decisions: Decisions | None = None,
        *,
        deps: Any = None,
        user: str | None = None,
        by: str | None = None,
        on_event: Listener | None = None,
        output: type[Output] | Any = None,
        request: Mapping[str, Any] | None = None,
        tools: Iterable[str] | None = None,
        limits: Limits | None = None,
    ) -> Result[Output]:
        """Carry on a journalled run. A decision is True, False, a reason to refuse, or an Edit."""
        require_decisions(decisions or {})
        caller = Caller(deps, user, None, on_event)
        return await self._go_on(
            run_id, decisions or {}, caller, by, output, request, tools, limits
        )

    async def answer(
        self,
        id: str,
        value: Any,
        *,
        deps: Any = None,
        by: str | None = None,
        on_event: Listener | None = None,
        output: type[Output] | Any = None,
        request: Mapping[str, Any] | None = None,
        tools: Iterable[str] | None = None,
        limits: Limits | None = None,
    ) -> Result[Output]:
        """Give a client tool or a job its value, and carry its run on as `resume` does.

        The first answer stands, and a repeat is harmless. This is never `busy`: if someone holds
        the run, they take the answer up, and the result is the run as it stands.

        Args:
            id: The call's `Pending.id`, which for a job is its `ctx.ticket`. Whoever has it may
                answer, so check that yourself if it comes from a client.
            value: What the call returns, or a `ToolError` if it failed.
            by: Who answered, for the record. The other arguments are those of `resume`.

        Raises:
            RunError: `unknown_approval` if there is no such id, and `invalid_decision` if the
                value does not fit the tool's return type. The call then still waits.
        """
        user, run_id = await self._require_journal("answer a call")._run_of(id)
        caller, decisions = Caller(deps, user, None, on_event), {id: Answer(value)}
        return await self._go_on(run_id, decisions, caller, by, output, request, tools, limits)

    async def retry(
        self,
        id: str,
        *,
        deps: Any = None,
        by: str | None = None,
        on_event: Listener | None = None,
        output: type[Output] | Any = None,
        request: Mapping[str, Any] | None = None,
    ) -> Result[Output]:
        """Run an idempotent write of unknown outcome again, with the same idempotency key.

        Only a success makes its outcome known. If its run had not ended, it goes on as in `resume`.

        Args:
            id: The write's `UnknownOutcome.id`.
            by: Who asked, for the record. The other arguments are those of `resume`.

        Raises:
            RunError: `unknown_approval` if there is no such id, `invalid_decision` if the write is
                not idempotent or has returned `Later`, and `busy` while its run is under way.
        """
        user, run_id = await self._require_journal("retry a write")._run_of(id)
        caller = Caller(deps, user, None, on_event)
        return await self._go_on(run_id, {}, caller, by, output, request, None, None, retry=id)

    async def _go_on(
        self,
        run_id: str,
        decisions: Decisions,
        caller: Caller,
        by: str | None,
        output: object,
        request: Mapping[str, Any] | None,
        tools: Iterable[str] | None,
        limits: Limits | None,
        retry: str | None = None,
    ) -> Result[Any]:
        typed, fields = _answer_type(output), body_fields(request, shared=False)
        revise = self._reviser(fields, self._toolset.names(tools), limits)
        journal = self._require_journal("resume a run")

        def take_over(ledger: Ledger) -> None:
            revise(ledger)
            if retry:
                reopen_for_retry(ledger, retry, by or caller.user, self._toolset)

        async def work() -> Result[Any]:
            vetted = await vet(decisions, journal, run_id, self._toolset, caller)
            lease = await journal._resume(
                caller.user, run_id, vetted.verdicts, vetted.answers, by, take_over
            )
            if lease.is_anothers:
                result = lease.ledger.result()
                if caller.on_event:
                    await call_back(Log(run_id), "listener", caller.on_event, RunEnded(result))
                return result
            return await self._converse(
                Run(lease.ledger, self._toolset, caller, lease), fields, typed
            )

        return await in_own_task(work)

    def stream(self, input: str | Iterable[Any], **options: Unpack[_RunOptions]) -> Events:
        """`run`, as a block that gives its events. Leaving the block early cancels the run."""
        also = options.pop("on_event", None)
        return Stream(partial(self.run, input, **options), also)

    def stream_resume(
        self, run_id: str, decisions: Decisions | None = None, **options: Unpack[_ResumeOptions]
    ) -> Events:
        """`resume`, as `stream` is `run`."""
        also = options.pop("on_event", None)
        return Stream(partial(self.resume, run_id, decisions, **options), also)

    def as_tool(self, *, name: str, description: str) -> Callable[..., Any]:
        """This runner as a sub-agent: a tool that takes `input`, and gives the run's text."""
        if not (isinstance(description, str) and description.strip()):
            raise ValueError("description must say what the sub-agent is for")
        converse = partial(self._converse, fields={}, answer=None)
        agent = Agent(self._toolset, self._new_ledger, converse)
        return agent_tool(agent, name=name, description=description)

    async def _converse(self, run: Run, fields: Json, answer: AnswerType | None) -> Result[Any]:
        models = Models(self._models, self._retries, run.ledger.request)
        request = self._request | fields
        fetcher = Fetcher(run, models, self._before_round, self._stream, request, answer)
        return await converse(run, fetcher, TypedAnswer(answer, self._output_retries))

    def _new_ledger(
        self, items: list[Json], run_id: str = "", state: State | None = None
    ) -> Ledger:
        request = hidden(without_nulls(self._request))
        return Ledger(run_id, request, self._toolset.schemas(), items, state or State())

    def _reviser(self, fields: Json, names: list[str] | None, limits: Limits | None) -> Revise:
        require_limits(limits)

        def revise(ledger: Ledger) -> None:
            ledger.revise(hidden(fields), names, limits)
            for name in SERVER_STATE if ledger.family.chat and not ledger.ending else ():
                if name in ledger.request:
                    raise ValueError(f"the journal keeps a chat, so `request` cannot hold {name!r}")
            require_compatible(ledger, self._toolset)

        return revise

    def _turn(self, chat: str | Turn | None) -> Turn | None:
        if chat is None:
            return None
        self._require_journal("keep a chat")
        return chat if isinstance(chat, Turn) else Turn(require_name("chat", chat))

    def _require_journal(self, purpose: str) -> Journal:
        if self._journal is None:
            raise RunError(f"only a Runner with a journal can {purpose}", code="no_journal")
        return self._journal


def _answer_type(output: object) -> AnswerType | None:
    return None if output is None else answer_type(output)


def _items(input: str | Iterable[Any]) -> list[Json]:
    if isinstance(input, Mapping):
        raise TypeError("input is a text or a list of items: put the item in a list")
    return plain_items([{"role": "user", "content": input}] if isinstance(input, str) else input)
