"""Pausing and resuming, within one process."""

import itertools
import math
from datetime import UTC, datetime, timedelta
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator, BaseModel, Field

import async_tools as at
from async_tools.events import CallStarted, RunEnded
from async_tools.testing import call
from tests.clock import NO_TIME_LIMITS
from tests.journal.world import approve_all, code_of, open_journal, outlast_the_lease
from tests.support import bodies, data, scripted_runner, statuses, yes


def till(journal, script=None, limits=None, **write_options):
    """A runner, its model, and the list of what its tools did."""
    ran = []

    @at.read_tool
    async def count():
        ran.append("count")
        return len(ran)

    @at.write_tool(**write_options)
    async def refund(order: Annotated[str, AfterValidator(str.upper)]):
        ran.append(order)
        if order == "CRASH":
            raise ConnectionError
        if order == "ABORT":
            raise at.Abort("closed")

    script = script or [[call("count"), call("refund", order="a")], "done"]
    return *scripted_runner([count, refund], script, journal=journal, limits=limits), ran


def refunds(*orders):
    return [{**call("refund", order=order), "call_id": "call_0"} for order in orders]


async def test_a_pause_keeps_the_reads_that_are_done(journal):
    """langchain-ai/langgraph#3126"""
    runner, model, ran = till(journal)
    paused = await runner.run("hi", user="ada")
    [pending] = paused.pending
    assert (paused.status, pending.name, pending.arguments) == ("paused", "refund", {"order": "A"})
    result = await runner.resume(paused.run_id, {pending.id: True}, user="ada")
    assert (result.status, result.text, ran) == ("completed", "done", ["count", "A"])
    assert statuses(result) == ["ok", "ok"]
    assert len(model.requests) == 2 and len(model.requests[1]["input"]) == 5
    assert result.usage["total_tokens"] > paused.usage["total_tokens"]


async def test_no_write_starts_until_all_are_decided_and_the_first_decision_stands(journal):
    """langchain-ai/langgraph#6533, pydantic/pydantic-ai#6241: these calls share one call_id."""
    script = [refunds("free", "a", "b"), "done"]
    runner, _, ran = till(journal, script, approval=lambda ctx, args: args["order"] != "FREE")
    paused = await runner.run("hi", user="ada")
    a, b = paused.pending
    still = await runner.resume(paused.run_id, {b.id: "too much"}, user="ada", by="manager")
    assert (still.status, still.pending, ran) == ("paused", [a], [])
    result = await runner.resume(paused.run_id, {a.id: True, b.id: True}, user="ada")
    assert (statuses(result), ran) == (["ok", "ok", "denied"], ["FREE", "A"])
    assert "too much" in bodies(result)[2]["error"]
    records = await journal.approvals(user="ada", run_id=paused.run_id)
    assert [(r.id, r.approved, r.by, r.reason) for r in records] == [
        (a.id, True, "ada", None),
        (b.id, False, "manager", "too much"),
    ]
    assert abs(records[0].decided_at - datetime.now(UTC)) < timedelta(minutes=5)


async def test_an_approval_is_good_once_even_for_an_identical_later_call(journal):
    runner, _, ran = till(journal, [refunds("a"), refunds("a"), "done"])
    first = await runner.run("hi", user="ada")
    second = await runner.resume(first.run_id, approve_all(first), user="ada")
    assert second.pending[0].id != first.pending[0].id
    assert await runner.resume(first.run_id, approve_all(first), user="ada") == second
    assert ran == ["A"]


async def test_a_repeated_resume_gets_the_stored_result(journal):
    runner, model, ran = till(journal)
    paused, events = await runner.run("hi", user="ada"), []
    result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
    again = await runner.resume(
        paused.run_id, approve_all(paused), user="ada", on_event=events.append
    )
    assert again == result == await journal.result(paused.run_id, user="ada")
    assert (events, len(model.requests), ran) == ([RunEnded(result)], 2, ["count", "A"])


async def test_another_users_run_looks_like_an_unknown_one(journal):
    runner, _, ran = till(journal)
    with pytest.raises(at.RunError) as unknown:
        await runner.resume("r1", {}, user="bob")
    paused = await runner.run("hi", user="ada", run_id="r1")
    with pytest.raises(at.RunError) as foreign:
        await runner.resume("r1", approve_all(paused), user="bob", by="ada")
    assert (str(foreign.value), foreign.value.result) == (str(unknown.value), unknown.value.result)
    assert await code_of(journal.result("r1", user="bob")) == "unknown_run"
    await runner.run("his own", user="bob", run_id="r1")
    assert await code_of(runner.resume("r1", approve_all(paused), user="bob")) == "unknown_approval"
    assert "A" not in ran


async def test_a_bad_resume_changes_nothing(journal):
    runner, _, _ = till(journal)
    paused = await runner.run("hi", user="ada")
    mixed = {**approve_all(paused), "nope\0": True}
    assert await code_of(runner.resume(paused.run_id, mixed, user="ada")) == "unknown_approval"
    assert await code_of(runner.resume("\0'; --", {}, user="ada")) == "unknown_run"
    with pytest.raises(TypeError, match="True, False or a string"):
        await runner.resume(paused.run_id, {paused.pending[0].id: 1}, user="ada")
    for user in (None, "", "a\0"):
        with pytest.raises(ValueError, match="user"):
            await runner.run("hi", user=user)
    assert [record.approved for record in await journal.approvals()] == [None]


async def test_awkward_text_is_stored_whole(journal):
    text = "'; -- :now %s \0 字"
    runner, _, _ = till(journal, [[call(text), call("refund", order=text)], text])
    paused = await runner.run(text, user="o'neil :now %s", run_id="运行 1")
    result = await runner.resume("运行 1", {paused.pending[0].id: text}, user="o'neil :now %s")
    assert result == await journal.result("运行 1", user="o'neil :now %s")
    assert (result.text, (await journal.approvals())[0].reason) == (text, text)


async def test_a_run_id_is_safe_to_retry(journal):
    runner, model, ran = till(journal)
    paused = await runner.run("hi", user="ada", run_id="r1")
    assert await runner.run("hi", user="ada", run_id="r1") == paused
    assert await code_of(runner.run("other", user="ada", run_id="r1")) == "input_mismatch"
    result = await runner.run("hi", user="ada", run_id="r1", approve=yes)
    assert await runner.run("hi", user="ada", run_id="r1") == result
    assert (result.status, len(model.requests), ran) == ("completed", 2, ["count", "A"])
    assert [(record.approved, record.by) for record in await journal.approvals()] == [(True, "ada")]


async def test_a_run_resumes_with_the_tools_and_request_that_it_began_with(journal):
    class Answer(BaseModel):
        ok: bool

    script = [refunds("a"), [call("count")], '{"ok": true}']
    first, began, _ = till(journal, script)
    options = {"tools": ["refund"], "request": {"instructions": "Old."}, "output": Answer}
    paused = await first.run("hi", user="ada", **options)
    second, went_on, _ = till(journal, script, description="Reworded since.")
    result = await second.resume(paused.run_id, approve_all(paused), user="ada", output=Answer)
    assert (statuses(result), result.output) == (["ok", "unknown_tool"], Answer(ok=True))
    assert {**went_on.requests[0], "input": None} == {**began.requests[0], "input": None}


async def test_server_side_state_carries_over_a_pause(journal):
    runner, model, _ = till(journal)
    paused = await runner.run("hi", user="ada", request={"conversation": "conv_1"})
    assert (await runner.resume(paused.run_id, approve_all(paused), user="ada")).text == "done"
    assert [item["type"] for item in model.requests[1]["input"]] == ["function_call_output"] * 2


async def test_authorize_runs_again_at_resume(journal):
    rights = {"ada"}
    runner, _, ran = till(journal, authorize=lambda ctx, arguments: ctx.user in rights)
    paused = await runner.run("hi", user="ada")
    rights.clear()
    result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
    assert (statuses(result), ran) == (["ok", "forbidden"], ["count"])


async def test_a_decision_outlives_a_change_of_policy(journal):
    paused = await till(journal, [refunds("a", "b")])[0].run("hi", user="ada")
    runner, _, ran = till(journal, ["", "done"], approval=False)
    still = await runner.resume(paused.run_id, {paused.pending[0].id: False}, user="ada")
    assert (still.pending, ran) == (paused.pending[1:], [])
    result = await runner.resume(paused.run_id, approve_all(still), user="ada")
    assert statuses(result) == ["denied", "ok"]


async def test_a_predicate_that_changes_its_mind_pauses_the_run(journal):
    runner, _, ran = till(journal, [refunds("a", "b"), "done"], approval=lambda *_: bool(ran))
    paused = await runner.run("hi", user="ada")
    assert ([pending.arguments for pending in paused.pending], ran) == ([{"order": "B"}], ["A"])
    assert (
        statuses(await runner.resume(paused.run_id, approve_all(paused), user="ada")) == ["ok"] * 2
    )
    assert ran == ["A", "B"]


async def test_an_approval_covers_only_the_arguments_that_were_shown(journal):
    amounts = itertools.count()

    @at.write_tool
    async def pay(amount: int = Field(default_factory=lambda: next(amounts))):
        return amount

    runner, _ = scripted_runner([pay], [[call("pay")], "done"], journal=journal)
    paused = await runner.run("hi", user="ada")
    result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
    assert (paused.pending[0].arguments, data(result)) == ({"amount": 0}, [0])
    assert next(amounts) > 1  # The default would have been another by then.


async def test_a_request_left_too_long_is_denied(address):
    async with open_journal(address, approval_timeout=0.01) as journal:
        runner, _, ran = till(journal)
        paused = await runner.run("hi", user="ada")
        await anyio.sleep(0.05)
        result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
        assert (statuses(result), ran) == (["ok", "denied"], ["count"])
        assert [(record.approved, record.by) for record in await journal.approvals()] == [
            (False, None)
        ]


async def test_a_long_write_keeps_its_lease_and_the_run_is_busy(address):
    async def slow():
        await outlast_the_lease(address, "r1", 1000)
        assert await code_of(runner.resume("r1", {}, user="ada")) == "busy"
        assert (await journal.result("r1", user="ada")).status == "running"
        assert await journal.unknown_outcomes() == []
        assert await journal.prune(0, unresolved=True) == 0

    async with open_journal(address, lease=1000, timeout=math.inf) as journal:
        tools = [at.write_tool(slow, approval=False)]
        script = [[call("slow")], "done"]
        runner, _ = scripted_runner(tools, script, limits=NO_TIME_LIMITS, journal=journal)
        assert statuses(await runner.run("hi", user="ada", run_id="r1")) == ["ok"]


async def test_a_cancelled_run_records_its_write_and_can_be_resumed_at_once(journal):
    runner, _, ran = till(journal, [refunds("a", "b"), "done"], approval=False)

    def cancel_before_the_second(event):
        if isinstance(event, CallStarted) and event.index == 1:
            scope.cancel()

    with anyio.CancelScope() as scope:
        await runner.run("hi", user="ada", run_id="r1", on_event=cancel_before_the_second)
    stored = await journal.result("r1", user="ada")
    assert (stored.status, statuses(stored), ran) == ("interrupted", ["ok"], ["A"])
    assert [run.run_id for run in await journal.interrupted()] == [stored.run_id]
    assert await journal.interrupted(user="bob") == []
    assert (statuses(await runner.resume("r1", {}, user="ada")), ran) == (["ok"] * 2, ["A", "B"])
    assert await journal.interrupted() == []


async def test_after_an_api_failure_a_retry_goes_on_from_the_write(journal):
    script = [refunds("a")]
    runner, _, ran = till(journal, script, approval=False)
    assert await code_of(runner.run("hi", user="ada", run_id="r1")) == "api"
    script.append("done")
    result = await runner.run("hi", user="ada", run_id="r1")
    assert (result.text, statuses(result), ran) == ("done", ["ok"], ["A"])


async def test_an_abort_is_final(journal):
    runner, _, ran = till(journal, [refunds("abort", "b")], approval=False)
    for _ in range(2):
        assert await code_of(runner.run("hi", user="ada", run_id="r1")) == "aborted"
    assert ran == ["ABORT"]
    assert len(await journal.unknown_outcomes()) == 1


async def test_an_unknown_outcome_is_remembered_across_a_pause(journal):
    runner, _, ran = till(journal, [refunds("crash"), refunds("a"), refunds("crash"), "done"])
    result = await runner.run("hi", user="ada")
    while result.pending:
        result = await runner.resume(result.run_id, approve_all(result), user="ada")
    assert (statuses(result), ran) == (["outcome_unknown", "ok", "skipped"], ["CRASH", "A"])


async def test_what_operators_see_and_prune(journal):
    await till(journal)[0].run("hi", user="ada", run_id="finished", approve=yes)
    paused = await till(journal)[0].run("hi", user="ada", run_id="paused")
    crashing = till(journal, [refunds("crash"), "done"], approval=False)[0]
    await crashing.run("hi", user="bob", run_id="unknown")

    assert [(r.user, r.run_id, r.pending) for r in await journal.paused()] == [
        ("ada", "paused", paused.pending)
    ]
    assert await journal.paused(user="bob") == await journal.unknown_outcomes(user="ada") == []
    [unknown] = await journal.unknown_outcomes()
    assert (unknown.user, unknown.name, unknown.arguments) == ("bob", "refund", {"order": "CRASH"})
    assert len(unknown.idempotency_key) == 32

    assert await journal.prune(timedelta(days=1), unresolved=True) == 0
    assert await journal.prune(0) == 1
    assert [record.run_id for record in await journal.approvals()] == ["paused"]
    assert await journal.prune(0, unresolved=True) == 2
    assert await journal.approvals() == await journal.unknown_outcomes() == []


async def test_a_right_that_an_earlier_write_grants_is_honoured(journal):
    def authorize(ctx, arguments):
        return arguments["order"] == "A" or "A" in ran

    runner, _, ran = till(journal, [refunds("a", "b"), "done"], authorize=authorize)
    result = await runner.run("hi", user="ada")
    for order in "AB":
        assert [pending.arguments for pending in result.pending] == [{"order": order}]
        result = await runner.resume(result.run_id, approve_all(result), user="ada")
    assert statuses(result) == ["ok", "ok"]


async def test_an_approval_covers_the_order_of_a_list_but_a_set_has_none(journal):
    def runner_with(arrange):
        @at.write_tool
        async def route(stops: Annotated[list[str], AfterValidator(arrange)], tags: set[str]):
            return stops

        script = [[call("route", stops=["b", "a"], tags=list("zyxwv"))], "done"]
        return scripted_runner([route], script, journal=journal)[0]

    paused = await runner_with(list).run("hi", user="ada")
    assert paused.pending[0].arguments == {"stops": ["b", "a"], "tags": list("vwxyz")}
    decided = paused.run_id, approve_all(paused)
    assert await code_of(runner_with(sorted).resume(*decided, user="ada")) == "incompatible"
    assert data(await runner_with(list).resume(*decided, user="ada")) == [["b", "a"]]
