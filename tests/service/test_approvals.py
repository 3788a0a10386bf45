"""Who may decide, the inbox, and edits."""

import asyncio
from collections import Counter

import pytest

import async_tools as at
from async_tools.asgi import _approval_routes
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, call

from .support import (
    BOB,
    BOSS,
    SECRET,
    TOOLS,
    code_of,
    decide,
    echo,
    on_both_databases,
    only_the_boss,
    resume,
    start,
    until,
    with_a_clerk,
)


async def ask(http, text, headers=None):
    result = (await start(http, text, headers)).json()
    return result["run_id"], result["pending"][0]["id"]


async def inbox(http, headers=None, **params):
    return (await http.get("/approvals", headers=headers, params=params)).json()


@on_both_databases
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


async def test_a_yes_in_words_is_not_taken_for_a_refusal(http, journal):
    paused = (await start(http, "pay 5")).json()
    id = paused["pending"][0]["id"]
    for word in ("approve", "yes", "true", " Approved. ", "OK", "\uff39\uff45\uff53"):
        for refused in (await decide(http, id, word), await resume(http, paused, {id: word})):
            assert code_of(refused) == (400, "invalid_request"), word
    assert (await journal.approvals())[0].approved is None
    assert (await decide(http, id, "yes, but not today")).json()["approved"] is False


@on_both_databases
async def test_everyone_sees_the_edit_in_force_and_a_yes_that_waits(serve, desk):
    http = await serve(may_decide=lambda user, owner, pending: user != owner)
    paused = (await start(http, "pay 5; pay 6")).json()
    first, second = (each["id"] for each in paused["pending"])
    await decide(http, second, {"arguments": {"text": "79"}}, BOSS)
    late = await decide(http, second, {"arguments": {"text": "20"}}, BOB)
    told = {"edited": {"text": "79"}, "approved": True, "by": "boss", "status": "pending"}
    assert (late.status_code, told.items() <= late.json()["approval"].items()) == (409, True)
    run = (await http.get(f"/runs/{paused['run_id']}")).json()
    assert [each["approved"] for each in run["approvals"]] == [None, True]
    assert (told | {"arguments": {"text": "6"}}).items() <= run["approvals"][1].items()
    await decide(http, first, True, BOSS)
    assert (await http.get(f"/approvals/{second}", headers=BOB)).json()["status"] == "ok"
    assert (await http.get(f"/approvals/{second}")).status_code == 404


@pytest.mark.parametrize("tool", ["pay", "pay_later"])
@on_both_databases
async def test_an_owner_withdraws_one_request_and_the_other_stays(serve, desk, journal, tool):
    http = await serve(may_decide=only_the_boss)
    run = (await start(http, f"{tool} 5; {tool} 6")).json()
    five, six = (each["id"] for each in run["pending"])
    assert (await decide(http, five, {"withdraw": True}, BOSS)).status_code == 400
    run = (await resume(http, run, {five: {"withdraw": True}})).json()
    assert [each["id"] for each in run["pending"]] == [six]
    assert (run["approvals"][0]["withdrawn"], run["approvals"][0]["by"]) == (True, "ada")
    late = await decide(http, five, True, BOSS)
    assert (late.status_code, late.json()["approval"]["withdrawn"]) == (409, True)
    await decide(http, six, True, BOSS)
    run = (await resume(http, run, {six: {"withdraw": True}})).json()
    assert (run["approvals"][1]["withdrawn"], desk.payments) == (False, [("ada", "6")])


@on_both_databases
async def test_a_replica_that_lacks_the_tool_spends_no_yes(http, replica, desk):
    old = await replica([echo])
    paused = (await start(http, "pay 5")).json()
    id = paused["pending"][0]["id"]
    for refused in (await decide(old, id, True), await resume(old, paused, {id: True})):
        assert code_of(refused) == (409, "incompatible")
    assert (await http.get(f"/runs/{paused['run_id']}")).json() == paused
    assert ((await decide(http, id, True)).json()["status"], len(desk.payments)) == ("ok", 1)


@on_both_databases
async def test_the_inbox_takes_two_queries_and_says_if_there_are_more(serve, journal, monkeypatch):
    monkeypatch.setattr(_approval_routes, "_MOST_LOOKED_AT", 25)
    http = await serve(may_decide=only_the_boss)
    await start(http, "; ".join(f"pay_later {n}" for n in range(30)))
    transactions, real = [], journal._queue.transaction
    monkeypatch.setattr(
        journal._queue, "transaction", lambda **how: transactions.append(how) or real(**how)
    )
    page = (await http.get("/approvals?limit=1")).json()
    assert (page["approvals"], page["more"], len(transactions)) == ([], False, 2)
    assert (await http.get(f"/approvals?limit=1&cursor={page['next']}")).json()["next"] is None
    pages = [{"next": ""}]
    for _ in range(2):
        path = f"/approvals?limit=15&cursor={pages[-1]['next']}"
        pages.append((await http.get(path, headers=BOSS)).json())
    assert [(len(each["approvals"]), each["more"]) for each in pages[1:]] == [
        (15, True),
        (15, False),
    ]
    assert len({each["id"] for page in pages[1:] for each in page["approvals"]}) == 30
    assert pages[-1]["next"] is None


async def test_only_true_permits(serve, desk, caplog):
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
    assert "it gave a list, and only True permits" in caplog.text
    answer = True
    assert (await decide(http, id, True)).json()["arguments"] == {"text": "5"}
    assert desk.payments == [("ada", "5")]


@on_both_databases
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


@on_both_databases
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


@on_both_databases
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
