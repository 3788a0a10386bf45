"""`ctx.prefetch`: what it starts, refuses and drops, and what it costs."""

import json
import threading
from datetime import date
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator

import async_tools as at
from async_tools.events import CallEmitted, CallEnded, CallStarted
from async_tools.testing import broken, call
from tests.ahead.support import Store, guessing, prefetched, turns
from tests.clock import until
from tests.support import data, execute, of_kind, running_tasks, scripted_runner, statuses, yes

A, B = call("read", key="a"), call("read", key="b")


async def run(tools, /, *replies, hook=None, limits=None, around_call=None, **options):
    executor = at.Executor(tools, limits=limits, around_call=around_call)
    model = scripted_runner([], [*replies, "done"])[1]
    runner = at.Runner(model.client(), executor, model="m", before_round=hook)
    before = running_tasks()
    result = await runner.run("hi", **options)
    assert running_tasks() <= before
    return result


# ---- What it starts


async def test_a_chain_runs_ahead_of_the_model(stage):
    made = []

    @at.read_tool
    async def step(ctx: at.Context, n: int):
        made.append(n)
        if n < 3:
            ctx.prefetch("step", n=n + 1)
        return n

    async def wait_for_the_chain(ctx, round):
        await until(lambda: round.number == 1 or len(made) == 3)

    events, script = [], [*(call("step", n=n) for n in (1, 2, 3)), "done"]
    runner = stage.runner([step], script, before_round=wait_for_the_chain)
    result = await runner.run("hi", on_event=events.append)
    assert data(result) == made == [1, 2, 3]
    assert result.prefetches == {"started": 2, "used": 2}
    assert prefetched(result) == [False, True, True]
    ended = [(each.prefetched, each.ahead_ms > 0) for each in of_kind(events, CallEnded)]
    assert ended == [(False, False), (True, True), (True, True)]
    assert len(of_kind(events, CallStarted)) == 3


async def test_a_call_waits_for_a_prefetch_that_is_under_way(stage):
    store = Store()

    def listen(event):
        if isinstance(event, CallStarted):
            store.gates["held"].set()

    script = [call("read", key="held"), "done"]
    runner = stage.runner(store.tools(), script, before_round=guessing("held"))
    result = await runner.run("hi", on_event=listen)
    assert (data(result), store.log, prefetched(result)) == (["held 0"], ["held"], [True])


async def test_a_thread_can_prefetch_a_tool_that_runs_in_a_thread():
    made = []

    @at.read_tool
    def read(ctx: at.Context, key: str):
        made.append(key)
        ctx.prefetch("read", key="b")
        with pytest.raises(ValueError, match="no tool 'nope'"):
            ctx.prefetch("nope")
        return key

    result = await run([read], A, B)
    assert data(result) == made == ["a", "b"]
    assert prefetched(result) == [False, True]


async def test_arguments_are_compared_once_they_are_validated():
    @at.read_tool
    async def find(name: str, day: date, limit: int = 10, flag: int | bool = 0):
        return limit

    def hook(ctx, round):
        ctx.prefetch("find", name="n", day=date(2030, 1, 2))
        ctx.prefetch("find", name="n", day=date(2030, 1, 2), flag=1)

    alike = call("find", limit=10, day="2030-01-02", name="n")
    unlike = call("find", name="n", day="2030-01-02", flag=True)
    assert prefetched(await run([find], [alike, unlike], hook=hook)) == [True, False]


@pytest.mark.parametrize("shared", [False, True])
async def test_an_argument_that_cannot_be_copied_does_no_harm(shared):
    @at.read_tool(shared=shared)
    async def read(key: Annotated[str, AfterValidator(lambda key: (key, threading.Lock()))]):
        return key[0]

    assert data(await run([read], [A, B], hook=guessing("a"))) == ["a", "b"]


async def test_guesses_at_a_batch_tool_go_as_one_batch():
    batches = []

    @at.batch_tool(max_batch=3)
    async def read(key: list[str]):
        batches.append(key)
        return [at.ToolError("no") if each == "b" else each for each in key]

    result = await run([read], [A, B], hook=guessing(*"abcd"))
    assert sorted(batches) == [["a", "b", "c"], ["b"], ["d"]]
    assert (statuses(result), prefetched(result)) == (["ok", "tool_error"], [True, False])


async def test_it_is_authorised_twice_and_its_hooks_run_once():
    store, seen = Store(), []

    def authorize(ctx, arguments):
        seen.append(f"authorize {ctx.user}")
        return True

    async def around(ctx, call, proceed):
        seen.append(f"hook {call.prefetched}")
        return (await proceed()).upper()

    tools = store.tools(authorize=authorize)
    result = await run(tools, A, hook=guessing("a"), around_call=around, user="ada")
    assert seen == ["authorize ada", "hook True", "authorize ada"]
    assert data(result) == ["A 0"]


@pytest.mark.parametrize(
    ("answers", "status", "reads"),
    [([True, False], "forbidden", 1), ([False, True], "ok", 1), ([False, False], "forbidden", 0)],
)
async def test_the_right_that_counts_is_the_one_at_the_models_call(answers, status, reads):
    store, answers = Store(), iter(answers)
    result = await run(store.tools(authorize=lambda *_: next(answers)), A, hook=guessing("a"))
    assert (statuses(result), len(store.log)) == ([status], reads)
    assert result.prefetches["used"] == 0


async def test_what_it_emitted_is_shown_only_if_it_is_used():
    @at.read_tool
    async def read(ctx: at.Context, key: str):
        ctx.emit(key)

    events = []
    await run([read], A, hook=guessing("a", "b"), on_event=events.append)
    shown = [each for each in events if hasattr(each, "call_id")]
    assert [type(each) for each in shown] == [CallStarted, CallEmitted, CallEnded]
    assert (shown[1].data, shown[1].call_id) == ("a", A["call_id"])


async def test_a_sub_agent_has_prefetches_of_its_own(stage):
    store = Store()
    inner = stage.runner(store.tools()[:1], [[A, B], "ok"], before_round=guessing("a"))
    tools = [*store.tools(), inner.as_tool(name="agent", description="Helps.")]
    script = [call("agent", input="go"), B, "done"]
    result = await stage.runner(tools, script, before_round=guessing("b")).run("hi")
    assert store.log == ["b", "a", "b"]
    assert result.prefetches == {"started": 2, "used": 2}


# ---- What it refuses


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nope", "there is no tool 'nope'"),
        ("write", "'write' is a write tool"),
        ("agent", "'agent' is a sub-agent"),
        ("last", "'last' is a final tool"),
        ("pick", "'pick' is a client tool"),
    ],
)
async def test_only_a_plain_read_can_be_prefetched_or_included(name, cause):
    store = Store()
    agent = scripted_runner([], ["ok"])[0].as_tool(name="agent", description="Helps.")

    async def hook(ctx, round):
        with pytest.raises(ValueError, match=cause):
            ctx.prefetch(name)
        with pytest.raises(ValueError, match=cause):
            await round.include(("read", {"key": "a"}), (name, {}))

    @at.client_tool
    def pick() -> str: ...

    last = at.read_tool(store.read, name="last", final=True)
    result = await run([*store.tools(), agent, last, pick], hook=hook)
    assert (result.status, store.log) == ("completed", [])


@pytest.mark.parametrize("arguments", [{}, {"key": []}, {"key": object()}, {"key": "a", "x": 1}])
async def test_an_invalid_guess_is_ignored_with_a_warning(arguments, caplog):
    result = await run(Store().tools(), hook=lambda ctx, round: ctx.prefetch("read", **arguments))
    assert result.prefetches == {"started": 0, "used": 0}
    assert "prefetch_ignored" in caplog.text and "tool=read" in caplog.text


async def test_a_guess_at_a_tool_that_is_not_offered_is_ignored():
    store = Store()

    @at.read_tool
    async def scout(ctx: at.Context):
        ctx.prefetch("read", key="from a tool")

    def hook(ctx, round):
        round.tools = ["scout"]
        ctx.prefetch("read", key="from a hook")

    tools = [*store.tools(), scout]
    by_round = await run(tools, call("scout"), hook=hook)
    by_run = await run(tools, call("scout"), hook=guessing("a"), tools=["scout"])
    assert by_round.prefetches["started"] == by_run.prefetches["started"] == 0


async def test_a_guess_is_ignored_if_it_is_held_or_was_made_since_the_last_write():
    store = Store()

    async def hook(ctx, round):
        ctx.prefetch("read", key="a")
        ctx.prefetch("read", key="a")
        await turns()

    result = await run(store.tools(), B, A, B, call("write"), A, hook=hook)
    assert store.log == ["a", "b", "b", "write", "a"]
    assert result.prefetches == {"started": 2, "used": 2}


async def test_it_does_nothing_in_execute_or_in_a_unit_test():
    store = Store()

    @at.read_tool
    async def scout(ctx: at.Context):
        ctx.prefetch("read", key="a")
        await turns()
        return "seen"

    assert data(await execute([*store.tools(), scout], [call("scout")])) == ["seen"]
    assert await scout(at.Context(None)) == "seen"
    assert store.log == []


async def test_a_context_that_outlives_its_run_starts_nothing():
    store, kept = Store(), []
    await run(store.tools(), hook=lambda ctx, round: kept.append(ctx))
    kept[0].prefetch("read", key="a")
    await turns()
    assert store.log == []


# ---- What is dropped


async def test_a_result_serves_one_call():
    store = Store()
    result = await run(store.tools(), [A, call("read", key="a")], hook=guessing("a"))
    assert (prefetched(result), store.log) == ([True, False], ["a", "a"])


@pytest.mark.parametrize("error", [at.ToolError("no"), ValueError(), at.Abort("stop")])
@pytest.mark.parametrize("fails_late", [False, True])
async def test_a_call_runs_afresh_if_its_prefetch_failed(error, fails_late):
    asked, events = anyio.Event(), []

    @at.read_tool
    async def read(ctx: at.Context, key: str):
        if not ctx.call.prefetched:
            return "fresh"
        if fails_late:
            await asked.wait()
        raise error

    def listen(event):
        events.append(event)
        if isinstance(event, CallStarted):
            asked.set()

    result = await run([read], A, hook=guessing("a"), on_event=listen)
    assert (data(result), prefetched(result)) == (["fresh"], [False])
    assert len(of_kind(events, CallStarted)) == len(of_kind(events, CallEnded)) == 1


@pytest.mark.parametrize(
    ("read_takes", "model_takes", "is_used"),
    [(1, 29, True), (1, 31, False), (8, 31, False), (11, 20, False)],
    ids=["young", "old", "old from its start", "timed out"],
)
def test_its_age_and_its_timeout(on_virtual_clock, read_takes, model_takes, is_used):
    @at.read_tool(timeout=10)
    async def read(ctx: at.Context, key: str):
        await anyio.sleep(read_takes if ctx.call.prefetched else 0)

    async def main():
        options = {"pace": {"first_token": model_takes}, "before_round": guessing("a")}
        return await scripted_runner([read], [A, "done"], **options)[0].run("hi")

    result = on_virtual_clock(main)
    assert (statuses(result), prefetched(result)) == (["ok"], [is_used])


async def test_one_that_changed_the_state_is_dropped_with_its_change():
    @at.read_tool
    async def read(ctx: at.Context, key: str):
        ctx.state["seen"].append(key)

    result = await run([read], A, hook=guessing("a", "b"), state={"seen": []})
    assert (result.state, prefetched(result)) == ({"seen": ["a"]}, [False])


@pytest.mark.parametrize(("later", "is_used"), [(1, True), (2, False), (True, False)])
async def test_it_is_dropped_if_the_runs_state_has_changed(later, is_used):
    @at.read_tool
    async def read(ctx: at.Context, key: str):
        return repr(ctx.state["n"])

    async def hook(ctx, round):
        await guessing("a")(ctx, round)
        ctx.state["n"] = later

    result = await run([read], A, hook=hook, state={"n": 1})
    assert (data(result), prefetched(result)) == ([repr(later)], [is_used])


async def test_a_write_drops_them_and_first_awaits_those_under_way(stage):
    store = Store()
    script = [[call("write"), A], "done"]
    result = await stage.runner(store.tools(), script, before_round=guessing("a", "held")).run("hi")
    assert store.log[2:] == ["held cancelled", "write", "a"]
    assert data(result) == [None, "a 1"]


async def test_so_does_the_write_of_a_sub_agent(stage):
    store = Store()
    inner = stage.runner(store.tools(), [call("write"), "ok"])
    tools = [*store.tools(), inner.as_tool(name="agent", description="Helps.")]
    script = [call("agent", input="go"), A, "done"]
    result = await stage.runner(tools, script, before_round=guessing("a", "held")).run("hi")
    assert store.log[2:] == ["held cancelled", "write", "a"]
    assert data(result) == ["ok", "a 1"]


async def test_a_write_that_was_denied_drops_nothing():
    store = Store()
    tools = [store.tools()[0], at.write_tool(store.write)]
    result = await run(tools, call("write"), A, hook=guessing("a"), approve=lambda *_: False)
    assert (statuses(result), prefetched(result)) == (["denied", "ok"], [False, True])


@pytest.mark.parametrize("in_a_thread", [False, True])
async def test_none_starts_during_a_write(in_a_thread):
    store = Store()

    async def write(ctx: at.Context):
        ctx.prefetch("read", key="a")
        await turns()
        store.writes += 1

    def sync_write(ctx: at.Context):
        ctx.prefetch("read", key="a")
        anyio.from_thread.run(turns)
        store.writes += 1

    tool = at.write_tool(sync_write if in_a_thread else write, name="write")
    result = await run([store.tools()[0], tool], call("write"), A, approve=yes)
    assert (data(result), store.log) == ([None, "a 1"], ["a"])


@pytest.mark.parametrize("ending", ["completed", "cancelled", "failed"])
async def test_they_are_cancelled_and_awaited_before_the_run_ends(ending):
    store, before = Store(), running_tasks()

    async def hook(ctx, round):
        await guessing("held")(ctx, round)
        if ending == "cancelled":
            scope.cancel()

    def listen(event):
        if isinstance(event, at.events.RunEnded):
            store.log.append(event.result.status)

    script = [[broken()] if ending == "failed" else "done"]
    runner = scripted_runner(store.tools(), script, before_round=hook, retries=0)[0]
    with anyio.CancelScope() as scope:
        try:
            await runner.run("hi", on_event=listen)
        except at.RunError:
            assert ending == "failed"
    assert store.log == ["held", "held cancelled", ending]
    assert running_tasks() <= before


# ---- What it costs


@pytest.mark.parametrize("most", [0, 3])
async def test_a_run_holds_only_so_many(most):
    store = Store()
    result = await run(
        store.tools(), hook=guessing(*"abcde"), limits=at.Limits(max_prefetches=most)
    )
    assert sorted(store.log) == list("abcde"[:most])
    assert result.prefetches == {"started": most, "used": 0}


async def test_reads_that_guess_without_end_stop_at_the_limit():
    @at.read_tool
    async def read(ctx: at.Context, key: str):
        ctx.prefetch("read", key=key + "x")

    async def hook(ctx, round):
        ctx.prefetch("read", key="")
        await turns(400)

    assert (await run([read], hook=hook)).prefetches["started"] == at.Limits().max_prefetches == 32


async def test_one_that_is_never_used_leaves_no_trace(stage):
    events, runner = [], stage.runner(Store().tools(), [A, "done"], before_round=guessing("unused"))
    result = await runner.run("hi", on_event=events.append)
    assert result.prefetches == {"started": 1, "used": 0}
    assert "unused" not in repr(events) + json.dumps([result.to_dict(), stage.turns[-1].items])


LIMITED = {
    "the run's": ({}, at.Limits(max_concurrency=1)),
    "the tool's": ({"max_concurrency": 1}, None),
    "a shared tool's": ({"max_concurrency": 1, "shared": True}, None),
}
under_each_limit = pytest.mark.parametrize(("options", "limits"), LIMITED.values(), ids=LIMITED)


@under_each_limit
async def test_they_keep_to_a_limit_and_give_way_to_a_real_call(options, limits):
    store = Store()
    hook = guessing("held 1", "held 2")
    result = await run(store.tools(**options), A, hook=hook, limits=limits)
    first = store.log[0]
    assert store.log == [first, f"{first} cancelled", "a"]
    assert statuses(result) == ["ok"]


@under_each_limit
async def test_one_that_a_call_waits_for_does_not_queue_behind_guesses(options, limits):
    store = Store()

    async def hook(ctx, round):
        for key in ("held 1", "held 2", "a", "held 3"):
            await guessing(key)(ctx, round)

    result = await run(store.tools(timeout=5, **options), A, hook=hook, limits=limits)
    assert store.log == ["held 1", "held 1 cancelled", "a"]
    assert (statuses(result), prefetched(result)) == (["ok"], [True])


@under_each_limit
async def test_one_that_a_call_waits_for_no_longer_gives_way(options, limits):
    store = Store()

    async def open_the_gate():
        await asked.wait()
        await turns()
        store.gates["held"].set()

    def listen(event):
        if isinstance(event, at.events.ResponseEnded):
            asked.set()

    asked, tools, reply = anyio.Event(), store.tools(**options), [call("read", key="held"), A]
    async with anyio.create_task_group() as group:
        group.start_soon(open_the_gate)
        result = await run(tools, reply, hook=guessing("held"), limits=limits, on_event=listen)
    assert (store.log, prefetched(result)) == (["held", "a"], [True, False])


@pytest.mark.parametrize("shared", [False, True])
async def test_they_give_way_to_the_calls_of_another_run(shared):
    store, guessed, is_over = Store(), anyio.Event(), anyio.Event()

    async def read(key: list[str]):
        return [await store.read(each) for each in key]

    async def hook(ctx, round):
        await guessing("held")(ctx, round)
        await guessing("queued")(ctx, round)
        guessed.set()
        await is_over.wait()

    executor = at.Executor([at.batch_tool(read, max_concurrency=1, shared=shared, timeout=5)])
    client = scripted_runner([], ["done"])[1].client()
    async with anyio.create_task_group() as group:
        group.start_soon(at.Runner(client, executor, model="m", before_round=hook).run, "hi")
        await guessed.wait()
        assert data(await executor.execute([A])) == ["a 0"]
        is_over.set()
    assert store.log[:2] == ["held", "held cancelled"]


async def test_a_clients_answer_drops_it():
    theme, has_read = ["light"], anyio.Event()

    @at.read_tool
    async def get_theme():
        has_read.set()
        return theme[0]

    @at.client_tool
    def set_theme(name: str) -> None: ...

    async def answer(ctx, call):
        await has_read.wait()
        theme[0] = call.arguments["name"]

    def hook(ctx, round):
        if round.number == 1:
            ctx.prefetch("get_theme")

    reply = [call("set_theme", name="dark"), call("get_theme")]
    result = await run([get_theme, set_theme], reply, hook=hook, answer=answer)
    assert (result.calls[1].output, result.prefetches["used"]) == ('{"ok":true,"data":"dark"}', 0)
