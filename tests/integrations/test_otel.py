import json

import anyio
import httpx2
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.trace import SpanKind, StatusCode

import async_tools as at
from async_tools.otel import instrument
from async_tools.testing import call
from tests.clock import skip_ahead

from ..examples import examples, run_examples
from ..support import client_for, completed, done, statuses, streaming_runner, written
from .recorder import SECRET, echo


@at.read_tool
async def crash() -> None:
    raise ValueError(SECRET)


@at.write_tool
async def erase() -> None: ...


async def test_a_run_its_requests_and_its_calls_nest_under_the_callers_span(spans):
    @at.read_tool
    def query() -> None:
        spans.tracer.start_span("select").end()

    runner = spans.runner([query], [call("query"), "done"])
    with spans.tracer.start_as_current_span("handler"):
        result = await runner.run("go", run_id="r1", request={"temperature": 0.0})
        spans.tracer.start_span("afterwards").end()
    assert spans.tree() == [
        ("", "handler"),
        ("execute_tool query", "select"),
        ("handler", "afterwards"),
        ("handler", "invoke_agent"),
        ("invoke_agent", "chat m"),
        ("invoke_agent", "chat m"),
        ("invoke_agent", "execute_tool query"),
    ]
    [run], [tool] = spans.named("invoke_agent"), spans.named("execute_tool query")
    assert run.attributes["async_tools.run.id"] == "r1"
    assert run.attributes["async_tools.run.status"] == "completed"
    assert tool.attributes["gen_ai.tool.call.id"] == result.calls[0].call_id
    first, last = spans.named("chat m")
    assert first.kind == SpanKind.CLIENT
    assert first.attributes["gen_ai.request.temperature"] == 0
    assert first.attributes["gen_ai.response.finish_reasons"] == ("tool_calls",)
    assert last.attributes["gen_ai.response.id"] == result.response_id
    assert all(span.status.status_code == StatusCode.UNSET for span in spans.ended)


async def test_every_gen_ai_name_is_in_the_conventions(spans):
    await spans.runner([echo], [call("echo", text="a"), "done"], capture_content=True).run("go")
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI")}
    used = {name for span in spans.ended for name in span.attributes if name.startswith("gen_ai")}
    assert len(used) > 10 and used <= known
    operations = {span.attributes["gen_ai.operation.name"] for span in spans.ended}
    assert operations <= {each.value for each in gen_ai_attributes.GenAiOperationNameValues}


async def test_metrics_add_up_and_hold_no_name_that_the_model_made_up(spans):
    script = [[call("echo", text="a"), call("echo", text="b"), call("invented")], "done"]
    result = await spans.runner([echo], script).run("go")
    tokens = spans.points(gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE)
    assert {point.attributes["gen_ai.token.type"]: point.sum for point in tokens} == {
        "input": result.usage["input_tokens"],
        "output": result.usage["output_tokens"],
    }
    labels = "gen_ai.operation.name", "gen_ai.tool.name", "error.type"
    durations = spans.points(gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION)
    assert {tuple(map(point.attributes.get, labels)): point.count for point in durations} == {
        ("invoke_agent", None, None): 1,
        ("chat", None, None): 2,
        ("execute_tool", "echo", None): 2,
        ("execute_tool", None, "unknown_tool"): 1,
    }


async def test_a_read_that_starts_in_mid_stream_is_under_the_run(spans):
    ran = anyio.Event()

    @at.read_tool
    async def early(n: int) -> None:
        ran.set()

    item = call("early", n=1)
    runner, _, _ = streaming_runner(
        [early], [*written(0, item), ran.wait, done(0, item), completed()]
    )
    spans.watch(runner._executor)
    await runner.run("go")
    assert ("invoke_agent", "execute_tool early") in spans.tree()
    assert spans.named("execute_tool early")[0].start_time < spans.named("chat m")[0].end_time


async def test_a_call_that_changes_in_mid_stream_has_a_span_for_each_try(spans):
    ran = anyio.Event()

    @at.read_tool
    async def early(n: int) -> None:
        ran.set()
        if n == 1:
            await anyio.sleep_forever()

    item = call("early", n=1)
    changed = {**item, "arguments": '{"n": 2}'}
    runner, _, _ = streaming_runner(
        [early], [*written(0, item), ran.wait, done(0, changed), completed()]
    )
    spans.watch(runner._executor)
    await runner.run("go")
    tries = spans.named("execute_tool early")
    assert [span.attributes["async_tools.call.status"] for span in tries] == ["cancelled", "ok"]


async def test_bare_execute_gives_batched_and_refused_calls_a_span_each(spans):
    @at.batch_tool
    async def stock(sku: list[str]) -> list[object]:
        spans.tracer.start_span("select").end()
        return [1, at.ToolError("none"), 3]

    calls = [*(call("stock", sku=sku) for sku in "abc"), call("stock"), call("erase"), call("x")]
    with spans.tracer.start_as_current_span("handler") as handler:
        answered = await spans.watch(at.Executor([stock, erase])).execute(calls)
    by_id = {span.attributes.get("gen_ai.tool.call.id"): span for span in spans.ended}
    ours = [by_id[each["call_id"]] for each in calls]
    assert [span.attributes.get("error.type", "ok") for span in ours] == statuses(answered)
    assert len(set(statuses(answered))) == 5
    assert all(span.parent == handler.get_span_context() for span in ours)
    assert spans.named("select")[0].parent == ours[0].context
    assert [span.links[0].context for span in ours[1:3]] == [ours[0].context] * 2


async def test_concurrent_runs_keep_their_spans_apart(spans):
    runner = spans.runner([echo], [call("echo", text="a"), "done"])
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(runner.run, "go")
    traces = [span.context.trace_id for span in spans.ended]
    assert [traces.count(each) for each in set(traces)] == [4] * 10


async def test_no_content_is_recorded_unless_asked_for(spans):
    @at.read_tool
    async def stop() -> None:
        raise at.Abort(SECRET)

    script = [[call("echo", text=SECRET), call("crash"), call(SECRET)], call("stop")]
    with pytest.raises(at.RunError, match=SECRET):
        await spans.runner([echo, crash, stop], script).run(SECRET)
    assert spans.named("invoke_agent")[0].attributes["error.type"] == "aborted"
    assert spans.named("execute_tool crash")[0].status.status_code == StatusCode.ERROR
    assert SECRET not in spans.text()


async def test_captured_content_is_masked(spans):
    script = [call("echo", text="see postgresql://ada:hunter2@db/shop"), "done"]
    await spans.runner([echo], script, capture_content=True).run("go")
    attributes = spans.named("execute_tool echo")[0].attributes
    masked = "see postgresql://***@db/shop"
    assert json.loads(attributes["gen_ai.tool.call.arguments"]) == {"text": masked}
    assert json.loads(attributes["gen_ai.tool.call.result"]) == {"ok": True, "data": masked}


async def test_a_failed_request_gives_its_type_and_not_its_text(spans):
    client = client_for(lambda request: httpx2.Response(429, json={"error": {"message": SECRET}}))
    with pytest.raises(at.RunError):
        await at.Runner(client, spans.watch(at.Executor([])), model="m").run("go")
    assert [span.attributes["error.type"] for span in spans.ended] == ["RateLimitError", "api"]
    assert SECRET not in spans.text()


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_run_cancelled_in_mid_stream_ends_all_its_spans(spans, anyio_backend):
    @at.read_tool
    async def hang(n: int) -> None:
        scope.cancel()
        await anyio.sleep_forever()

    runner, _, _ = streaming_runner([hang], [*written(0, call("hang", n=1)), anyio.sleep_forever])
    spans.watch(runner._executor)
    with anyio.CancelScope() as scope:
        await runner.run("go")
    assert [span.name for span in spans.ended] == ["chat m", "execute_tool hang", "invoke_agent"]
    assert spans.ended[1].attributes["async_tools.call.status"] == "cancelled"
    assert spans.ended[2].attributes["async_tools.run.status"] == "cancelled"


async def test_a_run_past_its_time_is_an_error(spans):
    @at.read_tool(timeout=1000)
    async def hang():
        skip_ahead(100)
        await anyio.sleep_forever()

    await spans.runner([hang], [call("hang")], at.Limits(run_timeout=100)).run("go")
    assert spans.named("invoke_agent")[0].attributes["error.type"] == "timeout"


def test_instrument_names_a_wrong_argument(spans):
    with pytest.raises(TypeError, match="takes an Executor, not Runner"):
        instrument(spans.runner([], []))


async def test_the_example_in_the_docs(capsys):
    [example] = examples("docs/tracing.md")
    await run_examples(example)
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "chat scripted",
        "chat scripted",
        "execute_tool get_stock",
        "invoke_agent",
    ]
