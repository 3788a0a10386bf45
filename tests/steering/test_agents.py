from functools import wraps

import anyio
import pytest

import async_tools as at
from async_tools.events import CallEmitted, RunEnded, TextDelta
from async_tools.testing import call, error, usage
from tests.support import bodies, data, execute, of_kind, scripted_runner, statuses, yes


def world():
    ran = []

    @at.read_tool
    async def look(ctx: at.Context, seconds: float = 0):
        ctx.state["inner"] = True
        await anyio.sleep(seconds)
        return [ctx.deps, ctx.user, sorted(ctx.state)]

    @at.write_tool
    async def pay(crash: bool = False):
        ran.append("pay")
        if crash:
            raise ConnectionError

    return look, pay, ran


def agent(tools, script, **options):
    return scripted_runner(tools, script, **options)[0].as_tool(name="agent", description="Helps.")


ASK = call("agent", input="the task")


async def test_a_sub_agent_has_the_callers_identity_and_its_own_state(stage):
    spent, events = usage(input_tokens=10), []
    script = [[call("look"), spent], lambda t: [f"{t.question} {t.outputs[0]['data']}", spent]]
    inner = stage.runner([world()[0]], script).as_tool(name="agent", description="Helps.")
    runner = stage.runner([inner], [[ASK, spent], ["done", spent]])
    result = await runner.run(
        "hi", deps="db", user="ada", state={"outer": 1}, on_event=events.append
    )
    assert data(result) == ["the task ['db', 'ada', ['inner']]"]
    assert (result.calls[0].kind, result.state) == ("read", {"outer": 1})
    assert result.usage["input_tokens"] == 40
    assert "".join(event.text for event in of_kind(events, TextDelta)) == "done"
    assert isinstance(of_kind(events, CallEmitted)[-1].data, RunEnded)


async def test_its_writes_need_approval_and_it_needs_none(stage):
    (_, pay, ran), asked = world(), []

    def approve(ctx, call):
        asked.append(call.name)
        return len(asked) == 1

    script = [[call("pay"), call("pay")], lambda turn: str([o["ok"] for o in turn.outputs])]
    inner = stage.runner([pay], script).as_tool(name="agent", description="Pays.")
    result = await stage.runner([inner], [[ASK], "done"]).run("hi", approve=approve)
    assert (data(result), asked, ran) == (["[True, False]"], ["pay"] * 2, ["pay"])
    assert result.calls[0].kind == "write"


@pytest.mark.parametrize(("first", "status"), [("look", "tool_error"), ("pay", "outcome_unknown")])
async def test_unfinished(first, status):
    look, pay, _ = world()
    inner = agent([look, pay], [[call(first)], error(message="private", status=400)])
    answered = await execute([inner], [ASK], approve=yes)
    assert statuses(answered) == [status]
    assert "did not finish" in bodies(answered)[0]["error"] and "private" not in str(answered)


@pytest.mark.parametrize(("first", "status"), [("look", "cancelled"), ("pay", "outcome_unknown")])
def test_it_can_be_cancelled_at_any_depth(on_virtual_clock, first, status):
    look, pay, _ = world()
    inner = agent([agent([look, pay], [[call(first)], [call("look", seconds=20)]])], [[ASK]])

    async def main():
        answered = await execute([inner], [ASK], at.Limits(run_timeout=5), approve=yes)
        return statuses(answered), anyio.current_time()

    assert on_virtual_clock(main) == ([status], 5)


def test_its_own_clock_bounds_it_and_none_runs_while_the_approver_thinks(on_virtual_clock):
    look, pay, _ = world()

    async def approve(ctx, call):
        await anyio.sleep(9999)
        return True

    def outcome(*rounds):
        inner = agent([look, pay], [*rounds, "done"], limits=at.Limits(run_timeout=50))
        return statuses(on_virtual_clock(lambda: execute([inner], [ASK], approve=approve)))

    nap = [call("look", seconds=20)]
    assert (outcome(nap, [call("pay")], nap), outcome(nap, nap, nap)) == (["ok"], ["tool_error"])


async def test_the_callers_budget_stops_a_sub_agent():
    inner = agent([world()[0]], lambda turn: [call("look"), usage(input_tokens=40)])
    runner, _ = scripted_runner([inner], [[ASK, usage(input_tokens=1)], "done"])
    result = await runner.run("hi", limits=at.Limits(max_tokens=100))
    assert (result.status, result.usage["total_tokens"]) == ("token_limit", 121)


async def test_asking_again_in_other_words_does_not_repeat_a_write_in_doubt():
    _, pay, ran = world()
    inner = agent([pay], [[call("pay", crash=True)], lambda turn: turn.outputs[0]["code"]])
    answered = await execute([inner], [ASK, call("agent", input="try again")], approve=yes)
    assert (data(answered), ran) == (["outcome_unknown", "skipped"], ["pay"])


def test_its_schema():
    [schema] = at.Executor([agent([], [])]).schemas
    assert (schema["description"], schema["parameters"]["required"]) == ("Helps.", ["input"])
    with pytest.raises(ValueError, match="description"):
        scripted_runner([], [])[0].as_tool(name="agent", description="")


def test_a_hook_around_it_can_be_cancelled_after_it_has_ended(on_virtual_clock):
    async def hangs(ctx, call, proceed):
        await proceed()
        await anyio.sleep_forever()

    executor = at.Executor([agent([world()[1]], [[call("pay")], "done"])], around_call=hangs)
    answered = on_virtual_clock(lambda: executor.execute([ASK], approve=yes))
    assert statuses(answered) == ["outcome_unknown"]


async def test_one_that_writes_runs_only_as_the_models_own_call():
    _, pay, ran = world()
    inner = agent([pay], [[call("pay")], "done"])

    @at.read_tool
    async def wrapper(ctx: at.Context):
        return await inner(ctx, "task")

    @wraps(inner)
    async def twice(ctx, input):
        return [await inner(ctx, input), await inner(ctx, input)]

    answered = await execute([wrapper, twice], [call("wrapper"), ASK], approve=yes)
    assert (statuses(answered), ran) == (["internal_error", "outcome_unknown"], ["pay"])
    with pytest.raises(TypeError, match="a tool already"):
        at.write_tool(inner)
