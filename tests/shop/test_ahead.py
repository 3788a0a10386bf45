"""The shop prefetches an order's shipping quote, and shares its stock look-up."""

import asyncio

from .test_scripted import ask
from .test_tools import data


async def test_the_quote_is_made_before_the_model_asks_for_it(db):
    result = await ask(db, "Shipping for A100")
    assert [(call.name, call.prefetched) for call in result.calls] == [
        ("get_order", False),
        ("quote_shipping", True),
    ]
    assert "¥12.00" in result.text


async def test_many_customers_share_a_query_for_stock(db, monkeypatch):
    queries, read = [], db.read

    async def counted(sql, *parameters):
        queries.append(sql)
        return await read(sql, *parameters)

    monkeypatch.setattr(db, "read", counted)
    skus = ["BOOK-001", "pen-002"] * 25
    found = await asyncio.gather(*(data(db, "get_stock", sku=sku) for sku in skus))
    assert [each["in_stock"] for each in found] == [12, 0] * 25
    assert len(queries) == 1
