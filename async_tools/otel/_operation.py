"""A span with its measurements. All that a tracer or a meter raises stops here."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Token

from opentelemetry import context, metrics, trace

from .._observe.log import Log
from .._types.json import Json

_SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
_SECONDS = [0.01 * 2**power for power in range(14)]


class Instruments:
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
    """Labels go on the span and on its metrics, so they must have few distinct values."""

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
        self._labels = _known(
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

    def note(self, attributes: Json) -> None:
        with self._guard():
            self.span.set_attributes(_known(attributes))

    def label(self, labels: Json) -> None:
        self._labels = {**self._labels, **_known(labels)}
        self.note(labels)

    def event(self, name: str, attributes: Json) -> None:
        with self._guard():
            self.span.add_event(name, _known(attributes))

    def link(self, other: "Operation") -> None:
        with self._guard():
            self.span.add_link(other.span.get_span_context())

    def fail(self, error_type: str, description: str | None = None) -> None:
        self.label({"error.type": error_type})
        with self._guard():
            self.span.set_status(trace.StatusCode.ERROR, description)

    def measure(
        self, histogram: metrics.Histogram, amount: float, labels: Json | None = None
    ) -> None:
        with self._guard():
            histogram.record(amount, self._labels | (labels or {}), self.context)

    def enter(self) -> None:
        """Spans opened in this task nest under this one, until it ends. End it in this task."""
        self._token = context.attach(self.context)

    @contextmanager
    def ending(self) -> Iterator[None]:
        """For the last notes. The span ends whatever becomes of them."""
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


def _known(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}
