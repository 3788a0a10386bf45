"""The observer that opens and ends one run's spans."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2
from opentelemetry import context, trace

from .._observe.log import Log
from .._observe.observer import Observer
from .._seams import Tool
from .._types.errors import RunError
from .._types.json import Json
from .._types.mask import mask_json, mask_output, mask_text, printable
from .._types.records import Call, Result
from .._types.reply import Reply
from ._attributes import description, finish_reason, served_by, settings, text, token_counts
from ._operation import Instruments, Operation

_NO_ERROR = ("ok", "cancelled", "pending", "awaiting_approval")


class RunTrace(Observer):
    def __init__(
        self,
        instruments: Instruments,
        capture: bool,
        tools: Mapping[str, Tool],
        agent: Tool | None,
        log: Log,
    ) -> None:
        self._instruments, self._capture = instruments, capture
        self._tools, self._agent = tools, agent
        self._open = partial(Operation, instruments, log)
        # Kept, because a read that starts in mid-stream inherits the request's context.
        self._parent = context.get_current()
        self._calls: dict[int, tuple[Call, Operation]] = {}
        self._tokens = Counter[str]()
        self._round = self._attempt = 0
        self._error_type: str | None = None
        self._run: Operation
        self._request: Operation

    def run_started(self, run_id: str, request: Json) -> None:
        name = self._agent.name if self._agent else None
        labels = {"gen_ai.request.model": _model(request), "gen_ai.agent.name": name}
        self._run = run = self._open(self._parent, "invoke_agent", name, labels)
        self._parent = run.context
        run.enter()
        run.note(
            {
                "async_tools.run.id": printable(run_id),
                "gen_ai.agent.description": description(self._agent),
                **settings(request),
            }
        )

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None:
        with self._run.ending():
            for call, _ in list(self._calls.values()):  # a pause leaves them with no outcome
                self.call_ended(call, None)
            self._run.note({"async_tools.run.status": result.status, **self._tokens})
            if isinstance(error, RunError):
                self._run.fail(error.code, mask_text(str(error)) if self._capture else None)
            elif result.status == "timeout":
                self._run.fail("timeout")

    def round_started(self, round: int) -> None:
        self._round, self._attempt = round, 0

    def request_started(
        self, fields: Json, url: httpx2.URL, api: str, stream: bool, is_fallback: bool
    ) -> None:
        model, tier = _model(fields), text(fields.get("service_tier"))
        labels = {
            "gen_ai.request.model": model,
            "server.address": url.host,
            "server.port": url.port or (80 if url.scheme == "http" else 443),
        }
        self._attempt += 1
        self._request = request = self._open(self._parent, "chat", model, labels)
        request.enter()
        request.note(
            {
                "gen_ai.request.stream": stream or None,
                "openai.api.type": api,
                "openai.request.service_tier": None if tier == "auto" else tier,
                "async_tools.request.round": self._round,
                "async_tools.request.attempt": self._attempt,
                "async_tools.request.fallback": is_fallback or None,
                **settings(fields),
            }
        )

    def request_ended(self, ending: Reply | BaseException, usage: Json) -> None:
        request, counts = self._request, token_counts(usage)
        with request.ending():
            if isinstance(ending, Reply):
                self._note_reply(ending)
            request.note(counts)
            self._tokens.update(counts)
            for side in ("input", "output"):
                if (count := counts.get(f"gen_ai.usage.{side}_tokens")) is not None:
                    request.measure(self._instruments.tokens, count, {"gen_ai.token.type": side})
            if isinstance(ending, Exception):  # last, since only a duration is split by error
                self._error_type = type(ending).__name__
                request.fail(self._error_type)

    def _note_reply(self, reply: Reply) -> None:
        request, finish = self._request, {"gen_ai.response.finish_reasons": [finish_reason(reply)]}
        request.label(served_by(reply))
        request.note({"gen_ai.response.id": text(reply.id, 500), **finish})
        self._run.note(finish)
        if reply.first_token_at:
            seconds = reply.first_token_at - request.began
            request.note({"gen_ai.response.time_to_first_chunk": seconds})
            request.measure(self._instruments.first_chunks, seconds)

    def round_discarded(self, round: int, reason: str) -> None:
        attributes = {
            "async_tools.request.round": round,
            "async_tools.request.attempt": self._attempt,
            "error.type": self._error_type,
            # The server's own words, which can quote the prompt.
            "async_tools.round.reason": reason if self._capture else None,
        }
        self._run.event("async_tools.round.discarded", attributes)

    def tool_started(self, calls: list[Call]) -> None:
        """The spans end in `call_ended`, which alone knows how a cancelled call was answered."""
        # A call can be dropped while it waits for a thread, and has then had its span.
        if started := [self._start(call) for call in calls if call.status == "pending"]:
            # One function serves a whole batch, and its spans can have only one parent.
            for other in started[1:]:
                other.link(started[0])
            context.attach(started[0].context)

    def hooks_started(self, call: Call) -> None:
        if id(call) in self._calls:
            context.attach(self._calls[id(call)][1].context)

    def excess_refused(self, calls: list[Call]) -> None:
        self._start(calls[0]).note({"async_tools.call.count": len(calls)})
        self.call_ended(calls[0], None)

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        if id(call) not in self._calls:
            self._start(call)
        _, operation = self._calls.pop(id(call))
        if trace.get_current_span() is operation.span:
            context.attach(self._parent)  # what its task goes on to do is not the call's
        with operation.ending():
            operation.note(
                {
                    "gen_ai.tool.call.id": printable(str(call.call_id)),
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.description": description(self._tools.get(call.name)),
                    "async_tools.call.round": call.round,
                    "async_tools.call.status": call.status,
                }
            )
            if call.status not in _NO_ERROR:
                operation.fail(call.status)
            if self._capture and operation.span.is_recording():
                operation.note({"gen_ai.tool.call.arguments": mask_json(call.arguments)})
                if call.output:
                    operation.note({"gen_ai.tool.call.result": mask_output(call.output)})

    def _start(self, call: Call) -> Operation:
        # A name that the model made up would add a time series for each invention.
        name = call.name if call.name in self._tools else None
        operation = self._open(self._parent, "execute_tool", name, {"gen_ai.tool.name": name})
        self._calls[id(call)] = call, operation
        return operation


def _model(fields: Json) -> str | None:
    return text(fields.get("model"), 200)
