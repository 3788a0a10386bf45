"""A shop of a million orders."""

import re
import sqlite3
from contextlib import closing

import pytest

from async_tools_db import Database, orders, products, seed, shipping

# In one group, or each process would seed its own.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("million")]

QUERIES = {
    "statuses": lambda db: orders.statuses(db, "sample-a", ["A100", "ORD-00500001", "NONE"]),
    "details": lambda db: orders.details(db, "sample-a", "ORD-00500001"),
    "first page": lambda db: orders.page(db, "sample-b", None, None, 10),
    "deep page": lambda db: orders.page(db, "sample-a", None, "ORD-00000501", 10),
    "page by status": lambda db: orders.page(db, "sample-b", "shipped", "ORD-00000500", 10),
    "cancel": lambda db: orders.cancel(db, "sample-a", "ORD-1002", key="cancel"),
    "refund": lambda db: orders.refund(db, "sample-a", "ORD-1000", 10, key="refund"),
    "stock": lambda db: products.stock_levels(db, ["BOOK-001", "NONE"]),
    "search": lambda db: products.search(db, "笔 pen", None, 10),
    "search page": lambda db: products.search(db, "", "INK-001", 3),
    "reserve": lambda db: products.reserve(db, "sample-a", "BOOK-001", 1, key="reserve"),
    "shipping": lambda db: shipping.quote(db, 1, "Hangzhou, China"),
}


@pytest.fixture(scope="module")
def million(tmp_path_factory):
    path = tmp_path_factory.mktemp("million") / "shop.db"
    seed(path, 1_000_000)
    yield path
    path.unlink()


def test_every_order_is_there_with_its_lines(million):
    with closing(sqlite3.connect(million)) as connection:
        counts = connection.execute(
            "SELECT (SELECT count(*) FROM orders), count(DISTINCT order_number) FROM order_lines"
        )
        assert counts.fetchone() == (1_000_000, 1_000_000)


@pytest.mark.parametrize("name", QUERIES)
async def test_every_query_uses_an_index(million, name):
    statements, steps = [], []
    async with Database(million, readers=1) as db:
        for connection in db._connections:
            await connection.set_trace_callback(statements.append)
            await connection.set_progress_handler(lambda: steps.append(1), 1)
        await QUERIES[name](db)
        # A plan can say SEARCH and still walk all of a customer's orders, so count the work too.
        assert 0 < len(steps) < 1000
        plan = [
            row["detail"]
            for statement in list(statements)
            for row in await db.read(f"EXPLAIN QUERY PLAN {statement}")
        ]
    assert any(step.startswith("SEARCH") for step in plan)
    # The only thing scanned is json_each: the call's own arguments.
    slow = re.compile(r"SCAN (?!\w+ VIRTUAL TABLE)|TEMP B-TREE|AUTOMATIC")
    assert [step for step in plan if slow.search(step)] == []
