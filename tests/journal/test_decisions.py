"""Edits, writes that wait, and requests that are overdue."""

from datetime import datetime
from decimal import Decimal

import anyio
import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools.events import CallStarted
from async_tools.testing import ScriptedModel, call
from tests.clock import pass_time
from tests.journal.bank import Bank, credit, refund
from tests.journal.world import approve_all, code_of, database
from tests.support import bodies, statuses, yes


def edit(result, n=0, **fields):
    return {result.pending[n].id: at.Edit(fields)}


def let_time_pass(address):
    with database(address) as connection:
        connection.execute("UPDATE async_tools_requests SET expires_at = requested_at")


async def test_an_edit_runs_as_edited_and_both_versions_are_kept(journal):
    bank = Bank(journal)
    runner = bank.runner([call("look"), refund("A"), refund("B")], "done")
    paused = await bank.run(runner)
    still = await bank.resume(runner, edit(paused, amount="20"), by="manager")
    assert (still.pending, bank.paid) == (paused.pending[1:], [])
    result = await bank.resume(runner, edit(paused, amount=30) | approve_all(still))
    assert bank.paid == [("A", 20), ("B", 50)]
    assert bodies(result)[1]["arguments_changed_by_approver"] == {"amount": "20"}
    first, second = await journal.approvals()
    assert (first.approved, first.by, first.changes) == (True, "manager", {"amount": "20"})
    assert (first.arguments["amount"], first.edited) == (50, {"order": "A", "amount": 20})
    assert (second.changes, second.edited) == (None, None)


@pytest.mark.parametrize("write", [refund, credit])
async def test_a_bad_edit_records_nothing(journal, write):
    bank = Bank(journal)
    runner = bank.runner([write("A"), write("B")], "done")
    paused = await bank.run(runner)
    for fields in ({"amount": -1}, {"amount": 5000}, {"order": "C"}, {"colour": "red"}):
        decisions = approve_all(paused) | edit(paused, **fields)
        assert await code_of(runner.resume("r", decisions, user="ada")) == "invalid_decision"
    assert await code_of(runner.resume("r", {"x": at.Edit({})}, user="ada")) == "unknown_approval"
    assert await code_of(runner.resume("r", edit(paused), user="bob")) == "unknown_run"
    assert ([each.approved for each in await journal.approvals()], bank.paid) == ([None] * 2, [])
    await bank.check(paused)


async def test_an_edit_from_approve_is_recorded_and_counts_as_a_repeat(journal):
    bank = Bank(journal)
    runner = bank.runner([refund("CRASH")], [refund("CRASH", 20)], "done")
    result = await bank.run(runner, approve=lambda ctx, call: at.Edit({"amount": 20}))
    assert (statuses(result), bank.paid) == (["outcome_unknown", "skipped"], [("CRASH", 20)])
    [unknown], [approval] = await journal.unknown_outcomes(), await journal.approvals()
    assert unknown.arguments == approval.edited == {"order": "CRASH", "amount": 20}


async def test_a_write_that_waits_runs_alone_later(journal):
    bank = Bank(journal)
    runner = bank.runner([credit("A"), credit("B")], [refund("A", 7), credit("B")], "asked")
    result = await bank.run(runner)
    assert (result.status, result.text, len(result.pending)) == ("completed", "asked", 2)
    assert statuses(result) == ["awaiting_approval"] * 2 + ["skipped"] * 2
    assert (await bank.run(runner), await journal.prune(0)) == (result, 0)

    later = await bank.resume(runner, edit(result, 1, amount=20))
    assert (statuses(later)[:2], later.pending) == (["awaiting_approval", "ok"], result.pending[:1])
    assert (later.items, later.text, later.state) == (result.items, "asked", {"paid": 20})
    last = await bank.resume(runner, dict.fromkeys(approve_all(result), "no"))
    assert (statuses(last)[:2], last.pending) == (["denied", "ok"], [])
    assert await bank.resume(runner, approve_all(result)) == last
    assert (bank.paid, len(bank.model.requests)) == ([("B", 20)], 3)
    assert await journal.prune(0) == 1


@pytest.mark.parametrize("first", [0, 1])
async def test_a_response_may_have_a_write_that_waits_and_one_that_pauses(journal, first):
    bank = Bank(journal)
    runner = bank.runner([credit("A"), refund("B")], "done")
    paused = await bank.run(runner)
    assert [each.name for each in paused.pending] == ["refund", "credit"]
    await bank.resume(runner, {paused.pending[first].id: True})
    result = await bank.resume(runner, approve_all(paused))
    assert (result.text, statuses(result), result.pending) == ("done", ["ok", "ok"], [])
    assert sorted(bank.paid) == [("A", 50), ("B", 50)]


async def test_with_approve_no_write_waits(journal):
    bank = Bank(journal)
    result = await bank.run(bank.runner([credit()], "done"), approve=yes)
    assert (statuses(result), result.pending) == (["ok"], [])


async def test_an_abort_withdraws_what_waits(journal):
    bank = Bank(journal)
    runner = bank.runner([credit("A")], [refund("ABORT")])
    paused = await bank.run(runner)
    assert await code_of(runner.resume("r", {paused.pending[0].id: True}, user="ada")) == "aborted"
    assert await code_of(runner.resume("r", approve_all(paused), user="ada")) == "aborted"
    assert statuses(await journal.result("r", user="ada")) == ["cancelled", "outcome_unknown"]
    assert [each.withdrawn for each in await journal.approvals()] == [True, False]
    assert (await journal.paused(), bank.paid) == ([], [("ABORT", 50)])


async def test_a_late_write_that_was_decided_and_has_not_run_is_kept(address, journal):
    bank = Bank(journal)
    runner = bank.runner([credit()], "asked")
    result = await bank.run(runner)
    with anyio.CancelScope() as scope:
        await runner.resume(
            "r",
            approve_all(result),
            user="ada",
            on_event=lambda event: isinstance(event, CallStarted) and scope.cancel(),
        )
    let_time_pass(address)
    assert (bank.paid, await journal.prune(0), len(await journal.interrupted())) == ([], 0, 1)
    result = await bank.resume(runner)
    assert (result.status, result.text, bank.paid) == ("completed", "asked", [("A", 50)])


async def test_a_late_write_that_outlasts_the_runs_clock_leaves_its_ending_alone(journal):
    class SlowBank(Bank):
        async def pay(self, ctx: at.Context, order: str, amount: int):
            await pass_time(101)

    class Answer(BaseModel):
        asked: bool

    bank, options = SlowBank(journal), {"user": "ada", "output": Answer}
    runner = bank.runner([credit()], '{"asked": true}')
    decisions = approve_all(await runner.run("hi", run_id="r", **options))
    limits = at.Limits(run_timeout=100, timeout=1000)
    result = await runner.resume("r", decisions, limits=limits, **options)
    assert (result.status, statuses(result)) == ("completed", ["ok"])
    assert result.output == Answer(asked=True)


@pytest.mark.parametrize("write", [refund, credit])
async def test_an_overdue_request_waits_nowhere_and_never_runs(address, journal, write):
    bank = Bank(journal)
    runner = bank.runner([write()], "done")
    asked = await bank.run(runner)
    let_time_pass(address)
    stored = await journal.result("r", user="ada")
    assert stored.pending == await journal.paused() == []
    [before] = await journal.approvals()
    assert (before.approved, before.lapsed, before.by) == (False, True, None)
    stranded = [run.reason.split(":")[0] for run in await journal.interrupted()]
    assert stranded == (["lapsed"] if write is refund else [])
    result = await bank.resume(runner, edit(asked, amount=1))
    assert (statuses(result), bank.paid, await journal.approvals()) == (["denied"], [], [before])
    assert write is refund or result == stored


async def test_prune_takes_a_finished_run_whose_request_is_overdue(address, journal):
    bank = Bank(journal)
    await bank.run(bank.runner([credit()], "done"))
    let_time_pass(address)
    assert await journal.prune(0) == 1


async def test_a_refused_edit_has_the_reason_that_authorize_gave(journal):
    def authorize(ctx, arguments):
        return arguments["amount"] <= 100 or "Over the limit of 100."

    bank = Bank(journal)
    tool = at.write_tool(bank.pay, name="pay", authorize=authorize)
    runner = bank.runner([call("pay", order="A", amount=5)], "done", tools=[tool])
    with pytest.raises(at.RunError, match="Over the limit of 100"):
        await runner.resume("r", edit(await bank.run(runner), amount=101), user="ada")


@pytest.mark.parametrize("value", [Decimal("1.50"), "1.50"])
async def test_a_final_value_is_stored_as_the_model_would_get_it(journal, value):
    bank = Bank(journal)
    tool = at.read_tool(lambda: value, name="total", final=True)
    await bank.runner([call("total")], tools=[tool]).run("hi", user="ada", run_id="r")
    assert (await journal.result("r", user="ada")).output == "1.50"


@pytest.mark.parametrize("age", ["30d", datetime(2026, 1, 1), -1, None])
async def test_an_age_that_is_none_is_refused_by_name(journal, age):
    with pytest.raises(ValueError, match="seconds or a timedelta"):
        await journal.prune(age)


@pytest.mark.parametrize("before", [[], [refund("B"), call("look")]], ids=["first", "later"])
async def test_nobody_is_asked_about_a_write_that_a_waiting_one_will_have_skipped(journal, before):
    bank = Bank(journal)
    runner = bank.runner([*before, credit(), refund()], "asked")
    result = await bank.run(runner)
    if before:
        assert [each.arguments["order"] for each in result.pending] == ["B"]
        result = await bank.resume(runner, approve_all(result))
    assert (result.status, statuses(result)[-2:]) == ("completed", ["awaiting_approval", "skipped"])
    assert [each.name for each in result.pending] == ["credit"]


@pytest.mark.parametrize("decision", [True, at.Edit({"times": 2})], ids=["yes", "edit"])
async def test_a_decision_is_checked_under_the_runs_own_limits(journal, decision):
    @at.write_tool
    async def post(text: str, times: int = 1):
        return times

    model = ScriptedModel([[call("post", text="x" * 500)], "done"])
    executor = at.Executor([post], limits=at.Limits(max_argument_bytes=100))
    runner = at.Runner(model.client(), executor, model="scripted", journal=journal)
    paused = await runner.run("hi", user="ada", run_id="r", limits=at.Limits())
    result = await runner.resume("r", {paused.pending[0].id: decision}, user="ada")
    assert (result.status, statuses(result)) == ("completed", ["ok"])
