"""Get each of a run's responses: budget, hooks, request, and again when a response breaks."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

import anyio

from .._types.calls import portable
from .._types.errors import Halt, RunError
from .._types.events import ResponseEnded
from .._types.json import Json
from .._types.mask import mask_text
from .._types.records import Round
from .._types.reply import Reply
from .._types.secrets import restored, revealed, secrets_in
from .._wires.wire import Ask, Request, Wire, WireError
from .answer import Answer
from .models import Models
from .request import body_of, next_fields
from .run import Run
from .steering import BeforeRound, steer
from .watch import Watch


class Asker(ExitStack):
    """Within its `with`, the run may hold on to its wires. `given` has the request's secrets."""

    def __init__(
        self, run: Run, models: Models, hooks: list[BeforeRound], stream: bool, given: Json
    ) -> None:
        super().__init__()
        self._run, self._models, self._hooks, self._stream = run, models, hooks, stream
        self._request = given
        self._asks: dict[Wire, Ask] = {}
        self._history = run.progress.items
        """The conversation as the current model's server may be sent it."""
        self._fields: Json = {}
        self._input: list[Json] = []

    def __enter__(self) -> Self:
        if not self._run.progress.ending:  # now, so that a missing secret is known before any write
            self._request = restored(self._run.progress.request, self._request)
            if self._run.progress.rounds or self._run.progress.reply:
                self._check_wire()
        return self

    def _check_wire(self) -> None:
        """The run may have begun on another wire."""
        progress = self._run.progress
        fields = next_fields(self._request, progress)
        body = body_of(fields, progress.items, progress, must_answer=False)
        try:
            self._models.check(body)
        except ValueError as error:
            raise RunError(f"the run cannot go on over this wire: {error}", code="api") from None

    async def prepare(self) -> None:
        run, progress = self._run, self._run.progress
        self._keep_to_budget()
        self._fields = next_fields(self._request, progress)
        self._input = self._history
        if progress.rounds and progress.has_server_state:
            self._input = progress.items[progress.sent :]
        run.offer(None)
        if self._hooks:
            self._fields, self._input = await steer(run, self._hooks, self._fields, self._input)
        run.keep_state()
        run.observer.round_started(run.round)

    async def ask_and_answer(self, watch: Watch) -> Round:
        """The calls start as they are written, so a response is asked for within its answer."""
        run = self._run
        while True:
            watch.answer = Answer(run)
            try:
                answered = await watch.answer.complete(self._ask)
            except BaseExceptionGroup as errors:
                broken, others = errors.split(WireError)
                if others or not broken:
                    raise others or errors from None
                [error] = broken.exceptions
            else:
                if self._history is not run.progress.items:
                    self._history += answered.items
                return answered
            assert isinstance(error, WireError)
            await self._discard(watch, error)

    async def _discard(self, watch: Watch, error: WireError) -> None:
        run, before = self._run, self._models.current
        self._spend(error.usage)
        reason = self._masked(str(error)) or type(error.__cause__).__name__
        # The server would keep both responses in the conversation.
        is_kept = error.begun and "conversation" in run.progress.request
        was_shown = run.outbox is not None and run.outbox.has_shown
        delay = None if is_kept else self._models.recover(error, was_shown=was_shown)
        if delay is None:
            message = f"the model request failed: {reason}"
            raise RunError(message, code="api") from error.__cause__
        assert watch.answer is not None
        watch.answer.abandon()
        watch.answer = None
        run.observer.round_discarded(run.round, reason)
        if self._models.current.wire._client is not before.wire._client:
            items, was_all = run.progress.items, self._input is self._history
            self._history = portable(items) if self._models.is_foreign else items
            self._input = self._history if was_all else portable(self._input)
        self._keep_to_budget()
        await run.flush()
        await anyio.sleep(delay)

    async def _ask(self, on_call: Callable[[int, Json], None]) -> Reply:
        run, (wire, name) = self._run, self._models.current
        fields = self._fields | {"model": name} if name else self._fields
        body = body_of(revealed(fields), self._input, run.progress, must_answer=run.must_answer)
        custom = run.progress.custom_tools()
        request = Request(
            body=body,
            stream=self._stream,
            limits=run.limits,
            writes={name for name, tool in run.tools.items() if tool.kind == "write"},
            custom=custom,
            on_call=on_call,
            on_text=lambda text: run.observer.text(run.round, text) if text else None,
            on_reasoning=lambda text: run.observer.reasoning(run.round, text) if text else None,
            flush=run.outbox.flush if run.outbox else None,
        )
        if wire not in self._asks:
            self._asks[wire] = self.enter_context(wire._for_run())
        await run.flush()
        run.observer.request_started(
            fields, wire._client.base_url, wire._api, self._stream, bool(name)
        )
        began = time.perf_counter()
        try:
            reply = await self._asks[wire](request)
        except WireError as error:
            run.observer.request_ended(error.__cause__ or error, error.usage)
            raise
        except BaseException as error:
            run.observer.request_ended(error, {})
            raise
        ended = time.perf_counter()
        reply.custom, reply.foreign = custom, self._models.is_foreign
        run.observer.request_ended(reply, reply.usage)
        self._models.succeeded()
        self._spend(reply.usage)
        times = (round((at - began) * 1000, 3) for at in (reply.first_token_at or ended, ended))
        response = ResponseEnded(run.round, reply.model or body["model"], reply.usage, *times)
        run.progress.responses.append(response)
        run.observer.response_ended(response)
        return reply

    def _spend(self, usage: Json) -> None:
        for run in self._run.lineage():
            run.progress.spend(usage)

    def _keep_to_budget(self) -> None:
        for run in self._run.lineage():
            if most := run.limits.max_tokens:
                usage = run.progress.usage
                parts = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
                if (used := max(usage.get("total_tokens", 0), parts)) >= most:
                    raise Halt(
                        "token_limit", f"the run has used {used} tokens; its limit is {most}"
                    )

    def _masked(self, text: str) -> str:
        key = self._models.current.wire._client.api_key
        for secret in filter(None, (key if len(key) > 7 else "", *secrets_in(self._fields))):
            text = text.replace(secret, "***")
        return mask_text(text)
