"""Real tracing libraries record a run as they would a plain SDK call. Nothing leaves the process.

OpenInference patches `request`, OpenLLMetry patches `create` on its class, and LangSmith patches
`create` on one client.
"""

import sys
from contextlib import contextmanager
from unittest.mock import Mock

import anyio
import httpx2
import openai
import pytest

import async_tools as at
from async_tools import wires
from async_tools._wires.sdk import Endpoint
from async_tools.testing import ScriptedModel, call
from tests.support import Steps, client_for, data, done, message, written

from .chat_server import look

pytestmark = pytest.mark.slow  # The libraries take seconds to import.


@contextmanager
def instrumented_by(module):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor = pytest.importorskip(module).OpenAIInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    try:
        yield lambda: [str(dict(span.attributes)) for span in exporter.get_finished_spans()]
    finally:
        instrumentor.uninstrument()
        remove_wrappers()


def remove_wrappers():
    """OpenLLMetry's `uninstrument` leaves its wrappers on the SDK's classes."""
    from wrapt import FunctionWrapper

    modules = [each for name, each in sys.modules.items() if name.startswith("openai.resources")]
    for owner in {
        each for module in modules for each in vars(module).values() if type(each) is type
    }:
        for name, value in list(vars(owner).items()):
            if type(value) is FunctionWrapper:
                setattr(owner, name, value.__wrapped__)


@contextmanager
def langsmith(client):
    library, store = pytest.importorskip("langsmith"), Mock()
    pytest.importorskip("langsmith.wrappers").wrap_openai(client, tracing_extra={"client": store})

    def records():
        pairs = zip(store.create_run.call_args_list, store.update_run.call_args_list, strict=True)
        return [f"{start.kwargs['inputs']} {end.kwargs['outputs']}" for start, end in pairs]

    with library.tracing_context(enabled=True, client=store):
        yield records


TRACERS = {
    "OpenInference": lambda client: instrumented_by("openinference.instrumentation.openai"),
    "OpenLLMetry": lambda client: instrumented_by("opentelemetry.instrumentation.openai"),
    "LangSmith": langsmith,
}


@pytest.fixture(params=TRACERS)
def traced(request, monkeypatch):
    """Traces a client within a `with`, which gives a function that lists what was recorded."""
    monkeypatch.setattr("async_tools._wires.exchange._TRACER_GRACE", 60)
    return TRACERS[request.param]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("wire_of", [lambda client: client, wires.Chat], ids=["responses", "chat"])
async def test_each_requests_prompt_and_answer_are_recorded(wire_of, stream, traced):
    model = ScriptedModel([call("look", what="BOOK-001"), "Twelve are left."])
    client = model.client()
    runner = at.Runner(wire_of(client), at.Executor([look]), model="m", stream=stream)
    with traced(client) as records:
        result = await runner.run("Any stock?", request={"instructions": "Be brief.", "top_k": 3})
        first, second = records()
    assert (result.text, data(result)) == ("Twelve are left.", ["BOOK-001"])
    assert all(text in first for text in ("Be brief.", "Any stock?", "BOOK-001"))
    assert "Twelve are left." in second and "Twelve" not in first
    assert [request["top_k"] for request in model.requests] == [3, 3]


async def test_a_read_starts_early_and_a_cancelled_run_closes_its_stream(traced):
    @at.read_tool
    async def stop() -> None:
        """Cancel the run."""
        scope.cancel()

    body = Steps([done(0, message("Hi")), *written(1, call("stop")), anyio.sleep_forever])
    client = client_for(lambda request: httpx2.Response(200, stream=body))
    with traced(client), anyio.CancelScope() as scope:
        await at.Runner(client, at.Executor([stop]), model="m").run("?")
    assert scope.cancelled_caught and body.closed


async def test_a_socket_stays_a_socket_and_is_not_recorded(traced):
    async with (
        ScriptedModel("Hello.").serve() as url,
        openai.AsyncOpenAI(base_url=url, api_key="none") as client,
        wires.WebSocket(client) as wire,
    ):
        with traced(client) as records:
            assert (await at.Runner(wire, at.Executor([]), model="m").run("Hi")).text == "Hello."
            assert records() == []


async def test_the_fast_path_returns_when_the_tracer_is_gone(traced):
    with traced(ScriptedModel("Hi").client()):
        pass
    client = ScriptedModel("Hi").client()
    assert not (
        Endpoint.responses(client).is_instrumented() or Endpoint.chat(client).is_instrumented()
    )
