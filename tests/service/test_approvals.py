"""Who may decide, the inbox, and edits."""

import asyncio
from collections import Counter

import pytest

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, call

from .support import (
    BOB,
    BOSS,
    SECRET,
    TOOLS,
    code_of,
    decide,
    only_the_boss,
    start,
    until,
    with_a_clerk,
)


async def ask(http, text, headers=None):
    result = (await start(http, text, headers)).json()
    return result["run_id"], result["pending"][0]["id"]


async def inbox(http, headers=None, **params):
    return (await http.get("/approvals", headers=headers, params=params)).json()


async def test_a_manager_decides_and_sees_only_the_call(serve, desk, journal):
    http = await serve(may_decide=only_the_boss)
    paused = (await start(http, "echo my diary; pay 5")).json()
    [pending], run_id = paused["pending"], paused["run_id"]
    assert (pending["may_decide"], pending["call_id"]) == (False, paused["calls"][1]["call_id"])
    [waiting] = (await inbox(http, BOSS))["approvals"]
    assert waiting.pop("requested_at").endswith("Z")
    assert waiting.pop("expires_at") == pending["expires_at"]
    asked = {"id": pending["id"], "owner": "ada", "run_id": run_id, "name": "pay"}
    assert waiting == {**asked, "arguments": {"text": "5"}}
    empty = {"approvals": [], "next": None, "more": False}
    assert await inbox(http) == await inbox(http, BOB) == empty

    for decision in (True, False):
        assert code_of(await decide(http, pending["id"], decision)) == (403, "forbidden")
        body = {"decisions": {pending["id"]: decision}}
        assert code_of(await http.post(f"/runs/{run_id}/resume", json=body)) == (403, "forbidden")
    assert (await http.post(f"/runs/{run_id}/resume", json=body, headers=BOSS)).status_code == 404
    assert desk.payments == []

    done = await decide(http, pending["id"], True, BOSS)
    assert {"approved": True, "by": "boss", "status": "ok"}.items() <= done.json().items()
    assert "diary" not in done.text
    assert (await decide(http, pending["id"], True, BOSS)).json() == done.json()
    late = await decide(http, pending["id"], False, BOSS)
    assert (code_of(late), late.json()["approval"]) == ((409, "already_decided"), done.json())
    assert (await http.get(f"/runs/{run_id}")).json()["text"] == "my diary, paid"
    assert (desk.payments, (await journal.approvals())[0].by) == ([("ada", "5")], "boss")


async def test_only_true_permits(serve, desk):
    async def may_decide(user, owner, pending):
        pending.arguments["text"] = "changed"
        if isinstance(answer, Exception):
            raise answer
        return answer

    http, answer = await serve(may_decide=may_decide), None
    _, id = await ask(http, "pay 5")
    for answer in (1, "yes", None, [True], RuntimeError(SECRET)):
        assert code_of(await decide(http, id, True)) == (403, "forbidden"), answer
        assert (await inbox(http))["approvals"] == []
    answer = True
    assert (await decide(http, id, True)).json()["arguments"] == {"text": "5"}
    assert desk.payments == [("ada", "5")]


async def test_fifty_simultaneous_decisions_write_once(serve, desk):
    http = await serve(may_decide=lambda user, owner, pending: True)
    run_id, id = await ask(http, "pay 5")
    resume = {"json": {"decisions": {id: True}}}
    answers = await asyncio.gather(
        *(decide(http, id, True, {"user": f"manager {n}"}) for n in range(40)),
        *(http.post(f"/runs/{run_id}/resume", **resume) for _ in range(10)),
    )
    statuses = Counter(each.status_code for each in answers)
    assert statuses[200] >= 1
    assert {code_of(each) for each in answers if each.is_error} <= {(409, "busy")}
    assert desk.payments == [("ada", "5")]


async def test_an_edit_must_be_valid_and_permitted_as_the_tool_would_get_it(serve, journal):
    sent = []

    @at.write_tool
    async def send(amount: int, to: str) -> str:
        """Send money."""
        sent.append((amount, to))
        return "sent"

    def may_decide(user, owner, pending):
        return pending.arguments["amount"] not in (900, 901)

    model = ScriptedModel([lambda turn: call("send", amount=int(turn.question), to="bob"), "ok"])
    runner = at.Runner(model.client(), at.Executor([send]), model="m", journal=journal)
    http, plain = await serve(runner, may_decide=may_decide), await serve(runner)
    (run_id, small), (_, large) = await ask(http, "5"), await ask(http, "900")
    for client, id, amount, refusal in [
        (plain, small, 6, (403, "forbidden")),
        (http, large, 6, (403, "forbidden")),
        (http, small, 901, (403, "forbidden")),
        (http, small, "901", (403, "forbidden")),
        (http, small, "many", (422, "invalid_decision")),
    ]:
        edit = {"arguments": {"amount": amount}}
        assert code_of(await decide(client, id, edit)) == refusal
        if id == small:
            body = {"decisions": {id: edit}}
            assert code_of(await client.post(f"/runs/{run_id}/resume", json=body)) == refusal
    refused = await decide(http, small, {"arguments": {"amount": "many"}})
    assert "'send' is refused: amount: " in refused.json()["error"]["message"]
    assert (sent, len((await inbox(plain))["approvals"])) == ([], 2)
    done = await decide(http, small, {"arguments": {"amount": "7"}}, BOSS)
    assert (done.json()["arguments"], sent) == ({"amount": 7, "to": "bob"}, [(7, "bob")])
    assert code_of(await decide(http, small, True, BOSS)) == (409, "already_decided")


async def test_the_inbox_pages_past_what_is_for_others(serve):
    http = await serve(may_decide=lambda user, owner, pending: "x" not in pending.arguments["text"])
    for text in ["x1", "x2", "x3", "1", "x4", "2", "3"]:
        await start(http, f"pay {text}")
    seen, page = [], {"next": ""}
    while page["next"] is not None:
        page = await inbox(http, BOSS, limit=2, cursor=page["next"])
        assert 1 <= len(page["approvals"]) <= 2
        seen += [each["arguments"]["text"] for each in page["approvals"]]
    assert seen == ["1", "2", "3"]


async def test_a_decider_is_not_told_of_a_later_failure(serve, desk):
    http = await serve(may_decide=only_the_boss)
    run_id, id = await ask(http, "pay 5 then fail")
    assert (await decide(http, id, True, BOSS)).json()["status"] == "ok"
    assert (await http.get(f"/runs/{run_id}")).json()["status"] == "interrupted"


async def test_the_run_outlives_its_decider(serve, desk):
    http = await serve(may_decide=only_the_boss)
    run_id, id = await ask(http, "pay 5; slow_read")
    deciding = asyncio.create_task(decide(http, id, True, BOSS))
    await desk.entered.wait()
    deciding.cancel()
    await asyncio.wait([deciding])
    assert (await http.get(f"/runs/{run_id}")).json()["status"] == "running"
    desk.released.set()

    async def text():
        return (await http.get(f"/runs/{run_id}")).json()["text"]

    assert await until(text) == "paid, read"


async def test_a_sub_agents_write_is_in_the_inbox(serve, journal, desk):
    http = await serve(with_a_clerk(journal), may_decide=only_the_boss)
    paused = (await start(http, "clerk pay 5")).json()
    assert paused["pending"][0]["call_id"] == paused["calls"][0]["call_id"]
    [waiting] = (await inbox(http, BOSS))["approvals"]
    done = (await decide(http, waiting["id"], {"arguments": {"text": "4"}}, BOSS)).json()
    assert (done["name"], done["status"], desk.payments) == ("pay", "ok", [("ada", "4")])


@pytest.mark.parametrize("how", ["withdrawn", "lapsed"])
async def test_a_request_that_is_gone_cannot_be_approved(serve, model, desk, tmp_path, how):
    timeout = 1e-6 if how == "lapsed" else 60
    async with SQLiteJournal(tmp_path / "short.db", approval_timeout=timeout) as journal:
        http = await serve(
            at.Runner(model.client(), at.Executor(TOOLS), model="m", journal=journal)
        )
        run_id, id = await ask(http, "pay 5")
        if how == "withdrawn":
            await http.post(f"/runs/{run_id}/cancel", json={})
        refused = await decide(http, id, True)
        assert code_of(refused) == (409, "already_decided")
        assert refused.json()["approval"]["approved"] is False
        assert ((await inbox(http))["approvals"], desk.payments) == ([], [])
