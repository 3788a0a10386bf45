import json

import anyio
import pytest

import async_tools as at
from async_tools.testing import call, commentary, custom_call, reasoning, usage
from tests.support import offered, scripted_runner, statuses, yes


@at.read_tool
async def look(n: int = 0):
    return n


@at.write_tool
async def refund():
    return "refunded"


def user(text):
    return {"role": "user", "content": text}


async def test_hooks_run_in_order_once_a_round_and_change_that_request_alone(stage):
    seen = []

    def first(ctx, round):
        seen.append((round.number, round.usage["total_tokens"], statuses(round)))
        if round.number == 2:
            round.request["temperature"] = 0

    async def second(ctx, round):
        seen.append((ctx.user, round.request.get("temperature")))

    spent = usage(input_tokens=10, output_tokens=1)
    script = [[call("look"), spent], [call("look"), spent], "done"]
    await stage.runner([look], script, before_round=[first, second]).run("hi", user="ada")
    assert seen[::2] == [(1, 0, []), (2, 11, ["ok"]), (3, 22, ["ok", "ok"])]
    assert seen[1::2] == [("ada", None), ("ada", 0), ("ada", None)]
    assert [turn.request.get("temperature") for turn in stage.turns] == [None, 0, None]


async def test_a_tool_that_is_not_offered_in_its_round_is_unknown(stage):
    def unlock(ctx, round):
        if round.number == 1:
            round.tools.remove("refund")

    runner = stage.runner([look, refund], [*[[call("refund")]] * 2, "done"], before_round=unlock)
    assert statuses(await runner.run("hi", approve=yes)) == ["unknown_tool", "ok"]
    assert [offered(turn) for turn in stage.turns[:2]] == [["look"], ["look", "refund"]]


async def test_what_a_hook_edits_in_place_is_sent_but_not_kept(stage):
    def meddle(ctx, round):
        if round.number == 2:
            round.input[0]["content"] = "edited"
            round.calls[0].arguments["n"] = 99
            round.usage["total_tokens"] = -1
            round.request["metadata"]["by"] = "hook"

    script = [[call("look", n=1)], [call("look", n=2)], "done"]
    runner = stage.runner([look], script, before_round=meddle, request={"metadata": {"by": "app"}})
    result = await runner.run("hi")
    assert [turn.question for turn in stage.turns] == ["hi", "edited", "hi"]
    assert [turn.request["metadata"]["by"] for turn in stage.turns] == ["app", "hook", "app"]
    assert (result.items[0], result.calls[0].arguments) == (user("hi"), {"n": 1})
    assert result.usage["total_tokens"] > 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda round: round.input.pop(), "parts the call"),
        (lambda round: round.input.pop(-2), "parts the call"),
        (lambda round: round.input.reverse(), "parts the call"),
        (lambda round: round.input.append(round.input[-1]), "parts the call"),
        (lambda round: setattr(round, "input", "text"), "list of items"),
        (lambda round: round.tools.append("refund"), "this run's tools are"),
        (lambda round: setattr(round, "tools", "look"), "list of names"),
        (lambda round: round.request.update(input=[]), "cannot hold 'input'"),
        (lambda round: round.request.update(conversation="c"), "cannot change 'conversation'"),
        (lambda round: round.request.pop("model"), "no 'model'"),
        (lambda round: round.trim(max_bytes=0), "max_bytes"),
        (lambda round: setattr(round, "model", "mini"), "round has no 'model'"),
        (lambda round: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_a_hooks_mistake_is_named_and_nothing_is_sent(change, words):
    def hook(ctx, round):
        if round.number == 2:
            change(round)

    runner, model = scripted_runner([look, refund], [[call("look")], "done"], before_round=hook)
    with pytest.raises(at.RunError, match=f"before_round.*{words}") as raised:
        await runner.run("hi", tools=["look"])
    assert (raised.value.code, statuses(raised.value.result)) == ("hook", ["ok"])
    assert len(model.requests) == 1


async def test_with_server_side_state_the_input_is_what_is_new_and_is_still_owed():
    seen = []

    def hook(ctx, round):
        round.trim(max_bytes=1)
        seen.append([item.get("type") for item in round.input])
        if round.number == 3:
            round.input.clear()

    runner, _ = scripted_runner([look], [[call("look")]] * 2, before_round=hook)
    with pytest.raises(at.RunError, match="parts the call"):
        await runner.run("hi", request={"conversation": "c"})
    assert seen == [[None], ["function_call_output"], ["function_call_output"]]


@pytest.mark.parametrize("reads_first", [False, True])
@pytest.mark.parametrize(("max_bytes", "kept"), [(1, ""), (1900, "c"), (3100, "bc"), (9999, "abc")])
async def test_trim_drops_the_oldest_whole_turns(max_bytes, kept, reads_first):
    def turn(name):
        item = call("look")
        output = {"type": "function_call_output", "call_id": item["call_id"], "output": name * 999}
        return [user(name), item, output]

    def hook(ctx, round):
        assert not reads_first or round.input
        round.trim(max_bytes=max_bytes)

    rules = [{"role": "system", "content": "s"}, {"role": "developer", "content": "d"}]
    items = [rules[0], *turn("a"), rules[1], *turn("b"), *turn("c"), user("now"), user("please")]
    runner, model = scripted_runner([look], [[call("look")], "done"], before_round=hook)
    result = await runner.run(items)
    sent = model.requests[1]["input"]
    assert "".join(i["content"] for i in sent if i.get("role") == "user") == f"{kept}nowplease"
    assert [item for item in sent if item in rules] == rules
    assert not kept or len(json.dumps(sent, separators=(",", ":"))) <= max_bytes
    assert result.items[: len(items)] == items


async def test_stop_sends_nothing_more(stage):
    hooks = [
        lambda ctx, round: round.number == 2 and round.stop("enough"),
        lambda *_: ran.append(1),
    ]
    ran = []
    result = await stage.runner([look], [[call("look")], "done"], before_round=hooks).run("hi")
    assert (result.status, result.reason, statuses(result)) == ("stopped", "enough", ["ok"])
    assert (len(stage.turns), ran) == (1, [1])


def test_a_hook_that_hangs_meets_the_runs_timeout(on_virtual_clock):
    runner, _ = scripted_runner([], ["done"], before_round=lambda *_: anyio.sleep_forever())
    assert on_virtual_clock(lambda: runner.run("hi")).status == "timeout"


async def test_a_hook_cannot_outvote_the_round_limit():
    def force(ctx, round):
        round.request["tool_choice"] = "required"

    runner, model = scripted_runner([look], [[call("look")], "done"], before_round=force)
    assert (await runner.run("hi", limits=at.Limits(max_rounds=1))).status == "round_limit"
    assert [request["tool_choice"] for request in model.requests] == ["required", "none"]


async def test_the_budget_is_checked_before_each_request(stage):
    runner = stage.runner([look], lambda turn: [call("look"), usage(input_tokens=40)])
    result = await runner.run("hi", limits=at.Limits(max_tokens=100))
    assert (result.status, statuses(result)) == ("token_limit", ["ok"] * 3)
    assert "120" in result.reason and "100" in result.reason
    assert [each.usage["input_tokens"] for each in result.responses] == [40] * 3


@pytest.mark.parametrize("nothing", [[], [""], [reasoning("hm")], [commentary("One moment.")]])
async def test_a_response_with_no_answer_is_asked_for_again(stage, nothing):
    if stage.wire == "chat" and "One moment." in str(nothing):
        nothing = [" "]  # Chat has no commentary
    replies = [nothing, "done"]
    result = await stage.runner([], lambda turn: replies.pop(0)).run("hi")
    assert (result.status, result.text) == ("completed", "done")
    never = stage.runner([], lambda turn: nothing, limits=at.Limits(max_rounds=2))
    assert ((await never.run("hi")).status, len(stage.turns)) == ("round_limit", 2 + 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"before_round": lambda round: None}, r"before_round must be a function of \(ctx, round"),
        ({"before_round": [None]}, "before_round must be"),
        ({"retries": -1}, "retries must be"),
        ({"retries": True}, "retries must be"),
        ({"fallback": "gpt"}, "fallback is a list"),
        ({"fallback": [("gpt", "client")]}, "fallback 'client': client must be"),
        ({"fallback": [" "]}, "empty name"),
        ({"limits": {"max_tokens": 5}}, "limits must be a Limits"),
    ],
)
def test_misuse_is_named_at_construction(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        scripted_runner([], [], **options)


async def test_a_call_to_a_hidden_custom_tool_gets_its_output(stage):
    applied = []

    @at.write_tool(format="text", approval=False)
    async def patch(diff: str):
        applied.append(diff)

    def hide(ctx, round):
        round.tools = []

    runner = stage.runner([patch], [custom_call("patch", "+a"), "done"], before_round=hide)
    result = await runner.run("?")
    assert (result.text, [each.status for each in result.calls]) == ("done", ["unknown_tool"])
    assert applied == []
