"""Makes a new shop file."""

import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from . import products, sample, schema
from .errors import DatabaseError
from .text import fold

SAMPLE_ORDERS = len(sample.ORDERS)
_CHUNK = 20_000

# SQLite makes the rows itself, which is several times quicker than passing them in.
_GENERATE_ORDERS = """
    WITH RECURSIVE series(n) AS (SELECT :first UNION ALL SELECT n + 1 FROM series WHERE n < :last)
    INSERT INTO orders SELECT
        n,
        printf('ORD-%08d', n),
        CASE n % 10 WHEN 0 THEN :other_customer ELSE :customer END,
        CASE n % 7 WHEN 0 THEN 'cancelled' WHEN 1 THEN 'processing' WHEN 2 THEN 'shipped'
            ELSE 'delivered' END,
        date(julianday('2024-01-01') + 365 * n / :generated),
        CASE n % 3 WHEN 0 THEN '杭州' WHEN 1 THEN '上海' ELSE '北京' END,
        (1 + n % 50) / 10.0
    FROM series"""
_GENERATE_LINES = """
    WITH shelf AS (SELECT row_number() OVER () - 1 AS place, sku, price_cents FROM products)
    INSERT INTO order_lines SELECT number, sku, 1 + number % 3, price_cents
    FROM orders CROSS JOIN shelf ON place = number % :products
    WHERE number BETWEEN :first AND :last"""


def seed(
    path: str | os.PathLike[str],
    orders: int = SAMPLE_ORDERS,
    on_progress: Callable[[int], object] = lambda orders_written: None,
) -> None:
    """Make the sample shop, with `orders` orders in all. The file appears whole or not at all."""
    schema.require_features()
    path = Path(path)
    if orders < SAMPLE_ORDERS:
        raise DatabaseError(f"a shop has at least its {SAMPLE_ORDERS} sample orders, not {orders}")
    # SQLite would replay a deleted database's leftover log into the new file.
    for taken in (path, f"{path}-wal", f"{path}-journal"):
        if os.path.lexists(taken):
            raise DatabaseError(f"{taken} already exists, and seeding never overwrites")
    try:
        with tempfile.TemporaryDirectory(prefix=".seeding-", dir=path.parent) as scratch:
            draft = Path(scratch, "shop.db")
            _build(draft, orders, on_progress)
            # Unlike a rename, a link fails if the name was taken in the meantime.
            os.link(draft, path)
    except OSError as error:
        raise DatabaseError(f"cannot create {path}: {error.strerror}") from error
    except sqlite3.Error as error:
        raise DatabaseError(f"cannot create {path}: {error}") from error


def _build(path: Path, orders: int, on_progress: Callable[[int], object]) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = OFF")  # a failed draft is thrown away
        connection.execute("BEGIN")
        connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        schema.migrate(connection)
        connection.executemany("INSERT INTO customers VALUES (?, ?)", sample.CUSTOMERS)
        connection.executemany("INSERT INTO shipping_rates VALUES (?, ?)", sample.SHIPPING_RATES)
        connection.executemany("INSERT INTO place_names VALUES (?, ?)", sample.PLACE_NAMES)
        _add_products(connection)
        _generate_orders(connection, orders - SAMPLE_ORDERS, on_progress)
        _add_sample_orders(connection)
        connection.execute("COMMIT")
        connection.execute("PRAGMA journal_mode = WAL")
    on_progress(orders)


def _add_products(connection: sqlite3.Connection) -> None:
    for sku, name, name_en, price_cents, in_stock in sample.PRODUCTS:
        search_text = fold(f"{sku} {name} {name_en}")
        connection.execute(
            "INSERT INTO products VALUES (?, ?, ?, ?, ?)",
            (sku, name, name_en, price_cents, search_text),
        )
        connection.execute("INSERT INTO stock VALUES (?, ?)", (sku, in_stock))
        connection.executemany(
            "INSERT INTO product_grams VALUES (?, ?)",
            [(gram, sku) for gram in products.grams(search_text)],
        )


def _generate_orders(
    connection: sqlite3.Connection, count: int, on_progress: Callable[[int], object]
) -> None:
    for first in range(1, count + 1, _CHUNK):
        last = min(first + _CHUNK - 1, count)
        parameters = {
            "first": first,
            "last": last,
            "generated": count,
            "products": len(sample.PRODUCTS),
            "customer": sample.DEFAULT_CUSTOMER,
            "other_customer": sample.OTHER_CUSTOMER,
        }
        connection.execute(_GENERATE_ORDERS, parameters)
        connection.execute(_GENERATE_LINES, parameters)
        on_progress(last)


def _add_sample_orders(connection: sqlite3.Connection) -> None:
    for order in sample.ORDERS:
        columns, lines = order[:-1], order[-1]
        added = connection.execute("INSERT INTO orders VALUES (NULL, ?, ?, ?, ?, ?, ?)", columns)
        connection.executemany(
            "INSERT INTO order_lines SELECT ?, sku, ?, price_cents FROM products WHERE sku = ?",
            [(added.lastrowid, quantity, sku) for sku, quantity in lines.items()],
        )
