"""The observer that starts and ends the spans of one run.

The run has a span, and each request and each call has one directly under it. Parents are passed
explicitly, not taken from the current context: a read that starts while the response streams runs
in the request's context, and would otherwise nest under the request.

A call's span starts when its tool does, so it leaves out the wait for a slot or for approval. A
call that never starts gets a span of almost no length when it ends. Every span ends with the run
at the latest.

A prefetch has a span of its own, used or not. The call that takes its result links to it.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2
from opentelemetry import context, trace

from .._seams import Log, Observer, Tool
from .._types.errors import RunError
from .._types.json import Json
from .._types.mask import mask_json, mask_output, mask_text, printable
from .._types.records import Call, Result
from .._types.reply import Reply
from ._attributes import (
    as_label,
    finish_reason,
    request_settings,
    served_by,
    token_counts,
    tool_description,
)
from ._operation import Instruments, Operation

_NO_ERROR = ("ok", "cancelled", "pending", "awaiting_approval", "answer_later")


class RunTrace(Observer):
    def __init__(
        self,
        instruments: Instruments,
        capture_content: bool,
        tools: Mapping[str, Tool],
        agent: Tool | None,
        log: Log,
    ) -> None:
        self._instruments, self._capture_content = instruments, capture_content
        self._tools, self._agent = tools, agent
        self._start_operation = partial(Operation, instruments, log)
        # The caller's context, until the run has a span. `Executor.execute` never gives it one.
        self._parent = context.get_current()
        self._calls: dict[int, tuple[Call, Operation]] = {}
        self._prefetches: dict[int, tuple[Call, Operation]] = {}
        self._tokens = Counter[str]()
        self._round = self._attempt = 0
        self._error_type: str | None = None
        self._run: Operation
        self._request: Operation

    def run_started(self, run_id: str, request: Json) -> None:
        name = self._agent.name if self._agent else None
        labels = {"gen_ai.request.model": _model(request), "gen_ai.agent.name": name}
        self._run = run = self._start_operation(self._parent, "invoke_agent", name, labels)
        self._parent = run.context
        run.make_current()
        run.set_attributes(
            {
                "async_tools.run.id": printable(run_id),
                "gen_ai.agent.description": tool_description(self._agent),
                **request_settings(request),
            }
        )

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None:
        with self._run.ending():
            # A run that pauses leaves calls that have started and have no outcome yet.
            for call, _ in list(self._calls.values()):
                self.call_ended(call, None)
            self._run.set_attributes({"async_tools.run.status": result.status, **self._tokens})
            if isinstance(error, RunError):
                self._run.fail(error.code, mask_text(str(error)) if self._capture_content else None)
            elif result.status == "timeout":
                self._run.fail("timeout")

    def round_started(self, round: int) -> None:
        self._round, self._attempt = round, 0

    def request_started(
        self, fields: Json, url: httpx2.URL, api: str, stream: bool, is_fallback: bool
    ) -> None:
        model, tier = _model(fields), as_label(fields.get("service_tier"))
        labels = {
            "gen_ai.request.model": model,
            "server.address": url.host,
            "server.port": url.port or (80 if url.scheme == "http" else 443),
        }
        self._attempt += 1
        self._request = request = self._start_operation(self._parent, "chat", model, labels)
        request.make_current()
        request.set_attributes(
            {
                "gen_ai.request.stream": stream or None,
                "openai.api.type": api,
                "openai.request.service_tier": None if tier == "auto" else tier,
                "async_tools.request.round": self._round,
                "async_tools.request.attempt": self._attempt,
                "async_tools.request.fallback": is_fallback or None,
                **request_settings(fields),
            }
        )

    def request_ended(self, ending: Reply | BaseException, usage: Json) -> None:
        request, counts = self._request, token_counts(usage)
        with request.ending():
            if isinstance(ending, Reply):
                self._describe_reply(ending)
            request.set_attributes(counts)
            self._tokens.update(counts)
            for side in ("input", "output"):
                count = counts.get(f"gen_ai.usage.{side}_tokens")
                if count is not None:
                    request.measure(self._instruments.tokens, count, {"gen_ai.token.type": side})
            # This comes last, so that the error labels the duration and not the token counts.
            if isinstance(ending, Exception):
                self._error_type = type(ending).__name__
                request.fail(self._error_type)

    def _describe_reply(self, reply: Reply) -> None:
        request, finish = self._request, {"gen_ai.response.finish_reasons": [finish_reason(reply)]}
        request.set_labels(served_by(reply))
        request.set_attributes({"gen_ai.response.id": as_label(reply.id, 500), **finish})
        self._run.set_attributes(finish)
        if reply.first_token_at:
            seconds = reply.first_token_at - request.began
            request.set_attributes({"gen_ai.response.time_to_first_chunk": seconds})
            request.measure(self._instruments.first_chunks, seconds)

    def round_discarded(self, round: int, reason: str) -> None:
        attributes = {
            "async_tools.request.round": round,
            "async_tools.request.attempt": self._attempt,
            "error.type": self._error_type,
            # The reason counts as content, because the server may quote the prompt in it.
            "async_tools.round.reason": reason if self._capture_content else None,
        }
        self._run.add_event("async_tools.round.discarded", attributes)

    def tool_started(self, calls: list[Call]) -> None:
        # A call that was dropped while it waited for a thread has ended, and so has its span.
        kind = "prefetch" if calls[0].prefetched else "execute_tool"
        started = [self._start_call(call, kind) for call in calls if call.status == "pending"]
        if started:
            # The spans that a batch tool opens can have only one parent. That is the first call,
            # and the other calls link to it.
            for other in started[1:]:
                other.link_to(started[0])
            context.attach(started[0].context)

    def hooks_started(self, call: Call) -> None:
        if id(call) in self._calls:
            context.attach(self._calls[id(call)][1].context)

    def prefetch_ended(self, guess: Call) -> None:
        if id(guess) in self._calls:
            _, operation = self._prefetches[id(guess)] = self._calls.pop(id(guess))
            with operation.ending():
                status = "cancelled" if guess.status == "pending" else guess.status
                operation.set_attributes({"async_tools.call.status": status})
                if self._capture_content and operation.span.is_recording():
                    arguments = mask_json(guess.arguments)
                    operation.set_attributes({"gen_ai.tool.call.arguments": arguments})

    def prefetch_used(self, call: Call, guess: Call) -> None:
        operation = self._start_call(call)
        operation.set_attributes(
            {"async_tools.call.prefetched": True, "async_tools.call.ahead_ms": call.ahead_ms}
        )
        if id(guess) in self._prefetches:
            operation.link_to(self._prefetches.pop(id(guess))[1])

    def excess_refused(self, calls: list[Call]) -> None:
        self._start_call(calls[0]).set_attributes({"async_tools.call.count": len(calls)})
        self.call_ended(calls[0], None)

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        if id(call) not in self._calls:
            self._start_call(call)
        _, operation = self._calls.pop(id(call))
        if trace.get_current_span() is operation.span:
            # Whatever this task does next must not nest under a call that has ended.
            context.attach(self._parent)
        with operation.ending():
            operation.set_attributes(
                {
                    "gen_ai.tool.call.id": printable(str(call.call_id)),
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.description": tool_description(self._tools.get(call.name)),
                    "async_tools.call.round": call.round,
                    "async_tools.call.status": call.status,
                }
            )
            if call.status not in _NO_ERROR:
                operation.fail(call.status)
            if self._capture_content and operation.span.is_recording():
                operation.set_attributes({"gen_ai.tool.call.arguments": mask_json(call.arguments)})
                if call.output:
                    operation.set_attributes({"gen_ai.tool.call.result": mask_output(call.output)})

    def _start_call(self, call: Call, kind: str = "execute_tool") -> Operation:
        # An unknown name is left out, or each name that the model invents would be a time series.
        name = call.name if call.name in self._tools else None
        operation = self._start_operation(self._parent, kind, name, {"gen_ai.tool.name": name})
        self._calls[id(call)] = call, operation
        return operation


def _model(fields: Json) -> str | None:
    return as_label(fields.get("model"), 200)
