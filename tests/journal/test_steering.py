"""Hooks, limits and state across a pause."""

import math

import pytest

import async_tools as at
from async_tools.testing import call
from tests.clock import pass_time, skip_ahead
from tests.journal.world import approve_all, open_journal, step_at_each_commit
from tests.support import scripted_runner, statuses, yes


def world(**options):
    ran = []

    @at.read_tool
    async def note(ctx: at.Context, spoil: bool = False):
        ctx.state["noted"] = {1} if spoil else True

    @at.write_tool(**options)
    async def pay(n: int, seconds: float = 0):
        await pass_time(seconds)
        ran.append(n)

    return [note, pay], ran


async def test_a_lower_limit_on_resume_does_not_disown_a_write(journal):
    tools, ran = world(approval=lambda ctx, arguments: bool(ran))
    script = [[call("note"), call("pay", n=1), call("pay", n=2), call("note")], "done"]
    runner, _ = scripted_runner(tools, script, journal=journal)
    paused = await runner.run("hi", user="ada", run_id="r1")
    limits = at.Limits(max_calls=1)
    result = await runner.resume("r1", approve_all(paused), user="ada", limits=limits)
    assert (statuses(result), ran) == (["ok", "ok", "ok", "too_many_calls"], [1, 2])


async def test_tools_can_be_narrowed_after_a_hook_chose_them(journal):
    def hook(ctx, round):
        round.tools.reverse()

    tools, ran = world()
    script = [[call("pay", n=1)], "done"]
    runner, _ = scripted_runner(tools, script, journal=journal, before_round=hook)
    paused = await runner.run("hi", user="ada", run_id="r1")
    await runner.resume("r1", {}, user="ada", tools=["pay"])
    assert ((await runner.resume("r1", approve_all(paused), user="ada")).text, ran) == ("done", [1])


async def test_a_slow_commit_is_not_a_hooked_writes_time(address):
    tools, ran = world(timeout=100)
    limits = at.Limits(run_timeout=math.inf)
    executor = at.Executor(tools, limits=limits, around_call=lambda ctx, call, proceed: proceed())
    _, model = scripted_runner([], [[call("pay", n=1)], "done"])
    async with open_journal(address, lease=math.inf, timeout=math.inf) as journal:
        step_at_each_commit(journal, lambda: skip_ahead(101))
        runner = at.Runner(model.client(), executor, model="m", journal=journal)
        assert (statuses(await runner.run("hi", user="ada", approve=yes)), ran) == (["ok"], [1])


async def test_a_sub_agents_commit_stores_its_callers_state(journal):
    (note, _), seen = world()[0], []

    @at.write_tool(approval=False)
    async def peek():
        seen.append((await journal.result("r1", user="ada")).state)

    inner = scripted_runner([peek], [[call("peek")], "done"])[0]
    tools = [note, inner.as_tool(name="agent", description="Helps.")]
    script = [[call("note"), call("agent", input="go")], "done"]
    await scripted_runner(tools, script, journal=journal, stream=False)[0].run(
        "hi", user="ada", run_id="r1"
    )
    assert seen == [{"noted": True}]


async def test_a_late_write_that_outlasts_the_runs_timeout_leaves_the_answer(journal):
    tools, ran = world(pause=False, timeout=1000)
    runner, _ = scripted_runner(tools, [[call("pay", n=1, seconds=101)], "asked"], journal=journal)
    asked = await runner.run("hi", user="ada", run_id="r1")
    await runner.resume("r1", approve_all(asked), user="ada", limits=at.Limits(run_timeout=100))
    result = await runner.resume("r1", {}, user="ada", limits=at.Limits())
    assert (result.status, result.text, ran) == ("completed", "asked", [1])


async def test_state_that_is_not_json_at_a_pause_leaves_no_call_without_an_output(journal):
    script = [[call("note", spoil=True), call("pay", n=1)], "done"]
    runner, _ = scripted_runner(world()[0], script, journal=journal, stream=False)
    with pytest.raises(at.RunError) as raised:
        await runner.run("hi", user="ada")
    assert (raised.value.code, statuses(raised.value.result)) == ("state", ["ok", "cancelled"])
