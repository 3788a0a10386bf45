"""Ending a run for good, and what an operator is told of one that stopped."""

import anyio
import pytest

import async_tools as at
from async_tools.testing import call, error
from tests.journal.bank import Bank, credit, refund
from tests.journal.world import approve_all, code_of
from tests.support import statuses, yes


async def test_cancelling_a_paused_run_withdraws_all_and_leaves_a_chat_that_goes_on(journal):
    bank = Bank(journal)
    runner = bank.runner([credit("A")], [call("look"), credit("B"), refund("C"), refund("D")])
    paused = await bank.run(runner)
    await bank.resume(runner, {paused.pending[0].id: True})
    result = await bank.cancel(by="manager")
    assert (result.status, result.reason) == ("cancelled", "cancelled by manager")
    assert statuses(result) == ["cancelled", "ok", "cancelled", "cancelled", "cancelled"]
    records = [(each.approved, each.by, each.withdrawn) for each in await journal.approvals()]
    undecided = False, "manager", True
    assert records == [undecided, undecided, (True, "ada", True), undecided]

    assert await bank.cancel(by="another") == result
    assert await bank.resume(runner, approve_all(paused)) == result
    assert await bank.run(runner, approve=yes) == result
    assert (bank.paid, len(bank.model.requests), await journal.interrupted()) == ([], 2, [])
    more = [*result.items, {"role": "user", "content": "never mind"}]
    assert (await bank.run(bank.runner("fine"), more, run_id="next")).text == "fine"
    assert await journal.prune(0) == 2


async def test_a_finished_run_keeps_its_ending_and_loses_what_waits(journal):
    bank = Bank(journal)
    runner = bank.runner([credit("A"), credit("B")], "asked")
    asked = await bank.run(runner)
    await bank.resume(runner, {asked.pending[0].id: True})
    result = await bank.cancel()
    assert (result.status, result.items, result.pending) == ("completed", asked.items, [])
    assert statuses(result) == ["ok", "cancelled"]
    assert [each.withdrawn for each in await journal.approvals()] == [False, True]
    assert (await bank.resume(runner, approve_all(asked)), bank.paid) == (result, [("A", 50)])


async def test_only_its_owner_cancels_a_run_and_only_while_nobody_runs_it(journal):
    async def try_it():
        with pytest.raises(at.RunError) as raised:
            await journal.cancel("r", user="ada")
        return [raised.value.code, 20 < raised.value.retry_after <= 30]

    bank = Bank(journal)
    result = await bank.run(bank.runner([call("try_it")], "done", tools=[at.read_tool(try_it)]))
    assert '["busy",true]' in result.calls[0].output
    for run_id, user in [("r", "bob"), ("other", "ada"), ("\0", "ada"), ("r", None)]:
        assert await code_of(journal.cancel(run_id, user=user)) == "unknown_run"
    with pytest.raises(ValueError, match="by must be"):
        await journal.cancel("r", user="ada", by="")
    assert await bank.cancel() == result


async def test_a_run_that_fails_for_good_says_why_and_can_be_ended(journal):
    bank = Bank(journal)
    refusal = error("context_length_exceeded", "too long for sk-abcdefghijklmnop", status=400)
    runner = bank.runner([refund()], refusal)
    assert await code_of(runner.run("hi", user="ada", run_id="r", approve=yes)) == "api"
    [run] = await journal.interrupted()
    assert run.reason.startswith("api: ") and "context_length_exceeded" in run.reason
    assert "abcdefgh" not in run.reason
    result = await bank.cancel()
    assert (statuses(result), result.state) == (["ok"], {"paid": 50})
    assert await journal.interrupted() == []


async def test_a_run_whose_task_was_cancelled_says_so(journal):
    bank = Bank(journal)
    with anyio.CancelScope() as scope:
        await bank.run(bank.runner([refund()]), approve=lambda ctx, call: scope.cancel() or True)
    [run] = await journal.interrupted()
    assert run.reason.startswith("cancelled: ")
    assert (statuses(await bank.cancel()), bank.paid) == (["cancelled"], [])


@pytest.mark.parametrize("write", [refund, credit])
async def test_cancel_races_a_decision_and_one_of_them_wins(journal, write):
    async def attempt(delay, work):
        await anyio.sleep(delay)
        try:
            await work()
        except at.RunError as error:
            assert error.code == "busy"

    for n, lead in enumerate([-0.05, -0.003, 0, 0.003, 0.05]):
        bank, run_id = Bank(journal), str(n)
        runner = bank.runner([write()], "done")
        decisions = approve_all(await bank.run(runner, run_id=run_id))

        def decide(runner=runner, run_id=run_id, decisions=decisions):
            return runner.resume(run_id, decisions, user="ada")

        async with anyio.create_task_group() as group:
            group.start_soon(attempt, max(lead, 0), decide)
            group.start_soon(attempt, max(-lead, 0), lambda r=run_id: journal.cancel(r, user="ada"))
        [status], [approval] = statuses(await decide()), await journal.approvals(run_id=run_id)
        assert (status, len(bank.paid), approval.withdrawn) in [
            ("ok", 1, False),
            ("cancelled", 0, True),
        ]
