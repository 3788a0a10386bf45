"""Prefetches and included reads in a run that is stored, paused and resumed."""

from contextlib import suppress

import pytest

import async_tools as at
from async_tools.testing import call, error
from tests.ahead.support import Store, guessing, including, prefetched
from tests.ahead.test_include import PAIR, TWO, kinds, told
from tests.clock import until
from tests.journal.world import database, open_journal
from tests.support import data


@pytest.fixture
def anyio_backend():
    return "asyncio"  # as a journal needs


@pytest.fixture
async def journal(tmp_path):
    async with open_journal(str(tmp_path / "journal.db")) as opened:
        yield opened


async def approve(runner, paused):
    return await runner.resume(
        paused.run_id, {each.id: True for each in paused.pending}, user="ada"
    )


async def test_a_pause_ends_the_prefetches_and_only_those_used_are_stored(stage, journal, tmp_path):
    store = Store()
    tools = [store.tools()[0], at.write_tool(store.write)]
    script = [call("read", key="a"), call("write"), call("read", key="b"), "done"]
    hook = guessing("a", "b", "held unused")
    runner = stage.runner(tools, script, before_round=hook, journal=journal)
    paused = await runner.run("hi", user="ada")
    assert (paused.status, store.log[-1]) == ("paused", "held unused cancelled")
    result = await approve(runner, paused)
    assert (data(result), prefetched(result)) == (["a 0", None, "b 1"], [True, False, False])
    stored = await journal.result(result.run_id, user="ada")
    assert stored.prefetches == result.prefetches == {"started": 3, "used": 1}
    assert (stored.calls[0].prefetched, stored.calls[0].ahead_ms) == (
        True,
        paused.calls[0].ahead_ms,
    )
    with database(str(tmp_path / "journal.db")) as connection:
        dump = "".join(connection.iterdump())
    assert "b 1" in dump and "unused" not in dump


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
async def test_a_resume_does_not_double_included_reads(stage, journal, in_a_sub_agent):
    store = Store()
    tools = [store.tools()[0], at.write_tool(store.write)]
    script, hooks = [call("write"), "done"], [including("a", "b"), including("a", at_round=2)]
    if in_a_sub_agent:
        agent = stage.runner(tools, script, before_round=hooks).as_tool(
            name="go", description="Go."
        )
        runner = stage.runner([agent], [call("go", input="hi"), "done"], journal=journal)
    else:
        runner = stage.runner(tools, script, before_round=hooks, journal=journal)
    result = await approve(runner, await runner.run("hi", user="ada"))
    assert (result.status, sorted(store.log)) == ("completed", ["a", "a", "b", "write"])
    assert kinds(stage.turns[-1 - in_a_sub_agent].items) == ["user", *TWO, *PAIR * 2]
    assert await journal.result(result.run_id, user="ada") == result


async def test_nor_does_a_retry_of_a_run_whose_request_failed(stage, journal):
    store, replies = Store(), iter([lambda turn: [error()], told])
    options = {"before_round": including("a", "b"), "journal": journal, "retries": 0}
    runner = stage.runner(store.tools(), lambda turn: next(replies)(turn), **options)
    with suppress(at.RunError):
        await runner.run("hi", user="ada", run_id="r")
    result = await runner.run("hi", user="ada", run_id="r")
    assert (result.text, sorted(store.log)) == ("a 0 and b 0", ["a", "b"])
    assert stage.turns[0].request == stage.turns[1].request
    assert data(result) == ["a 0", "b 0"]


async def test_a_chat_keeps_included_reads_and_each_turn_includes_afresh(stage, journal):
    store = Store()
    runner = stage.runner(store.tools(), [told], before_round=including("a"), journal=journal)
    first = await runner.run("hi", user="ada", chat="c")
    store.writes += 1
    second = await runner.run("and now?", user="ada", chat="c")
    assert (first.text, second.text) == ("a 0", "a 1")
    assert kinds(stage.turns[-1].items) == ["user", *PAIR, "assistant", "user", *PAIR]


@pytest.mark.parametrize("in_this_turn", [True, False])
async def test_news_of_a_job_drops_what_was_prefetched_while_it_ran(stage, journal, in_this_turn):
    store, tickets = Store(), []

    @at.write_tool(approval=False)
    async def job(ctx: at.Context) -> at.Later[str]:
        tickets.append(ctx.ticket)
        return at.Later(pause=False)

    @at.read_tool
    async def meanwhile(ctx: at.Context):
        ctx.prefetch("read", key="a")
        await until(lambda: store.log)
        store.writes += 1
        await runner.answer(tickets[0], "finished")

    def script(turn):
        made = [item["name"] for item in turn.items if item.get("type") == "function_call"]
        if turn.question == "start" and made:
            return "started"
        return [call("job"), call("meanwhile"), call("read", key="a"), "done"][len(made)]

    runner = stage.runner([store.tools()[0], job, meanwhile], script, journal=journal)
    if not in_this_turn:
        await runner.run("start", user="ada", chat="c")
    result = await runner.run("go", user="ada", chat="c")
    assert data(result)[-1] == "a 1"
