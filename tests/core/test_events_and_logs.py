import asyncio
import logging
import subprocess
import sys

import anyio
import pytest
import structlog

import async_tools as at
from async_tools._types.mask import mask_text
from async_tools.events import TextDelta
from async_tools.testing import call
from tests.support import execute, scripted_runner, statuses


@at.read_tool(strict=False)
async def echo(value=None):
    if value == "crash":
        raise ValueError("the cause")
    return value


@pytest.mark.parametrize("stream", [True, False])
async def test_the_events_of_a_run(stream):
    events = []
    runner, _ = scripted_runner([echo], [[call("echo"), call("nope")], "All done."], stream=stream)
    result = await runner.run("hi", on_event=events.append)
    names = [type(event).__name__ for event in events if not isinstance(event, TextDelta)]
    assert names[0] == "RoundStarted"
    assert sorted(names[1:5]) == ["CallEnded", "CallEnded", "CallStarted", "ResponseEnded"]
    assert names[5:] == ["RoundStarted", "ResponseEnded", "RunEnded"]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "All done."
    ended = {(e.round, e.index): e.status for e in events if isinstance(e, at.events.CallEnded)}
    assert ended == {(1, 0): "ok", (1, 1): "unknown_tool"}
    assert events[-1].result is result


def test_a_slow_listener_gets_one_event_at_a_time_and_holds_the_run_back(on_virtual_clock):
    heard, ran = [], []

    async def listen(event):
        heard.append(anyio.current_time())
        await anyio.sleep(10)

    @at.read_tool
    async def look():
        ran.append(anyio.current_time())

    on_virtual_clock(lambda: execute([look], [call("look")] * 3, on_event=listen))
    assert heard == [0, 10, 20, 30, 40, 50]
    assert min(ran) >= 10


@pytest.mark.parametrize("error", [RuntimeError(), asyncio.CancelledError()], ids=repr)
async def test_a_failing_listener_fails_nothing(error, caplog):
    def listen(event):
        raise error

    runner, _ = scripted_runner([echo], [[call("echo")], "done"])
    assert statuses(await runner.run("hi", on_event=listen)) == ["ok"]
    assert "listener_failed" in caplog.text


def test_a_stuck_listener_cannot_outlast_the_runs_timeout(on_virtual_clock):
    runner, _ = scripted_runner([], ["done"])
    result = on_virtual_clock(lambda: runner.run("hi", on_event=lambda _: anyio.sleep_forever()))
    assert result.status == "timeout"


@pytest.fixture
def structlog_at():
    def configure(level):
        capture = structlog.testing.LogCapture()
        structlog.configure(
            processors=[structlog.contextvars.merge_contextvars, capture],
            wrapper_class=structlog.make_filtering_bound_logger(level),
        )
        return capture.entries

    yield configure
    structlog.reset_defaults()


async def test_one_event_a_call_and_no_data_above_debug(structlog_at):
    entries = structlog_at(logging.INFO)
    calls = [call("echo", value="private"), call("echo", value="crash"), call("\x1b[2J\n")]
    await execute([echo], calls, run_id="r1")
    by_status = {entry["status"]: entry for entry in entries}
    assert len(entries) == len(by_status) == 3
    assert by_status["ok"].keys() == {
        *("event", "log_level", "run_id", "round", "call_id", "tool", "duration_ms", "status")
    }
    assert (by_status["ok"]["run_id"], by_status["ok"]["call_id"]) == ("r1", calls[0]["call_id"])
    assert str(by_status["internal_error"]["exc_info"]) == "the cause"
    assert by_status["unknown_tool"]["tool"].isprintable()


async def test_a_tools_own_logs_carry_its_call(structlog_at):
    entries = structlog_at(logging.INFO)

    @at.read_tool
    async def chatty(n: int):
        await anyio.sleep(0)
        structlog.get_logger().info("inside", n=n)

    calls = [call("chatty", n=n) for n in range(3)]
    await execute([chatty], calls)
    labels = {entry["n"]: entry["call_id"] for entry in entries if entry["event"] == "inside"}
    assert labels == {n: item["call_id"] for n, item in enumerate(calls)}
    assert structlog.contextvars.get_contextvars() == {}


async def test_debug_shows_data_clipped_and_masked(structlog_at):
    entries = structlog_at(logging.DEBUG)
    value = {
        "city": "杭州",
        "Api-Key": {"a": "hunter2"},
        "url": "pg://u:hunter2@h",
        "x": "y" * 9999,
    }
    await execute([echo], [call("echo", value=value)])
    [debug] = [entry for entry in entries if entry["log_level"] == "debug"]
    for text in (debug["arguments"], debug["result"]):
        assert "杭州" in text and "hunter2" not in text and len(text) < 1100


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:hunter2@db/shop",
        "https://app:a@hunter2@host/",
        "postgres://app:a/hunter2@db/x",
        "Authorization: Bearer hunter2",
        "host=db password=hunter2 port=1",
        "https://host/?a=1&access_token=hunter2",
        '{"secret": "a hunter2"}',
        "sk-proj-hunter2hunter2",
        "x" * 480 + "://app:hunter2" + "x" * 50 + "@db",
    ],
    ids=lambda text: text[:24],
)
def test_secrets_in_text_are_masked(text):
    assert "hunter2" not in mask_text(text)


async def test_without_structlog_the_standard_logger_gets_it(caplog):
    with caplog.at_level(logging.INFO, "async_tools"):
        await execute([echo], [call("echo", value="crash")], run_id="r1")
    [record] = caplog.records
    assert (record.name, record.run_id, record.status) == ("async_tools", "r1", "internal_error")
    assert "the cause" in caplog.text


@pytest.mark.slow
def test_with_no_logging_set_up_nothing_is_printed():
    code = (
        "import anyio, structlog, async_tools as at; from async_tools.testing import call;"
        "executor = at.Executor([at.read_tool(lambda: 1 / 0, name='t')]);"
        "assert anyio.run(executor.execute, [call('t')]).calls[0].status == 'internal_error'"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_the_event_in_delivery_survives_the_runs_end(on_virtual_clock):
    heard = []

    async def listen(event):
        await anyio.sleep(2)
        heard.append(type(event).__name__)

    limits = at.Limits(run_timeout=3)
    on_virtual_clock(lambda: execute([echo], [call("echo")], limits, on_event=listen))
    assert heard == ["CallStarted", "CallEnded"]


def test_a_listener_stuck_on_the_last_event_does_not_keep_the_result(on_virtual_clock):
    async def listen(event):
        if isinstance(event, at.events.RunEnded):
            await anyio.sleep_forever()

    runner, _ = scripted_runner([], ["done"])
    assert on_virtual_clock(lambda: runner.run("hi", on_event=listen)).text == "done"
