from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from uuid import uuid4

from openai import AsyncOpenAI
from typing_extensions import TypeVar

from .._base.callbacks import Listener, require_run_callbacks
from .._base.context import Context
from .._base.errors import RunError
from .._base.json import Json, plain_items
from .._base.lease import Journal
from .._base.progress import Progress
from .._base.records import Result
from .._model.http import Http
from .._model.request import body_fields, first_request
from .._round.answer import in_own_task
from .._round.executor import Executor
from .._round.run import Approver, Run
from .._tools.answer_type import AnswerType, answer_type
from .ask import ask_model
from .loop import Conductor

Output = TypeVar("Output", default=Any)


class Runner:
    """The whole loop: ask the model, answer its calls, and repeat until it has an answer."""

    def __init__(
        self,
        client: AsyncOpenAI,
        executor: Executor,
        *,
        model: str,
        stream: bool = True,
        request: Mapping[str, Any] | None = None,
        journal: Journal | None = None,
    ) -> None:
        self._wire = Http(client)
        if not isinstance(executor, Executor):
            raise TypeError("executor must be an Executor: wrap the tools in Executor([...])")
        if journal is not None and not hasattr(journal, "_start"):
            raise TypeError("journal must be an open SQLiteJournal or PostgresJournal")
        self._executor = executor
        self._stream = stream
        self._request = {"model": model, **body_fields(request, shared=True)}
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
        output: type[Output] | None = None,
    ) -> Result[Output]:
        """Answer a text or a list of items. With a journal, a known `run_id` is safe to retry."""
        require_run_callbacks(approve, on_event)
        answer = answer_type(output) if output else None
        fields = {**self._request, **body_fields(request, shared=False)}
        if answer:
            fields["text"] = {**(fields.get("text") or {}), "format": answer.format}
        names = self._offered(tools)
        schemas = [self._executor._tools[name].schema for name in names]
        progress = Progress(first_request(fields, schemas), names, _items(input))
        known_as = uuid4().hex if run_id is None else run_id

        async def work() -> Result[Output]:
            lease = await self._journal._start(user, known_as, progress) if self._journal else None
            ctx = Context(deps, user)
            so_far = lease.progress if lease else progress
            run = self._executor._new_run(known_as, so_far, ctx, approve, on_event, lease)
            return await self._converse(run, answer)

        return await in_own_task(work)

    async def resume(
        self,
        run_id: str,
        decisions: Mapping[str, bool | str] | None = None,
        *,
        deps: Any = None,
        user: str | None = None,
        by: str | None = None,
        on_event: Listener | None = None,
        output: type[Output] | None = None,
    ) -> Result[Output]:
        """Carry on a journalled run. A decision is True, False, or the reason for a refusal."""
        require_run_callbacks(None, on_event)
        journal, verdicts = self._journal, _verdicts(decisions or {})
        if journal is None:
            raise RunError("only a Runner with a journal can resume a run", code="no_journal")
        answer = answer_type(output) if output else None

        async def work() -> Result[Output]:
            lease = await journal._resume(user, run_id, verdicts, by)
            ctx = Context(deps, user)
            run = self._executor._new_run(run_id, lease.progress, ctx, None, on_event, lease)
            return await self._converse(run, answer)

        return await in_own_task(work)

    async def _converse(self, run: Run, answer: AnswerType | None) -> Result[Any]:
        fetch = partial(ask_model, self._wire, self._stream, run)
        return await Conductor(run).converse(fetch, answer.read if answer else lambda result: None)

    def _offered(self, names: Iterable[str] | None) -> list[str]:
        known = self._executor._tools
        if names is None:
            return list(known)
        if isinstance(names, str):
            raise TypeError(f"tools is a list of names: write tools=[{names!r}]")
        chosen = list(dict.fromkeys(names))
        for name in chosen:
            if not isinstance(name, str):
                raise TypeError(f"tools is a list of names, from {list(known)}")
            if name not in known:
                raise ValueError(f"there is no tool {name!r}; the tools are {list(known)}")
        return chosen


def _verdicts(decisions: Mapping[str, bool | str]) -> dict[str, bool | str]:
    if not isinstance(decisions, Mapping):
        raise TypeError("decisions is a mapping: write {pending.id: True}")
    for pending_id, verdict in decisions.items():
        if not isinstance(verdict, bool | str):
            raise TypeError(f"the decision on {pending_id!r} must be True, False or a string")
    return dict(decisions)


def _items(input: str | Iterable[Any]) -> list[Json]:
    if isinstance(input, Mapping):
        raise TypeError("input is a text or a list of items: put the item in a list")
    return plain_items([{"role": "user", "content": input}] if isinstance(input, str) else input)
