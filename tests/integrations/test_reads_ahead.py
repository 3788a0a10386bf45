"""Prefetched, included and shared reads, on an MCP server, on a worker and in a trace."""

import anyio
import pytest

import async_tools as at
from async_tools import mcp
from async_tools.temporal import remote, worker
from async_tools.testing import ScriptedModel, call

from ..ahead.support import Store, guessing, prefetched
from ..support import data, scripted_runner
from .test_mcp import connect


def look_ahead(name, guessed, included):
    async def hook(ctx, round):
        if round.number == 1:
            ctx.prefetch(name, **guessed)
            await round.include((name, included))

    return hook


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_the_reads_of_an_mcp_server(anyio_backend):
    script, hook = (
        [call("add", a=1, b=2), "done"],
        look_ahead("add", {"a": 1, "b": 2}, {"a": 5, "b": 5}),
    )
    async with connect() as session:
        for shared in (False, True):
            tools = await mcp.tools(session, reads=["add"], options={"add": {"shared": shared}})
            result = await scripted_runner(tools, script, before_round=hook)[0].run("hi")
            assert (data(result), prefetched(result)) == ([{"sum": 10}, {"sum": 3}], [False, True])


@pytest.mark.parametrize("shared", [False, True])
async def test_remote_reads(client, queue, shared):
    made = []

    @at.batch_tool(shared=shared)
    async def look(ctx: at.Context, key: list[str]):
        made.extend(key)
        if shared:
            with pytest.raises(RuntimeError, match="shared tool"):
                _ = ctx.user
        else:
            ctx.prefetch("look", key="on a worker, this does nothing")
        return [f"{each} from {ctx.deps}" for each in key]

    hook, script = look_ahead("look", {"key": "a"}, {"key": "b"}), [call("look", key="a"), "done"]
    runner = scripted_runner([remote(look, client, task_queue=queue)], script, before_round=hook)[0]
    async with worker(client, [look], task_queue=queue, deps="afar"):
        result = await runner.run("hi", user="ada")
    assert (data(result), prefetched(result)) == (["b from afar", "a from afar"], [False, True])
    assert sorted(made) == ["a", "b"]


async def test_a_prefetch_has_a_span_that_its_call_links_to(spans):
    store = Store()

    async def read(key: str):
        spans.tracer.start_span("select").end()
        return await store.read(key)

    executor, model = (
        spans.watch(at.Executor([at.read_tool(read)])),
        [call("read", key="a"), "done"],
    )
    hook = guessing("a", "held")
    await at.Runner(ScriptedModel(model).client(), executor, model="m", before_round=hook).run("hi")
    assert [pair for pair in spans.tree() if pair[1] != "chat m"] == [
        ("", "invoke_agent"),
        ("invoke_agent", "execute_tool read"),
        *[("invoke_agent", "prefetch read")] * 2,
        *[("prefetch read", "select")] * 2,
    ]
    assert spans.values("prefetch read", "async_tools.call.status") == ["ok", "cancelled"]
    [taken], used = spans.named("execute_tool read"), spans.named("prefetch read")[0]
    assert [link.context.span_id for link in taken.links] == [used.context.span_id]
    assert used.end_time < taken.start_time
    assert taken.attributes["async_tools.call.prefetched"] is True
    assert taken.attributes["async_tools.call.ahead_ms"] > 0


async def test_a_shared_query_is_in_no_runs_trace(spans):
    @at.batch_tool(shared=True)
    async def look(key: list[str]):
        spans.tracer.start_span("select").end()
        return key

    runner = spans.runner([look], [call("look", key="a"), "done"])
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(runner.run, "hi")
    assert {parent for parent, name in spans.tree() if name == "select"} == {""}
    assert spans.values("execute_tool look", "async_tools.call.status") == ["ok", "ok"]
