"""Events that repeat, disagree, go missing or make no sense."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import async_tools as at
from async_tools._wires.responses.stream import StreamReader
from async_tools.testing import call
from tests.support import completed, done, message, streaming_runner, written, yes
from tests.wires.server import events_of

NINETY, SEVEN = '{"days": 90}', '{"days": 7}'
PURGE = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "purge"}


def ending(*items):
    return {"type": "response.completed", "response": {"id": "resp_1", "output": list(items)}}


def told(added="", deltas="", whole="", item="", last=""):
    """One call, with its arguments as each kind of event gives them."""
    start, delta = written(0, {**PURGE, "arguments": deltas})
    start["item"]["arguments"] = added
    whole = {"type": "response.function_call_arguments.done", "output_index": 0, "arguments": whole}
    finished = done(0, {**PURGE, "arguments": item})
    return [start, delta, whole, finished, ending({**PURGE, "arguments": last})]


async def outcome(steps, kind=at.write_tool):
    """The run's status, and what ran."""
    ran = []

    async def purge(days: int = 0):
        ran.append(days)

    tools = [kind(purge), at.read_tool(purge, name="count")]
    runner, _, _ = streaming_runner(tools, steps)
    try:
        return (await runner.run("hi", approve=yes)).status, ran
    except at.RunError as error:
        return error.code, ran


@pytest.mark.parametrize("kind", [at.read_tool, at.write_tool])
@pytest.mark.parametrize("source", ["added", "deltas", "whole", "item", "last"])
async def test_arguments_are_taken_from_whichever_event_has_them(source, kind):
    assert await outcome(told(**{source: NINETY}), kind) == ("completed", [90])


@pytest.mark.parametrize(
    "versions",
    [
        {"deltas": SEVEN, "item": NINETY},
        {"whole": SEVEN, "item": NINETY},
        {"added": SEVEN, "item": NINETY},
        {"item": NINETY, "last": SEVEN},
        {"whole": NINETY, "last": SEVEN},
        {"deltas": NINETY, "item": "{}"},
        {"deltas": '{"days": 9', "item": "{}"},
    ],
    ids=str,
)
async def test_a_write_whose_events_conflict_does_not_run(versions):
    assert await outcome(told(**versions)) == ("incomplete", [])


@pytest.mark.parametrize(
    "versions",
    [{"deltas": '{"days":90}'}, {"deltas": NINETY * 2}, {"deltas": '{"da'}, {"added": "{}"}],
    ids=str,
)
async def test_a_difference_that_means_nothing_is_no_conflict(versions):
    assert await outcome(told(item=NINETY, **versions)) == ("completed", [90])


async def test_cut_arguments_do_not_become_the_defaults():
    assert await outcome(told(deltas='{"days": 9')) == ("completed", [])


@pytest.mark.parametrize(
    "change", [{"name": "count"}, {"namespace": "other"}, {"status": "incomplete"}], ids=str
)
@pytest.mark.parametrize("where", ["a second done", "the last event"])
async def test_a_write_that_is_told_otherwise_does_not_run(change, where):
    item = {**PURGE, "arguments": NINETY, "namespace": "purge"}
    other = {**item, **change}
    rest = [ending(other)] if where == "the last event" else [done(0, other), completed()]
    assert await outcome([done(0, item), *rest]) == ("incomplete", [])


async def test_a_name_and_call_id_are_taken_from_the_event_that_has_them():
    item = {**PURGE, "arguments": NINETY}
    bare = {**item, "name": "", "call_id": None}
    assert await outcome([*written(0, item), done(0, bare), completed()]) == ("completed", [90])


A, B, C = ({**call("purge", days=days), "id": f"fc_{days}"} for days in (1, 2, 3))


def renamed(item):
    return {**item, "id": f"other_{item['id']}", "call_id": f"other_{item['call_id']}"}


@pytest.mark.parametrize(
    ("steps", "ran"),
    [
        ([done(0, A), done(0, A), ending(A)], [1]),
        ([done(0, A), done(1, A), done(2, B), ending(A, A, B)], [1, 2]),
        ([*written(0, A), *written(0, A), done(0, A), ending()], [1]),
        ([*written(0, A), done(0, A), *written(0, A), done(0, A), ending()], [1]),
        ([done(0, A), done(1, renamed(A)), ending(A, renamed(A))], [1, 1]),
        ([done(0, A), done(0, B), ending()], [1, 2]),
        ([*written(0, A), done(0, renamed(A)), ending(renamed(renamed(A)))], [1]),
        ([done(0, A), done(1, B), ending(renamed(B), renamed(A))], [1, 2]),
        ([done(1, B), ending(renamed(A), renamed(B))], [1, 2]),
        ([done(1, B), ending(A, B, C)], [1, 2, 3]),
        ([done(0, A), done(1, B), ending(message("and"), B)], [1, 2]),
        ([*written(0, A), ending(A)], [1]),
        ([ending(A, B)], [1, 2]),
    ],
)
async def test_each_call_runs_once_whichever_events_tell_of_it(steps, ran):
    assert await outcome(steps) == ("completed", ran)


async def test_a_write_that_the_last_event_swaps_for_another_does_not_run():
    assert await outcome([done(0, A), done(1, B), ending(B, C)]) == ("incomplete", [])


@pytest.mark.parametrize("ids", [{"call_id": "call_0"}, {"call_id": ""}], ids=str)
async def test_calls_that_share_a_call_id_and_have_no_id_stay_apart(ids):
    a, b = ({**item, "id": None, **ids} for item in (A, B))
    steps = [*written(0, a), *written(1, b), done(0, a), done(1, b), ending(a, b)]
    assert await outcome(steps) == ("completed", [1, 2])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 2), min_size=10, max_size=10))
def test_no_loss_or_repeat_of_events_changes_the_calls(times):
    reader = StreamReader(at.Limits(), {"purge"}, print, print)
    *events, last = events_of("resp_1", [A, B, C])
    for event, count in zip(events, times, strict=True):
        for _ in range(count):
            reader.read(event)
    reader.read(last)
    reply = reader.reply()
    assert (reply.items, reply.cut_short) == ([A, B, C], None)


async def test_messages_that_share_an_id_stay_apart():
    first, second = ({**message(text), "id": "msg"} for text in ("one, ", "two"))
    for last in (ending(), ending(first, second), ending(first, second, first)):
        runner, _, _ = streaming_runner([], [done(0, first), done(1, second), last])
        assert (await runner.run("hi")).text == "one, two"


def test_calls_that_arrive_with_the_end_are_not_started_one_by_one():
    early = []
    reader = StreamReader(at.Limits(), (), lambda index, item: early.append(item), print)
    events = events_of("resp_1", [A, B])
    reader.read_all(events[:4])
    reader.read_all(events[4:])
    assert (early, reader.reply().items) == ([A], [A, B])


async def test_a_stream_that_starts_again_runs_neither_attempt():
    first, second = events_of("resp_1", [A]), events_of("resp_2", [renamed(A)])
    assert await outcome([*first[:-1], *second]) == ("api", [])


@pytest.mark.parametrize("item", [None, "text", [], {}, {"type": 5}], ids=repr)
async def test_an_item_that_is_no_item_breaks_the_response(item):
    assert await outcome([done(0, A), done(1, item), completed()]) == ("api", [])
    assert await outcome([done(0, A), ending(A, item)]) == ("api", [])


async def test_events_of_the_wrong_shape_that_carry_nothing_are_skipped():
    odd = [
        {"type": "response.output_text.delta", "delta": None},
        {"type": "response.output_text.delta", "delta": 5},
        {"type": "response.function_call_arguments.delta", "output_index": [], "delta": {}},
        {"type": "response.function_call_arguments.done", "item_id": {}},
        {"type": "response.created", "response": None},
        {"type": ["unheard", "of"]},
    ]
    steps = [*odd, {**done(0, A), "output_index": None}, {"type": "response.completed"}]
    assert await outcome(steps) == ("completed", [1])


async def test_text_is_told_once_whether_or_not_it_was_streamed():
    delta = {"type": "response.output_text.delta", "delta": "ha"}
    numbered = [{**delta, "sequence_number": number} for number in (1, 1, 2)]
    hollow = {**message(""), "content": []}
    for steps in (numbered, [delta, delta], [], [done(0, hollow)]):
        heard = []
        runner, _, _ = streaming_runner([], [*steps, ending(message("haha"))])
        assert (await runner.run("hi", on_event=heard.append)).text == "haha"
        assert "".join(e.text for e in heard if isinstance(e, at.events.TextDelta)) == "haha"


def test_an_offered_custom_call_has_a_place_and_starts_when_its_input_is_done():
    early = []
    reader = StreamReader(at.Limits(), (), lambda *call: early.append(call), print, custom={"sql"})
    for index, name in enumerate(("the callers own", "sql")):
        item = {"type": "custom_tool_call", "call_id": name, "name": name, "input": ""}
        event = {"output_index": index, "delta": "{}", "input": "{} 1", "item": item}
        reader.read({**event, "type": "response.output_item.added"})
        reader.read({**event, "type": "response.custom_tool_call_input.delta"})
        assert early == []
        reader.read({**event, "type": "response.custom_tool_call_input.done"})
    reader.read(done(2, A))
    assert early == [(0, {**item, "input": "{} 1"}), (1, A)]
