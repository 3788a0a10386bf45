import asyncio
from typing import Annotated
from uuid import UUID, uuid4

import anyio
import pytest
from pydantic import AfterValidator, Field

import async_tools as at
from async_tools.testing import call
from tests.support import bodies, execute, scripted_runner, statuses, yes


def refund_tool(done, **options):
    @at.write_tool(**options)
    async def refund(
        ctx: at.Context, order: Annotated[str, AfterValidator(str.upper)], lines: list[int] = ()
    ):
        done.append((order, list(lines), ctx.idempotency_key))

    return refund


def answering(answer):
    async def callback(*_):
        if isinstance(answer, BaseException):
            raise answer
        return answer

    return callback


NOT_TRUE = [False, None, 1, "yes", [True], RuntimeError("hunter2"), asyncio.CancelledError()]


async def test_with_nobody_to_ask_a_write_does_not_run():
    done = []
    answered = await execute([refund_tool(done)], [call("refund", order="a")])
    assert (statuses(answered), done) == (["approval_required"], [])


@pytest.mark.parametrize("answer", NOT_TRUE, ids=repr)
async def test_only_true_permits(answer):
    done, calls = [], [call("refund", order="a")]
    denied = await execute([refund_tool(done)], calls, approve=answering(answer))
    forbidden = await execute([refund_tool(done, authorize=answering(answer))], calls, approve=yes)
    assert (statuses(denied), statuses(forbidden), done) == (["denied"], ["forbidden"], [])
    assert ("no decision" in bodies(denied)[0]["error"]) != isinstance(answer, bool | str)
    for answered in (denied, forbidden):
        assert ("yes" in bodies(answered)[0]["error"]) == (answer == "yes")
        assert "hunter2" not in str(answered.items)


@pytest.mark.parametrize("answer", [False, True, None, 0, "", RuntimeError()], ids=repr)
async def test_only_false_waives_approval(answer):
    tool = refund_tool([], approval=answering(answer))
    expected = "ok" if answer is False else "approval_required"
    assert statuses(await execute([tool], [call("refund", order="a")])) == [expected]


async def test_authorize_comes_before_and_after_approve_and_both_see_what_the_tool_sees():
    seen, done = [], []

    def authorize(ctx, arguments):
        seen.append(("authorize", ctx.user, arguments["order"]))
        arguments["lines"].append(8)
        return True

    def approve(ctx, call):
        seen.append((call.name, ctx.user, call.arguments["order"]))
        call.arguments["lines"].append(9)
        return True

    tool = refund_tool(done, authorize=authorize)
    await execute([tool], [call("refund", order="a", lines=[1])], approve=approve, user="ada")
    assert seen == [(who, "ada", "A") for who in ("authorize", "refund", "authorize")]
    assert done[0][:2] == ("A", [1])


async def test_a_right_lost_during_the_wait_stops_the_write():
    rights, done = ["refund"], []
    tool = refund_tool(done, authorize=lambda ctx, arguments: bool(rights))
    answered = await execute(
        [tool], [call("refund", order="a")], approve=lambda *_: bool(rights.pop())
    )
    assert (statuses(answered), done) == (["forbidden"], [])


async def test_each_decision_reaches_its_own_call_even_with_a_shared_id():
    """langchain-ai/langgraph#6533, pydantic/pydantic-ai#6241"""
    done, asked = [], []

    async def approve(ctx, call):
        asked.append(call.arguments["order"])
        await anyio.sleep(0)
        asked.append("answered")
        return call.arguments["order"] != "B"

    calls = [{**call("refund", order=order), "call_id": "same"} for order in "abc"]
    answered = await execute([refund_tool(done, key="order")], calls, approve=approve)
    assert statuses(answered) == ["ok", "denied", "ok"]
    assert asked == ["A", "answered", "B", "answered", "C", "answered"]
    assert sorted(order for order, *_ in done) == ["A", "C"]
    assert len({key for *_, key in done} - {None}) == 2


def test_the_wait_for_approval_counts_against_no_timeout(on_virtual_clock):
    async def slowly(ctx, call):
        await anyio.sleep(100_000)
        return True

    runner, _ = scripted_runner([refund_tool([])], [[call("refund", order="a")], "done"])
    result = on_virtual_clock(lambda: runner.run("hi", approve=slowly))
    assert (result.status, statuses(result)) == ("completed", ["ok"])


def test_an_authorize_that_hangs_refuses(on_virtual_clock):
    tool = refund_tool([], approval=False, authorize=lambda *_: anyio.sleep_forever())
    answered = on_virtual_clock(lambda: execute([tool], [call("refund", order="a")]))
    assert statuses(answered) == ["forbidden"]


@pytest.mark.parametrize("status", ["incomplete", "failed", "in_progress", "cancelled"])
async def test_a_response_that_is_not_complete_runs_no_write(status):
    done = []
    tools = [refund_tool(done), at.read_tool(lambda: 1, name="look")]
    response = {"status": status, "output": [call("look"), call("refund", order="a")]}
    assert statuses(await execute(tools, response, approve=yes)) == ["ok", "cancelled"]
    items = [call("refund", order="a"), {**call("look"), "status": "incomplete"}]
    assert statuses(await execute(tools, items, approve=yes)) == ["cancelled", "invalid_arguments"]
    assert done == []


async def test_the_model_cannot_repeat_a_write_whose_outcome_is_unknown():
    tried = []

    @at.write_tool(approval=False)
    async def pay(to: str, amount: int):
        tried.append(to)
        raise ConnectionError

    again = [call("pay", '{"amount": "5", "to": "a"}'), call("pay", to="b", amount=5)]
    runner, _ = scripted_runner([pay], [[call("pay", to="a", amount=5)], again, "done"])
    assert statuses(await runner.run("hi")) == ["outcome_unknown", "skipped", "outcome_unknown"]
    assert tried == ["a", "b"]


async def test_a_repeat_is_known_despite_fresh_defaults_and_a_tool_that_changes_its_arguments():
    @at.write_tool(approval=False)
    async def send(to: list[str], nonce: Annotated[UUID, Field(default_factory=uuid4)]):
        to.pop()
        raise ConnectionError

    calls = [call("send", to=to) for to in (["a", "b"], ["a", "b"], ["b", "a"])]
    expected = ["outcome_unknown", "skipped", "outcome_unknown"]
    assert statuses(await execute([send], calls)) == expected


@pytest.mark.parametrize(("kind", "text"), [(UUID, str(UUID(int=7))), (int, "7"), (float, "7")])
async def test_one_id_is_one_key_whatever_its_type(kind, text):
    @at.write_tool(key="id", approval=False)
    async def pay(id: kind):
        raise at.ToolError("declined")

    @at.write_tool(key="id", approval=False)
    async def ship(id: str): ...

    answered = await execute([pay, ship], [call("pay", id=text), call("ship", id=text)])
    assert statuses(answered) == ["tool_error", "skipped"]
