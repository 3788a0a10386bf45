import asyncio
from contextlib import suppress
from contextvars import ContextVar

import anyio
import pytest

import async_tools as at
from async_tools.testing import call
from tests.support import bodies, data, running_tasks, statuses, yes

on_begin = ContextVar("on_begin")  # set by a hook, called by its tool


def world(**options):
    """A read, a batch and a write, and the list of what ran."""
    ran = []

    async def work(n: int = 1, fault: str = "", seconds: float = 0, tags: list[str] = []):  # noqa: B006
        tags.append("seen")
        ran.append(n)
        on_begin.get(lambda: None)()
        await anyio.sleep(seconds)
        if fault:
            raise {"no": at.ToolError, "crash": ValueError, "abort": at.Abort}[fault]("on purpose")
        return [n, *tags[1:]] if len(tags) > 1 else n

    async def batch(n: list[int]):
        ran.append(n)
        return [at.ToolError("odd") if each == 9 else each for each in n]

    kinds = at.read_tool(work, name="read"), at.write_tool(work, name="write", **options)
    return [*kinds, at.batch_tool(batch)], ran


async def through(hooks, tools, calls, **options):
    return await at.Executor(tools, around_call=hooks).execute(calls, approve=yes, **options)


async def test_hooks_nest_outermost_first_on_every_wire(stage):
    def wrap(label):
        async def hook(ctx, call, proceed):
            assert (ctx.call.name, ctx.run_id) == (call.name, "r1")
            call.arguments["n"] = 0
            return f"{label}({call.kind} {await proceed()})"

        return hook

    calls = [call("read", n=1), call("batch", n=2), call("write", n=3)]
    runner = stage.runner(world()[0], [calls, "done"], around_call=[wrap("a"), wrap("b")])
    result = await runner.run("hi", approve=yes, run_id="r1")
    assert data(result) == [f"a({c.kind} b({c.kind} {n}))" for n, c in enumerate(result.calls, 1)]
    assert [each.arguments["n"] for each in result.calls] == [1, 2, 3]


async def test_a_refused_call_reaches_no_hook():
    tools, _ = world(authorize=lambda ctx, arguments: arguments["n"] == 1)
    executor = at.Executor(tools, around_call=lambda *_: pytest.fail("reached"))
    calls = [call("write", n=1), call("write", n=2), call("read", n="?")]
    answered = await executor.execute(calls, approve=lambda *_: False)
    assert statuses(answered) == ["denied", "forbidden", "invalid_arguments"]


async def skips(ctx, call, proceed):
    return "cached"


async def repeats(ctx, call, proceed):
    return [await proceed(), await proceed()]


async def swallows(ctx, call, proceed):
    with suppress(Exception):
        return await proceed()
    return "fine"


def raising(error, *, first=False):
    async def hook(ctx, call, proceed):
        if not first:
            with suppress(Exception):
                await proceed()
        raise error

    return hook


@pytest.mark.parametrize(
    ("hook", "fault", "status", "value", "runs"),
    [
        (skips, "", "ok", "cached", 0),
        (repeats, "", "ok", [1, 1], 2),
        (repeats, "no", "tool_error", None, 1),
        (swallows, "crash", "ok", "fine", 1),
        (raising(at.ToolError("no")), "", "tool_error", None, 1),
        (raising(KeyError()), "", "internal_error", None, 1),
        (raising(asyncio.CancelledError()), "", "internal_error", None, 1),
    ],
)
async def test_for_a_read_the_hook_speaks_as_the_tool(hook, fault, status, value, runs):
    tools, ran = world()
    answered = await through(hook, tools, [call("read", fault=fault, tags=[])])
    assert (statuses(answered), data(answered), len(ran)) == ([status], [value], runs)


async def gives_up(ctx, call, proceed):
    with anyio.CancelScope() as scope:
        on_begin.set(scope.cancel)
        return await proceed()
    return "too slow"


async def races(ctx, call, proceed):
    async with anyio.create_task_group() as group:
        group.start_soon(proceed)
        group.start_soon(proceed)


@pytest.mark.parametrize(
    ("hook", "fault", "status", "value", "runs"),
    [
        (skips, "", "skipped", None, 0),
        (raising(at.ToolError("no"), first=True), "", "skipped", None, 0),
        (raising(KeyError(), first=True), "", "skipped", None, 0),
        (repeats, "", "ok", None, 1),
        (races, "", "ok", None, 1),
        (gives_up, "", "ok", "too slow", 1),
        (gives_up, "crash", "outcome_unknown", None, 1),
        (swallows, "no", "tool_error", None, 1),
        (swallows, "crash", "outcome_unknown", None, 1),
        (raising(at.ToolError("no")), "", "ok", None, 1),
        (raising(at.ToolError("no")), "crash", "outcome_unknown", None, 1),
        (raising(KeyError()), "no", "tool_error", None, 1),
        (raising(asyncio.CancelledError()), "", "ok", None, 1),
    ],
)
async def test_a_writes_status_is_its_tools(hook, fault, status, value, runs):
    (tools, ran), before = world(), running_tasks()
    answered = await through(hook, tools, [call("write", fault=fault, seconds=0.02, tags=[])])
    assert (statuses(answered), data(answered), len(ran)) == ([status], [value], runs)
    assert running_tasks() <= before


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_native_cancellation_in_a_hook_does_not_cut_a_write_short(anyio_backend):
    async def impatient(ctx, call, proceed):
        async with asyncio.timeout(None) as timeout:
            on_begin.set(lambda: timeout.reschedule(0))
            return await proceed()

    answered = await through(impatient, world()[0], [call("write", fault="no", seconds=0.02)])
    assert statuses(answered) == ["tool_error"]


async def test_a_write_cannot_proceed_after_its_hook_has_ended():
    kept, (tools, ran) = [], world()
    answered = await through(
        lambda ctx, call, proceed: kept.append(proceed), tools, [call("write")]
    )
    with pytest.raises(RuntimeError, match="only once"):
        await kept[0]()
    assert (statuses(answered), ran) == (["skipped"], [])


@pytest.mark.parametrize(("first", "status"), [(True, "skipped"), (False, "ok")])
async def test_a_hook_can_abort_the_run_and_the_write_keeps_its_status(first, status):
    with pytest.raises(at.RunError, match="closed") as raised:
        await through(raising(at.Abort("closed"), first=first), world()[0], [call("write")] * 2)
    assert statuses(raised.value.result) == [status, "cancelled"]


@pytest.mark.parametrize(
    ("proceeds", "expected"),
    [(False, ["timeout", "timeout", "skipped"]), (True, ["timeout", "timeout", "ok"])],
)
def test_a_hook_that_hangs_is_inside_the_calls_timeout(on_virtual_clock, proceeds, expected):
    async def hangs(ctx, call, proceed):
        if proceeds:
            await proceed()
        await anyio.sleep_forever()

    async def main():
        calls = [call("read"), call("batch", n=1), call("write")]
        return await through(hangs, world()[0], calls), anyio.current_time()

    answered, now = on_virtual_clock(main)
    assert (statuses(answered), now, data(answered)[2]) == (expected, 60, None)


def test_a_cancelled_run_still_gets_a_begun_writes_redacted_data(on_virtual_clock):
    async def redact(ctx, call, proceed):
        await proceed()
        await anyio.sleep(1)
        return "redacted"

    calls, limits = [call("write", seconds=9)], at.Limits(run_timeout=5)
    answered = on_virtual_clock(lambda: through(redact, world()[0], calls, limits=limits))
    assert data(answered) == ["redacted"]


def test_a_batch_goes_when_each_hook_has_proceeded_ended_or_is_waiting(on_virtual_clock):
    async def hook(ctx, call, proceed):
        n = call.arguments["n"]
        if n == 2:
            return "cached"
        if n in (3, 4):
            await anyio.sleep(5)
        return await proceed()

    tools, ran = world()
    calls = [call("batch", n=n) for n in (1, 2, 3, 4, 5, 9)]
    answered = on_virtual_clock(lambda: through(hook, tools, calls))
    assert [sorted(batch) for batch in ran] == [[1, 5, 9], [3, 4]]
    assert data(answered) == [1, "cached", 3, 4, 5, None]
    assert bodies(answered)[-1]["error"] == "odd"


async def test_sync_tools_go_through_hooks_too():
    tools = [at.read_tool(lambda: 1, name="read"), at.write_tool(lambda: 2, name="write")]

    async def double(ctx, call, proceed):
        return 2 * await proceed()

    assert data(await through(double, tools, [call("read"), call("write")])) == [2, 4]


def test_a_hook_of_the_wrong_shape_is_named():
    with pytest.raises(
        TypeError, match=r"around_call must be a function of \(ctx, call, proceed\)"
    ):
        at.Executor([], around_call=[lambda call, proceed: None])


def test_a_write_whose_hook_has_used_up_the_time_does_not_begin(on_virtual_clock):
    async def dawdles(ctx, call, proceed):
        with anyio.CancelScope(shield=True):
            await anyio.sleep(31)
            with anyio.move_on_after(1):
                return await proceed()

    tools, ran = world()
    answered = on_virtual_clock(lambda: through(dawdles, tools, [call("write")]))
    assert (statuses(answered), ran) == (["skipped"], [])


def test_a_write_that_its_hook_gave_up_on_outlasts_the_runs_timeout(on_virtual_clock):
    calls, limits = [call("write", seconds=9)], at.Limits(run_timeout=5)
    answered = on_virtual_clock(lambda: through(gives_up, world()[0], calls, limits=limits))
    assert statuses(answered) == ["ok"]
