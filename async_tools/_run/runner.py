from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

from openai import AsyncOpenAI
from typing_extensions import TypeVar

from .._base.errors import RunError
from .._base.json import Json, plain_items
from .._base.lease import Journal
from .._base.outbox import Listener
from .._base.progress import Progress
from .._base.records import Result
from .._base.tasks import in_own_task
from .._model.http import Http
from .._model.request import body_fields, first_request
from .._model.wire import Wire
from .._round.executor import Executor
from .._round.run import Approver, Caller, Run
from .._tools.answer_type import AnswerType, answer_type
from .ask import Asker
from .loop import converse

Output = TypeVar("Output", default=Any)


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
    ) -> None:
        self._wire = client if isinstance(client, Wire) else Http(client)
        if not isinstance(executor, Executor):
            raise TypeError("executor must be an Executor: wrap the tools in Executor([...])")
        if journal is not None and not hasattr(journal, "_start"):
            raise TypeError("journal must be an open SQLiteJournal or PostgresJournal")
        self._executor, self._kit = executor, executor._kit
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
        caller = Caller(deps, user, approve, on_event)
        answer = answer_type(output) if output else None
        fields = {**self._request, **body_fields(request, shared=False)}
        if answer:
            fields["text"] = {**(fields.get("text") or {}), "format": answer.format}
        progress = Progress(first_request(fields), self._offered(tools), _items(input))
        known_as = uuid4().hex if run_id is None else run_id

        async def work() -> Result[Output]:
            lease = await self._journal._start(user, known_as, progress) if self._journal else None
            so_far = lease.progress if lease else progress
            run = Run(known_as, self._kit, caller, so_far, lease)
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
        caller = Caller(deps, user, None, on_event)
        journal, verdicts = self._journal, _verdicts(decisions or {})
        if journal is None:
            raise RunError("only a Runner with a journal can resume a run", code="no_journal")
        answer = answer_type(output) if output else None

        async def work() -> Result[Output]:
            lease = await journal._resume(user, run_id, verdicts, by)
            run = Run(run_id, self._kit, caller, lease.progress, lease)
            return await self._converse(run, answer)

        return await in_own_task(work)

    async def _converse(self, run: Run, answer: AnswerType | None) -> Result[Any]:
        asker = Asker(run, self._wire, self._stream)
        return await converse(run, asker, answer.read if answer else lambda result: None)

    def _offered(self, names: Iterable[str] | None) -> dict[str, Json]:
        known = self._kit.tools
        if isinstance(names, str):
            raise TypeError(f"tools is a list of names: write tools=[{names!r}]")
        chosen = list(known if names is None else names)
        for name in chosen:
            if not isinstance(name, str):
                raise TypeError(f"tools is a list of names, from {list(known)}")
            if name not in known:
                raise ValueError(f"there is no tool {name!r}; the tools are {list(known)}")
        return {name: known[name].schema for name in chosen}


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
