"""What a run keeps of its options, and what the application may say anew."""

import dataclasses
import math

import anyio
import pytest
from pydantic import BaseModel, SecretStr

import async_tools as at
from async_tools._engine.ledger import Ledger
from async_tools._types.reply import Reply
from async_tools.journal import _format
from async_tools.testing import call, custom_call
from tests.journal.bank import Bank, credit, delegate, refund
from tests.journal.world import approve_all, code_of, everything_in
from tests.support import statuses, yes


def test_the_format_has_a_place_for_every_field():
    def fields(record):
        return {each.name for each in dataclasses.fields(record)}

    assert fields(at.Limits) == set(_format.LIMITS)
    assert fields(at.events.ResponseEnded) == set(_format.RESPONSE)
    assert fields(at.Call) == {*_format.CALL, *_format.PREFETCHED, "round", "index"}
    for_its_span = "first_token_at", "service_tier", "system_fingerprint"  # which ends at once
    assert fields(Reply) == {*_format.REPLY, *for_its_span}
    in_memory = "halt", "last_text", "observer", "changes", "staged_reads", "cut_off_text"
    of_sub_agents = "family", "parent", "path", "inner"  # which follow from the rows' paths
    assert fields(Ledger) == {
        *(
            *_format.PROGRESS,
            *_format.TURN,
            "rejection",
            "usage_by_model",
            "sent_back",
            "prefetches",
            "run_id",
            "request",
            "tools",
            "items",
            "reply",
            "responses",
        ),
        *("records", "open", "late", "state", "limits", "ending", *in_memory, *of_sub_agents),
    }


@pytest.mark.parametrize("write", [refund, credit, delegate])
@pytest.mark.parametrize("decided", [False, True])
async def test_a_tool_that_is_forbidden_now_does_not_run(journal, write, decided):
    bank = Bank(journal)
    runner = bank.runner([write()], "done", tools=[bank.agent([refund()], "done")])
    decisions = approve_all(await bank.run(runner))
    if decided:
        await bank.resume(runner, decisions, tools=[])
    else:
        await bank.run(runner, tools=[], approve=yes)
    result = await bank.resume(runner, decisions)
    assert (statuses(result), result.pending, bank.paid) == (["unknown_tool"], [], [])


async def test_a_run_interrupted_before_its_approval_obeys_the_retrys_tools(journal):
    async def never_answer(ctx, call):
        scope.cancel()
        await anyio.sleep_forever()

    bank = Bank(journal)
    runner = bank.runner([refund()], "done")
    with anyio.CancelScope() as scope:
        await bank.run(runner, approve=never_answer)
    result = await bank.run(runner, tools=[], approve=yes)
    assert (statuses(result), bank.paid) == (["unknown_tool"], [])
    assert not bank.model.requests[-1].get("tools")


async def test_a_resume_replaces_fields_and_narrows_tools_for_good(journal):
    bank = Bank(journal)
    runner = bank.runner([refund("A")], [refund("B")], "done")
    request = {"instructions": "Old.", "temperature": 0.5}
    paused = await bank.run(runner, request=request, tools=["look", "refund"])
    anew = {"request": {"instructions": "New."}, "tools": ["refund", "credit"]}
    await bank.resume(runner, approve_all(await bank.resume(runner, approve_all(paused), **anew)))
    for sent in bank.model.requests[1:]:
        names = [tool["name"] for tool in sent["tools"]]
        assert (sent["instructions"], sent["temperature"], names) == ("New.", 0.5, ["refund"])


@pytest.mark.parametrize("write", [refund, delegate])
async def test_a_secret_is_never_stored_and_is_asked_for_before_any_write(address, journal, write):
    server = {"type": "mcp", "server_label": "crm", "server_url": "https://crm.invalid"}
    request = {"tools": [{**server, "authorization": SecretStr("hunter2")}]}
    bank = Bank(journal)
    runner = bank.runner([write()], "done", tools=[bank.agent([refund()], "done")])
    decisions = approve_all(await bank.run(runner, request=request))
    with pytest.raises(at.RunError, match=r"request\.tools\[0\]\.authorization"):
        await bank.resume(runner, decisions)
    [run] = await journal.interrupted()
    assert (bank.paid, run.reason.split(":")[0]) == ([], "missing_secret")
    assert statuses(await bank.resume(runner, request=request)) == ["ok"]
    assert [sent["tools"][-1]["authorization"] for sent in bank.model.requests] == ["hunter2"] * 2
    assert "crm.invalid" in everything_in(address) and "hunter2" not in everything_in(address)


@dataclasses.dataclass
class Server:
    authorization: SecretStr
    type: str = "mcp"
    server_label: str = "crm"
    server_url: str = "https://crm.invalid"


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("form", [vars, lambda server: server], ids=["dict", "dataclass"])
async def test_a_secret_is_found_in_whatever_holds_it(address, journal, container, form):
    bank = Bank(journal)
    request = {"tools": container([form(Server(SecretStr("hunter2")))])}
    await bank.run(bank.runner("done"), request=request)
    assert bank.model.requests[0]["tools"][-1]["authorization"] == "hunter2"
    assert "hunter2" not in everything_in(address)


async def test_state_limits_and_a_hooks_choice_of_tools_outlive_a_pause(journal):
    def no_credit_at_first(ctx, round):
        if round.number == 1:
            round.tools = ["refund"]

    bank = Bank(journal)
    script = [refund("A"), credit("B")], [call("look")], "enough"
    limits = at.Limits(max_rounds=2, timeout=math.inf, run_timeout=math.inf)
    first = bank.runner(*script, before_round=no_credit_at_first)
    paused = await bank.run(first, state={"paid": 1}, limits=limits)
    assert await bank.run(first, state={"paid": 999}) == paused
    result = await bank.resume(bank.runner(*script), approve_all(paused))
    assert (result.status, result.state) == ("round_limit", {"paid": 51})
    assert statuses(result) == ["ok", "unknown_tool", "ok"]
    assert [each.round for each in result.responses] == [1, 2, 3]


async def test_every_kind_of_call_and_ending_is_stored_as_it_was_returned(journal):
    class Total(BaseModel):
        total: int

    async def finish():
        return Total(total=3)

    async def picture():
        return at.Content([{"type": "input_text", "text": "a cat"}])

    async def shell(command: str):
        return command

    tools = [
        at.read_tool(finish, final=True),
        at.read_tool(picture),
        at.write_tool(shell, format={"type": "text"}),
    ]
    broken = {**call("look"), "arguments": "{not json"}
    calls = [call("picture"), broken, call("no such"), custom_call("shell", "ls"), call("finish")]
    bank = Bank(journal)
    runner = bank.runner([*calls, call("look")], tools=tools, limits=at.Limits(max_calls=5))
    paused = await bank.run(runner)
    result = await bank.resume(runner, {paused.pending[0].id: at.Edit({"command": "pwd"})})
    assert statuses(result) == [
        *("ok", "invalid_arguments", "unknown_tool", "ok", "ok", "too_many_calls")
    ]
    assert "pwd" in result.calls[3].output
    assert (await bank.resume(runner, output=Total)).output == Total(total=3)

    stopping = bank.runner("never", before_round=lambda ctx, round: round.stop("closed"))
    assert (await bank.run(stopping, run_id="stopped")).status == "stopped"
    assert await code_of(runner.run("other", user="ada", run_id="r")) == "input_mismatch"
