"""Waiting for threads, for `authorize`, and for a tool's own slot."""

import threading

import anyio
import pytest

import async_tools as at
from async_tools._engine import threads
from async_tools.events import RunEnded
from async_tools.testing import call
from tests.clock import skipping, skips_on_both_backends, until
from tests.support import data, execute, scripted_runner, statuses, yes

ROOMY = at.Limits(max_concurrency=200, max_calls=200)
THREADS = 40  # in anyio's pool


@pytest.fixture
async def let_go():
    """Threads wait for it. They have all ended before the next test."""
    event = threading.Event()
    yield event
    event.set()
    await until(lambda: not threads._overdue)


@skips_on_both_backends
async def test_only_a_write_that_began_has_an_unknown_outcome_when_time_runs_out(let_go):
    began = []

    @at.write_tool(key="n", timeout=100)
    def write(n: int):
        began.append(n)
        let_go.wait(20)

    calls = [call("write", n=n) for n in range(100)]
    async with skipping(100, once=lambda: len(began) == THREADS):
        answered = await execute([write], calls, ROOMY, approve=yes)
    assert set(statuses(answered)) <= {"outcome_unknown", "timeout", "unavailable"}
    unknown = [each.index for each in answered.calls if each.status == "outcome_unknown"]
    assert unknown == sorted(began) and len(began) < 100


async def test_a_write_that_waits_for_a_thread_is_simply_cancelled(let_go):
    began, events = [], []

    @at.write_tool(key="n")
    def write(n: int):
        began.append(n)
        let_go.wait(20)

    async def cancel():
        await until(lambda: len(began) == THREADS)
        group.cancel_scope.cancel()
        let_go.set()

    runner, _ = scripted_runner([write], [[call("write", n=n) for n in range(60)]], limits=ROOMY)
    async with anyio.create_task_group() as group:
        group.start_soon(cancel)
        await runner.run("hi", approve=yes, on_event=events.append)
    assert isinstance(events[-1], RunEnded)
    assert sorted(statuses(events[-1].result)) == ["cancelled"] * 20 + ["ok"] * 40


@skips_on_both_backends
@pytest.mark.parametrize("names", [["hang"], [f"hang{n}" for n in range(8)]], ids=len)
async def test_threads_that_hang_are_bounded_and_the_rest_are_told_why(let_go, names):
    began = []

    def hang():
        began.append(1)
        let_go.wait(60)

    tools = [at.read_tool(hang, name=name, timeout=100) for name in names]
    executor = at.Executor([*tools, at.read_tool(lambda: "fine", name="other")])
    for turn in range(1, 16):
        async with skipping(100, once=lambda turn=turn: len(began) == 32 * turn):
            answered = await executor.execute([call(name) for name in names] * (32 // len(names)))
    assert len(began) < 200 and set(statuses(answered)) == {"unavailable"}
    assert "still running past their timeout" in answered.calls[0].output
    if len(names) == 1:
        assert data(await executor.execute([call("other")])) == ["fine"]
    let_go.set()
    await until(lambda: not threads._overdue)
    assert data(await executor.execute([call("other")])) == ["fine"]


@pytest.mark.parametrize(("kind", "seconds"), [("batch", 1), ("read", 1), ("write", 2)])
def test_calls_that_run_together_are_authorised_together(on_virtual_clock, kind, seconds):
    async def authorize(ctx, arguments):
        await anyio.sleep(1)
        return arguments["n"] != 3

    async def one(n: int): ...

    async def batch(n: list[int]):
        return n

    tools = [
        at.batch_tool(batch, authorize=authorize),
        at.read_tool(one, name="read", authorize=authorize),
        at.write_tool(one, name="write", authorize=authorize, key="n"),
    ]

    async def main():
        answered = await execute(tools, [call(kind, n=n) for n in range(27)], approve=yes)
        return statuses(answered), anyio.current_time()

    assert on_virtual_clock(main) == (["ok"] * 3 + ["forbidden"] + ["ok"] * 23, seconds)


@pytest.mark.parametrize("limit", [1, 2])
def test_a_tool_may_call_itself_and_still_keeps_its_limit(on_virtual_clock, limit):
    @at.read_tool(max_concurrency=limit)
    async def tree(depth: int):
        if not depth:
            await anyio.sleep(1)
            return 1
        return sum(data(await executor.execute([call("tree", depth=depth - 1)] * 2)))

    async def main():
        return data(await executor.execute([call("tree", depth=2)] * 2)), anyio.current_time()

    executor = at.Executor([tree])
    assert on_virtual_clock(main) == ([4, 4], 8 / limit)


@pytest.mark.parametrize(
    "item", [{"type": "tool_use", "name": "t", "input": {}}, {"name": "t", "arguments": "{}"}]
)
async def test_a_call_in_a_shape_that_is_not_understood_is_an_error(item):
    with pytest.raises(TypeError, match="expected"):
        await execute([], [item])
