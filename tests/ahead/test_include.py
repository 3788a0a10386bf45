"""`round.include`: reads that join the history as if the model had asked."""

import re

import anyio
import pytest

import async_tools as at
from async_tools.events import CallEnded, CallStarted
from async_tools.testing import broken, call, error
from tests.ahead.support import Store, guessing, including, prefetched, turns
from tests.support import Stage, data, of_kind, running_tasks, scripted_runner, statuses
from tests.wires.chat_server import ChatServer

PAIR = ["function_call", "function_call_output"]
TWO = sorted(PAIR * 2)


def told(turn):
    return " and ".join(output["data"] for output in turn.outputs)


def kinds(items):
    return [item.get("role") or item["type"] for item in items]


async def test_the_model_answers_from_them_in_one_request(stage):
    store, events, seen = Store(), [], {}

    async def hook(ctx, round):
        before = len(round.input)
        seen["calls"] = await round.include(("read", {"key": "a"}), ("read", {"key": "b"}))
        seen["input"], seen["known"] = round.input[before:], round.calls

    runner = stage.runner(store.tools(), [told], before_round=hook)
    result = await runner.run("hi", on_event=events.append)
    [turn] = stage.turns
    assert (result.text, turn.round) == ("a 0 and b 0", 1)
    assert seen["calls"] == seen["known"] == result.calls
    assert seen["input"] == result.items[1:5]
    assert kinds(turn.items) == ["user", *TWO]
    assert len(of_kind(events, CallStarted)) == len(of_kind(events, CallEnded)) == 2


async def test_they_have_the_form_that_strict_chat_templates_take():
    runner, model = scripted_runner(Store().tools(), [told], before_round=including("a", "b"))
    await runner.run("hi")
    items = model.requests[0]["input"][1:]
    first, second = items[0]["call_id"], items[1]["call_id"]
    assert [item["call_id"] for item in items] == [first, second, first, second]
    assert first != second and re.fullmatch("[a-zA-Z0-9]{18}", first + second)
    assert not any("id" in item for item in items)


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("qwen3", [2]),
        ("Llama-4-Scout", [2]),
        ("llama3.2:3b", [1, 1]),
        ("meta-llama/Llama-3.1-8B-Instruct", [1, 1]),
        ("openai/gpt-oss-20b", [1, 1]),
    ],
)
async def test_on_chat_they_share_a_message_unless_the_models_template_takes_one_call(model, sizes):
    server = ChatServer()
    await server.runner(*Store().tools(), model=model, before_round=including("a", "b")).run("hi")
    calls = [each["tool_calls"] for each in server.messages if "tool_calls" in each]
    ids = [each["id"] for message in calls for each in message]
    assert [len(each) for each in calls] == sizes and all(len(each) == 9 for each in ids)
    assert [each["tool_call_id"] for each in server.messages if each["role"] == "tool"] == ids
    roles = [role for size in sizes for role in ["assistant", *["tool"] * size]]
    assert kinds(server.messages) == ["user", *roles]


async def test_they_run_together_and_a_batch_tool_gets_one_batch():
    batches, second_began = [], anyio.Event()

    @at.batch_tool
    async def many(key: list[str]):
        batches.append(key)
        await second_began.wait()
        return key

    @at.read_tool
    async def one():
        second_began.set()

    async def hook(ctx, round):
        await round.include(("many", {"key": "a"}), ("one", {}), ("many", {"key": "b"}))

    result = await scripted_runner([many, one], ["done"], before_round=hook)[0].run("hi")
    assert (data(result), batches) == (["a", None, "b"], [["a", "b"]])


async def test_they_pass_the_checks_that_the_models_calls_do():
    store = Store()

    async def around(ctx, call, proceed):
        return (await proceed()).upper()

    async def hook(ctx, round):
        keys = ["a", "secret", [], "one too many"]
        await round.include(("other", {"key": "x"}), *[("read", {"key": key}) for key in keys])

    tools = store.tools(authorize=lambda ctx, arguments: arguments["key"] != "secret")
    tools.append(at.read_tool(store.read, name="other"))
    async with Stage("http") as stage:
        options = {"limits": at.Limits(max_calls=4), "around_call": around, "before_round": hook}
        result = await stage.runner(tools, ["done"], **options).run("hi", tools=["read"])
    expected = ["unknown_tool", "ok", "forbidden", "invalid_arguments", "too_many_calls"]
    assert (statuses(result), data(result)[1], store.log) == (expected, "A 0", ["a"])


@pytest.mark.parametrize("state", [{}, {"store": True, "previous_response_id": None}])
async def test_they_use_up_no_round_and_follow_the_outputs_of_the_round_before(stage, state):
    hooks = [including("first"), including("second", at_round=2)]
    script = [call("read", key="own"), told]
    limits = at.Limits(max_rounds=2)
    runner = stage.runner(Store().tools(), script, limits=limits, before_round=hooks)
    result = await runner.run("hi", request=state)
    assert (result.status, result.text) == ("completed", "own 0 and second 0")
    assert [(each.round, each.index) for each in result.calls] == [(0, 0), (1, 0), (1, 1)]
    assert kinds(stage.turns[-1].items) == ["user", *PAIR * 3]


async def test_a_server_that_keeps_the_history_is_sent_them_once():
    hooks = [including("first"), including("second", at_round=2)]
    script = {"one": ["ok"], "two": [call("read", key="own"), told]}

    def play(turn):
        step = script[turn.question][turn.round - 1]
        return step(turn) if callable(step) else step

    runner, model = scripted_runner(Store().tools(), play, before_round=hooks)
    earlier = await runner.run("one")
    result = await runner.run("two", request={"previous_response_id": earlier.response_id})
    assert result.text == "own 0 and second 0"
    sent = [kinds(request["input"]) for request in model.requests[1:]]
    assert sent == [["user", *PAIR], ["function_call_output", *PAIR]]


@pytest.mark.parametrize("mishap", [broken(), error()], ids=["broken", "error"])
async def test_a_retry_and_a_fallback_do_not_double_them(stage, mishap, monkeypatch):
    monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)
    store, hooks = Store(), [including("a"), including("b", at_round=2)]
    async with Stage("chat") as other:
        fallback = [(other.client, other.model([call("read", key="own"), told]))]
        options = {"before_round": hooks, "retries": 1, "fallback": fallback}
        result = await stage.runner(store.tools(), [[mishap], [mishap]], **options).run("hi")
    assert (result.text, store.log) == ("own 0 and b 0", ["a", "own", "b"])
    assert kinds(other.turns[-1].items) == kinds(result.items[:-1]) == ["user", *PAIR * 3]


async def test_one_read_can_lead_to_another_and_a_repeat_is_not_made():
    store = Store()

    async def hook(ctx, round):
        assert await round.include() == []
        first, same = await round.include(("read", {"key": "a"}), ("read", {"key": "a"}))
        again, _ = await round.include(("read", {"key": "a"}), ("read", {"key": first.status}))
        assert first == same == again

    result = await scripted_runner(store.tools(), [told], before_round=hook)[0].run("hi")
    assert (result.text, store.log) == ("a 0 and ok 0", ["a", "ok"])


async def test_an_included_read_takes_a_prefetch():
    store, hooks = Store(), [guessing("a"), including("a")]
    result = await scripted_runner(store.tools(), [told], before_round=hooks)[0].run("hi")
    assert (store.log, prefetched(result)) == (["a"], [True])


async def test_what_an_included_read_puts_in_the_state_survives_a_broken_response(monkeypatch):
    monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)

    @at.read_tool
    async def read(ctx: at.Context, key: str):
        ctx.state[key] = True

    script = [lambda turn: [broken()] if turn.attempt == 1 else "done"]
    runner = scripted_runner([read], script, before_round=including("a"), retries=1)[0]
    assert (await runner.run("hi")).state == {"a": True}


async def test_a_sub_agent_includes_in_its_own_history(stage):
    inner = stage.runner(Store().tools(), [told], before_round=including("a"))
    agent = inner.as_tool(name="agent", description="Helps.")
    result = await stage.runner([agent], [call("agent", input="go"), told]).run("hi")
    assert (result.text, len(result.calls)) == ("a 0", 1)


async def test_a_cancelled_run_has_no_call_without_its_output():
    store, events, before = Store(), [], running_tasks()

    def listen(event):
        events.append(event)
        if isinstance(event, CallEnded):
            scope.cancel()

    runner = scripted_runner(store.tools(), [told], before_round=including("held", "a"))[0]
    with anyio.CancelScope() as scope:
        await runner.run("hi", on_event=listen)
    assert kinds(events[-1].result.items) == ["user"]
    assert sorted(each.status for each in of_kind(events, CallEnded)) == ["cancelled", "ok"]
    assert running_tasks() <= before


async def test_a_tool_that_aborts_ends_the_run_as_it_would_otherwise():
    @at.read_tool
    async def read(key: str):
        raise at.Abort("enough")

    with pytest.raises(at.RunError, match="enough") as raised:
        await scripted_runner([read], ["done"], before_round=including("a"))[0].run("hi")
    assert raised.value.code == "aborted"


@pytest.mark.parametrize(
    ("reads", "cause"),
    [
        (["read", {"key": "a"}], "include takes pairs"),
        ([[("read", {"key": "a"})]], "include takes pairs"),
        ([("read", {"key": object()})], "must be JSON"),
    ],
)
async def test_misuse_names_its_cause(reads, cause):
    def hook(ctx, round):
        return round.include(*reads)

    with pytest.raises(at.RunError, match=cause):
        await scripted_runner(Store().tools(), ["done"], before_round=hook)[0].run("hi")


async def test_it_is_too_late_once_the_hook_has_returned():
    kept = []
    await scripted_runner([], ["done"], before_round=lambda _, round: kept.append(round))[0].run("")
    with pytest.raises(RuntimeError, match="only until before_round has returned"):
        await kept[0].include()


async def test_a_hook_cannot_leave_it_running():
    """It would join the history in the middle of a later round."""
    store = Store()

    async def hook(ctx, round):
        group.start_soon(round.include, ("read", {"key": "held"}))
        await turns()

    async with anyio.create_task_group() as group:
        with pytest.raises(at.RunError, match="await or cancel"):
            await scripted_runner(store.tools(), ["done"], before_round=hook)[0].run("hi")
        group.cancel_scope.cancel()


async def test_one_that_is_cut_off_leaves_the_state_as_it_was():
    scope = anyio.CancelScope()

    @at.read_tool
    async def look(ctx: at.Context):
        ctx.state["seen"] = True
        scope.cancel()
        await anyio.sleep_forever()

    async def hook(ctx, round):
        ctx.state["own"] = 1
        with scope:
            await round.include(("look", {}))

    result = await scripted_runner([look], ["ok"], before_round=hook)[0].run("hi")
    assert (result.state, result.calls) == ({"own": 1}, [])


async def test_it_prefetches_no_tool_that_the_hook_has_taken_away():
    @at.read_tool
    async def first(ctx: at.Context):
        ctx.prefetch("read", key="a")

    async def hook(ctx, round):
        round.tools = ["first"]
        await round.include(("first", {}))

    runner, _ = scripted_runner([first, *Store().tools()], ["ok"], before_round=hook)
    assert (await runner.run("hi")).prefetches["started"] == 0
