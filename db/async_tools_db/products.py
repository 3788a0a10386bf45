"""Products, their stock, and search."""

import json

from . import customers
from .errors import Refused
from .once import write_once
from .pool import Database, Query, Record
from .text import fold

# Search is by substring, because Chinese has no spaces, and must find one-character words,
# which FTS5's trigrams cannot. So every substring up to this length is indexed.
_GRAM_LENGTH = 3


def missing(sku: str) -> str:
    return f"Product {sku} was not found."


def grams(search_text: str) -> set[str]:
    """A product's index entries. The empty one lets an empty search list everything."""
    return {
        word[start : start + length]
        for word in search_text.split()
        for start in range(len(word))
        for length in range(_GRAM_LENGTH + 1)
    }


async def stock_levels(db: Database, skus: list[str]) -> list[Record | None]:
    """The stock of each product, or None, from one query."""
    rows = await db.read(
        """SELECT sku, name, quantity FROM json_each(?) AS wanted
        CROSS JOIN products ON sku = wanted.value JOIN stock USING (sku)""",
        json.dumps(skus),
    )
    found = {sku: {"sku": sku, "name": name, "in_stock": quantity} for sku, name, quantity in rows}
    return [found.get(sku) for sku in skus]


async def search(db: Database, text: str, after: str | None, limit: int) -> Record:
    """Products whose SKU or names hold every word of `text`, by SKU."""
    words = fold(text).split()
    rows = await db.read(
        """SELECT sku, name, name_en, price_cents / 100.0 AS price, quantity AS in_stock
        FROM product_grams CROSS JOIN products USING (sku) CROSS JOIN stock USING (sku)
        WHERE gram = ? AND product_grams.sku > ?
            AND NOT EXISTS (SELECT 1 FROM json_each(?) AS word WHERE NOT instr(search_text, value))
        ORDER BY product_grams.sku LIMIT ?""",
        max(words, key=len, default="")[:_GRAM_LENGTH],
        after or "",
        json.dumps(words),
        limit + 1,
    )
    return {
        "products": [dict(row) for row in rows[:limit]],
        "next_after": rows[limit - 1]["sku"] if len(rows) > limit else None,
    }


async def reserve(db: Database, customer: str, sku: str, quantity: int, *, key: str) -> Record:
    """Set stock aside for a customer: all of `quantity`, or none."""

    async def change(query: Query) -> Record:
        if not await customers.exists(query, customer):
            raise Refused("This customer has no account in the shop.")
        rows = await query("SELECT quantity FROM stock WHERE sku = ?", sku)
        if not rows:
            raise Refused(missing(sku))
        in_stock = rows[0]["quantity"]
        if quantity > in_stock:
            raise Refused(f"Cannot reserve {quantity} of {sku}: {in_stock} in stock.")
        await query("UPDATE stock SET quantity = quantity - ? WHERE sku = ?", quantity, sku)
        await query(
            "INSERT INTO reservations (customer_id, sku, quantity) VALUES (?, ?, ?)",
            customer,
            sku,
            quantity,
        )
        return {"sku": sku, "reserved": quantity, "in_stock": in_stock - quantity}

    return await write_once(db, key, ["reserve", customer, sku, quantity], change)
