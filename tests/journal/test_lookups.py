"""What a service looks up."""

import pytest

from async_tools._seams import Turn, lookups_of
from tests.journal.bank import Bank, credit, refund
from tests.journal.world import code_of


async def pages(listing):
    found, cursor = await listing(None)
    while cursor:
        more, cursor = await listing(cursor)
        assert more
        found += more
    return found


async def test_runs_and_requests_come_in_pages(journal):
    bank, find = Bank(journal), lookups_of(journal, "w%")
    runner = bank.runner([credit("A"), credit("B")], "asked")
    parts = [{"role": "user", "content": [{"type": "input_text", "text": "\0" + "长" * 500}]}]
    for user, run_id in [("ada", "w%1"), ("ada", "web"), ("bob", "w%2"), ("ada", "w%3")]:
        await runner.run(parts, user=user, run_id=run_id)
    await bank.runner([refund()]).run("last", user="ada", run_id="w%4")
    await journal.cancel("w%3", user="ada")

    runs = await pages(lambda cursor: find.runs("ada", 2, cursor))
    assert [(run.run_id, run.status) for run in runs] == [
        *(("w%4", "paused"), ("w%3", "completed"), ("w%1", "completed"))
    ]
    assert [run.title for run in runs[:2]] == ["last", "\0" + "长" * 119 + "…"]
    waiting = await find.undecided(None, 10, None)
    assert [each.run_id for each, _ in waiting] == ["w%1", "w%1", "w%2", "w%2", "w%4"]
    assert await find.undecided(None, 2, waiting[0][1]) == waiting[1:3]
    assert await find.undecided("bob", 10, None) == waiting[2:4]

    first = waiting[0][0]
    wait = (await find.run_that_asked(first.id)).waits[first.id]
    assert (wait.approval, wait.calls[-1].status) == (first, "awaiting_approval")
    assert await lookups_of(journal, "web").run_that_asked(first.id) is None
    assert await find.run_that_asked("\0") is None
    for look_up in (find.run, find.summary):
        for user, run_id in [("ada", "w%\0"), ("bob", "w%1"), ("ada", "web")]:
            assert await look_up(user, run_id) is None
    for cursor in ("", "!", "字", "bmFuIHg"):
        with pytest.raises(ValueError, match="cursor"):
            await find.runs("ada", 10, cursor)


async def test_a_chat_is_found_only_in_its_own_scope(journal):
    runner, find = Bank(journal).runner("done"), lookups_of(journal, "eu-")
    for run_id in ("eu-1", "eu-2"):
        await runner.run(run_id, user="ada", run_id=run_id, chat=Turn("c", scope="eu-"))
    assert await find.find_chat("ada", ["b", "c"]) == ("c", "eu-2")
    about, turns, _ = await find.chat("ada", "c")
    assert (await find.chats("ada", 10, None)) == ([about], None)
    assert [each.result.items[0]["content"] for each in turns] == ["eu-1", "eu-2"]
    assert (await find.run("ada", "eu-2")).earlier == turns[0].result.items
    for other, user in [(lookups_of(journal, ""), "ada"), (find, "bob")]:
        assert await other.find_chat(user, ["c"]) is await other.chat(user, "c") is None


async def test_a_retry_has_to_match_the_identity_of_its_turn(journal):
    runner = Bank(journal).runner("done")

    def run(text, identity):
        return runner.run(text, user="ada", run_id="r", chat=Turn("c", identity=identity))

    first = await run("a note, then hi", "hi")
    assert await run("a later note, then hi", "hi") == first
    assert await code_of(run("a note, then hi", "bye")) == "input_mismatch"
