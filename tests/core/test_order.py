"""Order and overlap, shown on a virtual clock or with events."""

import threading
from contextvars import ContextVar
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator

import async_tools as at
from async_tools.testing import call
from tests.clock import skipping, skips_on_both_backends
from tests.support import data, execute, scripted_runner, statuses, yes


def timed_tools(starts):
    """Each takes a second, and notes when it began."""

    async def work(id: Annotated[str, AfterValidator(str.upper)], other: str = ""):
        starts.append((id, anyio.current_time()))
        await anyio.sleep(1)
        if other == "fail":
            raise at.ToolError("no")

    return [
        at.read_tool(work, name="read"),
        at.write_tool(work, name="write"),
        at.write_tool(work, name="keyed", key="id"),
        at.write_tool(work, name="keyed_too", key="id"),
        at.write_tool(work, name="other_key", key="other"),
    ]


@pytest.mark.parametrize(
    ("calls", "seconds"),
    [
        ("read:a read:b read:c", [0, 0, 0]),
        ("read:a read:b write:c read:d read:e", [0, 0, 1, 2, 2]),
        ("write:a write:b", [0, 1]),
        ("keyed:a keyed_too:b keyed:c", [0, 0, 0]),
        ("keyed:a keyed:b keyed_too:A keyed:c", [0, 0, 1, 1]),
        ("keyed:a other_key:b", [0, 1]),
        ("keyed:a write:b keyed:c", [0, 1, 2]),
        ("keyed:a read:x keyed:b", [0, 1, 2]),
    ],
)
def test_the_plan(on_virtual_clock, calls, seconds):
    starts = []
    items = [call(name, id=id) for name, id in (each.split(":") for each in calls.split())]
    answered = on_virtual_clock(lambda: execute(timed_tools(starts), items, approve=yes))
    assert set(statuses(answered)) == {"ok"}
    expected = [
        (c.arguments["id"].upper(), s) for c, s in zip(answered.calls, seconds, strict=True)
    ]
    assert sorted(starts) == sorted(expected)


@pytest.mark.parametrize("first", [{"other": "fail"}, {"other": 5}], ids=["failed", "invalid"])
def test_a_write_is_skipped_after_one_with_its_key_that_did_not_succeed(on_virtual_clock, first):
    asked = []
    items = [call("keyed", id="a", **first), call("keyed_too", id="A"), call("keyed", id="b")]
    items.append(call("keyed", id="a"))

    def approve(ctx, call):
        asked.append(call.index)
        return True

    answered = on_virtual_clock(lambda: execute(timed_tools([]), items, approve=approve))
    assert statuses(answered)[1:] == ["skipped", "ok", "skipped"]
    assert not {1, 3} & set(asked)


def test_a_response_never_has_more_than_its_limit_in_flight(on_virtual_clock):
    """openai/openai-agents-python#2599. The wait for a slot is not part of the timeout."""
    starts, limits = [], at.Limits(max_concurrency=3, timeout=1.5)
    items = [call("read", id="a")] * 20
    answered = on_virtual_clock(lambda: execute(timed_tools(starts), items, limits))
    assert statuses(answered) == ["ok"] * 20
    assert [second for _, second in starts] == [n // 3 for n in range(20)]


def test_a_tools_limit_spans_runs_and_holds_up_no_other_tool(on_virtual_clock):
    starts = []
    free = timed_tools(starts)[0]
    scarce = at.read_tool(free, name="scarce", max_concurrency=1)
    executor = at.Executor([free, scarce], limits=at.Limits(max_concurrency=2))
    items = [call("scarce", id="s"), call("scarce", id="s"), call("read", id="r")]

    async def two_runs():
        async with anyio.create_task_group() as group:
            group.start_soon(executor.execute, items)
            group.start_soon(executor.execute, items)

    on_virtual_clock(two_runs)
    assert sorted(starts) == [("R", 0), ("R", 0), ("S", 0), ("S", 1), ("S", 2), ("S", 3)]


def test_one_executor_serves_one_event_loop_after_another():
    @at.read_tool(max_concurrency=1)
    async def scarce():
        await anyio.sleep(0)

    executor = at.Executor([scarce])
    for backend in ("asyncio", "trio", "asyncio"):
        answered = anyio.run(executor.execute, [call("scarce")] * 3, backend=backend)
        assert statuses(answered) == ["ok"] * 3


async def test_sync_tools_run_together_and_leave_the_loop_free():
    """openai/openai-agents-python#2387: both threads and the loop have to meet."""
    meeting, ticked = threading.Barrier(2, timeout=20), threading.Event()

    @at.read_tool
    def blocking():
        meeting.wait()
        return ticked.wait(20)

    @at.read_tool
    async def ticker():
        await anyio.sleep(0.01)
        ticked.set()

    calls = [call("blocking"), call("blocking"), call("ticker")]
    assert data(await execute([blocking, ticker], calls)) == [True, True, None]


@skips_on_both_backends
async def test_a_timed_out_thread_keeps_its_slot():
    let_go, entered = threading.Event(), []

    @at.read_tool(max_concurrency=1, timeout=100)
    def stuck(n: int):
        entered.append(n)
        let_go.wait(20)

    executor = at.Executor([stuck])
    async with skipping(100, once=lambda: entered):
        assert statuses(await executor.execute([call("stuck", n=1)])) == ["timeout"]
    async with anyio.create_task_group() as group:
        second = group.start_soon(executor.execute, [call("stuck", n=2)])
        await anyio.sleep(0.05)
        assert entered == [1]
        let_go.set()
    assert statuses(second.return_value) == ["ok"]


def batch_of(batches, seconds=0, **options):
    @at.batch_tool(**options)
    async def stock(ctx: at.Context, sku: list[str]):
        batches.append("".join(sku))
        await anyio.sleep(seconds)
        return [at.ToolError("unknown") if each == "x" else each.upper() for each in sku]

    return stock


async def test_calls_become_one_batch_and_are_checked_one_by_one():
    batches = []
    stock = batch_of(batches, authorize=lambda ctx, arguments: arguments["sku"] != "f")
    answered = await execute([stock], [call("stock", sku=sku) for sku in ("a", "x", 5, "f", "a")])
    assert batches == ["axa"]
    assert statuses(answered) == ["ok", "tool_error", "invalid_arguments", "forbidden", "ok"]
    assert at.Executor([stock]).schemas[0]["parameters"]["properties"] == {
        "sku": {"type": "string"}
    }


async def test_a_batch_is_split_by_its_size_and_by_a_write():
    batches = []
    write = at.write_tool(lambda: batches.append("write"), name="write", approval=False)
    calls = [call("write") if sku == "|" else call("stock", sku=sku) for sku in "abc|de"]
    await execute([batch_of(batches, max_batch=2), write], calls)
    assert (sorted(batches[:2]), batches[2:]) == (["ab", "c"], ["write", "de"])


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda sku: sku[:1], "internal_error"),
        (lambda sku: "ab", "internal_error"),
        (lambda sku: 1 / 0, "internal_error"),
        (lambda sku: at.ToolError("closed"), "tool_error"),
    ],
)
async def test_a_batch_that_fails_fails_all_its_calls(body, status):
    @at.batch_tool
    async def stock(sku: list[str]):
        return body(sku)

    assert statuses(await execute([stock], [call("stock", sku="a")] * 2)) == [status] * 2


@pytest.mark.parametrize(("seconds", "expected"), [(2.5, ["a", "bc", "de"]), (99, ["a", "bcde"])])
def test_streamed_calls_gather_behind_the_batch_in_flight(on_virtual_clock, seconds, expected):
    batches = []
    script = [[call("stock", sku=sku) for sku in "abcde"], "done"]
    stock = batch_of(batches, seconds, timeout=100)
    runner, _ = scripted_runner([stock], script, pace={"per_call": 1})
    assert data(on_virtual_clock(lambda: runner.run("hi"))) == list("ABCDE")
    assert batches == expected


@pytest.mark.parametrize("done_last", [False, True])
def test_reads_start_in_mid_stream_and_writes_after_it(on_virtual_clock, done_last):
    starts = []
    calls = [
        call("read", id="a"),
        call("read", id="b"),
        call("write", id="c"),
        call("read", id="d"),
    ]
    pace = {"per_call": 10, "done_last": done_last}
    runner, _ = scripted_runner(timed_tools(starts), [calls, "done"], pace=pace)
    on_virtual_clock(lambda: runner.run("hi", approve=yes))
    assert starts == [("A", 10), ("B", 20), ("C", 40), ("D", 41)]


async def test_no_call_sees_anothers_context_variables():
    tenant = ContextVar("tenant", default="none")

    @at.read_tool
    async def switch(to: str):
        seen = tenant.get()
        tenant.set(to)
        return seen

    answered = await execute([switch], [call("switch", to=to) for to in "abc"])
    assert (data(answered), tenant.get()) == (["none"] * 3, "none")
