"""The shop's tools, through the executor."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

import async_tools as at
from async_tools.shop import tools
from async_tools.shop.scripted import shop_script
from async_tools.testing import ScriptedModel
from async_tools_db import Database

from ..cli.commands import stock
from ..clock import skipping
from .test_pool import ENDLESS, define

EXECUTOR = at.Executor(tools.TOOLS)


async def execute(db, *calls, user="sample-a", executor=EXECUTOR, approve=lambda ctx, call: True):
    items = [
        {"type": "function_call", "call_id": f"c{n}", "name": name, "arguments": json.dumps(given)}
        for n, (name, given) in enumerate(calls)
    ]
    answered = await executor.execute(items, deps=db, user=user, approve=approve)
    return [json.loads(output["output"]) for output in answered.outputs]


async def data(db, name, **arguments):
    [output] = await execute(db, (name, arguments))
    assert output["ok"], output
    return output["data"]


async def test_the_sample_rows(db):
    assert (await data(db, "get_order_status", order_id="ORD-1001"))["label"] == "已发货"
    assert (await data(db, "get_stock", sku="BOOK-001"))["in_stock"] == 12
    assert (await data(db, "get_stock", sku="PEN-002"))["in_stock"] == 0
    order = await data(db, "get_order", order_id="A100")
    assert (order["weight_kg"], order["destination"], order["total"]) == (2.4, "杭州", 219.0)


@pytest.mark.parametrize(
    "typed", ["ord-1002", " ORD-1002 ", "ＯＲＤ－１００２", "ORD\u20111002\u200b"]
)
async def test_an_id_as_people_type_it(db, typed):
    expected = {"order_id": "ORD-1002", "status": "processing", "label": "处理中"}
    assert await data(db, "get_order_status", order_id=typed) == expected
    asked = []
    await execute(
        db, ("cancel_order", {"order_id": typed}), approve=lambda _, c: asked.append(c.arguments)
    )
    assert asked == [{"order_id": "ORD-1002"}]


@pytest.mark.parametrize(
    ("name", "arguments", "field"),
    [
        ("get_stock", {"sku": " "}, "sku"),
        ("get_stock", {"sku": "X" * 33}, "sku"),
        ("get_order", {"order_id": "A\ud800"}, "not valid JSON"),
        ("get_order", {"order_id": "A100", "customer": "sample-b"}, "customer"),
        ("reserve_stock", {"sku": "BOOK-001", "quantity": -1}, "quantity"),
        ("reserve_stock", {"sku": "BOOK-001", "quantity": 10**30}, "quantity"),
        ("quote_shipping", {"weight_kg": 0, "destination": "杭州"}, "weight_kg"),
        ("quote_shipping", {"weight_kg": 1, "destination": " "}, "destination"),
        ("list_orders", {"limit": 51}, "limit"),
        ("list_orders", {"status": "lost"}, "status"),
    ],
)
async def test_bad_arguments_are_named(db, name, arguments, field):
    [output] = await execute(db, (name, arguments))
    assert output["code"] == "invalid_arguments"
    assert field in output["error"]


async def test_a_batch_is_one_query_with_an_answer_for_each_call(db):
    statements = []
    for connection in db._connections:
        await connection.set_trace_callback(statements.append)
    skus = ["PEN-002", "NONE-1", "BOOK-001", "' OR 1=1 --", "book-001"] * 12
    outputs = await execute(db, *[("get_stock", {"sku": sku}) for sku in skus])
    answers = [output["data"]["in_stock"] if output["ok"] else output["code"] for output in outputs]
    assert answers == [0, "tool_error", 12, "tool_error", 12] * 12
    assert len(statements) == 1


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("get_order_status", "order_id"),
        ("get_order", "order_id"),
        ("cancel_order", "order_id"),
        ("list_orders", "after"),
    ],
)
async def test_another_customers_order_looks_missing(db, name, field):
    theirs, missing = await execute(db, (name, {field: "ORD-2001"}), (name, {field: "ORD-7777"}))
    assert theirs == {**missing, "error": missing["error"].replace("7777", "2001")}
    [own] = await execute(db, (name, {field: "ORD-2001"}), user="sample-b")
    [anonymous] = await execute(db, (name, {field: "ORD-2001"}), user=None)
    assert (own["ok"], anonymous["code"]) == (True, "tool_error")


@pytest.mark.parametrize(
    ("destination", "price"),
    [
        *[
            (place, 12.0)
            for place in ("杭州", " 杭 州 ", "杭州市", "中国浙江省杭州市西湖区", "浙江杭州")
        ],
        *[(place, 12.0) for place in ("HANGZHOU", "hang zhou", "Ｈａｎｇｚｈｏｕ", "Hángzhōu")],
        *[(place, 12.0) for place in ("Hangzhou City", "Hangzhou, China", "杭州 (Hangzhou)")],
        *[
            (place, 18.0)
            for place in ("上海", "Guangzhou", "上海市杭州路", "Hangzhou Road, Shanghai")
        ],
    ],
)
async def test_shipping(db, destination, price):
    quote = await data(db, "quote_shipping", weight_kg=2.4, destination=destination)
    assert quote["price"] == price
    assert ("杭州" in quote["basis"]) == (price == 12.0)


@pytest.mark.parametrize(
    ("query", "skus"),
    [
        ("茶", ["TEA-001", "TEA-002"]),
        ("钢笔", ["PEN-002"]),
        ("异步编程", ["BOOK-001"]),
        ("ＴＥＡ  Green", ["TEA-001"]),
        ("ountai", ["PEN-002"]),
        ("book-00 数据", ["BOOK-002"]),
        ("%", ["BAG-001"]),
        ("_", []),
        ("p_n", []),
        ('"tea" OR *', []),
    ],
)
async def test_search(db, query, skus):
    found = await data(db, "search_products", query=query)
    assert [product["sku"] for product in found["products"]] == skus


@pytest.mark.parametrize("limit", [1, 3, 4])
@pytest.mark.parametrize(
    ("name", "arguments", "rows", "count"),
    [
        ("list_orders", {}, "orders", 8),
        ("list_orders", {"status": " Processing"}, "orders", 3),
        ("search_products", {"query": ""}, "products", 16),
        ("search_products", {"query": "笔"}, "products", 4),
    ],
)
async def test_pages_add_up_to_the_whole(db, name, arguments, rows, count, limit):
    seen, after = [], ""
    while after is not None:
        page = await data(db, name, **arguments, after=after, limit=limit)
        assert 0 < len(page[rows]) <= limit
        seen, after = seen + page[rows], page["next_after"]
    assert seen == (await data(db, name, **arguments, limit=50))[rows]
    assert len(seen) == count


async def test_cancelling_restocks_once_and_only_unshipped_orders(db):
    cancels = [("cancel_order", {"order_id": id}) for id in ("ORD-1002", "ord-1002", "ORD-1001")]
    first, again, shipped = await execute(db, *cancels)
    assert first["data"]["status"] == "cancelled"
    assert "already cancelled" in again["error"]
    assert "already shipped" in shipped["error"]
    assert [stock(db.path, sku) for sku in ("BOOK-001", "PEN-001", "BOOK-002")] == [14, 123, 5]


@pytest.mark.parametrize(
    ("user", "sku", "quantity", "error"),
    [
        ("sample-a", "BOOK-001", 13, "12 in stock"),
        ("sample-a", "NONE-1", 1, "not found"),
        ("nobody", "BOOK-001", 1, "no account"),
    ],
)
async def test_a_refused_reservation_changes_nothing(db, user, sku, quantity, error):
    [output] = await execute(db, ("reserve_stock", {"sku": sku, "quantity": quantity}), user=user)
    assert output["code"] == "tool_error"
    assert error in output["error"]
    assert stock(db.path, "BOOK-001") == 12


@pytest.mark.parametrize(
    ("tool", "arguments", "left"),
    [(tools.reserve_stock, ("BOOK-001", 5), 7), (tools.cancel_order, ("ORD-1002",), 14)],
)
async def test_a_write_takes_effect_once_for_a_key(db, tool, arguments, left):
    async with Database(db.path) as other:
        contexts = [at.Context(shop, "sample-a", "the-key") for shop in (db, other) * 5]
        results = await asyncio.gather(*(tool(ctx, *arguments) for ctx in contexts))
    assert results == [results[0]] * 10
    with pytest.raises(at.ToolError, match="different request"):
        await tool(at.Context(db, "sample-b", "the-key"), *arguments)
    assert stock(db.path, "BOOK-001") == left


async def test_a_write_whose_key_cannot_be_recorded_does_not_happen(db):
    async with db.transaction() as query:
        await query(
            "CREATE TRIGGER full BEFORE INSERT ON finished_writes "
            "BEGIN SELECT raise(ABORT, 'full'); END"
        )
    [output] = await execute(db, ("reserve_stock", {"sku": "BOOK-001", "quantity": 1}))
    assert not output["ok"]
    assert stock(db.path, "BOOK-001") == 12


async def test_a_locked_shop_tells_the_model_that_nothing_changed(shop_path):
    async with Database(shop_path, lock_timeout=0) as db:
        with closing(sqlite3.connect(shop_path)) as other:
            other.execute("BEGIN IMMEDIATE")
            [output] = await execute(db, ("cancel_order", {"order_id": "ORD-1002"}))
    assert output["code"] == "tool_error"
    assert "Nothing changed" in output["error"]
    assert shop_path.name not in output["error"]


@pytest.mark.slow
async def test_200_conversations_reserve_exactly_the_last_12(db):
    async with Database(db.path) as other, ScriptedModel(shop_script).client() as client:
        runner = at.Runner(client, EXECUTOR, model="scripted")
        runs = [
            runner.run("Reserve 1 BOOK-001", deps=shop, user="sample-a", approve=lambda *_: True)
            for shop in (db, other) * 100
        ]
        outputs = [json.loads(result.calls[0].output) for result in await asyncio.gather(*runs)]
    assert sorted(o["data"]["in_stock"] for o in outputs if o["ok"]) == list(range(12))
    assert {o["error"] for o in outputs if not o["ok"]} == {
        "Cannot reserve 1 of BOOK-001: 0 in stock."
    }
    assert (await db.read("SELECT sum(quantity) FROM reservations"))[0][0] == 12
    assert stock(db.path, "BOOK-001") == 0


async def test_timed_out_queries_free_the_whole_pool(db):
    """ohdearquant/khive#1895"""
    started = []
    await define(db, "started", lambda: started.append(1) or 1)

    @at.read_tool(timeout=100)
    async def endless() -> int:
        """Never ends."""
        return len(await db.read(ENDLESS.replace("SELECT 1", "SELECT started()")))

    executor = at.Executor([endless])
    async with skipping(100, once=lambda: len(started) == 4):
        outputs = await execute(db, *[("endless", {})] * 4, executor=executor)
    assert [output["code"] for output in outputs] == ["timeout"] * 4
    answers = await asyncio.gather(*(db.read("SELECT 1") for _ in range(4)))
    assert [rows[0][0] for rows in answers] == [1] * 4


async def test_a_refund_asks_the_model_for_its_amount_and_still_takes_a_stored_null(db):
    [schema] = at.Executor([tools.refund_order]).schemas
    assert schema["parameters"]["properties"]["amount"]["type"] == "number"
    [refused] = await execute(db, ("refund_order", {"order_id": "ORD-1000"}))
    assert "amount" in refused["error"]
    assert (await data(db, "refund_order", order_id="ORD-1000", amount=None))["refunded"] == 196


async def test_a_refund_takes_the_order_back_once(db, shop_path):
    for order_id, amount, error in [
        ("ORD-1000", 196.01, "its total is 196.00"),
        ("ORD-1002", 1, "it is processing"),
        ("ORD-2002", 1, "was not found"),
    ]:
        [refused] = await execute(db, ("refund_order", {"order_id": order_id, "amount": amount}))
        assert error in refused["error"]
    assert stock(shop_path, "TEA-001") == 15
    refunded = await data(db, "refund_order", order_id="ORD-1000", amount=150.1)
    assert (refunded["refunded"], refunded["status"]) == (150.1, "cancelled")
    [again] = await execute(db, ("refund_order", {"order_id": "ORD-1000", "amount": 1}))
    assert "it is cancelled" in again["error"]
    assert stock(shop_path, "TEA-001") == 17
