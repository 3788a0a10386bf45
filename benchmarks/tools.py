"""The tools that every contender runs: plain async functions.

Each one suspends, as a tool that does I/O must. Even an instant tool gives the event loop a turn,
so that no contender gains from a short cut for coroutines that never wait.
"""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiosqlite

Function = Callable[..., Awaitable[Any]]

TABLE_ROWS = 100_000
POOL_SIZE = 4
# The rows of `stock_row`, made several times sooner than Python could hand them over.
FILL_STOCK = """
WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)
INSERT INTO stock SELECT printf('SKU-%06d', n), 'Product ' || n, n % 97 FROM numbers"""


@dataclass(frozen=True)
class Tools:
    functions: Sequence[Function]
    batched: Sequence[Function] = ()  # the same tools, written to take lists
    are_writes: bool = False


async def double(number: int, label: str) -> dict[str, Any]:
    """Double a number."""
    await asyncio.sleep(0)
    return {"label": label, "doubled": number * 2}


async def wait(milliseconds: int) -> dict[str, int]:
    """Wait, as a remote service would."""
    await asyncio.sleep(milliseconds / 1000)
    return {"waited": milliseconds}


async def count_characters(text: str) -> int:
    """The length of a text."""
    await asyncio.sleep(0)
    return len(text)


def stock_row(number: int) -> dict[str, Any]:
    return {"sku": f"SKU-{number:06}", "name": f"Product {number}", "quantity": number % 97}


class StockTable:
    def __init__(self, pool: asyncio.Queue[aiosqlite.Connection]) -> None:
        self.pool = pool

    async def query(self, sql: str, parameter: str) -> list[dict[str, Any]]:
        connection = await self.pool.get()
        try:
            return [dict(row) for row in await connection.execute_fetchall(sql, [parameter])]
        finally:
            self.pool.put_nowait(connection)

    def tools(self) -> Tools:
        return Tools([self.one_by_one()], batched=[self.batched()])

    def one_by_one(self) -> Function:
        async def get_stock(sku: str) -> dict[str, Any]:
            """The stock of one product."""
            (row,) = await self.query("SELECT * FROM stock WHERE sku = ?", sku)
            return row

        return get_stock

    def batched(self) -> Function:
        async def get_stock(sku: list[str]) -> list[dict[str, Any]]:
            """The stock of one product."""
            sql = "SELECT * FROM stock WHERE sku IN (SELECT value FROM json_each(?))"
            rows = {row["sku"]: row for row in await self.query(sql, json.dumps(sku))}
            return [rows[each] for each in sku]

        return get_stock


@asynccontextmanager
async def stock_tools() -> AsyncIterator[Tools]:
    """Look-ups in a fresh SQLite table, through one pool of connections."""
    async with AsyncExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "stock.db"
        async with aiosqlite.connect(path) as connection:
            await connection.executescript(
                "PRAGMA journal_mode = WAL;"
                "CREATE TABLE stock (sku TEXT PRIMARY KEY, name TEXT, quantity INTEGER);"
            )
            await connection.execute(FILL_STOCK, [TABLE_ROWS])
            await connection.commit()

        pool: asyncio.Queue[aiosqlite.Connection] = asyncio.Queue()
        for _ in range(POOL_SIZE):
            reader = await stack.enter_async_context(aiosqlite.connect(path))
            reader.row_factory = aiosqlite.Row
            pool.put_nowait(reader)
        yield StockTable(pool).tools()
