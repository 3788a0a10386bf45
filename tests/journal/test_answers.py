"""Client tools and jobs, answered through the journal."""

import itertools
import json
import logging
import math
from collections import Counter
from dataclasses import astuple

import anyio
import pytest

import async_tools as at
from async_tools.events import RunEnded
from async_tools.testing import call
from tests.journal.bank import credit, delegate, refund
from tests.journal.office import Office, Report, ask, export
from tests.journal.world import (
    approve_all,
    code_of,
    database,
    everything_in,
    on_each_database,
    open_journal,
)
from tests.support import Stage, bodies, data, statuses

pytestmark = on_each_database

ROWS = {"rows": 3}


@pytest.fixture
async def office(journal):
    async with Stage("http") as stage:
        yield Office(stage, journal)


def lapse(address):
    with database(address) as connection:
        connection.execute("UPDATE async_tools_outcomes SET expires_at = 0")


def kinds(result):
    return [each.kind for each in result.pending]


# ---- Pausing and answering


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_each_call_waits_in_its_turn(stage, journal, in_an_agent):
    office = Office(stage, journal)
    script = [call("look"), ask(), ask("And?"), export(), refund(), call("look")], "done"
    runner = office.runner(*script)
    if in_an_agent:
        runner = office.runner([delegate()], "done", tools=[office.agent(*script)])
    first, second = (await office.run(runner)).pending
    assert first == at.Pending(first.id, "ask", {"question": "Which card?"}, "client")
    assert (await office.answer(runner, second.id, "Nothing")).pending == [first]
    paused = await office.resume(runner, {first.id: at.Answer("4242")})
    assert (kinds(paused), office.tickets) == (["approval"], [])
    paused = await office.resume(runner, approve_all(paused))
    assert (paused.status, kinds(paused), office.paid) == ("paused", ["later"], [])
    assert [paused.pending[0].id] == office.tickets
    result = await office.answer(runner, *office.tickets, Report(rows=3))
    assert (result.text, len(office.tickets), office.paid) == ("done", 1, [("A", 50)])
    [outputs] = [turn.outputs for turn in stage.turns if len(turn.outputs) > 1]
    assert [each["data"] for each in outputs] == [[], "4242", "Nothing", ROWS, 50, [["A", 50]]]
    assert [each.name for each in await journal.approvals()] == ["refund"]


@pytest.mark.parametrize(("made", "value"), [(ask, "4242"), (export, ROWS)])
async def test_the_first_answer_stands(office, made, value):
    runner = office.runner([made()], "done")
    [pending] = (await office.run(runner, chat="c")).pending
    found = await office.journal.pending(pending.id)
    assert (found.user, found.run_id, found.chat) == ("ada", "r", "c")
    assert (found.name, found.arguments, found.kind) == (
        pending.name,
        pending.arguments,
        pending.kind,
    )
    result = await office.answer(runner, pending.id, value)
    for other in (value, at.ToolError("no"), ["does not fit"]):
        assert await office.answer(runner, pending.id, other) == result
    assert (data(result), len(office.stage.turns)) == ([value], 2)
    assert await office.journal.pending(pending.id) is None


@pytest.mark.parametrize("made", [ask, export])
async def test_an_error_is_an_answer(office, made):
    runner = office.runner([made()], "done")
    [pending] = (await office.run(runner)).pending
    result = await office.answer(runner, pending.id, at.ToolError("closed"))
    assert bodies(result) == [{"ok": False, "error": "closed", "code": "tool_error"}]
    assert await office.journal.unknown_outcomes() == []


@pytest.mark.parametrize("made", [ask, export])
async def test_what_is_no_answer_changes_nothing(office, address, made):
    runner = office.runner([credit(), made()], "done")
    pending, request = (await office.run(runner)).pending
    before, deep = everything_in(address), []
    for _ in range(5000):
        deep = [deep]
    for value in (7, None, {"rows": "many"}, {"rows": 3, "more": 1}, object(), deep):
        assert await code_of(runner.answer(pending.id, value)) == "invalid_decision"
    for decision in (True, False, "4242", at.Edit({})):
        attempt = runner.resume("r", {request.id: True, pending.id: decision}, user="ada")
        assert await code_of(attempt) == "invalid_decision"
    assert await code_of(runner.answer(request.id, True)) == "invalid_decision"
    for id in ("nope", "", "\0", None):
        assert await code_of(runner.answer(id, "4242")) == "unknown_approval"
    answer = {pending.id: at.Answer("4242")}
    assert await code_of(runner.resume("r", answer, user="bob")) == "unknown_run"
    assert (everything_in(address), office.paid) == (before, [])


async def test_an_answer_counts_only_in_its_own_run(office):
    runner = office.runner([ask()], "done")
    [pending] = (await office.run(runner)).pending
    await runner.run("hi", user="bob", run_id="r")
    with pytest.raises(at.RunError, match="no pending call"):
        await runner.resume("r", {pending.id: at.Answer("4242")}, user="bob")
    assert (await runner.resume("r", user="ada")).pending == [pending]


async def test_an_answer_stays_text_and_passes_the_hooks_and_the_limit(office):
    async def shout(ctx, call, proceed):
        return f"{ctx.deps}{await proceed()}"

    text, limits = "'; -- :now %s \0 字", at.Limits(max_output_bytes=200)
    runner = office.runner([ask(), ask(), ask()], "done", around_call=shout, limits=limits)
    pending = (await office.run(runner)).pending
    for each, value in zip(pending, (text, "x" * 999, "\ud800"), strict=True):
        result = await office.answer(runner, each.id, value, deps="> ")
    assert (statuses(result), data(result)[0]) == (["ok", "output_too_large", "ok"], f"> {text}")


async def test_the_callback_answers_what_an_earlier_attempt_left_waiting(office):
    runner = office.runner([export(pause=False)], [ask()], "done")
    assert kinds(await office.run(runner)) == ["client", "later"]
    result = await office.run(runner, answer=lambda ctx, call: ROWS if ctx.ticket else "4242")
    assert (data(result), result.pending, len(office.tickets)) == ([ROWS, "4242"], [], 1)


@pytest.mark.parametrize("pause", [True, False])
async def test_an_approved_write_becomes_a_job(office, pause):
    gated = at.write_tool(office.export, name="gated", pause=pause)
    runner = office.runner([{**export(), "name": "gated"}], "done", tools=[gated])
    [request] = (await office.run(runner)).pending
    for _ in range(2):
        [job] = (await office.resume(runner, {request.id: at.Edit({"month": "June"})})).pending
    assert (job.kind, job.arguments["month"], [job.id]) == ("later", "June", office.tickets)
    assert job.id != request.id
    [body] = bodies(await office.answer(runner, job.id, ROWS))
    assert body == {"ok": True, "data": ROWS, "arguments_changed_by_approver": {"month": "June"}}
    assert [(each.id, each.approved) for each in await office.journal.approvals()] == [
        (request.id, True)
    ]


async def test_dropping_a_tool_ends_its_question_but_not_its_job(office):
    runner = office.runner([export(pause=False), ask()], "done")
    await office.run(runner)
    result = await office.resume(runner, tools=["look"])
    assert (statuses(result), kinds(result)) == (["answer_later", "unknown_tool"], ["later"])
    assert data(await office.answer(runner, *office.tickets, ROWS))[0] == ROWS


# ---- While someone holds the run


@pytest.mark.parametrize("pause", [True, False])
@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_a_job_answers_before_its_tool_has_returned(office, address, pause, in_an_agent):
    script, events = ([export(pause=pause)], "done"), []
    runner = office.runner(*script)
    if in_an_agent:
        runner = office.runner([delegate()], "done", tools=[office.agent(*script)])

    async def answer(ctx):
        assert (await office.journal.pending(ctx.ticket)).kind == "later"
        assert await code_of(runner.answer(ctx.ticket, "unfit")) == "invalid_decision"
        for rows in (3, 4):
            result = await runner.answer(ctx.ticket, {"rows": rows}, on_event=events.append)
            assert (result.status, events.pop()) == ("running", RunEnded(result))

    office.meanwhile = answer
    result = await office.run(runner, chat="c")
    assert (result.text, result.pending, statuses(result)) == ("done", [], ["ok"])
    assert office.stage.turns[1 + in_an_agent].outputs == [{"ok": True, "data": ROWS}]


async def test_an_early_answer_resolves_a_tool_that_then_fails(office):
    async def answer_and_fail(ctx):
        await runner.answer(ctx.ticket, ROWS)
        raise ConnectionError

    runner, office.meanwhile = office.runner([export()], "done"), answer_and_fail
    assert data(await office.run(runner)) == [ROWS]
    assert office.stage.turns[-1].outputs == [{"ok": True, "data": ROWS}]
    assert await office.journal.unknown_outcomes() == []


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_an_answer_that_comes_as_the_run_pauses_is_not_left(office, in_an_agent):
    async def answer_the_other(ctx, call, proceed):
        if call.arguments == {"question": "Which card?"}:
            assert (await runner.answer(second.id, "two")).status == "running"
        return await proceed()

    script = [ask(), ask("And?")], "done"
    runner = office.runner(*script, around_call=answer_the_other)
    if in_an_agent:
        inner = office.runner(*script, around_call=answer_the_other, journal=None)
        runner = office.runner(
            [delegate()], "done", tools=[inner.as_tool(name="clerk", description="-")]
        )
    first, second = (await office.run(runner)).pending
    assert (await office.answer(runner, first.id, "one")).text == "done"
    assert [each["data"] for each in office.stage.turns[1 + in_an_agent].outputs] == ["one", "two"]


async def test_answers_at_once_are_never_busy_and_none_is_lost(office):
    runner = office.runner([ask(str(number)) for number in range(6)], "done")
    pending = (await office.run(runner)).pending
    async with anyio.create_task_group() as group:
        for each in pending * 2:
            group.start_soon(runner.answer, each.id, each.arguments["question"])
    result = await office.journal.result("r", user="ada")
    assert (result.status, data(result), len(office.stage.turns)) == ("completed", [*"012345"], 2)


# ---- Jobs that do not pause


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_a_chat_goes_on_and_hears_of_its_job_once(stage, journal, in_an_agent):
    office, script = Office(stage, journal), ([export(pause=False)], "started")
    runner = office.runner(*script)
    if in_an_agent:
        runner = office.runner([delegate()], "started", tools=[office.agent(*script)])
    result = await office.run(runner, chat="c")
    assert (result.text, kinds(result)) == ("started", ["later"])
    assert stage.turns[1 + in_an_agent].outputs[0]["code"] == "answer_later"
    again = await office.runner([export()], "no").run("again", user="ada", chat="c")
    assert statuses(again) == ["skipped"]
    assert (await journal.chat("c", user="ada")).pending == result.pending

    requests = len(stage.turns)
    assert (await office.answer(runner, *office.tickets, {"rows": 31337})).pending == []
    assert len(stage.turns) == requests
    for text in ("news?", "more?"):
        await office.runner("yes").run(text, user="ada", chat="c")
        assert office.told().count("31337") == 1


async def test_a_run_under_way_hears_of_its_job_before_its_next_request(office):
    @at.read_tool
    async def dawdle():
        await runner.answer(*office.tickets, {"rows": 31337})

    runner = office.runner([export(pause=False)], [call("dawdle")], "done", tools=[dawdle])
    assert statuses(await office.run(runner, chat="c")) == ["ok", "ok"]
    assert office.told().count("31337") == 1


async def test_without_a_chat_a_sub_agents_job_pauses(office):
    clerk = office.agent([export(pause=False)], "done")
    runner = office.runner([delegate()], "done", tools=[clerk])
    assert (await office.run(runner)).status == "paused"
    assert (await office.answer(runner, *office.tickets, ROWS)).text == "done"


# ---- Lapsing and cancelling


async def test_each_call_waits_for_its_own_time_or_the_journals(address):
    async with open_journal(address, approval_timeout=500) as journal, Stage("http") as stage:
        office = Office(stage, journal)
        brief = at.client_tool(office.ask, name="brief", timeout=100)
        jobs = [export(str(each), False, each) for each in (300, None)]
        await office.run(office.runner([*jobs, ask(), call("brief", question="?")], tools=[brief]))
    with database(address) as connection:
        rows = connection.execute("SELECT expires_at FROM async_tools_outcomes ORDER BY place")
        times = [each for (each,) in rows.fetchall()]
    assert [round(each - times[-1], -2) for each in times] == [200, 400, 400, 0]


async def test_a_job_may_wait_for_ever(office):
    @at.write_tool(approval=False)
    async def job():
        return at.Later(timeout=math.inf)

    runner = office.runner([call("job")], "done", tools=[job])
    [pending] = (await office.run(runner)).pending
    assert data(await office.answer(runner, pending.id, [1, None])) == [[1, None]]


async def test_a_question_that_lapses_takes_no_answer(office, address):
    runner = office.runner([ask()], "done")
    [pending] = (await office.run(runner)).pending
    lapse(address)
    assert await office.journal.paused() == [] and not await office.journal.pending(pending.id)
    assert [each.reason[:7] for each in await office.journal.interrupted()] == ["lapsed:"]
    result = await office.answer(runner, pending.id, "4242")
    assert (result.text, statuses(result)) == ("done", ["timeout"])


@pytest.mark.parametrize("pause", [True, False])
@pytest.mark.parametrize("then", ["nothing", "resume", "next turn", "cancel"])
@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_a_late_answer_resolves_a_job(office, address, pause, then, in_an_agent):
    script, journal = ([export(pause=pause)], "done"), office.journal
    runner = office.runner(*script)
    if in_an_agent:
        runner = office.runner([delegate()], "done", tools=[office.agent(*script)])

    async def unknown():
        return [
            each.arguments for each in await journal.unknown_outcomes() if each.name == "export"
        ]

    [pending] = (await office.run(runner, chat="c")).pending
    await office.cancel() if then == "cancel" else lapse(address)
    if then == "resume":
        assert (await office.resume(runner)).text == "done"
    if then == "next turn":
        again = await office.runner([export()], "no").run("again", user="ada", chat="c")
        assert statuses(again) == ["skipped"]
    assert (await unknown(), await journal.paused()) == ([pending.arguments], [])
    assert (await journal.pending(pending.id)).kind == "later"

    result = await office.answer(runner, pending.id, {"rows": 31337})
    assert in_an_agent or data(result) == [{"rows": 31337}]
    assert await unknown() == await journal.interrupted() == []
    more = await office.runner([export()], "ok").run("once more", user="ada", chat="c")
    assert (kinds(more), len(office.tickets)) == (["later"], 2)
    was_told_to_the_agent = in_an_agent and pause and then == "nothing"
    assert office.told().count("31337") == (not was_told_to_the_agent)


async def test_a_cancelled_question_takes_no_answer(office):
    runner = office.runner([ask(), refund()], "done")
    [pending] = (await office.run(runner)).pending
    cancelled = await office.cancel()
    assert statuses(cancelled) == ["cancelled"] * 2
    assert await office.answer(runner, pending.id, "4242") == cancelled


async def test_a_chat_waits_for_its_question(office, address):
    runner = office.runner([ask()], "done")
    await office.run(runner, chat="c")
    assert await code_of(runner.run("hello?", user="ada", chat="c")) == "unfinished"
    lapse(address)
    assert (await office.runner("yes").run("hello?", user="ada", chat="c")).text == "yes"
    assert statuses(await office.journal.result("r", user="ada")) == ["timeout"]


async def test_prune_keeps_an_open_job_and_leaves_no_answer_behind(office, address):
    runner = office.runner([export(pause=False)], "done")
    await office.run(runner)
    assert await office.journal.prune(0) == 0
    await office.answer(runner, *office.tickets, {"rows": 31337})
    assert await office.journal.prune(0) == 1
    assert "31337" not in everything_in(address)
    assert await code_of(runner.answer(*office.tickets, ROWS)) == "unknown_approval"


async def test_the_application_is_told_of_each_wait_and_its_end(address):
    notices = []

    async def notify(notice):
        notices.append((notice.kind, notice.pending and notice.pending.kind))

    async with open_journal(address, notify=notify) as journal, Stage("http") as stage:
        office = Office(stage, journal)
        runner = office.runner([ask(), export()], "done")
        await office.answer(runner, (await office.run(runner)).pending[0].id, "4242")
        for _ in range(2):
            await office.answer(runner, *office.tickets, ROWS)
    waits = itertools.product(["requested", "settled"], ["client", "later"])
    assert Counter(notices) == Counter([*waits, ("run_ended", None)])


# ---- Tickets


@pytest.mark.parametrize("pause", [True, False])
async def test_a_ticket_is_only_ever_a_pending_id(office, caplog, pause):
    caplog.set_level(logging.DEBUG, "async_tools")
    script, events = ([export(pause=pause)], "done"), []
    clerk = office.agent([export("June", pause)], "done")
    runner = office.runner(script[0], [delegate()], "done", tools=[clerk])
    results = [await office.run(runner, chat="c", on_event=events.append)]
    found = await office.journal.pending(results[0].pending[0].id)
    while results[-1].pending:
        id = results[-1].pending[0].id
        results.append(await office.answer(runner, id, ROWS, on_event=events.append))
    await office.runner("fine").run("news?", user="ada", chat="c")
    await office.run(office.runner("hi"), run_id="other")
    with pytest.raises(at.RunError) as raised:
        await runner.resume("other", {id: at.Answer(ROWS)}, user="ada")

    own = [each for each in events if not isinstance(each, RunEnded)]
    shown = [json.dumps([each.to_dict() | {"pending": None} for each in results])]
    shown += [str([astuple(each) for each in own]), caplog.text, str(raised.value)]
    shown += map(repr, (found, events, results, [turn.request for turn in office.stage.turns]))
    assert len(set(office.tickets)) == 2 and "export" in caplog.text
    assert [text for text in shown for ticket in office.tickets if ticket in text] == []
