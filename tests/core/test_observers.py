"""Listeners and logs can neither change a run nor fail it."""

import logging
from contextlib import suppress

import anyio
import pytest
import structlog

import async_tools as at
from async_tools.events import CallEnded, RunEnded
from async_tools.testing import call
from tests.support import data, execute, scripted_runner, statuses, yes


def deface(value):
    for each in list(value.values() if isinstance(value, dict) else value):
        if isinstance(each, dict | list):
            deface(each)
    value.clear()


async def test_a_listener_that_edits_what_it_is_sent_changes_nothing():
    @at.write_tool(strict=False)
    async def send(ctx: at.Context, to: dict):
        deface(ctx.call.arguments)
        return at.Content([{"type": "input_text", "text": to["card"]["number"]}])

    def listen(event):
        for field in () if isinstance(event, RunEnded) else event.__slots__:
            if isinstance(getattr(event, field), dict | list):
                deface(getattr(event, field))

    arguments = {"to": {"card": {"number": "4111"}}}
    runner, _ = scripted_runner([send], [[call("send", **arguments)], "done"])
    result = await runner.run("hi", approve=yes, on_event=listen)
    [sent] = result.calls
    assert (sent.arguments, sent.output[0]["text"]) == (arguments, "4111")
    assert result.responses[0].usage and result.items[2]["output"] == sent.output


@pytest.mark.parametrize("part", ["processors", "logger_factory"])
async def test_logging_that_raises_fails_nothing(part):
    def fail(*_):
        raise OSError("disk full")

    def listen(event):
        raise ValueError

    tools = [at.write_tool(lambda: 1, name="pay"), at.read_tool(lambda: 1 / 0, name="crash")]
    runner, _ = scripted_runner(tools, [[call("pay"), call("crash")], "done"])
    structlog.configure(**{part: [fail] if part == "processors" else fail})
    try:
        result = await runner.run("hi", approve=yes, on_event=listen)
    finally:
        structlog.reset_defaults()
    assert (result.status, statuses(result)) == ("completed", ["ok", "internal_error"])


@pytest.mark.parametrize("manner", ["stuck", "slow", "deaf to cancellation"])
@pytest.mark.parametrize("name", ["read", "write", "unknown"])
def test_the_listeners_grace_is_for_the_whole_run(on_virtual_clock, manner, name):
    async def listen(event):
        if isinstance(event, CallEnded):
            with suppress(BaseException if manner.startswith("deaf") else ()):
                await anyio.sleep(4 if manner == "slow" else 9999)

    async def work(): ...

    tools = [at.read_tool(work, name="read"), at.write_tool(work, name="write")]
    script = [[call(name)] * 20 + [call("write")], "done"]
    runner, _ = scripted_runner(tools, script, limits=at.Limits(run_timeout=10))

    async def main():
        result = await runner.run("hi", approve=yes, on_event=listen)
        return result.status, anyio.current_time()

    assert on_virtual_clock(main) == ("timeout", 15)


async def test_the_calls_past_the_limit_share_one_log_line(caplog):
    tool, events = at.read_tool(lambda: 1, name="one"), []
    with caplog.at_level(logging.INFO, "async_tools"):
        limits = at.Limits(max_calls=2)
        answered = await execute([tool], [call("one")] * 500, limits, on_event=events.append)
    assert data(answered) == [1, 1] + [None] * 498
    lines = sorted((record.status, getattr(record, "count", 1)) for record in caplog.records)
    assert lines == [("ok", 1), ("ok", 1), ("too_many_calls", 498)]
    assert sum(isinstance(event, CallEnded) for event in events) == 500
