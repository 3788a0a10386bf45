"""Each attribute of the GenAI conventions, on every wire, and what must never become one."""

from contextlib import AsyncExitStack

import httpx2
import openai
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes, openai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.semconv.schemas import Schemas
from pydantic import SecretStr

import async_tools as at
from async_tools import wires
from async_tools.testing import ScriptedModel, broken, call, error, usage

from ..support import Steps, client_for, message
from .recorder import SECRET, echo

DURATION = gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION
FIRST_CHUNK = gen_ai_metrics.GEN_AI_CLIENT_OPERATION_TIME_TO_FIRST_CHUNK
TOKENS = gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE

SERVED = {"id": "r1", "model": "m-1", "service_tier": "flex", "system_fingerprint": "fp_1"}
CACHE = {"cached_tokens": 4, "cache_write_tokens": 3}
RESPONSE = {
    **SERVED,
    "output": [message("7")],
    "usage": {
        "input_tokens": 10,
        "output_tokens": 5,
        "input_tokens_details": CACHE,
        "output_tokens_details": {"reasoning_tokens": 2},
    },
}
COMPLETION = {
    **SERVED,
    "choices": [{"message": {"content": "7"}, "delta": {"content": "7"}, "finish_reason": "stop"}],
    "usage": {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "prompt_tokens_details": CACHE,
        "completion_tokens_details": {"reasoning_tokens": 2},
    },
}


def answering(body):
    return client_for(lambda request: httpx2.Response(200, json=body))


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
async def test_every_attribute_has_its_value(spans, api):
    wire = answering(RESPONSE) if api == "responses" else wires.Chat(answering(COMPLETION))
    numbers = {"temperature": 1, "top_p": 0.5, "top_k": 40, "seed": 0}
    numbers |= {"frequency_penalty": 0.1, "presence_penalty": 0.2}
    request = {"max_output_tokens": 99, "stop": "END", "service_tier": "priority", **numbers}
    request["text"] = {"format": {"type": "json_object"}}
    runner = at.Runner(wire, spans.watch(at.Executor([])), model="m", stream=False)
    await runner.run("go", request=request, run_id="run")
    both = {
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.max_tokens": 99,
        "gen_ai.request.stop_sequences": ("END",),
        **{f"gen_ai.request.{name}": value for name, value in numbers.items()},
        "gen_ai.output.type": "json",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.cache_creation.input_tokens": 3,
        "gen_ai.usage.reasoning.output_tokens": 2,
    }
    labels = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.response.model": "m-1",
        "openai.response.service_tier": "flex",
        "openai.response.system_fingerprint": "fp_1",
        "server.address": "scripted.invalid",
        "server.port": 80,
    }
    chat, run = spans.ended
    assert dict(chat.attributes) == both | labels | {
        "gen_ai.response.id": "r1",
        "openai.api.type": api,
        "openai.request.service_tier": "priority",
        "async_tools.request.round": 1,
        "async_tools.request.attempt": 1,
    }
    assert dict(run.attributes) == both | {
        "gen_ai.operation.name": "invoke_agent",
        "async_tools.run.id": "run",
        "async_tools.run.status": "completed",
    }
    assert type(chat.attributes["gen_ai.request.temperature"]) is float
    assert spans.points(DURATION)[0].attributes == labels
    assert spans.points(TOKENS)[0].attributes == labels | {"gen_ai.token.type": "input"}
    known = [*vars(gen_ai_attributes).values(), *vars(openai_attributes).values()]
    assert all(name in known for name in chat.attributes if name.startswith(("gen_ai", "openai")))
    [scope] = spans.reader.get_metrics_data().resource_metrics[0].scope_metrics
    assert run.instrumentation_scope.schema_url == scope.schema_url == Schemas.V1_41_0.value
    assert FIRST_CHUNK not in [metric.name for metric in scope.metrics]


async def test_a_chat_stream_says_what_served_it(spans):
    events = {"content-type": "text/event-stream"}
    body = Steps([{"type": "chunk", **COMPLETION}])
    client = client_for(lambda request: httpx2.Response(200, headers=events, stream=body))
    await at.Runner(wires.Chat(client), spans.watch(at.Executor([])), model="m").run("go")
    assert spans.values("chat m", "openai.response.system_fingerprint") == ["fp_1"]
    assert spans.values("chat m", "openai.response.service_tier") == ["flex"]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("name", ["http", "socket", "chat"])
async def test_every_wire_gives_the_same_trace(spans, name, anyio_backend):
    def flaky(turn):
        return ["Well", broken()] if turn.attempt == 1 else "done"

    model = ScriptedModel([call("echo", text="a"), flaky])
    async with AsyncExitStack() as stack:
        client = model.client()
        if anyio_backend == "asyncio":
            url = await stack.enter_async_context(model.serve())
            client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key="-"))
        socket = await stack.enter_async_context(wires.WebSocket(client))
        wire = {"http": client, "socket": socket, "chat": wires.Chat(client)}[name]
        executor = spans.watch(at.Executor([echo]))
        result = await at.Runner(wire, executor, model="m", retries=0, fallback=["n"]).run("go")
    under = ["chat m", "chat m", "chat n", "execute_tool echo"]
    assert spans.tree() == [("", "invoke_agent"), *(("invoke_agent", each) for each in under)]
    [last] = spans.named("chat n")
    assert last.attributes["openai.api.type"] == {"chat": "chat_completions"}.get(name, "responses")
    assert last.attributes["gen_ai.request.stream"] is True
    assert last.attributes["gen_ai.response.model"] == "n"
    assert last.attributes["server.address"] == client.base_url.host
    assert last.attributes["server.port"] == (client.base_url.port or 80)
    seconds = (last.end_time - last.start_time) / 1e9
    assert 0 < last.attributes["gen_ai.response.time_to_first_chunk"] < seconds
    assert [point.count for point in spans.points(FIRST_CHUNK)] == [1, 1]
    assert spans.values("invoke_agent", "gen_ai.usage.input_tokens") == [
        result.usage["input_tokens"]
    ]
    assert all(each.attributes["gen_ai.provider.name"] for each in spans.points(DURATION))
    assert spans.values("execute_tool echo", "gen_ai.tool.description") == ["Say it again."]


@pytest.mark.parametrize("conversation", ["conv_1", {"id": "conv_1"}])
async def test_a_conversation_is_named(spans, conversation):
    runner = at.Runner(answering(RESPONSE), spans.watch(at.Executor([])), model="m", stream=False)
    await runner.run("go", request={"conversation": conversation, "n": 2, "service_tier": "auto"})
    for span in spans.named("chat m") + spans.named("invoke_agent"):
        assert span.attributes["gen_ai.conversation.id"] == "conv_1"
        assert span.attributes["gen_ai.request.choice.count"] == 2
        assert "openai.request.service_tier" not in span.attributes
    assert len(spans.ended) == 2


async def test_values_of_the_wrong_type_are_left_out(spans):
    odd = {"input_tokens": 2**70, "output_tokens": -1, "input_tokens_details": [1]}
    client = answering({**RESPONSE, "model": {"a": SECRET}, "service_tier": [SECRET], "usage": odd})
    runner = at.Runner(client, spans.watch(at.Executor([])), model="m", stream=False)
    await runner.run("go", request={"temperature": SECRET, "seed": True, "stop": [1], "text": 1})
    names = ("usage", "temperature", "seed", "stop_seq", "response.model", "tier", "output.type")
    assert len(spans.ended) == 2 and SECRET not in spans.text()
    assert not [key for s in spans.ended for key in s.attributes for name in names if name in key]


@pytest.mark.parametrize("capture", [False, True])
async def test_no_secret_of_a_request_or_a_client_is_recorded(spans, capture):
    def refuse(request):
        return httpx2.Response(500, json={"error": {"message": f"not {SECRET}, test-key-123"}})

    client = client_for(refuse).with_options(base_url="http://ada:hunter2@scripted.invalid/hunter2")
    executor = spans.watch(at.Executor([]), capture_content=capture)
    request = dict.fromkeys(("conversation", "service_tier", "stop", "user"), SecretStr(SECRET))
    with pytest.raises(at.RunError):
        await at.Runner(client, executor, model="m", fallback=["n"]).run("go", request=request)
    assert spans.values("chat m", "server.address") == ["scripted.invalid"]
    assert not any(each in spans.text() for each in (SECRET, "test-key-123", "hunter2"))


async def test_no_prompt_answer_or_invented_name_is_recorded_through_any_feature(spans):
    script = [[call(SECRET), call("echo", text=SECRET)], SECRET]
    inner = at.Runner(ScriptedModel(script).client(), at.Executor([echo]), model="m")

    def ask(turn):
        if turn.attempt == 1:
            return [SECRET, usage(input_tokens=1, output_tokens=1), error(SECRET, SECRET)]
        return [call("helper", input=SECRET), call("echo", text="a"), call(SECRET)]

    def stop(ctx, round):
        if round.number == 2:
            round.stop(SECRET)

    tools = [echo, inner.as_tool(name="helper", description="Helps. password=" + SECRET)]
    executor = spans.watch(at.Executor(tools, limits=at.Limits(max_calls=2)))
    client = ScriptedModel([ask]).client()
    runner = at.Runner(client, executor, model="m", fallback=["n"], before_round=stop)
    result = await runner.run(SECRET, user=SECRET, request={"instructions": SECRET})
    assert result.status == "stopped"
    assert spans.values("execute_tool", "error.type") == ["too_many_calls", "unknown_tool"]
    assert SECRET not in spans.text()


async def test_calls_past_the_limit_share_a_span_with_the_first_ones_name(spans):
    script = [[call("echo", text=text) for text in "abc"], "done"]
    await spans.runner([echo], script, at.Limits(max_calls=1)).run("go")
    assert set(spans.values("execute_tool echo", "async_tools.call.count")) == {None, 2}
