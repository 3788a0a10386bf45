import anyio
import pytest
from pydantic import SecretStr

import async_tools as at
from async_tools.events import CallEnded, CallStarted, RoundDiscarded, RoundStarted
from async_tools.testing import ScriptedModel, broken, call, error, reasoning, usage
from async_tools.wires import Chat
from tests.support import data, of_kind, scripted_runner, statuses, yes


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch, request):
    if "on_virtual_clock" not in request.fixturenames:
        monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)


def world():
    ran = []

    @at.read_tool
    async def look(ctx: at.Context, hang: bool = False):
        ctx.state["looks"] = ctx.state.get("looks", 0) + 1
        await anyio.sleep(60 if hang else 0)

    @at.write_tool
    async def pay():
        ran.append("pay")
        return len(ran)

    return [look, pay], ran


def once(first, then):
    return lambda turn: first if turn.attempt == 1 else then


@pytest.mark.parametrize("mishap", [broken(), error(), error("rate_limit_exceeded")], ids=str)
async def test_a_broken_response_is_discarded_and_leaves_no_trace(stage, mishap):
    (tools, ran), events, rounds = world(), [], []
    spoiled = ["So", call("look"), call("look", hang=True), call("pay"), mishap]
    script = [[call("pay")], once(spoiled, [call("look"), call("pay")]), "done"]
    runner = stage.runner(
        tools, script, retries=1, before_round=lambda _, r: rounds.append(r.number)
    )
    result = await runner.run("hi", approve=yes, on_event=events.append)
    assert (result.text, data(result), ran) == ("done", [1, None, 2], ["pay"] * 2)
    assert (result.state, len(result.items), len(result.responses)) == ({"looks": 1}, 8, 3)
    assert rounds == [event.round for event in of_kind(events, RoundStarted)] == [1, 2, 3]
    [discarded] = of_kind(events, RoundDiscarded)
    before = events[: events.index(discarded)]
    assert discarded.round == 2 and discarded.reason
    assert len(of_kind(before, CallEnded)) >= len(of_kind(before, CallStarted))


@pytest.mark.parametrize(
    ("said", "listens", "asked"), [([], True, 3), (["So"], False, 3), (["So"], True, 1)]
)
async def test_by_default_it_is_the_clients_retries_while_nothing_was_shown(said, listens, asked):
    model = ScriptedModel([[*said, broken()]])
    runner = at.Runner(model.client().with_options(max_retries=2), at.Executor([]), model="m")
    with pytest.raises(at.RunError) as raised:
        await runner.run("hi", on_event=(lambda event: None) if listens else None)
    assert (raised.value.code, len(model.requests)) == ("api", asked)


async def test_the_sdks_retries_are_not_multiplied_and_then_the_fallback_serves():
    def script(turn):
        down = error(status=503, retry_after=0.001)
        return down if turn.model == "m" else [[call("pay")], "done"][turn.round - 1]

    def hook(ctx, round):
        round.request["model"] = "m"

    model, options = ScriptedModel(script), {"retries": 5, "fallback": ["spare"]}
    client = model.client().with_options(max_retries=1)
    runner = at.Runner(client, at.Executor(world()[0]), model="x", before_round=hook, **options)
    result = await runner.run("hi", approve=yes)
    assert [request["model"] for request in model.requests] == ["m", "m", "spare", "spare"]
    assert [each.model for each in result.responses] == ["spare"] * 2
    await runner.run("another")
    assert model.requests[4]["model"] == "m"


@pytest.mark.parametrize(
    ("mishap", "asked"),
    [
        (error("context_length_exceeded"), ["m1"]),
        (error("invalid_request", status=400), ["m1"]),
        (error("insufficient_quota"), ["m1", "m0"]),
        (error(), ["m1", "m1", "m0", "m0"]),
    ],
    ids=str,
)
async def test_what_is_retried_and_what_is_passed_on(stage, mishap, asked):
    runner = stage.runner([], [mishap], retries=1, fallback=[stage.model([mishap])])
    with pytest.raises(at.RunError) as raised:
        await runner.run("hi")
    assert (raised.value.code, [turn.model for turn in stage.turns]) == ("api", asked)


async def test_neither_server_is_sent_the_others_reasoning_or_ids(stage):
    tools, ran = world()
    other = ScriptedModel([None, [reasoning("theirs"), call("pay")], [reasoning("theirs"), "done"]])
    script = [[reasoning("ours"), call("pay")], [broken()]]
    runner = stage.runner(tools, script, fallback=[(other.client(), "other")])
    result = await runner.run("hi", approve=yes)
    assert (result.text, ran) == ("done", ["pay"] * 2)
    first, second = (request["input"] for request in other.requests)
    assert not any("id" in item for item in first) and "ours" not in str(second)
    assert "theirs" in str(second) and second[: len(first)] == first
    assert "ours" in str(result.items) and "theirs" not in str(result.items)


@pytest.mark.parametrize(
    ("state", "asked"), [("conversation", ["m"]), ("previous_response_id", ["m", "m", "spare"])]
)
async def test_server_side_state_narrows_what_may_be_tried(state, asked):
    def script(turn):
        return [broken()] if turn.question == "hi" and turn.model == "m" else "done"

    other = ScriptedModel(["elsewhere"])
    runner, model = scripted_runner(
        [], script, retries=1, fallback=[(other.client(), "o"), "spare"]
    )
    known = "conv_1" if state == "conversation" else (await runner.run("first")).response_id
    try:
        assert (await runner.run("hi", request={state: known})).text == "done"
    except at.RunError:
        assert state == "conversation"
    sent = [
        request["model"] for request in model.requests if request["input"][0]["content"] == "hi"
    ]
    assert (sent, other.requests) == (asked, [])


@pytest.mark.parametrize("stream", [True, False])
async def test_discarded_responses_count_against_the_budget(stream):
    script = [[usage(input_tokens=60), error()]]
    runner, model = scripted_runner([], script, retries=9, stream=stream)
    result = await runner.run("hi", limits=at.Limits(max_tokens=100))
    assert (result.status, len(model.requests)) == ("token_limit", 2)


def test_it_backs_off_and_takes_the_servers_delay(on_virtual_clock):
    times = []

    def script(turn):
        times.append(anyio.current_time())
        return [[broken()], [broken()], error(retry_after=7), "done"][turn.attempt - 1]

    runner, _ = scripted_runner([], script, retries=3)
    on_virtual_clock(lambda: runner.run("hi"))
    first, second, third = (b - a for a, b in zip(times, times[1:], strict=False))  # noqa: RUF007
    assert 0.3 < first <= 0.5 < second <= 1 and third == pytest.approx(7)


async def test_a_discarded_response_is_logged_and_a_secret_is_only_ever_sent(caplog):
    runner, model = scripted_runner([], [error(message="bad t0ps3cret")], retries=1)
    hosted = {"type": "mcp", "server_label": "x", "authorization": SecretStr("t0ps3cret")}
    with caplog.at_level("DEBUG", "async_tools"), pytest.raises(at.RunError) as raised:
        await runner.run("hi", request={"tools": [hosted]})
    assert model.requests[0]["tools"][0]["authorization"] == "t0ps3cret"
    assert "round_discarded" in caplog.text
    assert "t0ps3cret" not in f"{caplog.text} {raised.value} {raised.value.result}"
    assert statuses(raised.value.result) == []


async def test_a_request_that_a_fallback_could_not_send_is_refused_at_once():
    model = ScriptedModel(["done"])
    client = model.client()
    runner = at.Runner(client, at.Executor([]), model="m", fallback=[(Chat(client), "spare")])
    with pytest.raises(ValueError, match=r"fallback 'spare'.*web_search"):
        await runner.run("hi", request={"tools": [{"type": "web_search"}]})
    assert model.requests == []
    assert (await runner.run("hi", request={"conversation": "passed over"})).text == "done"
