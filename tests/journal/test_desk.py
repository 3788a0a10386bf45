"""What a service looks up."""

import pytest

from async_tools.journal._desk import Desk, labelled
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
    bank, desk = Bank(journal), Desk(journal)
    runner = bank.runner([credit("A"), credit("B")], "asked")
    parts = [{"role": "user", "content": [{"type": "input_text", "text": "\0" + "长" * 500}]}]
    for user, run_id in [("ada", "w%1"), ("ada", "web"), ("bob", "w%2"), ("ada", "w%3")]:
        await runner.run(parts, user=user, run_id=run_id)
    await bank.runner([refund()]).run("last", user="ada", run_id="w%4")
    await journal.cancel("w%3", user="ada")

    runs = await pages(lambda cursor: desk.runs("ada", "w%", 2, cursor))
    assert [(run.run_id, run.status, run.pending) for run in runs] == [
        *(("w%4", "paused", 1), ("w%3", "completed", 0), ("w%1", "completed", 2))
    ]
    assert [run.title for run in runs[:2]] == ["last", "\0" + "长" * 119 + "…"]
    waiting = await pages(lambda cursor: desk.waiting("w%", None, 1, cursor))
    assert [each.run_id for each in waiting] == ["w%1", "w%1", "w%2", "w%2", "w%4"]
    assert await desk.waiting("w%", "bob") == (waiting[2:4], None)

    approval, call = await desk.request(waiting[0].id, "w%")
    assert (approval, call.status) == (waiting[0], "awaiting_approval")
    assert await desk.request(waiting[0].id, "web") is await desk.request("\0") is None
    assert await desk.run("ada", "\0") is await desk.run("bob", "w%1") is None
    for cursor in ("", "!", "字", "bmFuIHg"):
        with pytest.raises(ValueError, match="cursor"):
            await desk.runs("ada", cursor=cursor)


async def test_a_label_is_fixed_when_its_run_is_first_stored(journal):
    bank, desk = Bank(journal), Desk(journal)
    runner = bank.runner("done")
    with labelled("ada", "r", {"after": "q"}, identity="hi"):
        first = await bank.run(runner, "a note, then hi")
        await bank.run(runner, run_id="another")
    with labelled("ada", "r", {"after": "z"}, identity="hi"):
        assert await bank.run(runner, "a later note, then hi") == first
    with labelled("ada", "r", identity="bye"):
        assert await code_of(bank.run(runner, "a note, then bye")) == "input_mismatch"
    labels = [(await desk.run("ada", run_id)).label for run_id in ("r", "another")]
    assert labels == [{"after": "q"}, None]
