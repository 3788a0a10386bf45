"""A chat's turns: their order, their history and state, and what the application tells it."""

import asyncio
import json

import anyio
import pytest

import async_tools as at
from async_tools.events import RunEnded, TextDelta
from async_tools.testing import broken, call, error, usage
from tests.journal.bank import credit, refund
from tests.journal.talk import Gate, Talk, lapse_requests, news, records_of_news, said
from tests.journal.world import code_of, expire_leases, on_each_database, open_journal
from tests.support import Stage, scripted_runner, statuses, yes

pytestmark = on_each_database
WIRES = ["http", "http whole", "chat", "websocket"]
REFUSAL = error("invalid_image", "That image is not valid.", status=400)


@pytest.fixture
def talk(journal):
    return Talk(journal)


async def start_at(gate, talk, input="first", **options):
    """A turn that is in the middle of a read."""
    tools = [at.read_tool(gate.wait, description="Waits.")]
    turn = asyncio.create_task(talk.say(input, [call("wait")], "ok", tools=tools, **options))
    await gate.reached.wait()
    return turn


# ---- History and state


@pytest.mark.parametrize("wire", WIRES)
async def test_a_turn_goes_on_from_the_last_on_any_replica(address, wire):
    @at.read_tool
    async def count(ctx: at.Context):
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        return ctx.chat

    results = []
    async with Stage(wire) as stage:
        for text, state in [("one", {"a": 1, "b": 1}), ("two", {"b": 2}), ("three", None)]:
            async with open_journal(address) as journal:
                script = [[call("count")], lambda turn: turn.outputs[0]["data"]]
                runner = stage.runner([count], script, journal=journal)
                results.append(await runner.run(text, user="ada", chat="c", state=state))
                chat = await journal.chat("c", user="ada")
    last = results[-1]
    assert said(stage.turns[-1].items) == ["one", "two", "three"]
    assert len(stage.turns[-1].items) == 11
    assert (last.text, last.chat, len(last.calls)) == ("c", "c", 1)
    assert last.state == chat.state == {"a": 1, "b": 2, "count": 3}
    assert chat.items == last.items == [item for run in chat.runs for item in run.items]
    assert [run.run_id for run in chat.runs] == [each.run_id for each in results]
    assert chat.usage["total_tokens"] == sum(each.usage["total_tokens"] for each in results)
    assert (chat.id, chat.title, chat.status, chat.pending) == ("c", "one", "completed", [])


async def test_a_stream_takes_a_chat(talk):
    await talk.say("one")
    async with talk.runner("ok").stream("two", user="ada", chat="c") as events:
        *_, ended = [event async for event in events]
    assert isinstance(ended, RunEnded)
    assert (ended.result.chat, said(talk.sent)) == ("c", ["one", "two"])


async def test_a_chat_is_its_users_alone(talk, journal):
    await talk.say("mine", state={"secret": 1})
    assert await code_of(journal.chat("c", user="bob")) == "unknown_chat"
    assert (await journal.chats(user="bob")).chats == []
    assert (await talk.say("his", user="bob")).state == {}
    assert said(talk.sent) == ["his"]
    await talk.say("other", chat="d")
    assert said(talk.sent) == ["other"]
    assert said((await talk.chat()).items) == ["mine"]


async def test_what_a_chat_refuses(talk, journal):
    runner, _ = scripted_runner([], ["ok"])
    assert await code_of(runner.run("hi", user="ada", chat="c")) == "no_journal"
    for request in ({"previous_response_id": "resp_1"}, {"conversation": "conv_1"}):
        with pytest.raises(ValueError, match="cannot hold"):
            await talk.say("hi", request=request)
    with pytest.raises(ValueError, match="needs a user"):
        await talk.say("hi", user=None)
    for name in ("", "a\0b", "c" * 10_000, 7):
        with pytest.raises((TypeError, ValueError), match="chat"):
            await talk.say("hi", chat=name)
        assert await code_of(journal.chat(name, user="ada")) == "unknown_chat"
    assert (await journal.chats(user="ada")).chats == []


async def test_a_retry_adds_no_turn_even_after_the_chat_has_gone_on(talk):
    first = await talk.say("one", [refund()], "paid", run_id="r", approve=yes)
    await talk.say("two")
    again = await talk.say("one", [refund()], "paid", run_id="r", approve=yes)
    assert (again.to_dict(), talk.paid) == (first.to_dict(), [("A", 50)])
    assert await code_of(talk.say("other", run_id="r")) == "input_mismatch"
    assert await code_of(talk.say("one", run_id="r", chat="d")) == "input_mismatch"
    assert said((await talk.chat()).items) == ["one", "two"]


async def test_chats_are_listed_newest_first_in_pages(talk, journal):
    for name in "abcde":
        await talk.say(f"about {name}", chat=name)
        await anyio.sleep(0.002)  # SQLite's clock counts milliseconds.
    await talk.say("more", [credit(), credit("B")], "asked", chat="b")
    pages, cursor = [], None
    while cursor or not pages:
        chats, cursor = await journal.chats(user="ada", limit=2, cursor=cursor)
        pages.append([each.id for each in chats])
    assert pages == [["b", "e"], ["d", "c"], ["a"]]
    newest = (await journal.chats(user="ada")).chats[0]
    assert (newest.title, newest.status, newest.waiting) == ("about b", "completed", 2)
    assert newest.created_at < newest.updated_at
    for options in ({"cursor": "nonsense"}, {"limit": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            await journal.chats(user="ada", **options)


async def test_usage_by_model_has_sub_agents_and_discarded_responses(journal):
    def spent(tokens, *reply):
        return [usage(input_tokens=tokens, output_tokens=1), *reply]

    async with Stage("http") as stage:
        agent = stage.runner([], [spent(100, "found")]).as_tool(name="ask", description="Asks.")
        spare = stage.model([spent(20, call("ask", input="find")), spent(30, "done")])
        options = {"journal": journal, "retries": 0, "fallback": [spare]}
        runner = stage.runner([agent], [spent(4, error())], **options)
        result = await runner.run("hi", user="ada", chat="c")
    tokens = {model: each["input_tokens"] for model, each in result.usage_by_model.items()}
    assert tokens == {"m0": 100, "m1": 50, "m2": 4}
    for name in ("input_tokens", "output_tokens", "total_tokens"):
        assert sum(each[name] for each in result.usage_by_model.values()) == result.usage[name]
    [stored] = (await journal.chat("c", user="ada")).runs
    assert stored.usage_by_model == result.usage_by_model


# ---- Order


async def test_a_running_chat_is_busy_on_every_replica(talk, address):
    turn = await start_at(gate := Gate(), talk)
    async with open_journal(address) as other:
        assert await code_of(Talk(other).say("second", run_id="r2")) == "busy"
        assert (await Talk(other).chat()).status == "running"
        gate.opened.set()
        await turn
        assert said((await Talk(other).say("second", run_id="r2")).items) == ["first", "second"]


@pytest.mark.parametrize("is_new", [True, False])
async def test_messages_that_race_are_busy_or_in_the_history(talk, address, is_new):
    if not is_new:
        await talk.say("first")
    async with open_journal(address) as other:
        turns = [Talk(each).say(str(n)) for n, each in enumerate([talk.journal, other] * 4)]
        ended = await asyncio.gather(*turns, return_exceptions=True)
    assert {each.code for each in ended if isinstance(each, Exception)} <= {"busy"}
    taken = [str(n) for n, each in enumerate(ended) if not isinstance(each, Exception)]
    assert taken and sorted(said((await talk.chat()).items)) == taken + ["first"] * (not is_new)


async def test_a_paused_chat_is_unfinished_until_it_is_decided(talk):
    paused = await talk.say("refund", [refund()])
    assert await code_of(talk.say("hello?")) == "unfinished"
    chat = await talk.chat()
    assert (chat.status, chat.pending, chat.waiting) == ("paused", paused.pending, 1)
    await talk.decide(paused, True, "", "paid")
    await talk.say("thanks")
    assert (said(talk.sent), news(talk.sent)) == (["refund", "thanks"], [])


async def test_a_chat_goes_on_past_a_request_that_has_lapsed(talk, journal, address):
    paused = await talk.say("refund", [refund()])
    lapse_requests(address)
    await talk.say("hello?")
    assert (said(talk.sent), talk.paid) == (["refund", "hello?"], [])
    assert (await talk.decide(paused)).status == "cancelled"
    assert (talk.paid, await journal.paused(), await journal.interrupted()) == ([], [], [])


async def test_a_chat_goes_on_past_a_stalled_process_which_then_writes_nothing(talk, address):
    gate = Gate()
    tools, script = [at.read_tool(gate.wait, description="Waits.")], [[call("wait"), refund()]]
    stalled = asyncio.create_task(talk.say("first", *script, tools=tools, approve=yes))
    await gate.reached.wait()
    while not (await talk.chat()).runs[0].responses:  # The read begins while that is committed.
        await anyio.sleep(0.005)
    expire_leases(address)
    assert (await talk.say("second")).status == "completed"
    gate.opened.set()
    assert (await code_of(stalled), talk.paid) == ("lease_lost", [])
    chat = await talk.chat()
    assert [run.status for run in chat.runs] == ["cancelled", "completed"]
    assert said(chat.items) == ["first", "second"]


async def test_an_interrupted_turn_keeps_its_question_and_its_writes(talk, journal):
    failing = talk.say("first", [refund()], [error()], approve=yes, run_id="r")
    assert await code_of(failing) == "api"
    await talk.say("second")
    assert said(talk.sent) == ["first", "second"]
    assert talk.sent[2]["output"] == '{"ok":true,"data":50}'
    assert await journal.interrupted() == []
    assert (await talk.runner().resume("r", user="ada")).status == "cancelled"


# ---- What joins the history


def guard(ctx, round):
    if any("hunter2" in text for text in said(round.input)):
        round.stop("it holds a password")


def raising_guard(ctx, round):
    assert "hunter2" not in str(round.input)


async def test_a_message_that_a_hook_stops_is_kept_with_its_run_and_never_sent(talk):
    await talk.say("hello")
    assert (await talk.say("hunter2", before_round=guard)).status == "stopped"
    assert await code_of(talk.say("it is hunter2", before_round=raising_guard)) == "hook"
    assert said((await talk.chat()).items) == ["hello"]
    await talk.say("sorry")
    await talk.say("bye")
    assert said(talk.sent) == ["hello", "sorry", "bye"]
    each_turn = [said(run.items) for run in (await talk.chat()).runs]
    assert each_turn == [["hello"], ["hunter2"], ["it is hunter2"], ["sorry"], ["bye"]]


async def test_a_message_whose_check_was_cut_off_does_not_stop_the_chat_for_good(talk):
    async def slow_guard(ctx, round):
        scope.cancel()
        await anyio.sleep_forever()

    await talk.say("hello")
    with anyio.CancelScope() as scope:
        await talk.say("hunter2", before_round=slow_guard)
    assert (await talk.say("sorry", before_round=guard)).status == "stopped"
    assert (await talk.say("hello?", before_round=guard)).status == "completed"
    assert said(talk.sent) == ["hello", "hello?"]


async def test_a_message_that_is_stopped_in_a_later_round_leaves_the_earlier_ones(talk, journal):
    @at.read_tool
    async def meanwhile():
        await journal.tell("c", "hunter2", user="ada")

    stopped = await talk.say("hi", [call("meanwhile")], tools=[meanwhile], before_round=guard)
    assert (stopped.status, said(stopped.items)) == ("stopped", ["hi", "hunter2"])
    await talk.say("sorry")
    assert talk.sent == [*stopped.items[:3], {"role": "user", "content": "sorry"}]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    "refusal",
    [
        REFUSAL,
        error("invalid_prompt", "It was flagged."),
        error("context_length_exceeded", "It is too long.", status=400),
        error("request_too_large", "It is too large.", status=413),
    ],
    ids=["image", "flagged", "long", "large"],
)
async def test_a_message_that_the_server_refuses_leaves_the_history(journal, wire, refusal):
    async with Stage(wire) as stage:
        script = [lambda turn: refusal if "bad" in said(turn.items) else "ok"]
        runner = stage.runner([], script, journal=journal)
        await runner.run("one", user="ada", chat="c")
        assert await code_of(runner.run("bad", user="ada", chat="c")) == "api"
        for text in ("two", "three"):
            await runner.run(text, user="ada", chat="c")
    assert said(stage.turns[-1].items) == ["one", "two", "three"]


async def test_a_message_that_the_wire_cannot_carry_leaves_the_history(journal):
    odd = [{"role": "user", "content": [{"type": "input_image", "file_id": "file_1"}]}]
    async with Stage("chat") as stage:
        runner = stage.runner([], ["ok"], journal=journal)
        await runner.run("one", user="ada", chat="c")
        with pytest.raises((at.RunError, ValueError)):
            await runner.run(odd, user="ada", chat="c")
        await runner.run("two", user="ada", chat="c")
    assert said(stage.turns[-1].items) == ["one", "two"]


async def test_a_bad_message_is_found_even_if_its_own_turn_failed_for_another_reason(talk):
    assert await code_of(talk.say("bad", [error()])) == "api"
    assert await code_of(talk.say("again", [REFUSAL])) == "api"
    await talk.say("good")
    assert said(talk.sent) == ["good"]


async def test_an_output_that_the_server_refuses_becomes_a_short_text(talk):
    @at.read_tool
    async def dump():
        return "x" * 50_000

    assert await code_of(talk.say("one", [call("dump")], [REFUSAL], tools=[dump])) == "api"
    await talk.say("two")
    assert said(talk.sent) == ["one", "two"]
    assert 1000 < len(talk.sent[2]["output"]) < 5000


def refusing(word, *script):
    """A model that follows its script, but for any request that has the word."""
    steps = iter(script)
    return lambda turn: REFUSAL if word in str(turn.items) else next(steps)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_short_output_that_is_refused_twice_keeps_only_its_status(journal, fails):
    @at.read_tool
    async def read():
        return at.ToolError("walrus") if fails else "walrus" * 1000

    script = refusing("walrus", [call("read")], "ok", "ok")
    runner, model = scripted_runner([read], script, journal=journal)
    for text in ("one", "two"):
        assert await code_of(runner.run(text, user="ada", chat="c")) == "api"
    for text in ("three", "four"):
        await runner.run(text, user="ada", chat="c")
    sent = model.requests[-1]["input"]
    told = json.loads(sent[2]["output"])
    assert (told["ok"], told.get("code")) == ((False, "tool_error") if fails else (True, None))
    assert said(sent) == ["one", "three", "four"]


async def test_news_that_is_refused_twice_keeps_only_its_status(talk, journal):
    await talk.decide(await talk.say("one", [credit()], "asked"), "walrus")
    runner, model = scripted_runner([], refusing("walrus", "ok"), journal=journal)
    for text in ("two", "three"):
        assert await code_of(runner.run(text, user="ada", chat="c")) == "api"
    await runner.run("four", user="ada", chat="c")
    assert news(model.requests[-1]["input"]) == [("A", "denied")]


async def test_an_image_that_is_refused_twice_costs_the_news_nothing(talk):
    image = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]
    await talk.decide(await talk.say("one", [credit(amount=77)], "asked"))
    for _ in range(2):
        assert await code_of(talk.say(image, [REFUSAL])) == "api"
    await talk.say("two")
    assert [each["output"] for each in records_of_news(talk.sent)] == ['{"ok":true,"data":77}']


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("code", "status"), [("expired", 401), ("model_not_found", 404)])
async def test_a_wrong_key_or_model_takes_nothing_from_the_history(journal, wire, code, status):
    await journal.tell("c", "told", user="ada", key="event")
    async with Stage(wire) as stage:
        failure = error(code, status=status)
        script = [lambda turn: "ok" if "two" in said(turn.items)[-1] else failure]
        runner = stage.runner([], script, journal=journal)
        assert await code_of(runner.run("one", user="ada", chat="c")) == "api"
        await runner.run("two", user="ada", chat="c")
    assert " ".join(said(stage.turns[-1].items)).split() == ["told", "one", "two"]


async def test_a_question_whose_answer_was_cut_off_is_no_longer_new(talk):
    def leave(event):
        if isinstance(event, TextDelta):
            scope.cancel()

    with anyio.CancelScope() as scope:
        runner = talk.runner("a long answer", pace={"per_word": 0.05})
        await runner.run("one", user="ada", chat="c", on_event=leave)
    assert await code_of(talk.say("bad", [REFUSAL])) == "api"
    await talk.say("two")
    assert said(talk.sent) == ["one", "two"]


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}
MAY_I = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "delete", "server_label": "crm"}
YOU_MAY = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}


@pytest.mark.parametrize(
    "left", [MAY_I, {"type": "custom_tool_call", "call_id": "c1", "name": "run", "input": "ls"}]
)
async def test_what_is_left_for_the_caller_and_never_answered_leaves_the_history(talk, left):
    assert (await talk.say("one", [THOUGHT, left])).status == "incomplete"
    await talk.say("two")
    assert talk.sent == [{"role": "user", "content": text} for text in ("one", "two")]
    await talk.say("three")
    assert [said(run.items) for run in (await talk.chat()).runs] == [["one"], ["two"], ["three"]]
    assert (await talk.chat()).items[:-1] == talk.sent


async def test_what_the_caller_answers_stays(talk):
    asked = await talk.say("one", [THOUGHT, MAY_I])
    await talk.say([YOU_MAY])
    await talk.say("two")
    assert talk.sent[:4] == [*asked.items, YOU_MAY]


async def test_a_response_that_breaks_refuses_nothing(talk):
    assert await code_of(talk.say("one", ["So", broken()])) == "api"
    await talk.say("two")
    assert said(talk.sent) == ["one", "two"]


@pytest.mark.parametrize("by", ["hook", "server"])
async def test_news_outlives_the_request_that_was_stopped(talk, by):
    await talk.decide(await talk.say("credit", [credit()], "asked"))
    if by == "hook":
        await talk.say("hunter2", before_round=guard)
    else:
        await code_of(talk.say("bad", [REFUSAL]))
    assert (await talk.say("well?")).state == {"paid": 50}
    assert (said(talk.sent), news(talk.sent)) == (["credit", "well?"], [("A", "ok")])


# ---- tell


async def test_the_next_run_takes_what_was_told_before_its_own_input(talk, journal):
    for text, key in [("a", "k1"), ("a again", "k1"), ("b", None), ("b", None)]:
        await journal.tell("c", text, user="ada", key=key)
    chat = await talk.chat()
    assert (said(chat.items), chat.runs, chat.status) == (["a", "b", "b"], [], None)
    await talk.say("one")
    await journal.tell("c", "a once more", user="ada", key="k1")
    await journal.tell("c", [note := {"role": "assistant", "content": "Shipped."}], user="ada")
    await journal.tell("d", "elsewhere", user="ada", key="k1")
    await talk.say("two")
    assert (said(talk.sent), talk.sent[-2]) == (["a", "b", "b", "one", "two"], note)
    assert said((await talk.say([], chat="d")).items) == ["elsewhere"]
    assert (await talk.chat()).title == "one"


async def test_a_run_under_way_takes_it_before_its_next_request(talk, address):
    turn = await start_at(gate := Gate(), talk)
    async with open_journal(address) as other:
        await other.tell("c", "also this", user="ada")
    gate.opened.set()
    await turn
    assert [item.get("type") or item["content"] for item in talk.model.requests[1]["input"]] == [
        *("first", "function_call", "function_call_output", "also this")
    ]
    await talk.say("second")
    assert said(talk.sent) == ["first", "also this", "second"]


@pytest.mark.parametrize("ending", ["answer", "max_rounds", "max_tokens", "final tool"])
async def test_it_asks_again_if_told_during_its_answer_unless_the_run_must_end(
    talk, journal, ending
):
    async def tell_once(ctx, round):  # The run has read its mail by now.
        await journal.tell("c", "wait", user="ada", key="once")

    @at.read_tool(final=True)
    async def finish():
        return "re: first"

    def reply(turn):
        return [call("finish")] if ending == "final tool" else f"re: {turn.question}"

    limits = at.Limits(**{ending: 1}) if ending.startswith("max") else None
    result = await talk.say("first", reply, tools=[finish], before_round=tell_once, limits=limits)
    assert result.status == "completed"
    assert result.text == ("re: wait" if ending == "answer" else "re: first")
    await talk.say("second")
    assert said(talk.sent) == ["first", "wait", "second"]


async def test_a_paused_run_takes_it_after_its_write(talk, journal):
    paused = await talk.say("refund", [refund()])
    await journal.tell("c", "hurry", user="ada")
    result = await talk.decide(paused, True, "done")
    assert (statuses(result), said(talk.sent)) == (["ok"], ["refund", "hurry"])


async def test_a_sub_agent_hears_nothing_of_the_chat(talk, journal):
    @at.read_tool
    async def meanwhile(ctx: at.Context):
        await journal.tell(ctx.chat, "aside", user="ada")

    clerk, its_model = talk.agent([call("meanwhile")], "done", tools=[meanwhile]), talk.model
    await talk.say(
        "one",
        lambda turn: [call("clerk", input="do")] if turn.question == "one" else "ok",
        tools=[clerk],
    )
    assert said(its_model.requests[-1]["input"]) == ["do"]
    assert said(talk.sent) == ["one", "aside"]


async def test_tell_refuses_what_is_not_a_message(journal):
    for input in ("", [], [call("look")], {"role": "user", "content": "hi"}, ["hi"], None):
        with pytest.raises((TypeError, ValueError)):
            await journal.tell("c", input, user="ada")
    assert (await journal.chats(user="ada")).chats == []
    await journal.tell("c", "订单 \0 \ud800 :now %s", user="ada", key=":now %s")
    [text] = said((await journal.chat("c", user="ada")).items)
    assert text.startswith("订单 \0 ") and text.endswith(" :now %s")
