"""Orders. Every query names the customer, so another customer's order is a missing one."""

import json
import sqlite3
from typing import Literal

from .errors import Refused
from .once import write_once
from .pool import Database, Query, Record

Status = Literal["processing", "shipped", "delivered", "cancelled"]
LABELS = {"processing": "处理中", "shipped": "已发货", "delivered": "已送达", "cancelled": "已取消"}
_AFTER_NEWEST = 2**63 - 1


def missing(order_id: str) -> str:
    return f"Order {order_id} was not found."


async def statuses(db: Database, customer: str, order_ids: list[str]) -> list[Record | None]:
    """The status of each order, or None, from one query."""
    # CROSS JOIN fixes the plan: look each id up, rather than walk the customer's orders.
    rows = await db.read(
        """SELECT orders.id, status FROM json_each(?) AS wanted
        CROSS JOIN orders ON orders.id = wanted.value WHERE customer_id = ?""",
        json.dumps(order_ids),
        customer,
    )
    found = {order_id: _status(order_id, status) for order_id, status in rows}
    return [found.get(order_id) for order_id in order_ids]


async def details(db: Database, customer: str, order_id: str) -> Record:
    rows = await db.read(
        """SELECT id, status, placed_on, destination, weight_kg,
            sku, name, quantity, order_lines.price_cents
        FROM orders LEFT JOIN order_lines ON order_number = number LEFT JOIN products USING (sku)
        WHERE id = ? AND customer_id = ?""",
        order_id,
        customer,
    )
    if not rows:
        raise Refused(missing(order_id))
    lines = [row for row in rows if row["sku"] is not None]
    return {
        **_summary(rows[0]),
        "weight_kg": rows[0]["weight_kg"],
        "items": [{key: line[key] for key in ("sku", "name", "quantity")} for line in lines],
        "total": sum(line["quantity"] * line["price_cents"] for line in lines) / 100,
    }


async def page(
    db: Database, customer: str, status: Status | None, after: str | None, limit: int
) -> Record:
    """Newest first. A page starts from an order, not an offset, so every page costs the same."""
    start = (await _find(db.read, customer, after))["number"] if after else _AFTER_NEWEST
    # Two statements, because `? IS NULL OR status = ?` could not use the index on status.
    with_status, parameters = ("AND status = ?", [status]) if status else ("", [])
    rows = await db.read(
        f"""SELECT id, status, placed_on, destination FROM orders
        WHERE customer_id = ? {with_status} AND number < ? ORDER BY number DESC LIMIT ?""",
        customer,
        *parameters,
        start,
        limit + 1,
    )
    return {
        "orders": [_summary(row) for row in rows[:limit]],
        "next_after": rows[limit - 1]["id"] if len(rows) > limit else None,
    }


async def cancel(db: Database, customer: str, order_id: str, *, key: str) -> Record:
    """Cancel an unshipped order and put its items back in stock."""

    async def change(query: Query) -> Record:
        number, status = await _find(query, customer, order_id)
        if status != "processing":
            raise Refused(f"Order {order_id} cannot be cancelled: it is already {status}.")
        return await _take_back(query, number, order_id)

    return await write_once(db, key, ["cancel", customer, order_id], change)


async def refund(
    db: Database, customer: str, order_id: str, amount: float | None, *, key: str
) -> Record:
    """Take back an order that has left. It then counts as cancelled, so it is refunded once."""
    asked = None if amount is None else round(amount * 100)

    async def change(query: Query) -> Record:
        number, status = await _find(query, customer, order_id)
        if status not in ("shipped", "delivered"):
            raise Refused(f"Order {order_id} cannot be refunded: it is {status}.")
        [(total,)] = await query(
            "SELECT total(quantity * price_cents) FROM order_lines WHERE order_number = ?", number
        )
        cents = total if asked is None else asked
        if cents > total:
            raise Refused(
                f"Cannot refund {cents / 100:.2f} for {order_id}: its total is {total / 100:.2f}."
            )
        return {**await _take_back(query, number, order_id), "refunded": cents / 100}

    return await write_once(db, key, ["refund", customer, order_id, asked or "all"], change)


async def _take_back(query: Query, number: int, order_id: str) -> Record:
    await query("UPDATE orders SET status = 'cancelled' WHERE number = ?", number)
    lines = await query("SELECT sku, quantity FROM order_lines WHERE order_number = ?", number)
    for sku, quantity in lines:
        await query("UPDATE stock SET quantity = quantity + ? WHERE sku = ?", quantity, sku)
    return {**_status(order_id, "cancelled"), "restocked": [dict(line) for line in lines]}


async def _find(query: Query, customer: str, order_id: str) -> sqlite3.Row:
    rows = await query(
        "SELECT number, status FROM orders WHERE id = ? AND customer_id = ?", order_id, customer
    )
    if not rows:
        raise Refused(missing(order_id))
    return rows[0]


def _status(order_id: str, status: str) -> Record:
    return {"order_id": order_id, "status": status, "label": LABELS[status]}


def _summary(row: sqlite3.Row) -> Record:
    return {
        **_status(row["id"], row["status"]),
        "placed_on": row["placed_on"],
        "destination": row["destination"],
    }
