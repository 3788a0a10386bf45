"""Beyond a tool's arguments: state, progress, ending the run, long outputs."""

import json
import pickle
import threading
from copy import deepcopy
from dataclasses import asdict
from datetime import date

import anyio
import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools.events import CallEmitted, CallEnded, ReasoningDelta, ResponseEnded
from async_tools.testing import call, error, reasoning, usage
from tests.support import bodies, data, execute, of_kind, scripted_runner, statuses, yes


@at.read_tool
async def count(ctx: at.Context):
    ctx.state["n"] = ctx.state.get("n", 0) + 1
    return [ctx.run_id, ctx.call.round, ctx.call.index]


async def test_state_is_one_dict_for_the_run_and_the_model_never_sees_it(stage):
    given, seen = {"n": 10, "private": "hunter2"}, []

    def hook(ctx, round):
        seen.append((ctx.state["n"], ctx.call))

    runner = stage.runner([count], [[call("count"), call("count")], "done"], before_round=hook)
    result = await runner.run("hi", state=given, run_id="r1")
    assert (result.state["n"], given["n"], seen) == (12, 10, [(10, None), (12, None)])
    assert data(result) == [["r1", 1, 0], ["r1", 1, 1]]
    assert "hunter2" not in str(stage.turns)
    assert (await runner.run("hi", state={"n": 0})).state == {"n": 2}


async def test_in_a_loop_of_your_own_the_state_is_your_dict():
    state = {}
    for _ in range(2):
        await execute([count], [call("count")], state=state)
    assert state == {"n": 2}


@pytest.mark.parametrize("value", [date(2020, 1, 1), {1: 2}, float("nan"), {"a"}], ids=repr)
async def test_state_that_is_not_json_fails_the_run_after_the_write_has_its_outcome(value):
    @at.write_tool
    async def spoil(ctx: at.Context):
        ctx.state["when"] = value

    runner, _ = scripted_runner([spoil], [[call("spoil"), call("spoil")], "done"])
    with pytest.raises(TypeError, match=r"state\['when'\] must be JSON"):
        await runner.run("hi", state={"when": value})
    with pytest.raises(at.RunError, match=r"ctx.state\['when'\] must be JSON") as raised:
        await runner.run("hi", approve=yes)
    assert (raised.value.code, statuses(raised.value.result)) == ("state", ["ok", "cancelled"])


def test_a_context_of_ones_own_still_works():
    ctx = at.Context("deps")
    ctx.emit("ignored")
    assert (ctx.state, ctx.call, ctx, hash(ctx)) == ({}, None, at.Context("deps"), hash(ctx))


async def test_progress_reaches_the_listener_while_the_tool_runs_and_never_the_model(stage):
    events, heard, heard_by_thread = [], anyio.Event(), threading.Event()

    @at.read_tool
    async def slow(ctx: at.Context):
        progress = {"step": "hunter2"}
        ctx.emit(progress)
        progress["step"] = "changed"
        await heard.wait()

    @at.read_tool
    def threaded(ctx: at.Context):
        ctx.emit("from a thread")
        return heard_by_thread.wait(20)

    def listen(event):
        events.append(event)
        if isinstance(event, CallEmitted):
            (heard if event.name == "slow" else heard_by_thread).set()

    runner = stage.runner([slow, threaded], [[call("slow"), call("threaded")], "done"])
    assert data(await runner.run("hi", on_event=listen)) == [None, True]
    emitted = {event.index: event.data for event in of_kind(events, CallEmitted)}
    assert emitted == {0: {"step": "hunter2"}, 1: "from a thread"}
    assert "hunter2" not in str(stage.turns)


async def test_past_a_thousand_undelivered_the_oldest_go_and_none_follows_the_end():
    events, kept = [], []

    @at.read_tool
    async def flood(ctx: at.Context):
        kept.append(ctx)
        for n in range(5000):
            ctx.emit(n)

    @at.write_tool
    async def later():
        kept[0].emit("late")

    await execute(
        [flood, later], [call("flood"), call("later")], approve=yes, on_event=events.append
    )
    assert [event.data for event in events[1:1001]] == list(range(4000, 5000))
    assert isinstance(events[1001], CallEnded) and len(of_kind(events, CallEmitted)) == 1000


async def test_responses_and_reasoning_are_reported(stage):
    events = []
    script = [[reasoning("Let me see."), call("count"), usage(input_tokens=7)], "done"]
    result = await stage.runner([count], script).run("hi", on_event=events.append)
    assert "".join(event.text for event in of_kind(events, ReasoningDelta)) == "Let me see."
    for first, _ in (of_kind(events, ResponseEnded), result.responses):
        assert (first.round, first.model, first.usage["input_tokens"]) == (1, "m0", 7)
        assert 0 < first.first_token_ms <= first.duration_ms
    assert json.dumps(result.to_dict())


class Quote(BaseModel):
    price: float


@pytest.mark.parametrize(
    ("value", "output", "status", "text", "expected"),
    [
        ("你好", None, "completed", "你好", "你好"),
        ("你好", str, "completed", "你好", "你好"),
        (Quote(price=2), None, "completed", '{"price":2.0}', Quote(price=2)),
        ({"price": 2}, Quote, "completed", '{"price":2}', Quote(price=2)),
        (date(2020, 1, 2), date, "completed", "2020-01-02", date(2020, 1, 2)),
        ([1], list[int], "completed", "[1]", [1]),
        (None, None, "completed", "null", None),
        ({"cost": 2}, Quote, "invalid_output", '{"cost":2}', None),
    ],
)
async def test_a_final_tool_ends_the_run_with_its_value(value, output, status, text, expected):
    @at.read_tool(final=True)
    async def answer(n: int):
        return [at.ToolError("not yet"), value, "second"][n]

    script = [[call("answer", n=0)], [call("answer", n=n) for n in range(3)]]
    runner, model = scripted_runner([answer], script)
    result = await runner.run("hi", output=output)
    assert (result.status, result.text, result.output) == (status, text, expected)
    assert (len(model.requests), result.items[-1]["type"]) == (2, "function_call_output")


async def test_a_final_write_needs_its_yes_and_the_chat_goes_on(stage):
    done = at.write_tool(lambda: "closed", name="close", final=True)
    runner = stage.runner([done], [[call("close")], "not closed"])
    result = await runner.run("hi", approve=yes)
    assert result.text == "closed"
    again = await runner.run([*result.items, {"role": "user", "content": "again"}])
    assert again.text == "not closed"


@pytest.mark.parametrize("value", ["a" + '字"\n' * 999 + "z", ["a", *range(999), "z"]], ids=type)
async def test_a_tools_own_cap_and_truncation(value):
    def tool(name, kind=at.read_tool, **options):
        return kind(lambda: value, name=name, **options)

    tools = [
        tool("roomy", max_output_bytes=99_999),
        tool("capped", max_output_bytes=300),
        tool("cut", max_output_bytes=300, truncate=True),
        tool("write", at.write_tool, truncate=True),
    ]
    calls = [call(name) for name in ("roomy", "capped", "cut", "write")]
    answered = await execute(tools, calls, at.Limits(max_output_bytes=300), approve=yes)
    assert statuses(answered) == ["ok", "output_too_large", "ok", "ok"]
    whole = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    for each, body in zip(answered.calls[2:], bodies(answered)[2:], strict=True):
        head, tail = body["data"].split(" … ")
        assert whole.startswith(head) and whole.endswith(tail) and min(len(head), len(tail)) > 20
        missing = len(whole.encode()) - len((head + tail).encode())
        assert body["note"].startswith(f"{missing} of") and len(each.output.encode()) <= 300


@pytest.mark.parametrize("option", [{"final": 1}, {"truncate": "yes"}, {"max_output_bytes": 0}])
def test_a_wrong_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=f"tool 't': {next(iter(option))} must be"):
        at.read_tool(lambda: 1, name="t", **option)


async def test_a_context_can_be_copied_and_pickled():
    @at.read_tool
    async def copies(ctx: at.Context):
        return [deepcopy(ctx) == pickle.loads(pickle.dumps(ctx)) == ctx, asdict(ctx)["user"]]

    assert data(await execute([copies], [call("copies")], user="ada")) == [[True, "ada"]]


def test_a_final_value_is_whole_and_is_never_a_discarded_responses(on_virtual_clock):
    values = ["discarded", None]
    tools = [
        at.read_tool(lambda: values.pop(0), name="answer", final=True),
        at.write_tool(lambda: "x" * 99, name="long", final=True, max_output_bytes=50),
    ]
    said = [[call("answer"), "So", error(retry_after=0)], [call("answer")], [call("long")]]
    runner, _ = scripted_runner(tools, lambda _: said.pop(0), retries=1, pace={"per_word": 1})
    assert on_virtual_clock(lambda: runner.run("hi")).output != "discarded"
    assert on_virtual_clock(lambda: runner.run("hi", approve=yes)).text == "x" * 99


async def test_a_loop_of_your_own_can_narrow_the_tools_and_sees_a_final_call():
    tools = [count, at.read_tool(lambda: 1, name="answer", final=True)]
    calls = [call("count"), call("answer")]
    answered = await at.Executor(tools).execute(calls, tools=["answer"])
    assert (statuses(answered), answered.final) == (["unknown_tool", "ok"], answered.calls[1])
    assert (await execute(tools, calls[:1])).final is None
