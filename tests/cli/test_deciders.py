"""Who decides on a write under `serve`."""

from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import async_tools as at
from async_tools.cli.own_app import OwnApp
from async_tools.cli.sample_shop import SampleShop
from async_tools.cli.web.people import People
from async_tools.cli.web.site import create_site
from async_tools.cli.web.tokens import Tokens
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel

from ..service.support import client_for, serving
from .commands import stock

NOTE = 'note {"text": "a", "times": 9}'


@pytest.fixture
async def serve(app_files):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context

        async def start(app, tokens=None, deciders=()):
            await enter(app.open(print))
            people = People(app, tokens, None, deciders)
            await people.check()
            journal = await enter(SQLiteJournal("runs.db"))
            runner = at.Runner(
                ScriptedModel(app.script).client(), app.executor, model="scripted", journal=journal
            )
            url = await enter(serving(create_site(runner, app, people, "Scripted.")))
            return await enter(client_for(url)), people.made_tokens

        yield start


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


async def ask(http, question, token=None, **body):
    answer = await http.post("/runs", json={"input": question, **body}, headers=bearer(token))
    return answer.json()


async def decide(http, result, decision, token=None):
    path = f"/approvals/{result['pending'][0]['id']}"
    return (await http.post(path, json={"decision": decision}, headers=bearer(token))).status_code


async def test_the_manager_approves_a_refund_while_the_chat_goes_on(serve, shop_path):
    http, tokens = await serve(SampleShop(shop_path, None))
    asked = await ask(http, "Refund ¥196 for ORD-1000.")
    assert (asked["status"], await decide(http, asked, True)) == ("completed", 403)
    own = await ask(http, "Reserve 1 TEA-001", previous_run_id=asked["run_id"])
    assert (await decide(http, own, True), stock(shop_path, "TEA-001")) == (200, 14)

    inbox = await http.get("/approvals", headers=bearer(tokens["manager"]))
    [request] = inbox.json()["approvals"]
    assert (request["owner"], request["name"]) == ("sample-a", "refund_order")
    assert await decide(http, asked, {"arguments": {"amount": 150}}, tokens["manager"]) == 200
    [call] = (await http.get(f"/runs/{asked['run_id']}")).json()["calls"]
    assert '"refunded":150.0' in call["output"]
    assert stock(shop_path, "TEA-001") == 16
    later = await ask(http, "Check ORD-1000", previous_run_id=own["run_id"])
    assert later["text"].splitlines() == [
        "Refunded ¥150.00 for order ORD-1000, and its items are back in stock.",
        "Order ORD-1000 is cancelled.",
    ]


@pytest.mark.parametrize("question", ["Reserve 2 BOOK-001", "Cancel ORD-1002"])
async def test_the_manager_cannot_decide_for_the_customer(serve, shop_path, question):
    http, tokens = await serve(SampleShop(shop_path, None))
    paused = await ask(http, question)
    inbox = await http.get("/approvals", headers=bearer(tokens["manager"]))
    assert inbox.json()["approvals"] == []
    for decision in (True, False, {"arguments": {"quantity": 9}}):
        assert await decide(http, paused, decision, tokens["manager"]) == 404
    assert stock(shop_path, "BOOK-001") == 12
    assert await decide(http, paused, True) == 200


async def test_the_manager_sees_the_sum_of_a_whole_refund_and_what_was_paid(serve):
    http, tokens = await serve(SampleShop(None, None))
    await ask(http, "Refund ORD-1001")
    manager = bearer(tokens["manager"])
    [request] = (await http.get("/approvals", headers=manager)).json()["approvals"]
    assert request["arguments"] == {"order_id": "ORD-1001", "amount": 79.0}
    done = await http.post(f"/approvals/{request['id']}", json={"decision": True}, headers=manager)
    assert '"refunded":79.0' in done.json()["output"]


async def test_a_chat_of_ask_is_served_in_its_own_shop_alone(serve, cli, model, shop_path):
    await cli("ask", "Check A100", "--journal", "runs.db", "--db", shop_path, "--chat", "mine")
    for path, names in ((shop_path, ["mine"]), (None, [])):
        http, _ = await serve(SampleShop(path, None))
        assert [chat["chat_id"] for chat in (await http.get("/chats")).json()["chats"]] == names


async def test_a_deciders_token_from_before_a_restart_is_nobodys(serve):
    shop = SampleShop(None, None)
    old = People(shop, None, None, []).made_tokens["manager"]
    http, _ = await serve(shop)
    assert (await ask(http, "hi", old))["error"]["code"] == "unauthorized"
    assert (await ask(http, "hi", "anything-else"))["status"] == "completed"


async def test_with_no_decider_a_user_edits_their_own_write(serve):
    http, tokens = await serve(OwnApp("tools.py"))
    assert await decide(http, await ask(http, NOTE), {"arguments": {"times": 2}}) == 200
    assert (Path("notes.txt").read_text(), tokens) == ("aa", {})


async def test_once_a_decider_is_named_nobody_else_decides(serve):
    ada, bob, boss = (letter * 16 for letter in "abc")
    tokens = Tokens(f"ada={ada},bob={bob},Boss={boss}")
    http, made = await serve(OwnApp("tools.py"), tokens, ["Boss"])
    paused = await ask(http, NOTE, ada)
    assert [await decide(http, paused, True, who) for who in (None, ada, bob)] == [401, 403, 404]
    assert not (Path("notes.txt").exists() or made)
    assert await decide(http, paused, True, boss) == 200
    assert Path("notes.txt").read_text() == "a" * 9
