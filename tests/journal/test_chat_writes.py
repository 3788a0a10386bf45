"""Writes that wait are their chat's: it skips their repeats, and hears once what became of them."""

import asyncio

import pytest

import async_tools as at
from async_tools._seams import Turn
from async_tools.testing import call, error
from tests.journal.bank import credit, delegate, refund
from tests.journal.talk import Gate, Talk, lapse_requests, news, said
from tests.journal.world import code_of, database, on_each_database, open_journal
from tests.support import Stage, statuses, yes

pytestmark = on_each_database


@pytest.fixture
def talk(journal):
    return Talk(journal)


@pytest.mark.parametrize("wire", ["http", "chat", "websocket"])
async def test_the_model_is_told_once_and_the_state_reaches_the_chat(address, wire):
    def script(turn):
        return [credit()] if (turn.question, turn.round) == ("credit", 1) else "ok"

    async with open_journal(address) as one, open_journal(address) as two, Stage(wire) as stage:
        talk = Talk(one)
        tools = [at.write_tool(talk.pay, name="credit", pause=False)]
        here, there = (stage.runner(tools, script, journal=each) for each in (one, two))
        asked = await here.run("credit", user="ada", chat="c", state={"paid": 1})
        await here.run("meanwhile", user="ada", chat="c", state={"paid": 5, "mood": "calm"})
        assert (await talk.chat()).pending == asked.pending
        await there.resume(asked.run_id, {asked.pending[0].id: True}, user="ada")
        chat = await talk.chat()
        for text in ("well?", "thanks"):
            result = await here.run(text, user="ada", chat="c")
            assert news(stage.turns[-1].items) == [("A", "ok")]
    assert result.state == chat.state == {"paid": 55, "mood": "calm"}
    assert (result.items[: len(chat.items)], chat.pending) == (chat.items, [])


async def test_only_the_keys_that_it_changed_reach_the_chat_and_only_once(talk):
    @at.write_tool(pause=False)
    async def close(ctx: at.Context):
        del ctx.state["open"]
        ctx.state["by"] = "write"

    asked = await talk.say("close", [call("close")], "asked", tools=[close], state={"open": 1})
    turn = asyncio.create_task(talk.say("two", state={"mood": "calm"}))
    await asyncio.gather(turn, talk.decide(asked, tools=[close]))
    assert (await talk.say("three")).state == {"mood": "calm", "by": "write"}
    await talk.say("four", state={"by": "user", "open": 2})
    assert (await talk.say("five")).state == {"mood": "calm", "by": "user", "open": 2}


async def test_a_repeat_is_skipped_while_it_waits_and_not_afterwards(talk):
    asked = await talk.say("credit", [credit()], "asked")
    again = await talk.say("again", [credit(), credit(amount=9), refund()], [credit("B")], "no")
    assert statuses(again) == ["skipped"] * 3 + ["awaiting_approval"]
    elsewhere = await talk.say("credit", [credit()], "asked", chat="d")
    assert statuses(elsewhere) == ["awaiting_approval"]
    await talk.decide(asked, "not today")
    assert statuses(await talk.say("please", [credit()], "asked")) == ["awaiting_approval"]
    assert (news(talk.sent), talk.paid) == ([("A", "denied")], [])


async def test_a_repeat_with_no_key_is_known_by_its_validated_arguments(talk):
    tools = [at.write_tool(talk.pay, name="plain", pause=False)]
    await talk.say("one", [call("plain", order="A", amount=5)], "asked", tools=tools)
    repeats = [call("plain", amount="5", order="A"), call("plain", order="A", amount=6)]
    again = await talk.say("two", repeats, "asked", tools=tools)
    assert statuses(again) == ["skipped", "awaiting_approval"]


async def test_a_repeat_that_the_model_wrote_before_the_news_is_skipped(talk):
    asked = await talk.say("credit", [credit()], "asked")

    async def approve_meanwhile(ctx, round):  # The run has read its mail by now.
        if round.number == 1:
            await Talk(talk.journal).decide(asked)

    again = await talk.say("again", [credit()], "ok", before_round=approve_meanwhile, approve=yes)
    assert (statuses(again), again.state) == (["skipped"], {"paid": 50})
    assert news(talk.sent) == [("A", "ok")]


async def test_that_holds_across_a_pause(talk):
    asked = await talk.say("credit", [credit()], "asked")
    paused = await talk.say("again", [refund("B"), credit()])
    await talk.decide(asked)
    result = await talk.decide(paused, True, "", "ok")
    assert (statuses(result), news(talk.sent)) == (["ok", "skipped"], [("A", "ok")])


async def test_a_chat_goes_on_while_an_earlier_turns_write_runs(talk):
    gate = Gate()
    tools = [at.write_tool(gate.wait, description="Waits.", pause=False)]
    asked = await talk.say("one", [call("wait")], "asked", tools=tools)
    deciding = asyncio.create_task(talk.decide(asked, tools=tools))
    await gate.reached.wait()
    assert statuses(await talk.say("two", [call("wait")], "no", tools=tools)) == ["skipped"]
    gate.opened.set()
    assert statuses(await deciding) == ["ok"]


async def test_a_run_hears_of_its_own_write_before_its_next_request(talk):
    paused = await talk.say("both", [credit()], [refund("B")])
    result = await talk.decide(paused, True, "", "", "done")
    assert (news(talk.sent), result.state) == ([("A", "ok")], {"paid": 100})
    assert (await talk.say("next")).state == {"paid": 100}
    assert news(talk.sent) == [("A", "ok")]


async def test_each_way_of_ending_is_news(talk, journal, address):
    turns = {
        name: await talk.say(name, [credit(name)], "asked") for name in ("E", "C", "CRASH", "L")
    }
    await talk.decide(turns["E"], at.Edit({"amount": 7}))
    await journal.cancel(turns["C"].run_id, user="ada")
    await talk.decide(turns["CRASH"])
    lapse_requests(address)
    for text in ("well?", "and?"):
        await talk.say(text)
        assert news(talk.sent) == [
            *[("E", "ok"), ("C", "cancelled"), ("CRASH", "outcome_unknown"), ("L", "denied")]
        ]
    assert talk.paid == [("E", 7), ("CRASH", 50)]


@pytest.mark.parametrize(("happened", "status"), [(True, "ok"), (False, "tool_error")])
async def test_an_unknown_write_is_not_repeated_until_it_is_resolved(
    talk, journal, happened, status
):
    await talk.say("one", [refund("CRASH")], "oh", approve=yes)
    for _ in range(2):
        again = await talk.say("again", [refund("CRASH", 9)], "no", approve=yes)
        assert statuses(again) == ["skipped"]
    [unknown] = await journal.unknown_outcomes()
    await journal.resolve(unknown.id, happened=happened, by="olga")
    assert (await talk.say("now", [refund("CRASH")])).status == "paused"
    assert news(talk.sent) == [("CRASH", status)]


async def test_a_retried_write_sees_the_state_that_the_chat_has_now(talk, journal):
    async def flaky(ctx: at.Context, order: str):
        ctx.state["paid"] += 1 // ctx.deps

    tools = [at.write_tool(flaky, approval=False, idempotent=True)]
    await talk.say("one", [call("flaky", order="A")], "oh", tools=tools, deps=0, state={"paid": 0})
    await talk.say("two", state={"paid": 10})
    [unknown] = await journal.unknown_outcomes()
    await talk.runner(tools=tools).retry(unknown.id, deps=1)
    assert (await talk.say("three")).state == {"paid": 11}
    assert news(talk.sent) == [("A", "ok")]


async def test_a_retry_frees_its_chat_even_if_the_one_before_it_died(talk, journal, address):
    async def flaky(ctx: at.Context, order: str):
        return 1 // ctx.deps

    tools = [at.write_tool(flaky, approval=False, idempotent=True)]
    script = [call("flaky", order="A")], "said"
    await talk.say("one", *script, tools=tools, deps=0)
    with database(address) as connection:  # as a retry leaves it, once its intent is on disk
        connection.execute("UPDATE async_tools_outcomes SET status = 'started'")
    [unknown] = await journal.unknown_outcomes()
    await talk.runner(tools=tools).retry(unknown.id, deps=1)
    assert statuses(await talk.say("two", *script, tools=tools, deps=1)) == ["ok"]
    assert news(talk.sent) == [("A", "ok")]


async def test_a_write_still_waits_after_its_run_was_ended_by_the_next_message(talk, journal):
    assert await code_of(talk.say("credit", [credit()], [error()], run_id="r")) == "api"
    assert statuses(await talk.say("hello?", [credit()], "it waits")) == ["skipped"]
    ended = await journal.result("r", user="ada")
    assert (ended.status, len(ended.pending)) == ("cancelled", 1)
    await talk.decide(ended)
    await talk.say("well?")
    assert (news(talk.sent), talk.paid) == ([("A", "ok")], [("A", 50)])


async def test_a_late_abort_leaves_the_answer(talk):
    asked = await talk.say("credit", [credit("ABORT")], "asked")
    assert await code_of(talk.decide(asked)) == "aborted"
    await talk.say("well?")
    first = (await talk.chat()).runs[0]
    assert (first.status, first.text) == ("completed", "asked")
    assert [order for order, _ in news(talk.sent)] == ["ABORT"]


async def test_a_write_that_tools_drops_is_no_longer_listed(talk, journal):
    asked = await talk.say("credit", [credit()], "asked")
    result = await talk.runner().resume(asked.run_id, user="ada", tools=["look"])
    assert result.pending == await journal.paused() == (await talk.chat()).pending == []
    await talk.say("well?")
    assert news(talk.sent) == [("A", "unknown_tool")]


async def test_a_sub_agents_write_waits_without_pausing_the_chat(talk):
    tools = [talk.agent([credit()], "asked")]
    asked = await talk.say("one", [delegate()], "it waits", tools=tools)
    assert (asked.status, len(asked.pending)) == ("completed", 1)
    assert statuses(await talk.say("two", [credit()], "no")) == ["skipped"]
    assert (await talk.say("three", [delegate()], "no", tools=tools)).pending == []
    assert (await talk.chat()).pending == asked.pending
    await talk.decide(asked, tools=tools)
    await talk.say("well?")
    assert (news(talk.sent), talk.paid) == ([("A", "ok")], [("A", 50)])


async def test_a_sub_agent_that_ends_unfinished_after_a_write_holds_its_chat(talk, journal):
    tools = [talk.agent([refund()], [error("invalid_prompt")])]
    result = await talk.say("one", [delegate()], "oh", tools=tools, approve=yes)
    assert statuses(result) == ["outcome_unknown"]
    assert [each.name for each in await journal.unknown_outcomes()] == ["clerk"]
    assert statuses(await talk.say("two", [delegate()], "no", tools=tools)) == ["skipped"]
    assert await journal.prune(0) == 0


async def test_a_job_outlives_its_turn(talk):
    @at.write_tool(approval=False)
    async def export(ctx: at.Context, order: str) -> at.Later[int]:
        return at.Later(pause=False)

    script = [call("export", order="A")], [error()]
    assert await code_of(talk.say("one", *script, tools=[export])) == "api"
    assert statuses(await talk.say("two", script[0], "no", tools=[export])) == ["skipped"]
    [job] = (await talk.chat()).pending
    await talk.runner(tools=[export]).answer(job.id, 7)
    await talk.say("three")
    assert news(talk.sent) == [("A", "ok")]


# ---- Going on from a run, as the service's `previous_run_id` does


async def test_going_on_from_an_earlier_run_begins_a_chat_that_hears_of_the_same_writes(talk):
    first = await talk.say("one", [credit()], "asked")
    await talk.decide(await talk.say("two", [credit("B")], "asked"))
    fork = await talk.say("other", [credit()], "no", chat=Turn(after=first.run_id))
    assert (fork.chat, statuses(fork)) == (fork.run_id, ["skipped"])
    await talk.decide(first)
    for chat, texts in [("c", ["one", "two"]), (fork.chat, ["one", "other"])]:
        assert (await talk.say("well?", chat=chat)).state == {"paid": 100}
        assert said(talk.sent) == [*texts, "well?"]
        assert news(talk.sent) == [("B", "ok"), ("A", "ok")]


async def test_going_on_from_a_run_with_no_chat_makes_one(talk):
    first = await talk.say("one", [credit()], "asked", chat=None)
    second = await talk.say("two", [credit()], "no", chat=Turn(after=first.run_id))
    assert (second.chat, statuses(second)) == (first.run_id, ["skipped"])
    await talk.decide(first)
    await talk.say("three", chat=Turn(after=second.run_id))
    assert (said(talk.sent), news(talk.sent)) == (["one", "two", "three"], [("A", "ok")])
    assert len((await talk.chat(first.run_id)).runs) == 3


async def test_a_chat_that_is_named_as_a_run_is_not_taken_for_that_runs(talk):
    await talk.say("mine", chat="r")
    await talk.say("one", chat=None, run_id="r")
    await talk.say("mine too", chat="r3")
    await talk.say("two", chat=Turn(after="r"))
    await talk.say("other", chat=Turn(after="r"), run_id="r3")
    assert said(talk.sent) == ["one", "other"]
    assert [said((await talk.chat(name)).items) for name in ("r", "r3")] == [["mine"], ["mine too"]]


def capped(talk):
    """Two writes that may pay 100 between them, as a spending cap in the state would have it."""

    def cap(ctx, arguments):
        return ctx.state.get("paid", 0) + arguments["amount"] <= 100

    return [
        at.write_tool(talk.pay, name="slow", pause=False, authorize=cap),
        at.write_tool(talk.pay, name="fast", authorize=cap),
    ]


@pytest.mark.parametrize(("amount", "status", "total"), [(70, "forbidden", 80), (10, "ok", 90)])
async def test_a_paused_turn_resumes_with_what_a_late_write_changed(talk, amount, status, total):
    tools = capped(talk)
    asked = await talk.say("one", [call("slow", order="A", amount=80)], "asked", tools=tools)
    paused = await talk.say("two", [call("fast", order="B", amount=amount)], tools=tools)
    await talk.decide(asked, tools=tools)
    result = await talk.decide(paused, True, "", "done", tools=tools)
    assert (statuses(result), news(talk.sent)) == ([status], [("A", "ok")])
    assert result.state == (await talk.chat()).state == {"paid": total}
    assert (await talk.say("three")).state == {"paid": total}


@pytest.mark.parametrize(("amount", "status", "total"), [(70, "forbidden", 80), (10, "ok", 90)])
async def test_a_running_turns_write_sees_what_a_late_write_changed(talk, amount, status, total):
    async def approve_meanwhile(ctx, round):
        if round.number == 1:  # The turn has read its mail by now.
            await talk.decide(asked, tools=tools)

    tools = capped(talk)
    asked = await talk.say("one", [call("slow", order="A", amount=80)], "asked", tools=tools)
    script = [call("fast", order="B", amount=amount)], "done"
    result = await talk.say(
        "two", *script, tools=tools, before_round=approve_meanwhile, approve=yes
    )
    assert statuses(result) == [status]
    assert result.state == (await talk.chat()).state == {"paid": total}


async def test_a_change_is_not_made_again_by_the_turn_after_an_interrupted_one(talk, journal):
    tools = capped(talk)
    asked = await talk.say("one", [call("slow", order="A", amount=80)], "asked", tools=tools)
    fast = [call("fast", order=order, amount=10) for order in ("B", "ABORT")]
    paused = await talk.say("two", fast, tools=tools)
    await talk.decide(asked, tools=tools)
    assert await code_of(talk.decide(paused, tools=tools)) == "aborted"
    assert (await talk.say("three")).state == {"paid": 100}
    assert news(talk.sent) == [("A", "ok")]


@pytest.mark.parametrize("is_resumed", [False, True])
async def test_an_unknown_write_holds_its_key_in_its_own_turn_too(talk, journal, is_resumed):
    between = [refund("B")] if is_resumed else [call("look")]
    script = [refund("CRASH")], between, [refund("CRASH", 9)], "oh"
    result = await talk.say("one", *script, approve=None if is_resumed else yes)
    while result.status == "paused":
        result = await talk.decide(result, True, *script)
    assert statuses(result) == ["outcome_unknown", "ok", "skipped"]


async def test_resolving_frees_the_key_in_its_own_turn(talk, journal):
    script = [refund("CRASH")], [refund("B")], [refund("CRASH", 9)], "oh"
    paused = await talk.decide(await talk.say("one", *script), True, *script)
    [unknown] = await journal.unknown_outcomes()
    await journal.resolve(unknown.id, happened=False, by="olga")
    again = await talk.decide(paused, True, *script)
    assert [each.arguments for each in again.pending] == [{"order": "CRASH", "amount": 9}]


@pytest.mark.parametrize("chat", ["c", None])
async def test_a_repeat_is_skipped_until_the_model_knows_that_the_first_has_run(talk, chat):
    script = [credit()], [refund("B"), call("look"), credit()], "done"
    paused = await talk.say("one", *script, chat=chat)
    result = await talk.decide(paused, True, *script)
    assert (statuses(result), result.pending) == (["ok", "ok", "ok", "skipped"], [])
    assert talk.paid == [("A", 50), ("B", 50)]


@pytest.mark.parametrize("chat", ["c", None])
async def test_that_holds_for_a_write_that_an_operator_has_resolved(talk, journal, chat):
    script = [refund("CRASH")], [refund("B")], [refund("CRASH")], "oh"
    paused = await talk.decide(await talk.say("one", *script, chat=chat), True, *script)
    [unknown] = await journal.unknown_outcomes()
    await journal.resolve(unknown.id, happened=True, by="olga")
    result = await talk.decide(paused, True, *script)
    # A chat has told the model by its third round, so there the repeat is meant.
    assert statuses(result)[-1] == ("pending" if chat else "skipped")


async def test_a_sub_agent_does_not_start_a_job_again_that_has_answered(talk):
    @at.write_tool(approval=False)
    async def export(ctx: at.Context) -> at.Later[int]:
        tickets.append(ctx.ticket)
        return at.Later(pause=False)

    @at.read_tool
    async def meanwhile():
        await talk.runner(tools=clerk).answer(tickets[0], 7)

    tickets, script = [], ([call("export")], [call("meanwhile")], [call("export")], "done")
    clerk = [talk.agent(*script, tools=[export, meanwhile])]
    result = await talk.say("one", [delegate()], "done", tools=clerk)
    assert (result.status, len(tickets)) == ("completed", 1)


async def test_an_edit_is_authorised_by_the_state_that_the_chat_has_now(talk):
    tools = capped(talk)
    write = [call("slow", order="A", amount=10)]
    asked = await talk.say("one", write, "asked", tools=tools, state={"paid": 90})
    await talk.say("two", state={"paid": 0})
    await talk.decide(asked, at.Edit({"amount": 60}), tools=tools)
    assert talk.paid == [("A", 60)]
