"""A stream of events on a virtual clock: its bytes, its pings, and readers who stall or fail."""

import json

import anyio
import pytest
from trio.testing import MockClock

from async_tools.asgi._problems import Problem
from async_tools.asgi._responses import OwnDialect, StreamedRun
from async_tools.asgi._sse import stream_event
from tests.jumping_loop import JumpingLoop


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    if request.param == "asyncio":
        return "asyncio", {"loop_factory": JumpingLoop}
    return "trio", {"clock": MockClock(autojump_threshold=0)}


async def streamed(work, reader=None, leaves_after=float("inf")):
    """When the client was sent what: a status, or a body's first line. Last comes the end."""
    began, got, is_sending = anyio.current_time(), [], False

    def note(what):
        got.append((round(anyio.current_time() - began), what))

    async def send(message):
        nonlocal is_sending
        assert not is_sending
        what = message.get("status") or message["body"].decode().partition("\n")[0]
        is_sending = True
        try:
            await (reader(what) if reader else anyio.sleep(0))
        finally:
            is_sending = False
        note(what)

    async def receive():
        await anyio.sleep(leaves_after)
        return {"type": "http.disconnect"}

    await StreamedRun(work, "run", OwnDialect())({"type": "http"}, receive, send)
    note("ended")
    return got


def events_after(*pauses):
    async def work(listener):
        for number, pause in enumerate(pauses):
            await anyio.sleep(pause)
            with anyio.CancelScope(shield=True):  # as a run delivers its events
                await listener(f"e{number}", {})
        return {}

    return work


def slow_at(slow, seconds):
    return lambda what: anyio.sleep(seconds if what == slow else 0)


async def test_a_stream_is_pinged_only_once_it_has_begun_and_while_it_is_idle():
    assert await streamed(events_after(40, 10, 35)) == [
        (40, 200),
        (40, "event: e0"),
        (50, "event: e1"),
        (65, ": ping"),
        (80, ": ping"),
        (85, "event: e2"),
        (85, "event: result"),
        (85, "ended"),
    ]


async def test_a_slow_reader_slows_the_work_and_is_kept():
    got = await streamed(events_after(0, 0), lambda what: anyio.sleep(29))
    assert [when for when, _ in got] == [29, 58, 87, 116, 116]


async def test_an_event_waits_for_a_ping_that_is_being_sent():
    got = await streamed(events_after(0, 20), slow_at(": ping", 10))
    assert got[2:4] == [(25, ": ping"), (25, "event: e1")]


@pytest.mark.parametrize(
    ("stalls_at", "dropped"),
    [(200, 31), ("event: e1", 38), (": ping", 53), ("event: result", 58)],
)
async def test_a_reader_who_takes_nothing_for_30_seconds_is_dropped(stalls_at, dropped):
    got = await streamed(events_after(1, 7, 20), slow_at(stalls_at, 999))
    assert got[-1] == (dropped, "ended")
    assert "event: result" not in [what for _, what in got]


async def test_leaving_ends_a_write_that_waits():
    got = await streamed(events_after(0, 0, 99), slow_at("event: e1", 999), leaves_after=5)
    assert got[1:] == [(0, "event: e0"), (5, "ended")]


async def test_leaving_before_the_first_event_cancels_the_work():
    assert await streamed(events_after(99), leaves_after=5) == [(5, 499), (5, ""), (5, "ended")]


async def test_a_send_that_fails_cancels_the_work_and_is_raised_unless_the_client_left():
    async def reader(what):
        raise errors.pop()

    errors = [ValueError("middleware"), ConnectionResetError()]
    assert await streamed(events_after(0, 99), reader) == [(0, "ended")]
    with pytest.raises(ValueError, match="middleware"):
        await streamed(events_after(0, 99), reader)


async def test_a_problem_is_a_status_until_the_stream_has_begun():
    async def work(listener, begins=False):
        if begins:
            await listener("e0", {})
        return Problem("busy")

    assert (await streamed(work))[0] == (0, 409)
    late = await streamed(lambda listener: work(listener, begins=True))
    assert [what for _, what in late] == [200, "event: e0", "event: error", "ended"]


def test_no_character_breaks_an_events_line():
    text = "".join(chr(code) for code in range(0x3000)) + "😀"
    name, data, blank = stream_event("text_delta", {"text": text}).decode().splitlines()
    assert (name, blank) == ("event: text_delta", "")
    assert json.loads(data.removeprefix("data: ")) == {"text": text}
