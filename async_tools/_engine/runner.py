from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, TypedDict, Unpack
from uuid import uuid4

from openai import AsyncOpenAI
from typing_extensions import TypeVar

from .._observe.outbox import Listener
from .._tools.answer_type import AnswerType, answer_type
from .._types.callbacks import hook_list
from .._types.errors import RunError
from .._types.events import Event
from .._types.json import Json, plain_items, state_copy
from .._types.limits import Limits, require_limits
from .._types.records import Result
from .._types.secrets import hidden
from .._types.tasks import in_own_task
from .._wires.wire import Wire
from .agents import agent_tool
from .ask import Asker
from .decisions import Decisions, require_decisions, verdicts_of
from .executor import Executor
from .lease import Journal
from .loop import converse
from .models import Model, Models, fallbacks, wire_of
from .progress import Progress
from .request import body_fields, without_nulls
from .run import Approver, Caller, Run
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
    run_id: str | None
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
    ) -> None:
        wire = wire_of(client)
        if not isinstance(executor, Executor):
            raise TypeError("executor must be an Executor: wrap the tools in Executor([...])")
        if journal is not None and not hasattr(journal, "_start"):
            raise TypeError("journal must be an open SQLiteJournal or PostgresJournal")
        if retries is not None and not (type(retries) is int and retries >= 0):
            raise ValueError(f"retries must be a whole number, 0 or more, not {retries!r}")
        self._models = [Model(wire), *fallbacks(() if fallback is None else fallback, wire)]
        self._retries = retries
        self._before_round = hook_list("before_round", before_round, "ctx", "round")
        self._executor, self._kit = executor, executor._kit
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
        on_event: Listener | None = None,
        run_id: str | None = None,
        request: Mapping[str, Any] | None = None,
        tools: Iterable[str] | None = None,
        output: type[Output] | Any = None,
        state: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Result[Output]:
        """Answer a text or a list of items. With a journal, a known `run_id` is safe to retry."""
        caller, answer = Caller(deps, user, approve, on_event), _answer_type(output)
        fields, names = body_fields(request, shared=False), self._kit.names(tools)
        if answer:
            text = fields.get("text", self._request.get("text")) or {}
            fields["text"] = {**text, "format": answer.format}
        progress = self._progress(_items(input))
        revise = partial(_apply, fields, names, require_limits(limits))
        revise(progress)
        if fields:
            Models(self._models, self._retries, progress.request).check(progress.request)
        progress.state = state_copy(state)
        known_as = uuid4().hex if run_id is None else run_id

        async def work() -> Result[Output]:
            journal = self._journal
            lease = await journal._start(user, known_as, progress, revise) if journal else None
            run = Run(known_as, self._kit, caller, lease.progress if lease else progress, lease)
            return await self._converse(run, fields, answer)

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
        caller, answer = Caller(deps, user, None, on_event), _answer_type(output)
        fields, names = body_fields(request, shared=False), self._kit.names(tools)
        revise = partial(_apply, fields, names, require_limits(limits))
        require_decisions(decisions := decisions or {})
        if (journal := self._journal) is None:
            raise RunError("only a Runner with a journal can resume a run", code="no_journal")

        async def work() -> Result[Output]:
            verdicts = await verdicts_of(decisions, journal, run_id, self._kit, caller)
            lease = await journal._resume(user, run_id, verdicts, by, revise)
            run = Run(run_id, self._kit, caller, lease.progress, lease)
            return await self._converse(run, fields, answer)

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
        return agent_tool(self._kit, self._progress, converse, name=name, description=description)

    async def _converse(self, run: Run, fields: Json, answer: AnswerType | None) -> Result[Any]:
        models = Models(self._models, self._retries, run.progress.request)
        asker = Asker(run, models, self._before_round, self._stream, self._request | fields)
        return await converse(run, asker, answer)

    def _progress(self, items: list[Json]) -> Progress:
        schemas = {name: tool.schema for name, tool in self._kit.tools.items()}
        return Progress(hidden(without_nulls(self._request)), schemas, items)


def _apply(
    fields: Json, names: list[str] | None, limits: Limits | None, progress: Progress
) -> None:
    """What the application says now wins over what was stored, but it can add no tool."""
    if fields:
        progress.request = without_nulls(progress.request | hidden(fields))
    if names is not None:
        progress.tools = {name: progress.tools[name] for name in names if name in progress.tools}
        if progress.offered is not None:
            progress.offered = [name for name in progress.offered if name in progress.tools]
    progress.limits = limits or progress.limits


def _answer_type(output: object) -> AnswerType | None:
    return None if output is None else answer_type(output)


def _items(input: str | Iterable[Any]) -> list[Json]:
    if isinstance(input, Mapping):
        raise TypeError("input is a text or a list of items: put the item in a list")
    return plain_items([{"role": "user", "content": input}] if isinstance(input, str) else input)
