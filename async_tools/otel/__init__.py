"""Spans and metrics for runs, model requests and calls, by OpenTelemetry's GenAI conventions.

`instrument` gives each run of an executor an observer (`_trace.py`), which turns what the run tells
it into operations. An operation is one span with its measurements (`_operation.py`), and
`_attributes.py` translates requests and responses into the conventions' names.

Tracing never changes a run: whatever a tracer or a meter raises is logged and goes no further.
Nothing that a user, a model or a tool wrote is recorded unless `capture_content` asks for it.
"""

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
    """Trace this executor's runs from now on.

    Args:
        executor: The executor whose runs, requests and calls get spans and metrics.
        tracer_provider: Where spans go. The default is the global provider.
        meter_provider: Where metrics go. The default is the global provider.
        capture_content: Also record each call's arguments and result, and the messages of errors.
            They are clipped, and secrets in them are masked.

    Raises:
        TypeError: If `executor` is not an `Executor`.
    """
    if not isinstance(executor, Executor):
        raise TypeError(f"instrument takes an Executor, not {type(executor).__name__}")
    instruments = Instruments(tracer_provider, meter_provider)
    observe(executor, partial(RunTrace, instruments, capture_content))
