"""`Runner`: it checks what the application passes, finds the ledger, and starts the loop."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from copy import copy
from functools import partial
from typing import Any, TypedDict, Unpack
from uuid import uuid4

from openai import AsyncOpenAI
from typing_extensions import TypeForm, TypeVar

from .._observe.callbacks import call_back
from .._observe.log import Log
from .._observe.outbox import Listener
from .._tools.answer_type import AnswerType, answer_type
from .._types.callbacks import hook_list
from .._types.errors import RunError
from .._types.events import Event, RunEnded
from .._types.json import Json, input_items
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
from .request import SERVER_STATE, body_fields, without_nulls
from .run import Approver, Caller, Run
from .state import State, json_copy
from .steering import BeforeRound
from .stream import Stream
from .typed_answer import TypedAnswer

Output = TypeVar("Output", default=Any)
_UNTYPED: Any = None
"""The default of `output`. With `| None` in its annotation, mypy misreads `output=A | B`."""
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
    """The whole loop: ask the model, answer its calls, and repeat until it has an answer.

    One runner serves any number of runs at once, on asyncio or trio.

    Args:
        client: An `AsyncOpenAI`, an `AsyncAzureOpenAI`, or a wire from `async_tools.wires`. Its
            authentication, retries and timeouts apply.
        executor: The tools, with their limits and hooks.
        model: The model's name.
        stream: Whether responses are streamed. Only then do reads start while the model is still
            writing, and text arrive in pieces.
        request: Body fields for every request, such as `instructions` or `reasoning`, in the
            Responses API's spelling. Its `tools` are hosted ones, such as web search, which are
            sent beside yours. A forced `tool_choice` applies to a run's first round only. With
            `"store": False`, encrypted reasoning is asked for and replayed. A pydantic `SecretStr`,
            at any depth, is sent as its value and never logged or stored.
        journal: An open `SQLiteJournal` or `PostgresJournal`. With one, a run can wait for a
            decision or an answer, survive a crash, and be a turn of a chat.
        before_round: A function `(ctx, round)`, sync or async, or a list of them to run in order.
            It gets a `NextRound` before each round's request: after a resume too, but not again
            when a broken response is asked for again. Only `run_timeout` bounds it.
        retries: How many times a response that breaks after it has begun is asked for again,
            whatever the listener has been sent of it. With None it is the client's `max_retries`,
            and, unless there is a `fallback`, only while the listener has been sent no text,
            reasoning or call of that response.
        fallback: Models to try in turn when the retries are used up, an HTTP error outlasts the
            SDK's own, or a quota is spent. Each is a name or a `(client, name)` pair, and has
            retries of its own. It takes over in the same run, so no write repeats. Another client
            is sent the same `request`, secrets included.
        output_retries: How many times in a run an answer that does not fit `output` is sent back to
            the model with the reason. These do not count against `Limits.max_rounds`. Nothing is
            sent back if the value is a `final` tool's, or if a validator of yours has crashed
            rather than raised `ValueError`.

    Raises:
        TypeError: If `client`, `executor`, `journal` or a hook is of the wrong kind.
        ValueError: If a count is not a whole number of 0 or more, or `request` holds what cannot be
            sent. `previous_response_id` and `conversation` belong in a run's `request`, since every
            user shares this one.
    """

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
        if retries is not None:
            _require_count("retries", retries)
        _require_count("output_retries", output_retries)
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
        output: TypeForm[Output] = _UNTYPED,
        state: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Result[Output]:
        """Run the model and its tools until there is an answer, or the run has to wait.

        Args:
            input: A user's text, or a list of items as dicts or SDK objects. Items are trusted, so
                never pass on a list that a client sent. With `chat`, give only what is new.
            deps: What tools get as `ctx.deps`, such as a database pool.
            user: Who the run is for, which tools get as `ctx.user`. A journalled run needs one, of
                1 to 255 printable characters, and belongs to that user.
            approve: A function `(ctx, call)`, sync or async, that is asked about each write, one at
                a time. `call` has the tool's `name` and a copy of the validated `arguments`. Only
                True or an `Edit` permits the write, and a string is a refusal with its reason. The
                wait counts against no timeout. Without it, a journalled run pauses, and in any
                other the write is `approval_required`.
            answer: A function `(ctx, call)`, sync or async, that gives the value of a client tool,
                or of a write that has returned `Later`. It may return or raise `ToolError`. Without
                it, a journalled run waits for `Runner.answer`. In any other, a client tool is
                `unavailable` and a job is `outcome_unknown`.
            on_event: A function `(event)`, sync or async, that is given each event of
                `async_tools.events`, one at a time. The run waits for it. If it raises, that is
                logged and ignored.
            run_id: A label for logs, random by default. With a journal it makes a retry safe: a run
                that the user already has under this id goes on, or gives its stored result.
            chat: The name of a chat of this user's, new or known. The journal supplies its history
                and its state. A chat has one run at a time.
            request: Body fields for this run, each in place of the runner's field of that name.
                With `previous_response_id` or `conversation`, each round sends only what is new; a
                `chat` can have neither.
            tools: The names of the tools that this run is offered and may call. The default is all.
            output: A type for the answer, such as a pydantic model. The model is asked for its
                schema, and `Result.output` is the validated answer. A type that is no single
                object, such as `list[Quote]`, is asked for as `{"value": ...}` and unwrapped.
            state: JSON that `ctx.state` begins as a copy of. In a chat it is laid over the chat's
                state. A retry of a known `run_id` ignores it.
            limits: Replaces all of the executor's limits for this run.

        Returns:
            The result. Look at its `status`: a pause, a refusal, a timeout and a limit raise
            nothing.

        Raises:
            RunError: If the run could not start or go on. Its `code` says why, and its `result` has
                the writes that were made. In a chat, `busy` means that another turn is running, and
                `unfinished` that one is paused.
            TypeError: If an argument is of the wrong kind, or `output` has no strict schema.
            ValueError: If `tools` names an unknown tool, `request` holds what cannot be sent, or a
                journalled run has no `user`.
        """
        caller, typed = Caller(deps, user, approve, on_event, answer), _answer_type(output)
        fields, names = body_fields(request, shared=False), self._toolset.names(tools)
        if typed:
            text = fields.get("text", self._request.get("text")) or {}
            fields["text"] = {**text, "format": typed.format}
        known_as = uuid4().hex if run_id is None else run_id
        ledger = self._new_ledger(input_items(input), known_as, State(json_copy(state)))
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
        output: TypeForm[Output] = _UNTYPED,
        request: Mapping[str, Any] | None = None,
        tools: Iterable[str] | None = None,
        limits: Limits | None = None,
    ) -> Result[Output]:
        """Carry on a journalled run, in any process, with decisions on what it waits for.

        It goes on with the request, tools, limits and state that it had. The first decision on an
        id stands, so a repeat is harmless, and the run stays paused while others are undecided. A
        run that has ended gives its stored result, once any of its waiting writes that now has a
        yes has run.

        Args:
            run_id: The run's id.
            decisions: A decision for each `Pending.id`. For a write that is True, False, a string
                that refuses with a reason for the model, or an `Edit`. For a client tool or a job
                it is an `Answer`. Give none to carry on an interrupted run.
            deps: What tools get as `ctx.deps`. A journal cannot store it.
            user: The run's owner, whoever it is that decides.
            by: Who decided, for the record. The default is `user`. This checks nothing, so make
                sure first that they may decide.
            on_event: A function `(event)`, as in `run`.
            output: The run's `output` type again, which a journal cannot store.
            request: Body fields that replace the stored ones for the rest of the run. Give any
                `SecretStr` again here, unless the runner's `request` has it.
            tools: Narrows the run's tools for the rest of it, and cannot add to them. A write whose
                tool is left out is `unknown_tool`, even if it was approved.
            limits: Replaces the stored limits for the rest of the run.

        Returns:
            The result of the whole run so far.

        Raises:
            RunError: `no_journal`, `unknown_run`, `unknown_approval`, `invalid_decision`,
                `incompatible` or `busy`, and then no decision was recorded. Also `missing_secret`,
                and any code with which `run` fails.
            TypeError: If a decision is none of those things.
        """
        require_decisions(decisions or {})
        caller = Caller(deps, user, None, on_event)
        return await self._take_over(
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
        output: TypeForm[Output] = _UNTYPED,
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
            deps: What tools get as `ctx.deps`. `journal.pending` says whose run it is.
            by: Who answered, for the record.
            on_event: A function `(event)`, as in `run`.
            output: The run's `output` type again.
            request: Body fields and secrets, as in `resume`.
            tools: Narrows the run's tools, as in `resume`.
            limits: Replaces the stored limits, as in `resume`.

        Returns:
            The result of the run so far.

        Raises:
            RunError: `unknown_approval` if there is no such id, and `invalid_decision` if the
                value does not fit the tool's return type. The call then still waits.
        """
        user, run_id = await self._require_journal("answer a call")._run_of(id)
        caller, decisions = Caller(deps, user, None, on_event), {id: Answer(value)}
        return await self._take_over(run_id, decisions, caller, by, output, request, tools, limits)

    async def retry(
        self,
        id: str,
        *,
        deps: Any = None,
        by: str | None = None,
        on_event: Listener | None = None,
        output: TypeForm[Output] = _UNTYPED,
        request: Mapping[str, Any] | None = None,
    ) -> Result[Output]:
        """Run an idempotent write of unknown outcome again, with the same idempotency key.

        Only a success makes its outcome known. If its run had not ended, it goes on as in `resume`.

        Args:
            id: The write's `UnknownOutcome.id`.
            deps: What tools get as `ctx.deps`.
            by: Who asked, for the record.
            on_event: A function `(event)`, as in `run`.
            output: The run's `output` type again.
            request: Body fields and secrets, as in `resume`.

        Returns:
            The result of its run, whose `calls` have the write's new status.

        Raises:
            RunError: `unknown_approval` if there is no such id, `invalid_decision` if the write is
                not idempotent or has returned `Later`, and `busy` while its run is under way.
        """
        user, run_id = await self._require_journal("retry a write")._run_of(id)
        caller = Caller(deps, user, None, on_event)
        return await self._take_over(run_id, {}, caller, by, output, request, None, None, retry=id)

    async def _take_over(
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

        def revise_and_reopen(ledger: Ledger) -> None:
            revise(ledger)
            if retry:
                reopen_for_retry(ledger, retry, by or caller.user, self._toolset)

        async def work() -> Result[Any]:
            vetted = await vet(decisions, journal, run_id, self._toolset, caller)
            lease = await journal._resume(
                caller.user, run_id, vetted.verdicts, vetted.answers, by, revise_and_reopen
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
        """Do as `run` does, in an `async with` block that gives the run's events.

        Write `async with runner.stream(...) as events`, and then `async for event in events`. The
        last event is `RunEnded`, which has the result. Leaving the block early cancels the run.

        Args:
            input: A text or a list of items, as in `run`.
            **options: `deps`, `user`, `approve`, `answer`, `on_event`, `run_id`, `chat`, `request`,
                `tools`, `output`, `state` and `limits`, as in `run`.

        Returns:
            An async context manager, which gives an async iterator of events.

        Raises:
            RunError: As `run` does, after the `RunEnded` event.
        """
        also = options.pop("on_event", None)
        return Stream(partial(self.run, input, **options), also)

    def stream_resume(
        self, run_id: str, decisions: Decisions | None = None, **options: Unpack[_ResumeOptions]
    ) -> Events:
        """Do as `resume` does, in an `async with` block that gives the run's events.

        Args:
            run_id: The run's id.
            decisions: A decision for each `Pending.id`, as in `resume`.
            **options: `deps`, `user`, `by`, `on_event`, `output`, `request`, `tools` and `limits`,
                as in `resume`.

        Returns:
            An async context manager, as from `stream`.

        Raises:
            RunError: As `resume` does, after the `RunEnded` event.
        """
        also = options.pop("on_event", None)
        return Stream(partial(self.resume, run_id, decisions, **options), also)

    def as_tool(self, *, name: str, description: str) -> Callable[..., Any]:
        """Make this runner a sub-agent: a tool that takes a task as `input`, and gives its answer.

        It has its caller's `deps`, `user`, `approve`, `answer` and journal. Its model, request,
        tools, hooks and limits are its own, and its `run_timeout` stands in for the call's timeout.
        Its `ctx.state` is its own too, and begins empty. Its events reach the caller's listener as
        `CallEmitted.data`, and its tokens count in the caller's usage and budget.

        With only reads, it is a read. Otherwise it is ordered as a write, but it is its own writes
        that need approval, and a pause inside it pauses its caller. Outside a chat, that is so even
        for a tool with `pause=False`. If it ends as anything but `completed`, its call is
        `tool_error`, or `outcome_unknown` once one of its writes has begun.

        Args:
            name: What the calling model calls it.
            description: What the calling model reads about when to use it.

        Returns:
            The tool. Give it to another `Executor` as it is.

        Raises:
            ValueError: If the name is not a legal one, or the description is empty.
        """
        if not (isinstance(description, str) and description.strip()):
            raise ValueError("description must say what the sub-agent is for")
        converse = partial(self._converse, fields={}, typed=None)
        agent = Agent(self._toolset, self._new_ledger, converse)
        return agent_tool(agent, name=name, description=description)

    def _with(
        self,
        client: AsyncOpenAI | Wire | None,
        model: str | None,
        journal: Journal | None,
        stream: bool,
    ) -> "Runner":
        """A copy with these in place of its own. Another client comes with no fallbacks."""
        other = copy(self)
        other._models = self._models if client is None else [Model(wire_of(client))]
        other._request = {**self._request, "model": model or self._request["model"]}
        other._journal, other._stream = journal or self._journal, stream and self._stream
        return other

    async def _converse(self, run: Run, fields: Json, typed: AnswerType | None) -> Result[Any]:
        models = Models(self._models, self._retries, run.ledger.request)
        request = self._request | fields
        fetcher = Fetcher(run, models, self._before_round, self._stream, request, typed)
        return await converse(run, fetcher, TypedAnswer(typed, self._output_retries))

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


def _require_count(name: str, count: object) -> None:
    if not (type(count) is int and count >= 0):
        raise ValueError(f"{name} must be a whole number, 0 or more, not {count!r}")
