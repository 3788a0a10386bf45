"""Sub-agents, which are stored under their caller's run."""

import anyio

import async_tools as at
from async_tools._seams import lookups_of
from async_tools.events import CallEmitted, CallEnded
from async_tools.testing import call
from tests.journal.bank import Bank, credit, delegate, refund
from tests.journal.world import approve_all, code_of
from tests.support import data, statuses


def two_deep(bank, *script):
    junior = bank.agent(*script, name="junior")
    clerk = bank.agent([delegate("junior")], "clerk done", tools=[junior])
    return bank.runner([call("look"), delegate()], "done", tools=[clerk])


async def test_a_pause_at_any_depth_is_the_callers(journal):
    bank = Bank(journal)
    runner = two_deep(bank, [refund("A")], [credit("B")], "junior done")
    first = await bank.run(runner)
    [pending] = first.pending
    assert (first.status, pending.name, statuses(first)) == ("paused", "refund", ["ok", "pending"])
    assert (await bank.run(runner)).pending == [pending]
    too_much = {pending.id: at.Edit({"amount": 5000})}
    assert await code_of(runner.resume("r", too_much, user="ada")) == "invalid_decision"
    assert await code_of(runner.resume("r/1.1", {}, user="ada")) == "unknown_run"

    second = await bank.resume(runner, {pending.id: at.Edit({"amount": 20})})
    assert ([each.name for each in second.pending], bank.paid) == (["credit"], [("A", 20)])
    wait = (await lookups_of(journal, "").run_that_asked(pending.id)).waits[pending.id]
    approval, inner_call = wait.approval, wait.calls[-1]
    assert (approval.run_id, inner_call.name, inner_call.status) == ("r", "refund", "ok")
    result = await bank.resume(runner, approve_all(second))
    assert (data(result), bank.paid) == (["seen", "clerk done"], [("A", 20), ("B", 50)])
    assert result.usage["total_tokens"] > sum(r.usage["total_tokens"] for r in result.responses)
    waits = (await lookups_of(journal, "").run("ada", "r")).waits.values()
    assert [(each.calls[0].round, each.calls[0].index) for each in waits] == [(1, 1)] * 2
    assert await journal.prune(0) == 1


async def test_each_call_of_a_sub_agent_has_its_own_run(journal):
    bank = Bank(journal)
    clerk = bank.agent([refund()], "clerk done")
    runner = bank.runner([delegate(), delegate(), refund("B")], [delegate()], "done", tools=[clerk])
    result = await bank.run(runner)
    while result.pending:
        result = await bank.resume(runner, approve_all(result))
    assert (statuses(result), [order for order, _ in bank.paid]) == (["ok"] * 4, list("AABA"))


async def test_an_inner_unknown_outcome_is_listed_under_the_caller(journal):
    bank = Bank(journal)
    runner = two_deep(bank, [refund("CRASH")], "junior done")
    await bank.resume(runner, approve_all(await bank.run(runner)))
    [unknown] = await journal.unknown_outcomes()
    assert (unknown.run_id, unknown.name, await journal.prune(0)) == ("r", "refund", 0)


async def test_a_sub_agent_goes_on_after_an_interruption(journal):
    def cancel_after_the_write(event):
        while isinstance(event, CallEmitted):
            event = event.data
        if isinstance(event, CallEnded) and event.name == "refund":
            scope.cancel()

    bank = Bank(journal)
    runner = two_deep(bank, [refund()], [call("look")], [call("look")], "junior done")
    decisions = approve_all(await bank.run(runner))
    with anyio.CancelScope() as scope:
        await runner.resume("r", decisions, user="ada", on_event=cancel_after_the_write)
    assert [run.run_id for run in await journal.interrupted()] == ["r"]
    assert (statuses(await bank.resume(runner)), bank.paid) == (["ok", "ok"], [("A", 50)])


async def test_ending_a_sub_agent_withdraws_its_requests_and_owns_up_to_its_writes(journal):
    for has_written, how in [(False, "cancel"), (True, "cancel"), (False, "drop"), (True, "drop")]:
        bank = Bank(journal)
        runner = two_deep(bank, [refund("A")], [refund("B")], "junior done")
        paused = await bank.run(runner)
        if has_written:
            paused = await bank.resume(runner, approve_all(paused))
        result = await (bank.cancel() if how == "cancel" else bank.resume(runner, tools=["look"]))
        never_began = "cancelled" if how == "cancel" else "unknown_tool"
        assert statuses(result) == ["ok", "outcome_unknown" if has_written else never_began]
        assert await bank.resume(runner, approve_all(paused)) == result
        assert (len(bank.paid), (await journal.approvals())[-1].withdrawn) == (has_written, True)
        unknown = await journal.unknown_outcomes()
        assert bool(unknown) == has_written
        for each in unknown:  # The sub-agents did a part of their task.
            assert each.arguments.keys() == {"input"} and await journal.prune(0) == 0
            await journal.resolve(each.id, happened=True, by="olga")
        assert (await journal.unknown_outcomes(), await journal.prune(0)) == ([], 1)
