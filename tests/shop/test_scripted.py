"""The scripted model, on typed questions."""

import pytest

import async_tools as at
from async_tools.shop.scripted import shop_script
from async_tools.shop.tools import TOOLS
from async_tools.testing import ScriptedModel


async def ask(db, question):
    async with ScriptedModel(shop_script).client() as client:
        runner = at.Runner(client, at.Executor(TOOLS), model="scripted")
        return await runner.run(question, deps=db, user="sample-a", approve=lambda *_: True)


@pytest.mark.parametrize(
    ("question", "tools", "answer"),
    [
        ("Hello!", "", "scripted model"),
        ("你好", "", "脚本模型"),
        ("订单ｏｒｄ－１００１到哪了", "get_order_status", "已发货"),
        ("where is ord-1001?", "get_order_status", "ORD-1001 is shipped"),
        ("How many PEN-002 are left?", "get_stock", "PEN-002 has 0"),
        ("What is in A100?", "get_order", "¥219.0"),
        ("Shipping for ORD-9999", "get_order", "ORD-9999 was not found"),
        ("A100 和 ORD-1002 的运费", "get_order get_order quote_shipping quote_shipping", "18.0"),
        ("Stock of TEA-002 and shipping for A100", "get_stock get_order quote_shipping", "has 3"),
        ("How much to ship 2.5 kg to hangzhou?", "quote_shipping", "¥12.0"),
        ("3公斤寄到上海的运费", "quote_shipping", "18.0 元"),
        ("Cancel ORD-1002 and A100", "cancel_order cancel_order", "A100 is now cancelled"),
        ("Cancel A100 and check ORD-1002", "cancel_order get_order_status", "is processing"),
        ("取消订单 ORD-1001", "cancel_order", "already shipped"),
        ("Don't cancel ORD-1002", "get_order_status", "is processing"),
        ("Is ORD-1002 cancelled?", "get_order_status", "is processing"),
        ("ORD-1002 取消了吗？", "get_order_status", "处理中"),
        ("Reserve 2 BOOK-001 and three PEN-001", "reserve_stock reserve_stock", "leaves 117"),
        ("预留十二本 BOOK-001", "reserve_stock", "剩余 0 件"),
        ("Reserve -2 BOOK-001", "reserve_stock", "quantity"),
        ("List my shipped orders", "list_orders", "ORD-1004"),
        ("我的订单", "list_orders", "A100"),
        ("Do you have any pens?", "search_products", "Fountain pen"),
        ("搜索 茶", "search_products", "龙井绿茶"),
        ("search for unicorns", "search_products", "found none"),
        ("List the products", "search_products", "There are more"),
    ],
)
async def test_a_question_gets_its_calls_and_a_true_answer(db, question, tools, answer):
    result = await ask(db, question)
    assert [call.name for call in result.calls] == tools.split()
    assert answer in result.text


async def test_a_chat_answers_its_last_question_from_todays_rows(db):
    first = await ask(db, "Reserve 5 BOOK-001")
    second = await ask(db, [*first.items, {"role": "user", "content": "Stock of BOOK-001?"}])
    assert second.text == "BOOK-001 has 7 in stock."
