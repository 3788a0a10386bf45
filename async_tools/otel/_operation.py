"""An operation: the span of a run, a request or a call, together with its measurements.

Every use of the application's tracer and meter is in this module, and each is guarded on its own.
If one raises, the failure is logged, the run goes on, and the span still ends.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Token

from opentelemetry import context, metrics, trace

from .._seams import Log
from .._types.json import Json

_SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
_SECONDS = [0.01 * 2**power for power in range(14)]


class Instruments:
    """The tracer and the histograms that all the runs of one executor share."""

    def __init__(
        self, tracers: trace.TracerProvider | None, meters: metrics.MeterProvider | None
    ) -> None:
        meter = metrics.get_meter("async_tools", meter_provider=meters, schema_url=_SCHEMA_URL)
        self.tracer = trace.get_tracer(
            "async_tools", tracer_provider=tracers, schema_url=_SCHEMA_URL
        )
        self.durations = meter.create_histogram(
            "gen_ai.client.operation.duration",
            unit="s",
            description="GenAI operation duration.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.first_chunks = meter.create_histogram(
            "gen_ai.client.operation.time_to_first_chunk",
            unit="s",
            description="Time from a streamed request to the first chunk of its output.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            unit="{token}",
            description="Number of input and output tokens used.",
            explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
        )


class Operation:
    """A span that starts when this object is made, and ends in `ending`.

    Attributes go on the span alone. Labels go on its metrics too, where each distinct value makes a
    new time series, so a label must have few distinct values.
    """

    def __init__(
        self,
        instruments: Instruments,
        log: Log,
        parent: context.Context,
        operation: str,
        subject: str | None,
        labels: Json,
    ) -> None:
        self._instruments, self._log = instruments, log
        self._labels = _without_none(
            {"gen_ai.operation.name": operation, "gen_ai.provider.name": "openai", **labels}
        )
        self._token: Token[context.Context] | None = None
        # If the span cannot start, what would have nested under it goes to its parent.
        self.span: trace.Span = trace.INVALID_SPAN
        self.context = parent
        name = f"{operation} {subject}" if subject else operation
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        with self._guard():
            self.span = instruments.tracer.start_span(name, parent, kind, self._labels)
            self.context = trace.set_span_in_context(self.span, parent)
        self.began = time.perf_counter()

    def set_attributes(self, attributes: Json) -> None:
        with self._guard():
            self.span.set_attributes(_without_none(attributes))

    def set_labels(self, labels: Json) -> None:
        self._labels = {**self._labels, **_without_none(labels)}
        self.set_attributes(labels)

    def add_event(self, name: str, attributes: Json) -> None:
        with self._guard():
            self.span.add_event(name, _without_none(attributes))

    def link_to(self, other: "Operation") -> None:
        with self._guard():
            self.span.add_link(other.span.get_span_context())

    def fail(self, error_type: str, description: str | None = None) -> None:
        self.set_labels({"error.type": error_type})
        with self._guard():
            self.span.set_status(trace.StatusCode.ERROR, description)

    def measure(
        self, histogram: metrics.Histogram, amount: float, labels: Json | None = None
    ) -> None:
        with self._guard():
            histogram.record(amount, self._labels | (labels or {}), self.context)

    def make_current(self) -> None:
        """Nest this task's new spans under this one. The same task must then end it."""
        self._token = context.attach(self.context)

    @contextmanager
    def ending(self) -> Iterator[None]:
        """End the span after a block that sets its last attributes, even if the block raises."""
        with self._guard():
            yield
        if self._token:
            context.detach(self._token)
        self.measure(self._instruments.durations, time.perf_counter() - self.began)
        with self._guard():
            self.span.end()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._log.failure("observer_failed", error)


def _without_none(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}
