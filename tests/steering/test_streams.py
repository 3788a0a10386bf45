import anyio
import pytest

import async_tools as at
from async_tools.events import CallStarted, RunEnded, TextDelta
from async_tools.testing import call, error
from tests.support import of_kind, running_tasks, scripted_runner, statuses, yes


async def test_the_events_end_with_the_result(stage):
    also = []
    async with stage.runner([], ["All done."]).stream("hi", on_event=also.append) as events:
        heard = [event async for event in events]
    assert "".join(event.text for event in of_kind(heard, TextDelta)) == "All done."
    assert (heard[-1].result.status, also) == ("completed", heard)


@pytest.mark.parametrize("breaks_at_the_end", [False, True])
async def test_a_run_error_is_raised_unwrapped_after_the_last_event(breaks_at_the_end):
    runner, heard = scripted_runner([], [error(status=400)])[0], []
    with pytest.raises(at.RunError):
        async with runner.stream("hi") as events:
            async for event in events:
                heard.append(event)
                if breaks_at_the_end and isinstance(event, RunEnded):
                    break
    assert heard[-1].result.status == "failed"


async def test_a_run_that_cannot_begin_and_a_mistake_are_raised_as_they_are():
    runner, heard = scripted_runner([], ["done"])[0], []
    with pytest.raises(at.RunError, match="journal"):
        async with runner.stream_resume("r1") as events:
            async for event in events:
                heard.append(type(event))
    assert heard == [RunEnded]
    with pytest.raises(ValueError, match="no tool"):
        async with runner.stream("hi", tools=["nope"]) as events:
            await anext(events)


@pytest.mark.parametrize("raises", [False, True])
async def test_leaving_early_cancels_the_run_but_not_a_begun_write(raises):
    log, begun = [], anyio.Event()

    @at.write_tool
    async def pay():
        begun.set()
        await anyio.wait_all_tasks_blocked()  # so the reader has left
        log.append("paid")

    runner, model = scripted_runner([pay], [[call("pay"), call("pay")], "done"])
    before, ended = running_tasks(), []
    try:
        async with runner.stream("hi", approve=yes, on_event=ended.append) as events:
            async for event in events:
                if isinstance(event, CallStarted):
                    await begun.wait()
                    break
            if raises:
                raise KeyError
    except KeyError:
        log.append("raised")
    assert (log, len(model.requests)) == (["paid", *["raised"] * raises], 1)
    assert statuses(ended[-1].result) == ["ok", "cancelled"]
    assert running_tasks() <= before


def test_a_reader_that_falls_behind_the_runs_timeout_still_hears_the_end(on_virtual_clock):
    async def main():
        async with scripted_runner([], ["done"])[0].stream("hi") as events:
            await anyio.sleep(9999)
            return [event async for event in events]

    assert on_virtual_clock(main)[-1].result.status == "timeout"


def test_a_stream_is_iterated_inside_its_block():
    with pytest.raises(TypeError, match="async with"):
        aiter(scripted_runner([], [])[0].stream("hi"))
