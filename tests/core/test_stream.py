import itertools
import json

import anyio.lowlevel
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import async_tools as at
from async_tools._wires.decoding import EventDecoder
from async_tools._wires.responses.stream import StreamReader
from async_tools.testing import call
from tests.support import completed, data, done, sse, statuses, streaming_runner, written, yes

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
awkward_text = st.text('{}"\\ a字\u2028\n')
values = st.recursive(
    awkward_text, lambda inner: st.lists(inner) | st.dictionaries(awkward_text, inner), max_leaves=6
)


def pieces(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


@quick
@given(st.lists(awkward_text), st.integers(1, 40), st.sampled_from(["\n", "\r\n"]))
def test_events_survive_any_chunking(texts, size, newline):
    events = [{"type": "t", "text": text} for text in texts]
    blocks = [f": ping\ndata:{json.dumps(event, ensure_ascii=False)}\n\n" for event in events]
    body = ("".join(blocks) + 'data: {"a":\ndata: 1}\n\ndata: [DONE]\n\n').replace("\n", newline)
    decoder = EventDecoder()
    decoded = [event for chunk in pieces(body.encode(), size) for event in decoder.feed(chunk)]
    assert decoded == [*events, {"a": 1}]


@pytest.mark.slow
@quick
@given(st.dictionaries(awkward_text, values), st.integers(1, 9))
def test_a_call_is_reported_at_its_last_delta_and_no_sooner(arguments, size):
    text, reported = json.dumps(arguments), []
    reader = StreamReader(
        at.Limits(), (), lambda _, item: reported.append(item["arguments"]), print
    )
    added, delta = written(0, call("t"))
    reader.read(added)
    for piece in pieces(text, size):
        assert reported == []
        reader.read({**delta, "delta": piece})
    reader.read(done(0, call("t", text)))
    assert reported == [text]


def test_a_lone_surrogate_on_the_wire_is_spelled_out():
    assert EventDecoder().feed(sse({"type": "t", "delta": "\ud83d"}))[0]["delta"] == "\\ud83d"


def echo_tool(ran, kind=at.read_tool, name="echo"):
    async def echo(n: int):
        ran.append(n)
        await anyio.sleep(60 if n == 0 else 0)
        return n

    return kind(echo, name=name)


async def test_streamed_calls_keep_their_own_arguments_when_deltas_interleave():
    """BerriAI/litellm#21331"""
    ran, calls = [], [call("echo", n=1), call("echo", n=2)]
    (add_1, delta_1), (add_2, delta_2) = written(0, calls[0]), written(1, calls[1])
    steps = [add_1, add_2, delta_2, delta_1, done(1, calls[1]), done(0, calls[0]), completed()]
    runner, _, _ = streaming_runner([echo_tool(ran)], steps)
    assert (data(await runner.run("hi")), sorted(ran)) == ([1, 2], [1, 2])


async def test_calls_with_no_id_or_index_start_early_and_stay_apart():
    """can1357/oh-my-pi#2015, #1970"""
    ran, steps, calls = [], [], [call("echo", n=n) for n in (1, 2, 3)]
    for item in calls:
        added, delta = (
            {k: v for k, v in e.items() if k != "output_index"} for e in written(0, item)
        )
        steps += [added, {**delta, "item_id": item["call_id"]}]

    async def all_have_run():
        while len(ran) < 3:
            await anyio.sleep(0)

    steps += [all_have_run, *({"type": "response.output_item.done", "item": c} for c in calls)]
    runner, _, _ = streaming_runner([echo_tool(ran)], [*steps, completed()])
    assert (data(await runner.run("hi")), sorted(ran)) == ([1, 2, 3], [1, 2, 3])


@pytest.mark.parametrize("draft", [0, 1], ids=["still running", "ended"])
async def test_an_early_result_is_dropped_if_the_finished_item_differs(draft):
    ran = []
    steps = [*written(0, call("echo", n=draft)), anyio.wait_all_tasks_blocked]
    runner, _, _ = streaming_runner(
        [echo_tool(ran)], [*steps, done(0, call("echo", n=2)), completed()]
    )
    with anyio.fail_after(20):
        assert (data(await runner.run("hi")), ran) == ([2], [draft, 2])


@pytest.mark.parametrize("dropped", range(3))
async def test_dropping_an_early_read_spares_those_that_came_with_it(dropped):
    ran, cancelled, let_go = [], [], anyio.Event()

    @at.read_tool
    async def echo(n: int) -> int:
        ran.append(n)
        if n == 9:
            let_go.set()
        try:
            await (anyio.sleep_forever() if n == dropped else let_go.wait())
        except anyio.get_cancelled_exc_class():
            cancelled.append(n)
            raise
        return n

    meant = [9 if n == dropped else n for n in range(3)]
    drafts = [call("echo", n=n) for n in range(3)]
    steps = [event for n, item in enumerate(drafts) for event in written(n, item)]
    steps.append(anyio.wait_all_tasks_blocked)
    steps += [done(n, {**drafts[n], "arguments": f'{{"n":{meant[n]}}}'}) for n in [dropped]]
    steps += [done(n, drafts[n]) for n in range(3) if n != dropped]
    runner, _, _ = streaming_runner([echo], [*steps, completed()])
    with anyio.fail_after(20):
        assert data(await runner.run("hi")) == meant
    assert (sorted(ran), cancelled) == ([0, 1, 2, 9], [dropped])


async def test_an_early_read_runs_again_if_a_write_turns_up_before_it():
    ran, write, read = [], call("write", n=1), call("echo", n=2)
    steps = [*written(0, call("echo", n=3)), *written(1, read), anyio.wait_all_tasks_blocked]
    tools = [echo_tool(ran), echo_tool(ran, at.write_tool, "write")]
    runner, _, _ = streaming_runner(tools, [*steps, done(0, write), done(1, read), completed()])
    assert data(await runner.run("hi", approve=yes)) == [1, 2]
    assert ran[2:] == [1, 2]


async def reset():
    raise ConnectionResetError("reset with test-key-123")


@pytest.mark.parametrize(
    "ending",
    [[], [reset], [{"type": "error", "message": "overloaded"}], [completed("failed")]],
    ids=["silence", "reset", "error", "failed"],
)
async def test_a_broken_stream_is_an_error_and_runs_no_write(ending):
    ran, read, write = [], call("echo", n=0), call("write", n=1)
    steps = [*written(0, read), *written(1, write), done(1, write), anyio.wait_all_tasks_blocked]
    tools = [echo_tool(ran), echo_tool(ran, at.write_tool, "write")]
    runner, requests, stream = streaming_runner(tools, steps + ending)
    with pytest.raises(at.RunError) as raised:
        await runner.run("hi", approve=yes)
    assert (ran, len(requests), stream.closed) == ([0], 1, True)
    assert isinstance(raised.value.__cause__, openai.APIError | ConnectionError)
    assert "test-key-123" not in str(raised.value)
    assert statuses(raised.value.result) == ["cancelled"]
    assert raised.value.result.items == requests[0]["input"]


async def test_a_call_that_never_finishes_makes_the_response_incomplete():
    ran, write = [], call("write", n=1)
    steps = [*written(0, write), done(0, write), written(1, write)[0], completed()]
    runner, _, _ = streaming_runner([echo_tool(ran, at.write_tool, "write")], steps)
    assert ((await runner.run("hi", approve=yes)).status, ran) == ("incomplete", [])


async def test_cancelling_closes_the_models_stream():
    async def cancel():
        scope.cancel()
        await anyio.sleep_forever()

    runner, _, stream = streaming_runner([], [cancel])
    with anyio.CancelScope() as scope:
        await runner.run("hi")
    assert stream.closed


async def test_dropping_an_early_call_loses_no_event():
    heard, adopted = [], anyio.Event()

    async def slow_listener(event):
        if isinstance(event, at.events.CallEnded) and not adopted.is_set():
            await adopted.wait()
            await anyio.sleep(0.01)
        heard.append(event)

    async def end():
        await anyio.wait_all_tasks_blocked()
        adopted.set()

    steps = [*written(0, call("echo", n=1)), end, done(0, call("echo", n=2)), completed()]
    runner, _, _ = streaming_runner([echo_tool([])], steps)
    await runner.run("hi", on_event=slow_listener)
    ended = [json.loads(e.output)["data"] for e in heard if isinstance(e, at.events.CallEnded)]
    assert ended == [1, 2]


def tokens(count, sent):
    """The steps of an answer that counts, and notes each token as it goes out."""

    async def note():
        sent.append(len(sent))

    deltas = [{"type": "response.output_text.delta", "delta": f"{n} "} for n in range(count)]
    return [*(step for delta in deltas for step in (note, delta)), completed()]


def test_a_slow_reader_holds_the_models_stream_back(on_virtual_clock):
    sent, leads = [], []

    async def read():
        runner, _, _ = streaming_runner([], tokens(20, sent))
        async with runner.stream("hi") as events:
            async for event in events:
                await anyio.sleep(1)
                if isinstance(event, at.events.TextDelta) and len(leads) < 20:
                    leads.append(len(sent) - int(event.text))

    on_virtual_clock(read)
    assert len(leads) == 20 and max(leads) <= 4


async def test_a_reader_whose_waits_are_cancelled_loses_no_event():
    runner, _, _ = streaming_runner([], tokens(20, []))
    heard = []

    async def take_one(events):
        heard.append(await anext(events))

    async with runner.stream("hi") as events:
        for patience in itertools.cycle(range(6)):
            async with anyio.create_task_group() as group:
                group.start_soon(take_one, events)
                for _ in range(patience):
                    await anyio.lowlevel.checkpoint()
                group.cancel_scope.cancel()
            if heard and isinstance(heard[-1], at.events.RunEnded):
                break
    texts = [event.text for event in heard if isinstance(event, at.events.TextDelta)]
    assert texts[:20] == [f"{n} " for n in range(20)]
