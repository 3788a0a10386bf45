"""The trace of a run with sub-agents, hooks, retries and pauses: whole, however the run ends."""

from itertools import count, pairwise

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import Histogram
from opentelemetry.sdk.trace import Span, Tracer
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from opentelemetry.trace import StatusCode

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, call, error

from ..support import completed, done, scripted_runner, statuses, streaming_runner, written, yes
from .recorder import Recorder, echo

pytestmark = pytest.mark.slow

STATUS = "async_tools.call.status"
asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])  # as the journal is


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
async def journal(tmp_path):
    async with SQLiteJournal(tmp_path / "runs.db") as journal:
        yield journal


@at.write_tool
async def save() -> None: ...


def helper(tools, script, name="helper"):
    runner, _ = scripted_runner(tools, script)
    return runner.as_tool(name=name, description="Helps.")


def traced(spans, tools, script, around_call=None, **options):
    executor = spans.watch(at.Executor(tools, around_call=around_call))
    return at.Runner(ScriptedModel(script).client(), executor, model="m", **options)


async def test_sub_agents_inherit_tracing_and_nest_under_their_calls(spans):
    deepest = helper([echo], [call("echo", text="a"), "a"], "deep")
    middle = helper([deepest], [call("deep", input="go"), "b"])
    result = await traced(spans, [middle], [call("helper", input="go"), "c"]).run("go")
    line = ["", "invoke_agent", "execute_tool helper", "invoke_agent helper"]
    line += ["execute_tool deep", "invoke_agent deep", "execute_tool echo"]
    requests = [(name, "chat m") for name in line[1::2]] * 2
    assert spans.tree() == sorted([*pairwise(line), *requests])
    assert spans.values("invoke_agent deep", "gen_ai.agent.name") == ["deep"]
    assert spans.values("invoke_agent deep", "gen_ai.agent.description") == ["Helps."]
    runs = [span for span in spans.ended if span.name.startswith("invoke_agent")]
    used = sum(span.attributes["gen_ai.usage.input_tokens"] for span in runs)
    assert used == result.usage["input_tokens"]


async def test_a_sub_agent_with_tracing_of_its_own_keeps_it(spans):
    own = Recorder()
    inner = own.runner([], ["a"]).as_tool(name="helper", description="Helps.")
    await traced(spans, [inner], [call("helper", input="go"), "b"]).run("go")
    assert [span.name for span in own.ended] == ["chat m", "invoke_agent helper"]
    assert own.ended[1].parent == spans.named("execute_tool helper")[0].context
    assert not spans.named("invoke_agent helper")


@pytest.mark.parametrize("capture", [False, True])
async def test_a_discarded_response_and_a_fallback_show(spans, capture):
    def flaky(turn):
        return error("server_error", "busy", retry_after=0) if turn.model == "m" else "done"

    executor = spans.watch(at.Executor([]), capture_content=capture)
    client = ScriptedModel([flaky]).client()
    await at.Runner(client, executor, model="m", retries=1, fallback=["n"]).run("go")
    *requests, run = spans.ended
    names = "async_tools.request.attempt", "async_tools.request.fallback", "error.type"
    assert [(span.name, *map(span.attributes.get, names)) for span in requests] == [
        ("chat m", 1, None, "APIError"),
        ("chat m", 2, None, "APIError"),
        ("chat n", 3, True, None),
    ]
    assert [event.name for event in run.events] == ["async_tools.round.discarded"] * 2
    assert dict(run.events[1].attributes) == {
        "async_tools.request.round": 1,
        "async_tools.request.attempt": 2,
        "error.type": "APIError",
        **({"async_tools.round.reason": "busy"} if capture else {}),
    }
    assert run.status.status_code == StatusCode.UNSET


async def test_the_tokens_of_a_failed_response_count(spans):
    response = {"error": {"code": "server_error"}, "usage": {"input_tokens": 7}}
    runner, _, _ = streaming_runner([], [{"type": "response.failed", "response": response}])
    spans.watch(runner._executor)
    with pytest.raises(at.RunError):
        await runner.run("go")
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in spans.ended] == [7, 7]
    [point] = spans.points("gen_ai.client.token.usage")
    assert point.sum == 7 and "error.type" not in point.attributes


async def test_the_spans_of_hooks_nest_where_the_hooks_run(spans):
    def mark(name):
        spans.tracer.start_span(name).end()
        return True

    async def around(ctx, call, proceed):
        with spans.tracer.start_as_current_span(f"around {call.name}"):
            return await proceed()

    @at.read_tool
    def read() -> None:
        mark("select")

    @at.write_tool(authorize=lambda ctx, call: mark("authorize"))
    async def write() -> None:
        mark("update")

    script = [[call("read"), call("write")], "done"]
    runner = traced(spans, [read, write], script, around, before_round=lambda c, r: mark("steer"))
    await runner.run(
        "go", approve=lambda ctx, call: mark("approve"), on_event=lambda e: mark("show")
    )
    assert {(a, b) for a, b in spans.tree() if not b.startswith(("chat", "exec", "invoke"))} == {
        ("invoke_agent", "steer"),
        ("invoke_agent", "authorize"),
        ("invoke_agent", "approve"),
        ("invoke_agent", "show"),
        ("execute_tool read", "around read"),
        ("around read", "select"),
        ("execute_tool write", "around write"),
        ("around write", "update"),
    }


async def test_in_a_batch_each_calls_hook_nests_under_that_call(spans):
    @at.batch_tool
    async def stock(sku: list[str]) -> list[str]:
        return sku

    async def around(ctx, call, proceed):
        with spans.tracer.start_as_current_span(call.call_id):
            return await proceed()

    calls = [call("stock", sku=sku) for sku in "abc"]
    await spans.watch(at.Executor([stock], around_call=around)).execute(calls)
    assert len(spans.ended) == 6
    for span in spans.named("execute_tool stock"):
        assert spans.named(span.attributes["gen_ai.tool.call.id"])[0].parent == span.context


@asyncio_only
async def test_a_pause_and_its_resume_are_two_runs_and_the_write_has_one_span(spans, journal):
    runner = traced(spans, [save], [call("save"), "done"], journal=journal)
    paused = await runner.run("go", user="ada")
    result = await runner.resume(paused.run_id, {paused.pending[0].id: True}, user="ada")
    await runner.resume(paused.run_id, user="ada")
    assert spans.values("invoke_agent", "async_tools.run.status") == ["paused", *["completed"] * 2]
    assert spans.values("execute_tool save", STATUS) == ["ok"]
    assert spans.values("chat m", "async_tools.request.round") == [1, 2]
    first, second, recalled = spans.values("invoke_agent", "gen_ai.usage.input_tokens")
    assert (first + second, recalled) == (result.usage["input_tokens"], None)


@pytest.mark.parametrize("hooks", [[], [lambda ctx, call, proceed: proceed()]])
@asyncio_only
async def test_a_pause_inside_a_sub_agent_ends_its_calls_span(spans, journal, hooks):
    inner = helper([save], [call("save"), "saved"])
    runner = traced(spans, [inner], [call("helper", input="go"), "done"], hooks, journal=journal)
    spans.watch(runner._executor, capture_content=True)
    paused = await runner.run("go", user="ada")
    assert paused.status == "paused" and len(spans.started) == len(spans.ended)
    await runner.resume(paused.run_id, {paused.pending[0].id: True}, user="ada")
    assert spans.values("execute_tool helper", STATUS) == ["pending", "ok"]
    assert spans.values("invoke_agent helper", "async_tools.run.status") == ["paused", "completed"]
    assert ("invoke_agent helper", "execute_tool save") in spans.tree()
    assert all(span.status.status_code == StatusCode.UNSET for span in spans.ended)


@pytest.mark.parametrize(("decision", "status"), [(True, "ok"), (False, "denied")])
@asyncio_only
async def test_a_late_write_has_a_span_in_the_run_that_decides_it(spans, journal, decision, status):
    @at.write_tool(pause=False)
    async def late() -> None: ...

    runner = traced(spans, [late], [call("late"), "asked"], journal=journal)
    result = await runner.run("go", user="ada")
    await runner.resume(result.run_id, {result.pending[0].id: decision}, user="ada")
    assert spans.values("execute_tool late", STATUS) == ["awaiting_approval", status]
    asked, decided = spans.named("execute_tool late")
    assert asked.status.status_code == StatusCode.UNSET
    assert [asked.parent, decided.parent] == [run.context for run in spans.named("invoke_agent")]


async def test_the_early_read_of_a_discarded_response_ends_as_cancelled(spans):
    began = anyio.Event()

    @at.read_tool
    async def early(n: int) -> None:
        began.set()
        await anyio.sleep_forever()

    runner, _, _ = streaming_runner([early], [*written(0, call("early", n=1)), began.wait])
    client, executor = runner._models[0].wire, spans.watch(runner._executor)
    result = await at.Runner(client, executor, model="m", fallback=["n"]).run("go")
    assert (result.text, result.calls) == ("done", [])
    assert spans.values("execute_tool early", STATUS) == ["cancelled"]


async def test_an_early_batch_that_is_dropped_while_it_waits_for_a_thread(spans):
    threads = anyio.to_thread.current_default_thread_limiter()

    async def take_the_only_thread():
        threads.total_tokens = 1
        await threads.acquire_on_behalf_of("another")

    @at.batch_tool
    def early(n: list[int]) -> list[int]:
        return n

    async def free_the_thread() -> None:
        threads.release_on_behalf_of("another")

    item = call("early", n=1)
    steps = [take_the_only_thread, *written(0, item), anyio.wait_all_tasks_blocked]
    steps += [done(0, {**item, "name": "free_the_thread", "arguments": "{}"}), completed()]
    runner, _, _ = streaming_runner([early, at.read_tool(free_the_thread)], steps)
    spans.watch(runner._executor)
    assert statuses(await runner.run("go")) == ["ok"]
    assert spans.values("execute_tool early", STATUS) == ["cancelled"]


def everything(spans):
    """A run with a fallback, hooks, a batch, a write and a sub-agent that writes."""

    @at.batch_tool
    async def stock(sku: list[str]) -> list[str]:
        await anyio.lowlevel.checkpoint()
        return sku

    def first(turn):
        reads = [call("stock", sku="a"), call("stock", sku="b"), call("echo", text="c")]
        if turn.model == "m":
            return [*reads, error()]
        return [*reads, call("helper", input="go"), call("save")]

    tools = [stock, echo, save, helper([save], [call("save"), "saved"])]
    hooks = [lambda ctx, call, proceed: proceed()]
    return traced(spans, tools, [first, "done"], hooks, retries=0, fallback=["n"])


async def test_a_run_cancelled_at_any_step_ends_all_its_spans(spans):
    runner = everything(spans)
    # A client's first request waits for a thread, which takes any number of steps.
    await runner.run("go", approve=yes)
    for steps in count():
        result = None

        async def run():
            nonlocal result
            result = await runner.run("go", approve=yes)

        async with anyio.create_task_group() as group:
            group.start_soon(run)
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()
        assert len(spans.started) == len(spans.ended), steps
        if result:
            break
    assert statuses(result) == ["ok"] * 5
    assert "cancelled" in spans.values("invoke_agent helper", "async_tools.run.status")
    assert "cancelled" in spans.values("execute_tool stock", STATUS)


async def test_leaving_a_stream_early_ends_all_its_spans(spans):
    async with everything(spans).stream("go", approve=yes) as events:
        async for event in events:
            if isinstance(event, at.events.CallStarted):
                break
        assert trace.get_current_span() is trace.INVALID_SPAN
    assert spans.values("invoke_agent", "async_tools.run.status") == ["cancelled"]


def answered(recorder):
    """Whether a dropped read had begun is up to the scheduler, so those are left out."""
    return sorted(s.name for s in recorder.ended if s.attributes.get(STATUS) != "cancelled")


async def whole_trace():
    await everything(recorder := Recorder()).run("go", approve=yes)
    return answered(recorder)


def down(*arguments, **options):
    raise ConnectionError("the collector is down")


@pytest.mark.parametrize("lost", ["invoke_agent", "chat n", "execute_tool s"])
async def test_a_span_that_cannot_start_costs_no_other(spans, lost, monkeypatch, caplog):
    kept = [each for each in await whole_trace() if not each.startswith(lost)]
    start = Tracer.start_span

    def start_span(self, name, *arguments, **options):
        return (down if name.startswith(lost) else start)(self, name, *arguments, **options)

    monkeypatch.setattr(Tracer, "start_span", start_span)
    with spans.tracer.start_as_current_span("handler"):
        assert statuses(await everything(spans).run("go", approve=yes)) == ["ok"] * 5
    assert answered(spans) == sorted([*kept, "handler"])
    assert [child for parent, child in spans.tree() if not parent] == ["handler"]
    assert "observer_failed" in caplog.text


@pytest.mark.parametrize("method", ["set_attributes", "set_status", "add_link", "end", "record"])
async def test_an_sdk_that_raises_costs_no_span(spans, method, monkeypatch, caplog):
    whole, owner = (
        await whole_trace(),
        Histogram.__subclasses__()[0] if method == "record" else Span,
    )
    real = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args, **options: down(real(*args, **options)))
    assert statuses(await everything(spans).run("go", approve=yes)) == ["ok"] * 5
    assert answered(spans) == whole
    assert "observer_failed" in caplog.text


async def test_an_exporter_that_raises_costs_no_span():
    class Down(SpanExporter):
        export = down

    spans = Recorder()
    spans.provider.add_span_processor(SimpleSpanProcessor(Down()))
    assert statuses(await everything(spans).run("go", approve=yes)) == ["ok"] * 5
    assert answered(spans) == await whole_trace()
