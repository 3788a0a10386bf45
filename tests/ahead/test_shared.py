"""`shared=`: the calls of many runs, answered by the same queries."""

import asyncio
import gc
from collections import defaultdict
from contextlib import asynccontextmanager
from contextvars import ContextVar

import anyio
import pytest

import async_tools as at
from async_tools.testing import call
from tests.ahead.support import Store, turns
from tests.clock import until
from tests.support import bodies, data, execute, running_tasks, scripted_runner, statuses


class Crowd:
    """Callers of one shared tool. A query waits at the gate of its first key, if that is "held"."""

    def __init__(self, group, limits=None, around_call=None, **options):
        self.queries, self.results, self.scopes = [], {}, {}
        self.gates, self._group = defaultdict(anyio.Event), group
        tool = at.batch_tool(self.stock, **{"shared": True, **options})
        self.executor = at.Executor([tool], limits=limits, around_call=around_call)

    async def stock(self, ctx: at.Context, key: list[str]):
        self.queries.append(sorted(key))
        if key[0].startswith("held"):
            await self.gates[key[0]].wait()
        for each in key:
            if each.startswith(("refused", "aborts")):
                raise (at.Abort if each == "aborts" else at.ToolError)(f"There is no {each}.")
        return [at.ToolError("no") if each == "bad" else [each, str(ctx.deps)] for each in key]

    def ask(self, who, key, **options):
        async def ask():
            with scope:
                self.results[who] = await self.executor.execute([call("stock", key=key)], **options)

        scope = self.scopes[who] = anyio.CancelScope()
        self._group.start_soon(ask)

    async def in_turn(self, *keys, **options):
        for key in keys:
            self.ask(len(self.scopes), key, **options)
            await turns()

    def keys(self):
        return {who: data(result)[0][0] for who, result in self.results.items()}


@asynccontextmanager
async def crowd_of(**options):
    before = running_tasks()
    async with anyio.create_task_group() as group:
        yield Crowd(group, **options)
    await turns(2)
    assert running_tasks() <= before


async def test_runs_and_their_sub_agents_share_a_query_on_any_wire(stage):
    queries, arrived, results = [], [], []

    @at.batch_tool(shared=True, max_concurrency=1, authorize=lambda *_: not arrived.append(1))
    async def stock(key: list[str]):
        queries.append(key)
        await until(lambda: len(arrived) == 6)
        await turns()
        return key

    script = [lambda turn: call("stock", key=turn.question), lambda turn: turn.outputs[0]["data"]]
    runner = stage.runner([stock], script)
    agent = runner.as_tool(name="agent", description="Helps.")
    outer = stage.runner([agent], [lambda turn: call("agent", input=turn.question), script[1]])

    async def ask(runner, key):
        results.append((key, (await runner.run(key, user=key)).text))

    async with anyio.create_task_group() as group:
        for key in "abc":
            group.start_soon(ask, runner, key)
            group.start_soon(ask, outer, key.upper())
    assert sorted(results) == [(key, key) for key in "ABCabc"]
    assert len(queries) <= 2


async def test_a_lone_call_never_waits_and_calls_gather_behind_four():
    async with crowd_of() as crowd:
        await crowd.in_turn("held 1", "held 2", "held 3", "held 4", "a", "b", "a")
        assert crowd.queries == [[f"held {n}"] for n in (1, 2, 3, 4)]
        await crowd.in_turn("elsewhere", deps="another scope")
        assert crowd.queries[4:] == [["elsewhere"]]
        for gate in crowd.gates.values():
            gate.set()
    assert crowd.queries[5:] == [["a", "b"]]
    assert [crowd.keys()[who] for who in (4, 5, 6)] == ["a", "b", "a"]


async def test_max_concurrency_holds_over_all_scopes_and_max_batch_in_each():
    async with crowd_of(max_concurrency=1, max_batch=2, shared=lambda ctx: ctx.user) as crowd:
        await crowd.in_turn("held", "a", "b", "c", "a", user="ada")
        await crowd.in_turn("a", user="bob")
        assert crowd.queries == [["held"]]
        crowd.gates["held"].set()
    assert crowd.queries[1:] == [["a", "b"], ["c"], ["a"]]
    assert [data(crowd.results[who]) for who in (4, 5)] == [[["a", "ada"]], [["a", "bob"]]]


async def test_a_call_never_joins_a_query_that_has_been_sent():
    store = Store()
    executor, results = at.Executor(store.tools(shared=True)), []

    async def ask(*calls):
        results.append(data(await executor.execute([*calls, call("read", key="held")]))[-1])

    async with anyio.create_task_group() as group:
        group.start_soon(ask)
        await turns()
        group.start_soon(ask, call("write"))
        await turns(80)
        store.gates["held"].set()
    assert sorted(results) == ["held 0", "held 1"]


async def test_equal_calls_of_a_plain_read_in_a_thread_run_once():
    made = []

    @at.read_tool(shared=True)
    def read(key: str):
        made.append(key)
        return key

    keys = ["a", "b", "a", "a"]
    assert data(await execute([read], [call("read", key=key) for key in keys])) == keys
    assert sorted(made) == ["a", "b"]


@pytest.mark.parametrize(
    ("shared", "deps", "queries"),
    [
        (True, [[1]] * 2, 1),
        (True, [(1, 2), tuple(range(1, 3))], 2),
        (lambda ctx: ctx.deps, [(1, 2), tuple(range(1, 3))], 1),
        (lambda ctx: ctx.deps, [[1]] * 2, 1),
        (lambda ctx: ctx.deps, [[1], [1]], 2),
        (lambda ctx: ctx.deps["tenant"], [{"tenant": "x", "n": 1}, {"tenant": "x"}], 1),
    ],
    ids=["same", "only equal", "equal scope", "same unhashable", "unhashable", "part of deps"],
)
async def test_which_runs_are_in_one_scope(shared, deps, queries):
    async with crowd_of(shared=shared, max_concurrency=1) as crowd:
        await crowd.in_turn("held", deps=deps[0])
        for each in deps:
            await crowd.in_turn("a", deps=each)
        crowd.gates["held"].set()
    assert crowd.queries[1:] == [["a"]] * queries


async def test_two_executors_share_nothing():
    store = Store()
    tools = store.tools(shared=True)
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(execute, tools, [call("read", key="a")])
    assert store.log == ["a", "a"]


@pytest.mark.parametrize("in_a_thread", [False, True])
async def test_the_tool_sees_nothing_of_any_run(in_a_thread):
    variable = ContextVar("request", default="unset")

    def look(ctx: at.Context):
        for name in ("user", "run_id", "chat", "call", "state", "emit", "prefetch"):
            with pytest.raises(RuntimeError, match=f"ctx.{name} does not work in a shared tool"):
                getattr(ctx, name)
        return [ctx.deps, variable.get(), "ada" in repr(ctx)]

    async def async_look(ctx: at.Context):
        return look(ctx)

    variable.set("ada's")
    tool = at.read_tool(look if in_a_thread else async_look, name="look", shared=True)
    result = await execute([tool], [call("look")], deps="db", user="ada")
    assert data(result) == [["db", "unset", False]]


async def test_checks_hooks_and_values_stay_each_calls_own():
    async def around(ctx, call, proceed):
        value = await proceed()
        value.append(ctx.user)
        return value

    options = {"around_call": around, "authorize": lambda ctx, arguments: ctx.user != "eve"}
    async with crowd_of(max_concurrency=1, **options) as crowd:
        await crowd.in_turn("held")
        for user, key in {"ada": "a", "bob": "a", "eve": "e", "ian": [], "joe": "bad"}.items():
            crowd.ask(user, key, user=user, deps="db")
        await turns()
        crowd.gates["held"].set()
    assert crowd.queries[1:] == [["a", "bad"]]
    for user in ("ada", "bob"):
        assert data(crowd.results[user]) == [["a", "db", user]]
    others = [statuses(crowd.results[user]) for user in ("eve", "ian", "joe")]
    assert others == [["forbidden"], ["invalid_arguments"], ["tool_error"]]


@pytest.mark.parametrize("is_sent", [False, True])
async def test_cancelling_the_run_that_opened_a_query_costs_the_others_nothing(is_sent):
    async with crowd_of(max_concurrency=1) as crowd:
        await crowd.in_turn("held 1", "held 2", "held 2", "b")
        if is_sent:
            crowd.gates["held 1"].set()
            await turns()
        crowd.scopes[1].cancel()
        await turns()
        crowd.gates["held 1"].set()
        crowd.gates["held 2"].set()
    assert crowd.keys() == {0: "held 1", 2: "held 2", 3: "b"}
    assert crowd.queries == [["held 1"], ["b", "held 2"]]


async def test_a_query_that_nobody_waits_for_is_cancelled_or_never_sent():
    async with crowd_of(max_concurrency=1) as crowd:
        await crowd.in_turn("held", "unwanted", "a")
        crowd.scopes[1].cancel()
        await turns()
        crowd.scopes[0].cancel()
    assert (crowd.queries, crowd.keys()) == ([["held"], ["a"]], {2: "a"})


def test_each_call_has_its_own_timeout(on_virtual_clock):
    async def main():
        async with crowd_of(max_concurrency=1) as crowd:
            await crowd.in_turn("held 1")
            await crowd.in_turn("held 2", limits=at.Limits(timeout=1))
            await crowd.in_turn("held 2", limits=at.Limits(timeout=100))
            crowd.gates["held 1"].set()
            await anyio.sleep(2)
            assert statuses(crowd.results[1]) == ["timeout"]
            await anyio.sleep(90)
            crowd.gates["held 2"].set()
        assert (statuses(crowd.results[2]), len(crowd.queries)) == (["ok"], 2)

    on_virtual_clock(main)


async def test_a_scope_function_that_raises_fails_its_own_call_alone():
    async with crowd_of(shared=lambda ctx: {"ada": "acme"}[ctx.user]) as crowd:
        crowd.ask("ada", "a", user="ada")
        crowd.ask("eve", "e", user="eve")
    assert data(crowd.results["ada"]) == [["a", "acme"]]
    assert (statuses(crowd.results["eve"]), crowd.queries) == (["internal_error"], [["a"]])


async def test_an_error_that_is_raised_for_one_runs_argument_reaches_that_run_alone():
    async with crowd_of(max_concurrency=1) as crowd:
        await crowd.in_turn("held", "a", "refused ada", "b", "c", "refused bob", "refused ada")
        crowd.gates["held"].set()
    told = [bodies(crowd.results[who])[0] for who in range(1, 7)]
    ada, bob = "There is no refused ada.", "There is no refused bob."
    assert [each.get("error") or each["data"][0] for each in told] == ["a", ada, "b", "c", bob, ada]


async def test_an_abort_for_one_runs_argument_ends_that_run_alone():
    async with crowd_of(max_concurrency=1) as crowd:
        await crowd.in_turn("held", "a")

        async def release():
            await turns()
            crowd.gates["held"].set()

        crowd._group.start_soon(release)
        with pytest.raises(at.RunError, match="There is no aborts"):
            await crowd.executor.execute([call("stock", key="aborts")])
    assert (crowd.queries[1], crowd.keys()[1]) == (["a", "aborts"], "a")


async def test_the_calls_of_one_run_that_fail_together_are_not_sent_again():
    async with crowd_of() as crowd:
        calls = [call("stock", key="a"), call("stock", key="refused")]
        assert statuses(await crowd.executor.execute(calls)) == ["tool_error"] * 2
    assert len(crowd.queries) == 1


async def test_a_hook_that_rewords_an_error_changes_only_its_own_runs():
    async def around(ctx, call, proceed):
        try:
            return await proceed()
        except at.ToolError as error:
            error.args = (f"{error}, {ctx.user}",)
            raise

    async with crowd_of(max_concurrency=1, around_call=around) as crowd:
        await crowd.in_turn("held")
        await crowd.in_turn("bad", user="ada")
        await crowd.in_turn("bad", user="bob")
        crowd.gates["held"].set()
    assert [bodies(crowd.results[who])[0]["error"] for who in (1, 2)] == ["no, ada", "no, bob"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_shutdown_that_cancels_every_task_leaves_none_waiting(anyio_backend):
    """`asyncio.run` does that when it returns, also to a query or a prefetch that has not begun."""

    def guess(ctx, round):
        ctx.prefetch("read", key="held")

    for count in range(12):
        tools, before = Store().tools(shared=True), asyncio.all_tasks()
        runner = scripted_runner(tools, [call("read", key="held")], before_round=guess)[0]
        run = asyncio.create_task(runner.run("hi"))
        await turns(count)
        for task in asyncio.all_tasks() - before:
            task.cancel()
        await turns(100)
        assert run.cancelled() and asyncio.all_tasks() <= before, count
    gc.collect()  # so that the warnings come now


async def in_time(ctx): ...


@pytest.mark.parametrize("shared", ["tenant", 1, in_time, lambda: None])
def test_the_option_is_checked_when_the_tool_is_declared(shared):
    with pytest.raises(TypeError, match="shared"):
        at.read_tool(Store().read, shared=shared)


def test_a_write_cannot_be_shared():
    with pytest.raises(TypeError, match="shared"):
        at.write_tool(Store().write, shared=True)
