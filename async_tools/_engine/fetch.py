"""Get each of a run's responses, and get it again when it breaks.

Retries sit here, above the wire, because only the run knows what its listener has seen and which
reads to take back. They are safe because no write starts before its response has ended. A wire
only says what kind of failure it had, and `Models` says what to try next.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack

import anyio

from .._tools.answer_type import AnswerType
from .._types.calls import portable
from .._types.errors import RunError
from .._types.events import ResponseEnded
from .._types.json import Json
from .._types.mask import mask_text
from .._types.reply import Reply
from .._types.secrets import restored, revealed, secrets_in
from .._wires.wire import Ask, Request, Wire, WireError
from .ledger import Halt
from .models import Models
from .plan import IN_ORDER
from .previews import Previews
from .request import body_of, next_fields
from .run import Run
from .steering import BeforeRound, steer


class Fetcher(ExitStack):
    """One run's requests. Within its `with`, the run may hold on to its wires."""

    def __init__(
        self,
        run: Run,
        models: Models,
        hooks: list[BeforeRound],
        stream: bool,
        request: Json,
        answer_type: AnswerType | None,
    ) -> None:
        """`request` is the application's own, which has the secrets that a ledger lacks."""
        super().__init__()
        self._run = run
        self._models = models
        self._hooks = hooks
        self._stream = stream
        self._request = request
        self._answer_type = answer_type
        self._asks: dict[Wire, Ask] = {}
        self._fields: Json = {}
        self._input: list[Json] = []
        self._portable: list[Json] | None = None
        """While a fallback on another server is in use, the history as it may be sent there."""
        self._ported = 0
        """How many of the ledger's items that stands for."""

    def begin_attempt(self) -> None:
        """Put the secrets back, and find what would stop the next request, before any write."""
        ledger = self._run.ledger
        self._request = restored(ledger.request, self._request)
        if ledger.rounds or ledger.reply:
            self._check_wire()

    def _check_wire(self) -> None:
        """The run may have begun on another wire."""
        ledger = self._run.ledger
        body = body_of(
            next_fields(self._request, ledger), ledger.items, ledger, is_out_of_rounds=False
        )
        try:
            self._models.check(body)
        except ValueError as error:
            raise RunError(f"the run cannot go on over this wire: {error}", code="api") from None

    async def prepare(self) -> None:
        """Make the round's request, and let `before_round` steer it."""
        run, ledger = self._run, self._run.ledger
        run.keep_to_budget()
        self._fields, self._input = next_fields(self._request, ledger), self._history()
        if ledger.rounds and ledger.has_server_state:
            self._input = ledger.items[ledger.sent :]
        ledger.offer(None)
        if self._hooks:
            try:
                self._fields, self._input = await steer(run, self._hooks, self._fields, self._input)
            except (Halt, RunError) as error:
                if isinstance(error, Halt) or error.code == "hook":
                    ledger.reject("hook")
                raise
        ledger.reject(None)
        ledger.state.keep()
        run.observer.round_started(ledger.round)

    def _history(self) -> list[Json]:
        """One list that grows, so that a wire need encode only what is new."""
        items = self._run.ledger.items
        if self._portable is None:
            return items
        self._portable += portable(items[self._ported :])
        self._ported = len(items)
        return self._portable

    def keep_round(self) -> None:
        """Copy the open round to a fallback's history, before closing it strips the reasoning."""
        if self._portable is not None:
            items, outputs = self._run.ledger.round_items()
            self._history().extend(items + outputs)
            self._ported += len(portable(items + outputs))

    async def fetch(self, on_call: Callable[[int, Json], None]) -> Reply:
        """Send the request that `prepare` made. Raises `WireError`."""
        run, ledger, (wire, name) = self._run, self._run.ledger, self._models.current
        fields = self._fields | {"model": name} if name else self._fields
        body = body_of(revealed(fields), self._input, ledger, is_out_of_rounds=run.is_out_of_rounds)
        custom, round = ledger.custom_tools(), ledger.round
        previews = Previews.of(run, self._answer_type)
        said: list[str] = []

        def on_text(text: str) -> None:
            if text:
                said.append(text)
                run.observer.text(round, text)

        request = Request(
            body=body,
            stream=self._stream,
            limits=run.limits,
            writes={name for name, tool in run.offered_tools().items() if tool.kind in IN_ORDER},
            custom=custom,
            on_call=on_call,
            on_text=on_text,
            on_reasoning=lambda text: run.observer.reasoning(round, text) if text else None,
            flush=run.outbox.flush if run.outbox else None,
            hand_on=run.outbox.hand_on if run.outbox else lambda: True,
            on_piece=previews.add if previews else None,
        )
        if wire not in self._asks:
            self._asks[wire] = self.enter_context(wire._for_run())
        await run.flush()
        run.observer.request_started(fields, wire._url(), wire._api, self._stream, bool(name))
        began = time.perf_counter()
        try:
            reply = await self._asks[wire](request)
        except WireError as error:
            run.observer.request_ended(error.__cause__ or error, error.usage)
            raise
        except BaseException as error:
            run.observer.request_ended(error, {})
            ledger.note_cut_off("".join(said))
            if run.outbox and run.outbox.has_shown:
                ledger.note_accepted()
            raise
        ended = time.perf_counter()
        reply.custom, reply.foreign = custom, self._models.is_foreign
        if previews:
            previews.finish(reply)
        run.observer.request_ended(reply, reply.usage)
        self._models.succeeded()
        times = (_milliseconds(at - began) for at in (reply.first_token_at or ended, ended))
        ledger.note_response(
            ResponseEnded(round, reply.model or body["model"], reply.usage, *times)
        )
        return reply

    async def recover(self, error: WireError) -> None:
        """Get ready to fetch the response again. Raises `RunError` if nothing is left to try."""
        run, ledger, before = self._run, self._run.ledger, self._models.current
        ledger.spend(before.name or self._fields["model"], error.usage)
        reason = self._masked(str(error)) or type(error.__cause__).__name__
        # The server would keep both responses in the conversation.
        is_kept = error.begun and "conversation" in ledger.request
        was_shown = run.outbox is not None and run.outbox.has_shown
        delay = None if is_kept else self._models.recover(error, was_shown=was_shown)
        if delay is None:
            ledger.reject("server" if error.may_be_input else None)
            raise RunError(f"the model request failed: {reason}", code="api") from error.__cause__
        ledger.discard_response()
        run.observer.round_discarded(ledger.round, reason)
        if not self._models.current.wire._has_client_of(before.wire):
            is_whole_history = self._input is self._history()
            self._portable, self._ported = [] if self._models.is_foreign else None, 0
            self._input = self._history() if is_whole_history else portable(self._input)
        run.keep_to_budget()
        await run.flush()
        await anyio.sleep(delay)

    def _masked(self, text: str) -> str:
        for secret in (*self._models.current.wire._secrets(), *secrets_in(self._fields)):
            text = text.replace(secret, "***") if secret else text
        return mask_text(text)


def _milliseconds(seconds: float) -> float:
    return round(seconds * 1000, 3)
