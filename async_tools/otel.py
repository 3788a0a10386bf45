"""Spans and metrics for runs, model requests and calls, by OpenTelemetry's GenAI conventions."""

import time
from dataclasses import dataclass
from typing import Any

from . import Executor
from ._base.errors import RunError
from ._base.extras import needs_extra
from ._base.json import Json
from ._base.mask import mask_json, mask_output, mask_text, printable
from ._base.observer import Observer
from ._base.records import Call, Result
from ._base.reply import Reply
from ._seams import observe

with needs_extra("otel"):
    from opentelemetry import context, metrics, trace

__all__ = ["instrument"]

_OPERATION = "gen_ai.operation.name"
_SETTINGS = {"max_output_tokens": "max_tokens", "temperature": "temperature", "top_p": "top_p"}


def instrument(
    executor: Executor,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    capture_content: bool = False,
) -> None:
    """Trace this executor's runs from now on. The providers default to the global ones."""
    if not isinstance(executor, Executor):
        raise TypeError(f"instrument takes an Executor, not {type(executor).__name__}")
    meter = metrics.get_meter("async_tools", meter_provider=meter_provider)
    instruments = _Instruments(
        trace.get_tracer("async_tools", tracer_provider=tracer_provider),
        meter.create_histogram(
            "gen_ai.client.operation.duration",
            unit="s",
            description="GenAI operation duration.",
            explicit_bucket_boundaries_advisory=[0.01 * 2**power for power in range(14)],
        ),
        meter.create_histogram(
            "gen_ai.client.token.usage",
            unit="{token}",
            description="Number of input and output tokens used.",
            explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
        ),
    )
    observe(executor, lambda: _RunTrace(instruments, capture_content))


@dataclass(frozen=True)
class _Instruments:
    tracer: trace.Tracer
    durations: metrics.Histogram
    tokens: metrics.Histogram


class _Operation:
    """A span and its duration. `labels` go on both, so they must have few distinct values."""

    def __init__(
        self,
        instruments: _Instruments,
        parent: context.Context,
        subject: str | None,
        labels: Json,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> None:
        name = f"{labels[_OPERATION]} {subject}" if subject else labels[_OPERATION]
        self.labels = labels
        self.span = instruments.tracer.start_span(name, parent, kind, labels)
        self.context = trace.set_span_in_context(self.span, parent)
        self._durations = instruments.durations
        self._began = time.perf_counter()

    def note(self, attributes: Json) -> None:
        self.span.set_attributes({k: v for k, v in attributes.items() if v is not None})

    def fail(self, error_type: str, description: str | None = None) -> None:
        self.labels = {**self.labels, "error.type": error_type}
        self.span.set_attribute("error.type", error_type)
        self.span.set_status(trace.StatusCode.ERROR, description)

    def enter(self) -> None:
        """Spans opened in this task from now on nest under this one."""
        self._token = context.attach(self.context)

    def leave(self) -> None:
        context.detach(self._token)
        self.end()

    def end(self) -> None:
        self._durations.record(time.perf_counter() - self._began, self.labels, self.context)
        self.span.end()


class _RunTrace(Observer):
    def __init__(self, instruments: _Instruments, capture: bool) -> None:
        self._instruments = instruments
        self._capture = capture
        # Kept, because a read that starts in mid-stream inherits the request's context.
        self._parent = context.get_current()
        self._calls: dict[int, _Operation] = {}
        self._run: _Operation
        self._request: _Operation

    def run_started(self, run_id: str, request: Json) -> None:
        labels = _model_labels("invoke_agent", request["model"])
        self._run = run = _Operation(self._instruments, self._parent, None, labels)
        run.note({"async_tools.run.id": printable(run_id)})
        self._parent = run.context
        run.enter()

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None:
        self._run.note({"async_tools.run.status": result.status})
        if isinstance(error, RunError):
            self._run.fail(error.code, mask_text(str(error)) if self._capture else None)
        elif result.status == "timeout":
            self._run.fail("timeout")
        self._run.leave()

    def request_started(self, body: Json, url: str) -> None:
        model, kind = body["model"], trace.SpanKind.CLIENT
        labels = _model_labels("chat", model)
        self._request = request = _Operation(self._instruments, self._parent, model, labels, kind)
        request.note({f"gen_ai.request.{name}": body.get(key) for key, name in _SETTINGS.items()})
        request.enter()

    def request_ended(self, ending: Reply | BaseException) -> None:
        if isinstance(ending, Reply):
            self._note_reply(ending)
        elif isinstance(ending, Exception):
            self._request.fail(type(ending).__name__)
        self._request.leave()

    def _note_reply(self, reply: Reply) -> None:
        request, usage = self._request, reply.usage
        read, written = (usage.get(f"{side}_tokens_details") or {} for side in ("input", "output"))
        finish = reply.cut_short or ("tool_calls" if reply.calls() else "stop")
        request.note(
            {
                "gen_ai.response.id": reply.id,
                "gen_ai.response.finish_reasons": [finish],
                "gen_ai.usage.cache_read.input_tokens": read.get("cached_tokens"),
                "gen_ai.usage.reasoning.output_tokens": written.get("reasoning_tokens"),
            }
        )
        for side in ("input", "output"):
            if isinstance(count := usage.get(f"{side}_tokens"), int):
                request.note({f"gen_ai.usage.{side}_tokens": count})
                self._instruments.tokens.record(
                    count, {**request.labels, "gen_ai.token.type": side}
                )

    def tool_started(self, calls: list[Call]) -> None:
        """The spans end in `call_ended`, which alone knows how a cancelled call was answered."""
        started = {id(call): self._start(call) for call in calls if call.status == "pending"}
        self._calls.update(started)
        # One function serves a whole batch, and its spans can have only one parent.
        first, *others = started.values()
        for other in others:
            other.span.add_link(first.span.get_span_context())
        first.enter()

    def excess_refused(self, calls: list[Call]) -> None:
        self._calls[id(calls[0])] = operation = self._start(calls[0])
        operation.note({"async_tools.call.count": len(calls)})
        self.call_ended(calls[0], None)

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        operation = self._calls.pop(id(call), None) or self._start(call)
        operation.note(
            {
                "gen_ai.tool.call.id": printable(str(call.call_id)),
                "gen_ai.tool.type": "function",
                "async_tools.call.round": call.round,
                "async_tools.call.status": call.status,
            }
        )
        if self._capture and operation.span.is_recording():
            operation.span.set_attribute("gen_ai.tool.call.arguments", mask_json(call.arguments))
            operation.span.set_attribute("gen_ai.tool.call.result", mask_output(call.output))
        if call.status not in ("ok", "cancelled"):
            operation.fail(call.status)
        operation.end()

    def _start(self, call: Call) -> _Operation:
        # A name that the model made up would add a time series for each invention.
        name = call.name if call.kind else None
        labels = {_OPERATION: "execute_tool", **({"gen_ai.tool.name": name} if name else {})}
        return _Operation(self._instruments, self._parent, name, labels)


def _model_labels(operation: str, model: str | None) -> Json:
    labels = {_OPERATION: operation, "gen_ai.provider.name": "openai"}
    return {**labels, "gen_ai.request.model": model} if model else labels
