"""Keeps what the real OpenTelemetry SDK is given."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import async_tools as at
from async_tools.otel import instrument
from async_tools.testing import ScriptedModel

SECRET = "s3cret-text"


class Recorder(SpanProcessor):
    def __init__(self):
        self.started, self.ended = [], []
        self.provider = TracerProvider()
        self.provider.add_span_processor(self)
        self.tracer = self.provider.get_tracer("application")
        self.reader = InMemoryMetricReader()
        self.meters = MeterProvider([self.reader])

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def on_end(self, span):
        self.ended.append(span)

    def watch(self, executor, **options):
        instrument(executor, tracer_provider=self.provider, meter_provider=self.meters, **options)
        return executor

    def runner(self, tools, script, limits=None, **options):
        executor = self.watch(at.Executor(tools, limits=limits), **options)
        return at.Runner(ScriptedModel(script).client(), executor, model="m")

    def named(self, name):
        return [span for span in self.ended if span.name == name]

    def values(self, name, attribute):
        return [span.attributes.get(attribute) for span in self.named(name)]

    def tree(self):
        names = {span.context.span_id: span.name for span in self.ended}
        return sorted((names[s.parent.span_id] if s.parent else "", s.name) for s in self.ended)

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric for metric in scope.metrics if metric.name == name).data.data_points

    def text(self):
        measured = self.reader.get_metrics_data().to_json()
        return measured + "".join(span.to_json() for span in self.ended)


@at.read_tool
async def echo(text: str) -> str:
    """Say it again."""
    return text
