"""Failures, timeouts and cancellation."""

import asyncio
import gc
import time

import anyio
import pytest

import async_tools as at
from async_tools.events import RunEnded
from async_tools.testing import call
from tests.support import bodies, execute, running_tasks, scripted_runner, statuses, yes

asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@at.read_tool
async def nap(seconds: float):
    await anyio.sleep(seconds)


@at.read_tool
async def abort():
    raise at.Abort("the shop is gone")


@pytest.mark.parametrize("error", [ValueError(), asyncio.CancelledError()], ids=repr)
async def test_one_failure_leaves_its_siblings_alone(error):
    """openai/openai-agents-python#2584, pydantic/pydantic-ai#4423"""

    @at.read_tool
    async def fail():
        raise error

    before = running_tasks()
    calls = [call("nap", seconds=0.01), call("fail"), call("nap", seconds=0.01)]
    runner, _ = scripted_runner([nap, fail], [calls, "done"])
    result = await runner.run("hi")
    assert (result.status, statuses(result)) == ("completed", ["ok", "internal_error", "ok"])
    assert running_tasks() <= before


@pytest.mark.parametrize("is_async", [True, False])
async def test_abort_surfaces_only_after_its_siblings_have_ended(is_async, caplog):
    """openai/openai-agents-python#4142, pydantic/pydantic-ai#4423"""
    log = []

    async def later():
        log.append("began")
        try:
            await anyio.sleep(60)
            log.append("row")
        finally:
            log.append("ended")

    def in_thread():
        log.append("began")
        time.sleep(0.2)
        log.append("ended")

    @at.read_tool
    async def give_up():
        while not log:
            await anyio.sleep(0.001)
        raise at.Abort("the shop is gone")

    before = running_tasks()
    sibling = at.read_tool(later if is_async else in_thread, name="sibling")
    with pytest.raises(at.RunError, match="the shop is gone") as raised:
        await execute([sibling, give_up], [call("sibling"), call("give_up")])
    assert log == ["began", "ended"]
    assert (raised.value.code, type(raised.value.__cause__)) == ("aborted", at.Abort)
    assert running_tasks() <= before
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_finished_write_is_in_the_errors_result():
    write = at.write_tool(lambda: "saved", name="write")
    runner, model = scripted_runner([write, abort], [[call("write"), call("abort"), call("write")]])
    with pytest.raises(at.RunError) as raised:
        await runner.run("hi", approve=yes)
    result = raised.value.result
    assert (result.status, statuses(result)) == ("failed", ["ok", "cancelled", "cancelled"])
    assert len(result.items) == 7
    assert len(model.requests) == 1


def test_timeouts_state_their_limit(on_virtual_clock):
    tools = [nap, at.read_tool(nap, name="patient", timeout=99), at.write_tool(nap, name="write")]
    calls = [call(name, seconds=31) for name in ("nap", "patient", "write")]
    answered = on_virtual_clock(lambda: execute(tools, calls, approve=yes))
    assert statuses(answered) == ["timeout", "ok", "outcome_unknown"]
    assert "30 s" in bodies(answered)[0]["error"]


@pytest.mark.parametrize(
    ("seconds", "status", "end"), [(20, "ok", 20), (99, "outcome_unknown", 30)]
)
def test_at_the_runs_timeout_a_started_write_goes_on(on_virtual_clock, seconds, status, end):
    calls = [call("write", seconds=seconds), call("nap", seconds=1), call("write", seconds=1)]
    tools = [nap, at.write_tool(nap, name="write")]
    runner, _ = scripted_runner(tools, [calls], limits=at.Limits(run_timeout=5))

    async def main():
        return await runner.run("hi", approve=yes), anyio.current_time()

    result, now = on_virtual_clock(main)
    assert (result.status, now) == ("timeout", end)
    assert statuses(result) == [status, "cancelled", "cancelled"]


def test_the_runs_timeout_covers_a_silent_model(on_virtual_clock):
    runner, _ = scripted_runner([], ["late"], pace={"first_token": 9999})
    result = on_virtual_clock(lambda: runner.run("hi"))
    assert (result.status, result.items) == ("timeout", [{"role": "user", "content": "hi"}])


async def test_an_interrupted_run_can_be_continued_from_its_last_event():
    """synthetic-lab/octofriend#233"""
    results = []

    @at.read_tool
    async def hang():
        scope.cancel()
        await anyio.sleep_forever()

    runner, _ = scripted_runner([hang], lambda turn: script[turn.question])
    script = {"hi": [call("hang")], "go on": "fine"}

    def listen(event):
        if isinstance(event, RunEnded):
            results.append(event.result)

    with anyio.CancelScope() as scope:
        await runner.run("hi", on_event=listen)
    [result] = results
    assert (scope.cancelled_caught, result.status) == (True, "cancelled")
    assert "interrupted" in result.items[-1]["output"]
    assert (await runner.run([*result.items, {"role": "user", "content": "go on"}])).text == "fine"


@asyncio_only
async def test_task_cancel_stops_a_read_and_reaches_the_caller(anyio_backend):
    """agronholm/anyio#374"""
    started, stopped = asyncio.Event(), asyncio.Event()

    @at.read_tool
    async def slow():
        started.set()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    runner, model = scripted_runner([slow], [[call("slow")], "done"])
    task = asyncio.create_task(runner.run("hi"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert stopped.is_set()
    assert len(model.requests) == 1


@asyncio_only
async def test_no_amount_of_native_cancelling_cuts_a_write_short(anyio_backend):
    started, finish, events = asyncio.Event(), asyncio.Event(), []

    @at.write_tool(approval=False)
    async def write():
        started.set()
        await finish.wait()

    async def with_timeout():
        async with asyncio.timeout(None) as timeouts["outer"]:
            await runner.run("hi", on_event=events.append)

    timeouts = {}
    runner, _ = scripted_runner([write], [[call("write"), call("write")], "done"])
    task = asyncio.create_task(with_timeout())
    await started.wait()
    timeouts["outer"].reschedule(0)
    for _ in range(3):
        await asyncio.sleep(0.01)
        task.cancel()
    assert not task.done()
    finish.set()
    await asyncio.wait([task])
    assert task.cancelled()
    assert statuses(events[-1].result) == ["ok", "cancelled"]
