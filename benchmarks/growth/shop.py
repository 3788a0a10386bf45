"""The sample shop grown a hundredfold: query plans, look-up times, and the use of both cores."""

import asyncio
import sqlite3
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from async_tools_db import DEFAULT_CUSTOMER, Database, orders, products, seed, shipping
from async_tools_db.pool import Query
from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import WrongAnswer

SLOWDOWN_LIMIT = 2
HEAVY_QUERIES = 4
HEAVY_SQL = "SELECT count(*) FROM orders JOIN order_lines ON order_number = number WHERE weight_kg"
SHARE_OF_SERIAL_LIMIT = 0.67  # one core gives 1, and two give 0.5 at best

# Each look-up takes a shop and an order's id, and says whether its answer is right.
LookUp = Callable[[Database, str], Awaitable[bool]]


async def get_order_status(db: Database, order_id: str) -> bool:
    (found,) = await orders.statuses(db, DEFAULT_CUSTOMER, [order_id])
    return found is not None and found["order_id"] == order_id


async def get_order(db: Database, order_id: str) -> bool:
    return bool((await orders.details(db, DEFAULT_CUSTOMER, order_id))["order_id"] == order_id)


async def list_orders(db: Database, order_id: str) -> bool:
    return len((await orders.page(db, DEFAULT_CUSTOMER, "shipped", order_id, 10))["orders"]) == 10


async def get_stock(db: Database, order_id: str) -> bool:
    (found,) = await products.stock_levels(db, ["BOOK-001"])
    return found is not None and found["in_stock"] == 12


async def search_products(db: Database, order_id: str) -> bool:
    return len((await products.search(db, "tea", None, 10))["products"]) == 2


async def quote_shipping(db: Database, order_id: str) -> bool:
    return bool((await shipping.quote(db, 2.4, "杭州"))["price"] == 12)


LOOK_UPS: list[LookUp] = [
    get_order_status,
    get_order,
    list_orders,
    get_stock,
    search_products,
    quote_shipping,
]


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    small, large = (1_000, 10_000) if quick else (10_000, 1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}.db") for size in (small, large)}
        for size, path in paths.items():
            seed(path, size)
        async with Database(paths[small]) as small_db, Database(paths[large]) as large_db:
            times = await look_up_times({small: small_db, large: large_db}, 20 if quick else 500)
            serial, together = await heavy_times(large_db, 1 if quick else 5)
        scans = await unindexed_statements(paths[large])

    slowdown = max(big / little for little, big in zip(times[small], times[large], strict=True))
    names = [look_up.__name__ for look_up in LOOK_UPS]
    by_size = {f"{size:,} orders": series for size, series in times.items()}
    return Findings(
        [
            Chart("Shop look-ups, µs", "look-up", names, by_size),
            Chart(
                "Four heavy queries, ms",
                "run",
                ["in series", "at once"],
                {"ms": [serial, together]},
            ),
        ],
        [
            Check("Shop statements that scan or sort a table", len(scans), 0),
            Check(
                f"Worst look-up, {large:,} orders against {small:,} (×)", slowdown, SLOWDOWN_LIMIT
            ),
            Check(
                "Four heavy queries at once, against in series (×)",
                together / serial,
                SHARE_OF_SERIAL_LIMIT,
            ),
        ],
    )


async def look_up_times(shops: dict[int, Database], samples: int) -> dict[int, list[float]]:
    medians: dict[int, list[float]] = {size: [] for size in shops}
    for look_up in LOOK_UPS:
        times: dict[int, list[float]] = {size: [] for size in shops}
        for sample in range(samples):
            for size, db in shops.items():
                order_id = scattered_order(sample, size)
                started = time.perf_counter()
                if not await look_up(db, order_id):
                    raise WrongAnswer(f"{look_up.__name__} was wrong for {order_id}")
                times[size].append((time.perf_counter() - started) * 1e6)
        for size in shops:
            medians[size].append(statistics.median(times[size]))
    return medians


def scattered_order(sample: int, size: int) -> str:
    """One of the default customer's generated orders, with a full page of older ones."""
    tens = 20 + sample * 7919 % (size // 10 - 30)
    return f"ORD-{tens * 10 + 1:08}"


async def heavy_times(db: Database, samples: int) -> tuple[float, float]:
    serial, together = [], []
    for _ in range(samples):
        started = time.perf_counter()
        one_by_one = [await db.read(HEAVY_SQL) for _ in range(HEAVY_QUERIES)]
        middle = time.perf_counter()
        at_once = await asyncio.gather(*(db.read(HEAVY_SQL) for _ in range(HEAVY_QUERIES)))
        serial.append((middle - started) * 1000)
        together.append((time.perf_counter() - middle) * 1000)
        if at_once != one_by_one:
            raise WrongAnswer("the heavy queries gave other rows when run at once")
    return statistics.median(serial), statistics.median(together)


class RecordingDatabase(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.statements: dict[str, tuple[Any, ...]] = {}

    async def read(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        self.statements[sql] = parameters
        return await super().read(sql, *parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Query]:
        async with super().transaction() as query:

            async def recorded(sql: str, *parameters: object) -> list[sqlite3.Row]:
                self.statements[sql] = parameters
                return await query(sql, *parameters)

            yield recorded


async def unindexed_statements(path: Path) -> list[str]:
    """Runs everything that the shop's tools run, and asks SQLite for each statement's plan."""
    async with RecordingDatabase(path) as db:
        db.statements.clear()  # opening reads the one-row table that names the shop
        for look_up in LOOK_UPS:
            await look_up(db, "ORD-1002")
        await orders.page(db, DEFAULT_CUSTOMER, None, None, 10)
        await orders.cancel(db, DEFAULT_CUSTOMER, "ORD-1002", key="cancel")
        await products.reserve(db, DEFAULT_CUSTOMER, "BOOK-001", 1, key="reserve")
    with closing(sqlite3.connect(path)) as connection:
        return [
            sql
            for sql, parameters in db.statements.items()
            if any(
                reads_everything(step)
                for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {sql}", parameters)
            )
        ]


def reads_everything(step: str) -> bool:
    # The virtual table is json_each, over the call's own arguments.
    is_scan = step.startswith("SCAN") and "VIRTUAL TABLE" not in step
    return is_scan or "TEMP B-TREE" in step or "AUTOMATIC" in step
