"""`notify` is told of each fact at least once, under one id, and outside the run."""

from contextlib import asynccontextmanager

import anyio
import pytest

import async_tools as at
from async_tools.testing import call, error
from tests.clock import until
from tests.journal.bank import credit, delegate, refund
from tests.journal.talk import Gate, Talk, lapse_requests
from tests.journal.world import code_of, on_each_database, open_journal, tables_of, traces_in
from tests.support import yes

pytestmark = on_each_database


@asynccontextmanager
async def listening(address, **options):
    """Closing the journal delivers what is due, so the list is whole once the block has ended."""
    notices = []

    async def notify(notice):
        notices.append(notice)

    async with open_journal(address, notify=notify, **options) as journal:
        yield Talk(journal), notices


async def delivered(address):
    async with listening(address) as (_, notices):
        return notices


def kinds(notices):
    return [each.kind for each in notices]


async def test_a_pause_its_outcome_and_its_end_are_each_told_once(address):
    async with listening(address) as (talk, notices):
        for _ in range(2):
            paused = await talk.say("one", [refund()], run_id="r")
        await until(lambda: notices)
        for _ in range(2):
            result = await talk.decide(paused, True, "", "paid")
        await talk.journal.cancel("r", user="ada")
    requested, settled, ended = notices
    assert kinds(notices) == ["requested", "settled", "run_ended"]
    assert {(each.user, each.run_id, each.chat) for each in notices} == {("ada", "r", "c")}
    assert len({each.id for each in notices}) == 3
    assert [requested.pending] == [settled.pending] == paused.pending
    assert (settled.call.status, ended.pending) == ("ok", None)
    assert ended.result.to_dict() == result.to_dict()


async def test_a_run_ends_once_though_its_writes_still_wait(address):
    async with listening(address) as (talk, notices):
        clerk = [talk.agent([credit()], "asked")]
        asked = await talk.say("one", [delegate()], "asked", tools=clerk)
        await until(lambda: len(notices) == 2)
        await talk.decide(asked, "no", tools=clerk)
    assert kinds(notices) == ["requested", "run_ended", "settled"]
    assert notices[1].result.pending == [notices[2].pending] == asked.pending
    assert notices[2].call.status == "denied"


async def test_an_unknown_outcome_is_told_with_the_id_that_resolves_it(address):
    async with listening(address) as (talk, notices):
        await talk.say("one", [refund("CRASH")], "oh", approve=yes, chat=None)
        await until(lambda: len(notices) == 2)
        pending = notices[0].pending
        await talk.journal.resolve(pending.id, happened=True, by="olga")
    assert kinds(notices) == ["outcome_unknown", "run_ended", "settled"]
    assert (pending.name, pending.arguments) == ("refund", {"order": "CRASH", "amount": 50})
    assert (notices[2].pending.id, notices[2].call.status, notices[2].chat) == (
        pending.id,
        "ok",
        None,
    )


async def test_a_job_is_requested_twice_for_its_yes_and_for_its_answer(address):
    @at.write_tool
    async def export() -> at.Later[int]:
        return at.Later()

    async with listening(address) as (talk, notices):
        paused = await talk.say("one", [call("export")], tools=[export])
        [job] = (await talk.decide(paused, tools=[export])).pending
        await talk.runner("", "done", tools=[export]).answer(job.id, 7)
    told = [(each.kind, each.pending) for each in notices if each.pending]
    assert told == [("requested", paused.pending[0]), ("requested", job), ("settled", job)]


async def test_a_lapse_and_an_interruption_are_facts_once_the_chat_goes_on(address):
    async with listening(address) as (talk, notices):
        await code_of(talk.say("one", [credit()], [error()], run_id="r"))
    assert kinds(notices) == ["requested"]
    lapse_requests(address)
    async with listening(address) as (talk, notices):
        await talk.say("two")
    settled, ended = (each for each in notices if each.run_id == "r")
    assert (settled.call.status, ended.result.status) == ("denied", "cancelled")


async def test_every_process_stores_them_once_any_has_had_notify(talk_without, address):
    await talk_without.say("before")
    assert await delivered(address) == []
    await talk_without.say("after", run_id="r")
    assert [(each.kind, each.run_id) for each in await delivered(address)] == [("run_ended", "r")]
    assert await delivered(address) == tables_of(address)["async_tools_notices"] == []


@pytest.fixture
def talk_without(journal):
    return Talk(journal)


async def test_one_that_fails_comes_again_with_its_id_and_holds_up_no_other(
    address, monkeypatch, caplog
):
    monkeypatch.setattr("async_tools.journal._notices._POLL_SECONDS", 0.01)
    attempts, others = [], []

    async def notify(notice):
        (attempts if notice.run_id == "r" else others).append(notice.id)
        if notice.run_id == "r" and not (others and len(attempts) > 2):
            raise ConnectionError

    async with open_journal(address, notify=notify) as journal:
        await Talk(journal).say("one", run_id="r")
        await Talk(journal).say("two")
        while tables_of(address)["async_tools_notices"]:
            await anyio.sleep(0.02)
    assert (len(set(attempts)), len(others)) == (1, 1)
    assert len(attempts) > 2 and "notify_failed" in caplog.text


async def test_a_slow_one_holds_up_no_run_and_may_itself_use_the_journal(address):
    gate, results = Gate(), []

    async def notify(notice):
        if notice.kind == "requested":
            await gate.wait()
            decision = {notice.pending.id: True}
            results.append(await talk.runner().resume(notice.run_id, decision, user=notice.user))

    async with open_journal(address, notify=notify) as journal:
        talk = Talk(journal)
        await talk.say("one", [credit()], "asked")
        await gate.reached.wait()
        await talk.say("two")
        gate.opened.set()
        await until(lambda: results)
    assert talk.paid == [("A", 50)]


async def test_they_survive_forget_without_the_chats_text(talk_without, journal, address):
    await delivered(address)
    asked = await talk_without.say("walrus", [credit("walrus")], "walrus")
    await journal.forget(user="ada", chat="c")
    assert b"walrus" not in traces_in(address)
    notices = await delivered(address)
    requested, ended, settled = notices
    assert "walrus" not in repr(notices)
    assert requested.pending.id == settled.pending.id == asked.pending[0].id
    assert (ended.result.status, ended.result.usage) == ("completed", asked.usage)
    assert ended.result.usage_by_model == asked.usage_by_model


@pytest.mark.parametrize(("unresolved", "left"), [(False, 1), (True, 0)])
async def test_prune_drops_them_only_with_unresolved(talk_without, address, unresolved, left):
    await delivered(address)
    await talk_without.say("one")
    assert await talk_without.journal.prune(0, unresolved=unresolved) == 1
    assert len(await delivered(address)) == left


async def test_none_overtakes_an_earlier_one_of_its_run_in_any_process(address):
    gate, notices = Gate(), []

    async def notify(notice):
        if notice.kind == "requested":
            await gate.wait()
        notices.append(notice)

    async with (
        open_journal(address, notify=notify) as here,
        open_journal(address, notify=notify) as there,
    ):
        paused = await Talk(here).say("one", [refund()], run_id="r")
        await gate.reached.wait()
        await Talk(there).decide(paused, True, "", "paid")
        await Talk(there).say("two", run_id="later")
        await until(lambda: any(each.run_id == "later" for each in notices))
        gate.opened.set()
        await until(lambda: len(notices) == 4)
    assert [(each.run_id, each.kind) for each in notices] == [
        ("later", "run_ended"),
        ("r", "requested"),
        ("r", "settled"),
        ("r", "run_ended"),
    ]


async def test_one_that_keeps_failing_does_not_hold_up_the_rest_of_its_run(address):
    notices = []

    async def notify(notice):
        if notice.kind == "requested":
            raise ConnectionError
        notices.append(notice)

    async with open_journal(address, notify=notify) as journal:
        talk = Talk(journal)
        await talk.decide(await talk.say("one", [refund()]), True, "", "paid")
    assert kinds(notices) == ["settled", "run_ended"]
    assert len(tables_of(address)["async_tools_notices"]) == 1
