"""The scripted model, on typed questions."""

import re

import pytest

import async_tools as at
from async_tools.shop.scripted import shop_script
from async_tools.shop.tools import TOOLS
from async_tools.testing import ScriptedModel


async def ask(db, question, decision=True):
    async with ScriptedModel(shop_script).client() as client:
        runner = at.Runner(client, at.Executor(TOOLS), model="scripted")
        return await runner.run(question, deps=db, user="sample-a", approve=lambda *_: decision)


@pytest.mark.parametrize(
    ("question", "tools", "answer"),
    [
        ("Hello!", "", "scripted model"),
        ("你好", "", "脚本模型"),
        ("订单ｏｒｄ－１００１到哪了", "get_order_status", "已发货"),
        ("where is ord-1001?", "get_order_status", "ORD-1001 is shipped"),
        ("How many PEN-002 are left?", "get_stock", "PEN-002 has 0"),
        ("What is in A100?", "get_order", "¥219.00,"),
        ("Shipping for ORD-9999", "get_order", "ORD-9999 was not found"),
        (
            "A100 和 ORD-1002 的运费",
            "get_order get_order quote_shipping quote_shipping",
            "18.00 元",
        ),
        ("Stock of TEA-002 and shipping for A100", "get_stock get_order quote_shipping", "has 3"),
        ("How much to ship 2.5 kg to hangzhou?", "quote_shipping", "¥12.00."),
        ("3公斤寄到上海的运费", "quote_shipping", "18.00 元"),
        ("Cancel ORD-1002 and A100", "cancel_order cancel_order", "A100 is now cancelled"),
        ("Cancel A100 and check ORD-1002", "cancel_order get_order_status", "is processing"),
        ("取消订单 ORD-1001", "cancel_order", "订单 ORD-1001 已发货，无法取消。"),
        ("Don't cancel ORD-1002", "get_order_status", "is processing"),
        ("Is ORD-1002 cancelled?", "get_order_status", "is processing"),
        ("ORD-1002 取消了吗？", "get_order_status", "处理中"),
        ("Reserve 2 BOOK-001 and three PEN-001", "reserve_stock reserve_stock", "leaves 117"),
        ("预留十二本 BOOK-001", "reserve_stock", "剩余 0 件"),
        ("Reserve -2 BOOK-001", "reserve_stock", "quantity"),
        ("Cancel ORD-1001", "cancel_order", "already shipped"),
        ("Refund ORD-1001", "get_order refund_order", "Refunded ¥79.00 for order ORD-1001"),
        ("Refund ¥19.9 for ORD-1000.", "refund_order", "Refunded ¥19.90 for"),
        ("Don't refund ORD-1000", "get_order_status", "is delivered"),
        ("List my shipped orders", "list_orders", "ORD-1004"),
        ("我的订单", "list_orders", "A100"),
        ("Do you have any pens?", "search_products", "Fountain pen"),
        ("搜索 茶", "search_products", "龙井绿茶"),
        ("search for unicorns", "search_products", "found none"),
        ("List the products", "search_products", "There are more"),
        ("Refund ORD-9999", "get_order", "ORD-9999 was not found"),
        ("Refund ¥1,000 for ORD-1000", "refund_order", "Cannot refund 1000.00"),
        ("Hello, cancel, A100, please", "cancel_order", "A100 is now cancelled"),
        ("Ship 2 kg, to Hangzhou", "quote_shipping", "¥12.00."),
        ("Export my orders", "export_orders", "they need a journal"),
        ("Any news?", "", "no news"),
        ("status of ORD-1002 and search for tea", "get_order_status search_products", "TEA-001"),
        ("search for tea, then check ORD-1002", "search_products get_order_status", "processing"),
        ("ORD-1002 的状态，然后搜索 茶", "get_order_status search_products", "龙井绿茶"),
        ("List my orders and search for tea", "list_orders search_products", "TEA-001"),
        ("search for tea and pens", "search_products search_products", "Fountain pen"),
        ("Check A100 and ship 2 kg to Xi'an", "get_order_status quote_shipping", "¥18.00."),
        ("Check A100 and sing a song", "get_order_status", 'did not understand "sing a song"'),
    ],
)
async def test_a_question_gets_its_calls_and_a_true_answer(db, question, tools, answer):
    result = await ask(db, question)
    assert [call.name for call in result.calls] == tools.split()
    assert answer in result.text
    assert ("not understand" in result.text) == ("not understand" in answer)


async def test_a_chat_answers_its_last_question_from_todays_rows(db):
    first = await ask(db, "Reserve 5 BOOK-001")
    second = await ask(db, [*first.items, {"role": "user", "content": "Stock of BOOK-001?"}])
    assert second.text == "BOOK-001 has 7 in stock."


@pytest.mark.parametrize(
    ("question", "decision", "answer"),
    [
        ("Cancel A100", False, "The cancellation was declined, so nothing was changed."),
        (
            "Reserve 2 PEN-001",
            "Too many.",
            "The reservation was declined, so nothing was changed. The reason: Too many.",
        ),
        ("取消订单 A100", False, "取消订单未获批准，没有做任何更改。"),
        ("ORD-1000 退款", "已过期", "退款未获批准，没有做任何更改。原因：已过期"),
    ],
)
async def test_a_denied_write_says_that_nothing_was_changed(db, question, decision, answer):
    assert (await ask(db, question, decision)).text == answer


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("查 ORD-9999", "找不到订单 ORD-9999。"),
        ("PEN-009 的库存", "找不到商品 PEN-009。"),
        ("预留 5 件 PEN-002", "PEN-002 库存只有 0 件，无法预留 5 件。"),
        ("预留 0 件 PEN-001", "不符合要求"),
        ("A100 退款", "订单 A100 的状态是处理中，无法退款。"),
        ("ORD-1001 退款 80 元", "订单 ORD-1001 合计 79.00 元，无法退款 80.00 元。"),
        ("取消 ORD-1001，取消 ORD-1001", "未执行取消订单"),
        ("A100 和 ORD-1002 的运费", "其他地区按固定运费"),
    ],
)
async def test_a_chinese_question_gets_no_english(db, question, answer):
    text = (await ask(db, question)).text
    assert answer in text
    assert set(re.findall("[a-z]+", text)) <= {"kg"}


@pytest.mark.parametrize(
    ("question", "more", "end"),
    [("List the products", " More! ", "There are no more."), ("商品", "“更多”", "没有更多了。")],
)
async def test_more_leads_to_the_next_page(db, question, more, end):
    pages = [await ask(db, question)]
    for _ in range(2):
        pages.append(await ask(db, [*pages[-1].items, {"role": "user", "content": more}]))
    skus = [re.findall(r"^[A-Z]+-\d+", page.text, re.MULTILINE) for page in pages]
    assert (len(skus[0]), len(skus[1]), len({*skus[0], *skus[1]})) == (10, 6, 16)
    assert more.strip(" !").lower() in pages[0].text
    assert pages[2].text == end
