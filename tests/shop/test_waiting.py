"""The question to the customer, and the export."""

import asyncio
import json

import pytest

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.shop.exports import MOST_ORDERS, Shop, exporting
from async_tools.shop.scripted import shop_script
from async_tools.shop.tools import TOOLS
from async_tools.testing import ScriptedModel
from async_tools_db import seed


@pytest.fixture
async def journal(tmp_path):
    async with SQLiteJournal(tmp_path / "runs.db") as journal:
        yield journal


@pytest.fixture
def runner(journal):
    client = ScriptedModel(shop_script).client()
    return at.Runner(client, at.Executor(TOOLS), model="scripted", journal=journal)


@pytest.mark.parametrize(
    ("question", "asked", "reply", "answer"),
    [
        ("Cancel my order", "A100, ORD-1003, ORD-1002", " ａ１００ ", "A100 is now cancelled"),
        ("取消订单", "哪个订单：A100", "ord-1002 吧", "订单 ORD-1002 已取消"),
        ("I want a refund", "ORD-1004, ORD-1001", "ORD-1001", "Refunded ¥79.00"),
        ("Refund ¥20", "ORD-1004, ORD-1001", "the 2nd: ORD-1001", "Refunded ¥20.00"),
        ("Cancel my order", "A100", "the red one", 'did not understand "the red one"'),
        ("Cancel my order", "A100", "not A100", "did not understand"),
        ("Cancel my order", "A100", at.ToolError("Closed."), "I got no answer"),
    ],
)
async def test_the_customer_is_asked_which_order(runner, db, question, asked, reply, answer):
    def answering(ctx, call):
        return reply if asked in call.arguments["question"] else "another question was asked"

    options = {"deps": db, "user": "sample-a", "approve": lambda *_: True, "answer": answering}
    assert answer in (await runner.run(question, **options)).text


async def export_of(journal, user):
    [call] = (await journal.chat("c", user=user)).runs[0].calls
    return json.loads(call.output)["data"]


async def test_an_export_holds_only_the_customers_orders_and_is_told_once(runner, journal, db):
    options = {"deps": db, "user": "sample-b", "chat": "c"}
    async with exporting(db, runner):
        texts = [(await runner.run("Export my orders", **options)).text]
    texts += [(await runner.run("Any news?", **options)).text for _ in range(2)]
    rows = (await export_of(journal, "sample-b"))["csv"].splitlines()
    assert [row.partition(",")[0] for row in rows] == ["order_id", "ORD-2002", "ORD-2001"]
    assert "".join(texts).count("Your export is ready. Orders in it: 2.") == 1
    assert (texts[2], await journal.paused()) == ("There is no news.", [])


async def test_a_long_export_that_was_cut_off_is_taken_up(runner, journal, tmp_path):
    seed(tmp_path / "big.db", 200)
    async with Shop(tmp_path / "big.db") as shop:
        options = {"deps": shop, "user": "sample-a", "chat": "c"}
        shop.export_delay = 3600
        with pytest.raises(asyncio.CancelledError):
            async with exporting(shop, runner):
                assert "has started" in (await runner.run("Export", **options)).text
                raise asyncio.CancelledError
        shop.export_delay = 0
        async with exporting(shop, runner) as exporter:
            exporter.take_up(await journal.paused())
        assert (await runner.run("Any news?", **options)).text.endswith("are left out.")
    assert (await export_of(journal, "sample-a"))["orders"] == MOST_ORDERS
