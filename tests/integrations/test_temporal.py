"""Remote tools against a real server, with the worker in this process."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import date, timedelta
from types import SimpleNamespace
from typing import Annotated

import anyio
import pytest
from anyio.abc import SocketAttribute
from pydantic import AfterValidator, Field
from temporalio.client import ActivityFailureError, Client

import async_tools as at
from async_tools.temporal import remote, worker
from async_tools.testing import call

from ..clock import seconds_skipped, skip_ahead, skipping, stopped_clock
from ..ports import unused_port
from ..support import bodies, data, execute, statuses, yes

SECRET = "s3cret-text"


@pytest.fixture
def away(client, queue):
    return lambda *tools, **options: [remote(t, client, task_queue=queue, **options) for t in tools]


@pytest.fixture
def working(client, queue):
    return lambda *tools, **options: worker(client, tools, task_queue=queue, **options)


@pytest.fixture
def deadlines_feel_skips(monkeypatch):
    """A call's deadline travels as Unix time, which `tests.clock` does not move."""
    clock = SimpleNamespace(time=lambda: time.time() + seconds_skipped())
    for module in ("_remote", "_worker"):
        monkeypatch.setattr(f"async_tools.temporal.{module}.time", clock)


async def activities(client, queue, count):
    """What the server has on record; its list lags a little."""
    with anyio.fail_after(20):
        while (
            len(found := [a async for a in client.list_activities(f"TaskQueue='{queue}'")]) < count
        ):
            await anyio.sleep(0.1)
    return [client.get_activity_handle(each.activity_id) for each in found]


@at.read_tool
async def describe(day: date, note: Annotated[str, AfterValidator(lambda s: s + "!")] = "") -> dict:
    return {"next": day + timedelta(days=1), "note": note, "nan": math.nan}


@at.read_tool
def picture() -> at.Content:
    return at.Content([{"type": "input_text", "text": "line\nbreak"}])


@at.read_tool
async def refuse() -> None:
    raise at.ToolError("没有\r\nsuch order")


@at.read_tool
async def crash() -> None:
    raise ValueError(SECRET)


@at.batch_tool
async def fill(size: list[int]) -> list[object]:
    return ["x" * each if each else at.ToolError("empty") for each in size]


@at.write_tool(approval=False)
async def save(size: int, padding: str = "") -> str:
    return "x" * size


async def test_outputs_are_the_same_as_they_are_locally(away, working):
    tools = [describe, picture, refuse, crash, fill, save]
    calls = [
        call("describe", day="2030-01-31", note='"中"\n\u2028'),
        call("describe", day="never"),
        *map(call, ("picture", "refuse", "crash")),
        *(call("fill", size=size) for size in (2, 0, 300_000)),
        *(call("save", size=size) for size in (1, 300_000)),
    ]
    local = await execute(tools, calls)
    async with working(*tools):
        assert (await execute(away(*tools), calls)).outputs == local.outputs
    assert len(set(statuses(local))) == 5
    assert at.Executor(away(*tools)).schemas == at.Executor(tools).schemas


async def test_the_executor_decides_and_the_worker_has_its_own_deps(away, working):
    seen = []

    @at.write_tool(authorize=lambda ctx, arguments: ctx.deps == "executor's" and arguments["n"] > 0)
    async def pay(ctx: at.Context[str], n: int) -> None:
        seen.append((n, ctx.deps, ctx.user, len(ctx.idempotency_key)))

    @at.read_tool
    async def count() -> int:
        return len(seen)

    calls = [call("count"), *(call("pay", n=n) for n in range(4)), call("count")]
    async with working(pay, deps="worker's"):
        answered = await execute(
            [count, *away(pay)],
            calls,
            deps="executor's",
            user="ada",
            approve=lambda ctx, call: call.arguments["n"] != 2,
        )
    assert statuses(answered) == ["ok", "forbidden", "ok", "denied", "ok", "ok"]
    assert seen == [(1, "worker's", "ada", 32), (3, "worker's", "ada", 32)]
    assert data(answered)[::5] == [0, 2]


async def test_local_and_remote_reads_overlap(away, working):
    barrier = asyncio.Barrier(3)

    async def meet() -> int:
        return await barrier.wait()

    here, there = at.read_tool(meet, name="here"), at.read_tool(meet, name="there")
    async with working(there):
        answered = await execute([here, *away(there)], list(map(call, ("there", "here", "there"))))
    assert sorted(data(answered)) == [0, 1, 2]


async def test_a_batch_is_one_activity_and_the_worker_checks_each_call_again(away, working):
    batches = []

    @at.batch_tool(name="fill")
    async def stricter(size: list[Annotated[int, Field(lt=50)]]) -> list[int]:
        batches.append(size)
        return size

    async with working(stricter):
        answered = await execute(away(fill), [call("fill", size=size) for size in (1, 99, 3)])
    assert batches == [[1, 3]]
    assert statuses(answered) == ["ok", "invalid_arguments", "ok"]
    assert data(answered) == [1, None, 3]


async def test_a_traceback_stays_in_the_workers_log(away, working, client, queue, caplog):
    tries = []

    @at.write_tool(approval=False, idempotent=True)
    async def break_down() -> None:
        tries.append(1)
        raise ValueError(SECRET)

    async with working(crash, break_down):
        answered = await execute(away(crash, break_down), [call("crash"), call("break_down")])
    assert (statuses(answered), tries) == (["internal_error", "outcome_unknown"], [1])
    assert SECRET not in str(answered)
    for handle in await activities(client, queue, 2):
        assert SECRET not in str([await handle.result(), await handle.describe()])
        [logged] = [r for r in caplog.records if getattr(r, "run_id", None) == handle.id]
        assert str(logged.exc_info[1]) == SECRET
        assert f"activity {handle.id} failed" in caplog.text


async def test_abort_travels(away, working):
    @at.write_tool(approval=False)
    async def stop() -> None:
        raise at.Abort("the account is closed")

    async with working(stop):
        with pytest.raises(at.RunError, match="aborted the run: the account is closed") as raised:
            await execute(away(stop), [call("stop")])
    assert statuses(raised.value.result) == ["outcome_unknown"]


async def test_outputs_over_the_payload_limit(away, working):
    limits = at.Limits(max_output_bytes=8 << 20)
    sizes = [10, 3_000_000, 900_000, 1_000_000, 800_000]
    calls = [*(call("fill", size=size) for size in sizes), call("save", size=3_000_000)]
    async with working(fill, save):
        answered = await execute(away(fill, save), calls, limits)
        fits = await execute(away(fill), [call("fill", size=1_999_970)], limits)
    assert statuses(answered) == ["ok", "output_too_large", "ok", "output_too_large", "ok", "ok"]
    assert [len(each) for each in data(answered)[:5:2]] == sizes[::2]
    _, alone, _, together, _, written = bodies(answered)
    assert "the limit is 2000000" in alone["error"]
    assert "Make this call again" in together["error"]
    assert written["data"] is None and "The write succeeded" in written["note"]
    assert statuses(fits) == ["ok"]


async def test_arguments_over_the_payload_limit(away, working):
    @at.batch_tool
    async def measure(text: list[str]) -> list[int]:
        return [len(each) for each in text]

    calls = [call("measure", text="x" * size) for size in (900_000, 1_000_000, 800_000)]
    calls.append(call("save", size=1, padding="x" * 3_000_000))
    async with working(measure, save):
        answered = await execute(away(measure, save), calls, at.Limits(max_argument_bytes=4 << 20))
    assert statuses(answered) == ["ok", "invalid_arguments", "ok", "invalid_arguments"]
    assert data(answered)[::2] == [900_000, 800_000]
    assert "at most 2000000 bytes" in bodies(answered)[3]["error"]


async def test_a_worker_that_lacks_the_tool_or_has_another_kind_runs_nothing(away, working):
    ran = []

    async def write() -> None:
        ran.append(1)

    ours = at.write_tool(write, idempotent=True)
    async with working(at.write_tool(write, name="crash"), at.write_tool(write)):
        calls = list(map(call, ("refuse", "crash", "write")))
        answered = await execute(away(refuse, crash, ours), calls, approve=yes)
    assert (statuses(answered), ran) == (["unavailable", "unavailable", "outcome_unknown"], [])
    missing, other_kind, not_idempotent = (body["error"] for body in bodies(answered))
    assert "has no tool 'refuse'" in missing
    assert "kind 'write', not 'read'" in other_kind
    assert "kind 'write', not 'idempotent write'" in not_idempotent


class Hang:
    def __init__(self):
        self.started, self.stopped = anyio.Event(), anyio.Event()

    async def hang(self) -> None:
        self.started.set()
        try:
            await anyio.sleep_forever()
        finally:
            self.stopped.set()


async def test_cancellation_reaches_the_worker(away, working):
    hang = Hang()
    tool = at.read_tool(hang.hang, timeout=math.inf)
    async with working(tool, graceful_shutdown_timeout=timedelta()):
        running = asyncio.create_task(execute(away(tool), [call("hang")]))
        await hang.started.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        with anyio.fail_after(20):
            await hang.stopped.wait()


@pytest.mark.parametrize(
    ("declare", "status"), [(at.read_tool, "timeout"), (at.write_tool, "outcome_unknown")]
)
async def test_a_timeout_reaches_the_worker(away, working, declare, status, deadlines_feel_skips):
    hang = Hang()
    tool = declare(hang.hang, timeout=100.5)
    async with working(tool):
        async with skipping(101, once=hang.started.is_set):
            answered = await execute(
                away(tool, heartbeat_timeout=1000), [call("hang")], approve=yes
            )
        with anyio.fail_after(20):
            await hang.stopped.wait()
    assert statuses(answered) == [status]
    assert "within its limit of 100.5 s" in bodies(answered)[0]["error"]


async def next_heartbeat(handle):
    """Waits until the server has heard from the worker once more."""
    last = (await handle.describe()).last_heartbeat_time
    with anyio.fail_after(20):
        while (await handle.describe()).last_heartbeat_time == last:
            await anyio.sleep(0.1)


@pytest.mark.slow
async def test_a_started_write_outlasts_its_run_and_its_workers_shutdown(
    away, working, client, queue
):
    started, go, events = anyio.Event(), anyio.Event(), []

    @at.write_tool(approval=False)
    async def slow() -> None:
        started.set()
        await go.wait()

    async with working(slow) as leaving:
        tools = away(slow, heartbeat_timeout=30)
        running = asyncio.create_task(execute(tools, [call("slow")], on_event=events.append))
        await started.wait()
        running.cancel()
        shutdown = asyncio.create_task(leaving.shutdown())
        [handle] = await activities(client, queue, 1)
        for _ in range(2):  # a worker that fell silent would be given up on
            await next_heartbeat(handle)
        ended = running.done() or shutdown.done()
        go.set()
        await asyncio.wait([running, shutdown])
    assert not ended and running.cancelled()
    assert events[-1].status == "ok"


@pytest.mark.slow
async def test_with_no_worker_calls_say_so_and_a_write_never_starts_later(
    away, working, client, queue, deadlines_feel_skips
):
    ran = []

    async def write(n: int) -> None:
        ran.append(n)

    once = at.write_tool(write, name="once", key="n", approval=False)
    again = at.write_tool(write, name="again", key="n", approval=False, idempotent=True)
    calls = [call("once", n=1), call("again", n=2)]
    with stopped_clock():  # so that the server gives up before the executor does
        answered = await execute(away(once, again), calls, at.Limits(timeout=2))
    assert statuses(answered) == ["unavailable", "outcome_unknown"]
    assert all("No worker" in body["error"] for body in bodies(answered))
    # Now the executor gives up first, and the server still has the call for a worker.
    hurried = asyncio.create_task(execute(away(once), [call("once", n=3)], at.Limits(timeout=100)))
    await activities(client, queue, 3)
    skip_ahead(101)
    assert statuses(await hurried) == ["outcome_unknown"]
    async with working(once, again, max_concurrent_activities=1):
        assert statuses(await execute(away(once), [call("once", n=4)])) == ["ok"]
        for handle in await activities(client, queue, 4):
            with suppress(ActivityFailureError):
                await handle.result()
    assert ran == [4]


async def test_a_worker_refuses_a_call_that_reaches_it_after_its_deadline(
    away, working, client, queue, monkeypatch
):
    with monkeypatch.context() as patch:  # as if the call had been a minute on its way
        earlier = SimpleNamespace(time=lambda: time.time() - 60)
        patch.setattr("async_tools.temporal._remote.time", earlier)
        running = asyncio.create_task(execute(away(save), [call("save", size=1)]))
        await activities(client, queue, 1)
    async with working(save):
        [body] = bodies(await running)
    assert body["code"] == "unavailable" and "time was up" in body["error"]


async def test_with_no_server_calls_end_and_hide_its_address():
    client = await Client.connect(f"127.0.0.1:{unused_port()}", lazy=True)
    tools = [remote(tool, client, task_queue="q") for tool in (refuse, save)]
    answered = await execute(tools, [call("refuse"), call("save", size=1)])
    assert statuses(answered) == ["unavailable", "outcome_unknown"]
    assert all("cannot be reached" in body["error"] for body in bodies(answered))
    assert "127.0.0.1" not in str(answered.outputs)


async def test_calls_time_out_when_the_server_goes_away(address, queue):
    host, port = address.rsplit(":", 1)

    async def pump(source, sink):
        with suppress(anyio.BrokenResourceError):
            async for chunk in source:
                await sink.send(chunk)

    async def relay(near):
        far = await anyio.connect_tcp(host, int(port))
        async with near, far, anyio.create_task_group() as pumps:
            pumps.start_soon(pump, near, far)
            pumps.start_soon(pump, far, near)

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, relay)
        client = await Client.connect(f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}")
        group.cancel_scope.cancel()
    tools = [remote(tool, client, task_queue=queue) for tool in (refuse, save)]
    answered = await execute(tools, [call("refuse"), call("save", size=1)], at.Limits(timeout=0.5))
    assert statuses(answered) == ["timeout", "outcome_unknown"]


async def test_mistakes_are_named():
    client = await Client.connect(f"127.0.0.1:{unused_port()}", lazy=True)
    with pytest.raises(TypeError, match="'print' is not a tool"):
        remote(print, client, task_queue="q")
    with pytest.raises(TypeError, match="must be a temporalio Client, not str"):
        remote(save, "host:7233", task_queue="q")
    with pytest.raises(ValueError, match="task_queue must be a name"):
        remote(save, client, task_queue="")
    with pytest.raises(ValueError, match="heartbeat_timeout must be a number above 0"):
        remote(save, client, task_queue="q", heartbeat_timeout=0)
    with pytest.raises(ValueError, match="max_payload_bytes must be at least"):
        remote(save, client, task_queue="q", max_payload_bytes=10)
    with pytest.raises(ValueError, match="two tools are named 'save'"):
        worker(client, [save, save], task_queue="q")
