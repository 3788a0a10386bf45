"""How Chat servers stream, well and badly."""

import json
import time
from unittest import mock

import anyio
import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import async_tools as at
from async_tools._wires import exchange
from async_tools._wires.chat import stream
from async_tools.events import TextDelta
from tests.support import data, statuses, yes

from .chat_server import DONE, END, ChatServer, chunk, completion, fragment, look, tool_call

ONE, TWO = '{"what": 1}', '{"what": 2}'


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def wait_for(monkeypatch, **seconds):
    """Every wait after an answer is too long to run out, but for those that are given."""
    waits = [(exchange, "_GRACE"), (stream, "_WAIT_FOR_USAGE"), (stream, "_WAIT_AFTER_USAGE")]
    for module, name in waits:
        monkeypatch.setattr(module, name, seconds.get(name, 3600))


def saver():
    saved = []

    @at.write_tool
    async def save(what: int = 0) -> int:
        """Save it."""
        saved.append(what)
        return what

    return save, saved


async def test_a_read_starts_as_its_arguments_close_and_none_after_a_write():
    started, seen, (save, saved) = anyio.Event(), [], saver()

    @at.read_tool
    async def find(what: str) -> str:
        """Find it."""
        seen.append(what)
        started.set()
        return what

    async def only_the_first_has_started():
        await anyio.wait_all_tasks_blocked()
        assert (seen, saved) == (['}"{'], [])

    server = ChatServer(
        [
            fragment("find", '{"what": "}\\', index=0, id="a"),
            fragment(None, '"{"}', index=0),
            started.wait,
            fragment("save", ONE, index=1, id="b"),
            fragment("find", '{"what": "late"}', index=2, id="c"),
            only_the_first_has_started,
            END,
        ]
    )
    result = await server.runner(find, save).run("?", approve=yes)
    assert (data(result), seen) == (['}"{', 1, "late"], ['}"{', "late"])


FRAGMENTS = {
    "one index for all": [fragment("f", ONE, index=0, id="a"), fragment("f", TWO, index=0, id="b")],
    "no index": [fragment("f", ONE, id="a"), fragment("f", id="b"), fragment(None, TWO)],
    "no index and no id": [fragment("f", ONE, id=""), fragment("f", TWO, id="")],
    "one id for all": [fragment("f", ONE, index=0, id="a"), fragment("f", TWO, index=1, id="a")],
    "interleaved": [
        fragment("f", '{"what"', index=0, id="a"),
        fragment("f", '{"what"', index=1, id="b"),
        fragment(None, ": 1}", index=0),
        fragment(None, ": 2}", index=1),
    ],
    "interleaved by id": [
        fragment("f", index=0, id="a"),
        fragment("f", index=0, id="b"),
        fragment(None, ONE, index=0, id="a"),
        fragment(None, TWO, index=0, id="b"),
    ],
    "the name in every fragment": [
        fragment("f", '{"what"', index=0, id="a"),
        fragment("f", ": 1}", index=0, id="a"),
        fragment("f", '{"what"', index=1, id="b"),
        fragment("f", ": 2}", index=1),
    ],
    "a new id in every fragment": [
        fragment("f", index=0, id="a"),
        fragment("", ONE, index=0, id="b"),
        fragment("f", TWO, index=1, id="c"),
    ],
    "the name after the id": [
        fragment(None, None, index=0, id="a"),
        fragment("f", ONE, index=0),
        fragment("f", {"what": 2}, index=1, id="b"),
    ],
    "told twice": [
        fragment("f", ONE, index=0, id="a"),
        fragment("f", ONE, index=0, id="a"),
        fragment("f", ONE, index=1, id="a"),
        fragment("f", TWO, index=2, id="b"),
    ],
    "told twice, spelled otherwise": [
        fragment("f", ONE, index=0, id="a"),
        fragment("f", {"what": 1}, index=1, id="a"),
        fragment("f", TWO, index=2, id="a"),
        fragment("f", '{ "what":2 }', index=3, id="a"),
    ],
    "told again by name, without the id": [
        fragment("f", ONE, index=0, id="a"),
        fragment("f", ONE, index=0),
        fragment("f", "{}", index=1, id="b"),
        fragment("f", TWO, index=1),
    ],
    "one index and no id": [fragment("f", ONE, index=0), fragment("f", TWO, index=0)],
    "an empty object first": [
        fragment("f", "{}", index=0, id="a"),
        fragment(None, ONE, index=0),
        fragment("f", TWO, index=1, id="b"),
    ],
}


@pytest.mark.parametrize("kind", [at.read_tool, at.write_tool])
@pytest.mark.parametrize("name", FRAGMENTS)
async def test_two_calls_however_they_are_told(name, kind):
    ran = []

    async def f(what: int) -> int:
        """Do it."""
        ran.append(what)
        return what

    server = ChatServer([*FRAGMENTS[name], chunk("stop")])
    result = await server.runner(kind(f)).run("?", approve=yes)
    assert (result.text, data(result), sorted(ran)) == ("done", [1, 2], [1, 2])
    ids = [call["id"] for call in server.messages[1]["tool_calls"]]
    assert ids == [call.call_id for call in result.calls]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('{}"\\ null', max_size=8), min_size=1, max_size=3), st.integers(1, 9))
def test_arguments_survive_any_cut(texts, size):
    steps, values = [], [{"a": {}, text: {"b": text}} for text in texts]
    for index, value in enumerate(values):
        text = json.dumps({"what": value})
        steps.append(fragment("look", index=index, id=f"id{index}"))
        steps += [
            fragment(None, text[n : n + size], index=index) for n in range(0, len(text), size)
        ]
    assert data(anyio.run(ChatServer([*steps, END]).runner(look).run, "?")) == values


@pytest.mark.parametrize(
    ("pieces", "value"),
    [(['{"what": "a ', "null", ' b"}'], "a null b"), (['{"what": [', "null", "]}"], [None])],
)
async def test_null_inside_the_arguments_stays_null_when_each_fragment_has_the_name(pieces, value):
    steps = [fragment("look", piece, index=0, id="a") for piece in pieces]
    assert data(await ChatServer([*steps, END]).runner(look).run("?")) == [value]


@pytest.mark.parametrize("again", [{}, {"id": "a"}])
async def test_a_name_in_pieces_does_not_run_the_write_that_it_begins_with(again):
    save, saved = saver()
    draft = at.read_tool(look, name="save_draft", strict=False)
    steps = [
        fragment("save", index=0, id="a"),
        fragment("_draft", index=0, **again),
        fragment(None, ONE, index=0),
    ]
    result = await ChatServer([*steps, END]).runner(save, draft).run("?", approve=yes)
    assert ([call.name for call in result.calls], data(result), saved) == (["save_draft"], [1], [])


async def test_a_write_whose_fragments_conflict_does_not_run():
    save, saved = saver()
    steps = [fragment("save", text, index=0, id="a") for text in (ONE, TWO)]
    result = await ChatServer([*steps, END]).runner(save).run("?", approve=yes)
    assert (statuses(result), saved) == (["invalid_arguments"], [])


SAVE = fragment("save", index=0, id="a")
ASTRAY = {
    "arguments under another index": [SAVE, fragment(None, ONE, index=1)],
    "arguments under the index as text": [SAVE, fragment(None, ONE, index="0")],
    "arguments before their call": [
        fragment(None, ONE),
        fragment("look", "{}", index=1, id="b"),
        SAVE,
    ],
    "a placeholder, then another index": [
        fragment("save", "{}", index=0),
        fragment(None, ONE, index=1),
    ],
    "null, then another index": [fragment("save", "null", index=0), fragment(None, ONE, index=1)],
    "arguments with no index": [SAVE, fragment("look", index=1, id="b"), fragment(None, ONE)],
    "two calls' arguments in one": [
        fragment("save", "{}", id="a"),
        fragment("look", id="b"),
        fragment(None, ONE),
        fragment(None, TWO),
    ],
    "the name again, with a new id": [SAVE, fragment("save", ONE, index=0, id="b")],
    "the id again, at a new index": [SAVE, fragment("save", ONE, index=1, id="a")],
    "a placeholder, then the id again": [
        fragment("save", "{}", index=0, id="a"),
        fragment("save", ONE, index=1, id="a"),
    ],
    "a placeholder with no id": [fragment("save", "{}"), fragment("save", ONE)],
    "another name for the call": [
        fragment("save", ONE, index=0, id="a"),
        fragment("look", ONE, index=0, id="a"),
    ],
    "a call whose name never came": [
        fragment("save", ONE, index=0, id="a"),
        fragment(index=1, id="b"),
    ],
}


@pytest.mark.parametrize("name", ASTRAY)
async def test_no_write_runs_when_the_fragments_do_not_add_up(name):
    save, saved = saver()
    server = ChatServer([*ASTRAY[name], END])
    result = await server.runner(save, look).run("?", approve=yes)
    assert (result.status, saved, len(server.requests)) == ("incomplete", [], 1)
    assert result.reason == "the fragments of the calls do not add up"


async def test_a_write_that_begins_after_the_finish_and_never_ends_does_not_run():
    save, saved = saver()
    result = await ChatServer([END, SAVE, drop]).runner(save).run("?", approve=yes)
    assert (result.status, saved) == ("incomplete", [])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([SAVE], [0]),
        ([fragment("save", "{}", index=0, id="a"), fragment("save", ONE, index=1, id="b")], [0, 1]),
        ([fragment("save", "{}", index=0), fragment("save", ONE, index=1)], [0, 1]),
        ([fragment("reset", index=0, id="a"), fragment("save", ONE, index=1, id="b")], [None, 1]),
        ([fragment("look", index=0, id="a"), fragment("save", ONE, index=1, id="b")], [1]),
        ([fragment("save", ONE, index=0, id="a"), fragment("look", '{"wh', index=1, id="b")], [1]),
        ([SAVE, {"id": "c1", "choices": [{"delta": {}}, *fragment(None, ONE)["choices"]]}], [1]),
    ],
)
async def test_a_write_runs_when_nothing_suggests_that_a_fragment_went_astray(steps, expected):
    save, saved = saver()
    reset = at.write_tool(lambda: saved.append(None), name="reset")
    result = await ChatServer([*steps, END]).runner(save, reset, look).run("?", approve=yes)
    assert (result.text, saved) == ("done", expected)


async def test_fragments_that_go_astray_among_reads_do_not_end_the_run():
    steps = [fragment("look", index=0, id="a"), fragment(None, ONE, index=1), END]
    assert (await ChatServer(steps).runner(look, saver()[0]).run("?")).text == "done"


async def test_a_read_that_began_with_a_placeholder_is_answered_from_its_arguments():
    steps = [fragment("look", "{}", index=0, id="a"), anyio.wait_all_tasks_blocked]
    result = await ChatServer([*steps, fragment(None, ONE, index=0), END]).runner(look).run("?")
    assert data(result) == [1]


async def test_a_stream_that_starts_again_runs_neither_attempt():
    save, saved = saver()
    first = [chunk(role="assistant"), fragment("save", ONE, index=0, id="a")]
    second = [{**fragment("save", ONE, index=0, id="b"), "id": "c2"}, {**END, "id": "c2"}]
    with pytest.raises(at.RunError, match="second response"):
        await ChatServer([*first, *second]).runner(save).run("?", approve=yes)
    assert saved == []


@pytest.mark.parametrize("ids", ["abcd", "aaab"])
async def test_a_new_id_on_every_chunk_or_on_the_last_is_no_second_response(ids):
    save, saved = saver()
    steps = [chunk(role="assistant"), SAVE, fragment(None, ONE, index=0), END]
    server = ChatServer([{**step, "id": id} for step, id in zip(steps, ids, strict=True)])
    assert ((await server.runner(save).run("?", approve=yes)).text, saved) == ("done", [1])


async def test_a_whole_completion_may_repeat_a_call_or_an_id():
    save, saved = saver()
    calls = [tool_call(*each) for each in [("a", "save", ONE)] * 2 + [("a", "save", TWO)]]
    result = await ChatServer(completion(tool_calls=calls)).runner(save).run("?", approve=yes)
    assert (result.text, saved) == ("done", [1, 2])


async def drop():
    raise httpx2.ReadError("dropped")


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ([], "ended before"),
        ([drop], "dropped"),
        ([chunk("error")], "finished with 'error'"),
        ([{"object": "error", "message": "Out of memory."}], "Out of memory"),
        (
            [{"choices": [{"error": {"message": "Upstream."}, "finish_reason": "error"}]}],
            "Upstream",
        ),
        ([chunk(tool_calls="x"), END], "not a Chat chunk"),
        ([chunk(content=5), END], "not a Chat chunk"),
        ([b"data: {\n\n", END], "not JSON"),
    ],
)
async def test_a_stream_that_fails_runs_no_write(ending, message):
    save, saved = saver()
    server = ChatServer([fragment("save", ONE, index=0, id="a"), *ending])
    with pytest.raises(at.RunError, match=message):
        await server.runner(save).run("?", approve=yes)
    assert saved == []


@pytest.mark.parametrize("answer", [{}, {"choices": []}, {"choices": [5]}, {"output": []}])
async def test_an_answer_that_is_no_completion_is_an_error(answer):
    with pytest.raises(at.RunError, match="not a Chat completion"):
        await ChatServer(answer).runner().run("?")


@pytest.mark.parametrize(
    ("reason", "told"), [("length", "max_output_tokens"), ("content_filter", "content_filter")]
)
async def test_a_response_that_is_cut_short_runs_no_write_and_no_cut_read(reason, told):
    save, saved = saver()
    steps = [fragment("save", ONE, index=0, id="a"), fragment("look", index=1, id="b")]
    result = await ChatServer([*steps, chunk(reason)]).runner(save, look).run("?", approve=yes)
    assert (result.status, result.reason, saved) == ("incomplete", told, [])
    assert statuses(result) == ["cancelled", "invalid_arguments"]


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("calls", [[], [tool_call("a", "save", ONE)]], ids=["empty", "a write"])
@pytest.mark.parametrize(
    ("reason", "told"),
    [
        ("content_filter: RECITATION", "content_filter"),
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("MAX_TOKENS", "max_output_tokens"),
        ("SAFETY", "the response finished with 'safety'"),
        (7, "the response finished with '7'"),
    ],
)
async def test_a_finish_reason_that_is_not_a_success_ends_the_run(reason, told, calls, is_streamed):
    save, saved = saver()
    server = ChatServer(
        [chunk(tool_calls=calls), chunk(reason), chunk("stop")]
        if is_streamed
        else completion(reason, tool_calls=calls)
    )
    result = await server.runner(save).run("?", approve=yes)
    assert (result.status, result.reason, saved) == ("incomplete", told, [])
    assert len(server.requests) == 1


@pytest.mark.parametrize("reason", ["STOP", "eos", "eos_token", "stop_sequence", "end_turn"])
async def test_other_servers_names_for_a_whole_response(reason):
    result = await ChatServer([chunk("null", content="Hi"), chunk(reason)]).runner().run("?")
    assert (result.status, result.text) == ("completed", "Hi")


USAGE = {"usage": {"prompt_tokens": 1}}


@pytest.mark.parametrize(
    ("ending", "wait"),
    [
        ([chunk("stop"), drop], None),
        ([chunk("stop"), {"choices": [], **USAGE}, anyio.sleep_forever], "_GRACE"),
        ([{**chunk("stop"), **USAGE}, anyio.sleep_forever], "_WAIT_AFTER_USAGE"),
        ([chunk("stop"), {**chunk(), **USAGE}, anyio.sleep_forever], "_WAIT_AFTER_USAGE"),
        ([chunk("stop"), anyio.sleep_forever], "_WAIT_FOR_USAGE"),
        ([chunk("stop"), DONE, anyio.sleep_forever], "_GRACE"),
    ],
)
async def test_the_transport_may_misbehave_after_the_end(ending, wait, monkeypatch):
    wait_for(monkeypatch, **{"_GRACE": 0, wait or "_GRACE": 1e-9})
    result = await ChatServer([chunk(content="Hi"), *ending]).runner().run("?")
    assert (result.status, result.text) == ("completed", "Hi")


async def test_calls_and_usage_that_follow_a_finish_reason_are_kept(monkeypatch):
    wait_for(monkeypatch)
    server = ChatServer(
        [
            fragment("look", ONE, index=0, id="a"),
            {**END, **USAGE},
            anyio.wait_all_tasks_blocked,
            fragment("look", TWO, index=1, id="b"),
            END,
            {"choices": [], "usage": {"prompt_tokens": 5}},
        ]
    )
    result = await server.runner(look).run("?")
    assert (data(result), result.usage["input_tokens"]) == ([1, 2], 5)


@pytest.mark.parametrize(
    "answer",
    [completion(refusal="No way."), [chunk(refusal="No "), chunk("stop", refusal="way.")]],
)
async def test_a_refusal(answer):
    events = []
    result = await ChatServer(answer).runner().run("?", on_event=events.append)
    assert (result.status, result.text) == ("refused", "No way.")
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "No way."


async def test_a_response_past_the_limit_is_dropped():
    server = ChatServer([chunk(content="x" * 600)] * 2)
    with pytest.raises(at.RunError, match="max_response_bytes"):
        await server.runner(limits=at.Limits(max_response_bytes=1000)).run("?")


async def test_the_first_token_is_the_first_that_says_something():
    async def note_the_time():
        times.append(time.perf_counter())

    times, steps = [], [chunk(role="assistant", content=""), note_the_time, chunk(content="Hi")]
    with mock.patch("async_tools._wires.chat.stream.time") as clock:
        clock.perf_counter = lambda: times[0]
        result = await ChatServer([*steps, chunk("stop")]).runner().run("?")
    assert 0 < result.responses[0].first_token_ms < result.responses[0].duration_ms


@pytest.mark.parametrize("said", [{}, {"content": "\n\n"}, {"reasoning_content": "Hm."}])
async def test_a_response_with_no_answer_is_asked_for_again_and_not_replayed(said):
    server = ChatServer([chunk("stop", **said)])
    assert (await server.runner().run("?")).text == "done"
    assert server.messages == [{"role": "user", "content": "?"}]
