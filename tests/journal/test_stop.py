"""`stop` ends a run from any process, and no write of it begins afterwards."""

import asyncio

import pytest

import async_tools as at
from async_tools.testing import call
from tests.clock import until
from tests.journal.bank import credit, delegate, refund
from tests.journal.talk import Gate, Talk, news, said
from tests.journal.world import code_of, database, expire_leases, on_each_database, open_journal
from tests.support import statuses, yes

pytestmark = on_each_database


@pytest.fixture
def talk(journal):
    return Talk(journal)


@pytest.fixture(params=["same journal", "another replica"])
async def stopper(request, journal, address, monkeypatch):
    if request.param == "same journal":
        yield journal
    else:
        async with open_journal(address) as other:
            yield other


@pytest.fixture
def impatient(monkeypatch):
    """`stop` returns as soon as it has left word."""
    monkeypatch.setattr("async_tools.journal._journal._STOPPING_SECONDS", 0)


@pytest.mark.parametrize("where", ["read", "hook", "approver", "sub-agent"])
async def test_a_run_is_stopped_wherever_it_waits(talk, stopper, where):
    gate = Gate()
    tools = [at.read_tool(gate.wait, description="Waits.")]
    script, options = [[call("wait"), refund()]], {"approve": yes}
    if where == "hook":
        options["before_round"] = lambda ctx, round: gate.wait()
    elif where == "approver":
        script, options = [[refund()]], {"approve": lambda ctx, call: gate.wait()}
    elif where == "sub-agent":
        script, tools = [[delegate()]], [talk.agent(*script, tools=tools)]
    turn = asyncio.create_task(talk.say("one", *script, tools=tools, run_id="r", **options))
    await gate.reached.wait()
    await stopper.stop("r", user="ada", by="olga")
    result = await talk.check(await turn)
    assert (result.status, result.reason, talk.paid) == ("cancelled", "cancelled by olga", [])
    assert set(statuses(result)) <= {"cancelled"}
    assert await stopper.interrupted() == await stopper.unknown_outcomes() == []
    assert (await talk.say("one", *script, tools=tools, run_id="r")).status == "cancelled"
    assert said((await talk.say("two")).items) == ["one", "two"]


async def test_a_write_does_not_begin_though_its_process_has_not_yet_noticed(
    talk, address, impatient
):
    async def stop_and_approve(ctx, call):
        async with open_journal(address) as other:
            assert (await other.stop("r", user="ada")).status == "running"
        return True

    result = await talk.say("one", [refund()], run_id="r", approve=stop_and_approve)
    assert (result.status, statuses(result), talk.paid) == ("cancelled", ["cancelled"], [])


@pytest.mark.parametrize("is_late", [False, True])
async def test_a_write_that_has_begun_finishes_and_the_next_does_not_begin(
    talk, stopper, impatient, is_late
):
    gate = Gate()
    tools = [at.write_tool(gate.wait, description="Waits.", pause=not is_late)]
    script = [call("wait"), credit() if is_late else refund()], "asked"
    asked = await talk.say("one", *script, tools=tools, run_id="r")
    turn = asyncio.create_task(talk.decide(asked, True, *script, tools=tools))
    await gate.reached.wait()
    assert (await stopper.stop("r", user="ada")).status == "running"
    await until(lambda: all(each.is_stopped for each in talk.journal._leases.held()))
    gate.opened.set()
    result = await talk.check(await turn)
    assert result.status == ("completed" if is_late else "cancelled")
    assert (statuses(result), talk.paid) == (["ok", "cancelled"], [])
    assert [each.withdrawn for each in await stopper.approvals()] == [False, True]


async def test_it_is_cancel_for_a_run_that_nobody_holds(talk, journal):
    asked = await talk.say("one", [credit()], "asked")
    paused = await talk.say("two", [refund("B")])
    assert await code_of(journal.stop(paused.run_id, user="bob")) == "unknown_run"
    assert (await journal.stop(paused.run_id, user="ada")).status == "cancelled"
    assert (await talk.chat()).pending == asked.pending
    assert (await journal.stop(asked.run_id, user="ada")).status == "completed"
    await talk.decide(asked)
    await talk.say("three")
    assert (news(talk.sent), talk.paid) == ([("A", "cancelled")], [])


@pytest.mark.parametrize("taker", ["resume", "next message"])
async def test_a_stop_outlives_a_holder_that_died(talk, journal, address, impatient, taker):
    paused = await talk.say("one", [credit()], [refund("B")], run_id="r")
    with database(address) as connection:
        held = "status = 'running', holder = 'dead', held_until = 1e11"
        connection.execute(f"UPDATE async_tools_runs SET {held}")
    assert (await journal.stop("r", user="ada")).status == "running"
    expire_leases(address)
    await (talk.decide(paused) if taker == "resume" else talk.say("two"))
    result = await talk.check(await talk.decide(paused))
    assert (result.status, statuses(result), talk.paid) == ("cancelled", ["cancelled"] * 2, [])


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_an_answer_that_was_left_for_the_holder_is_still_taken_up(talk, stopper, in_an_agent):
    gate, tickets = Gate(), []

    @at.write_tool(approval=False)
    async def job(ctx: at.Context, order: str) -> at.Later[str]:
        tickets.append(ctx.ticket)
        return at.Later(pause=False)

    tools = [job, at.read_tool(gate.wait, description="Waits.")]
    script = [[call("job", order="J")], [call("wait"), refund()]]
    if in_an_agent:
        script, tools = [[delegate()]], [talk.agent(*script, tools=tools)]
    turn = asyncio.create_task(talk.say("one", *script, tools=tools, run_id="r", approve=yes))
    await gate.reached.wait()
    assert (await talk.runner(tools=tools).answer(tickets[0], "done")).status == "running"
    await stopper.stop("r", user="ada")
    assert ((await talk.check(await turn)).status, talk.paid) == ("cancelled", [])
    assert await stopper.interrupted() == []
    assert "job" not in [each.name for each in await stopper.unknown_outcomes()]
    await talk.say("two")
    assert news(talk.sent)[-1] == ("J", "ok")
