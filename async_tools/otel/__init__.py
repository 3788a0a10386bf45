"""Spans and metrics for runs, model requests and calls, by OpenTelemetry's GenAI conventions."""

from functools import partial

from .. import Executor
from .._seams import observe
from .._types.extras import needs_extra

with needs_extra("otel"):
    from opentelemetry import metrics, trace

from ._operation import Instruments
from ._trace import RunTrace

__all__ = ["instrument"]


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
    instruments = Instruments(tracer_provider, meter_provider)
    observe(executor, partial(RunTrace, instruments, capture_content))
