"""The file format: its tables, its version, and how an older file catches up."""

import sqlite3
from contextlib import closing
from pathlib import Path

from .errors import DatabaseError

APPLICATION_ID = int.from_bytes(b"ATsh")
OPEN_TIMEOUT = 3.0

# Entry n takes a file from format n to n + 1. Append; never edit a released entry.
MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE shop (id TEXT NOT NULL)",
        "INSERT INTO shop VALUES (lower(hex(randomblob(6))))",
        """CREATE TABLE customers (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TABLE products (
            sku TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            name_en TEXT NOT NULL,
            price_cents INTEGER NOT NULL,
            search_text TEXT NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TABLE product_grams (
            gram TEXT NOT NULL,
            sku TEXT NOT NULL REFERENCES products,
            PRIMARY KEY (gram, sku)
        ) WITHOUT ROWID""",
        """CREATE TABLE stock (
            sku TEXT PRIMARY KEY REFERENCES products,
            quantity INTEGER NOT NULL CHECK (quantity >= 0)
        ) WITHOUT ROWID""",
        """CREATE TABLE orders (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            customer_id TEXT NOT NULL REFERENCES customers,
            status TEXT NOT NULL CHECK (
                status = 'processing' OR status = 'shipped'
                OR status = 'delivered' OR status = 'cancelled'
            ),
            placed_on TEXT NOT NULL,
            destination TEXT NOT NULL,
            weight_kg REAL NOT NULL
        )""",
        "CREATE INDEX orders_by_customer ON orders (customer_id)",
        "CREATE INDEX orders_by_status ON orders (customer_id, status)",
        """CREATE TABLE order_lines (
            order_number INTEGER NOT NULL REFERENCES orders,
            sku TEXT NOT NULL REFERENCES products,
            quantity INTEGER NOT NULL CHECK (quantity > 0),
            price_cents INTEGER NOT NULL,
            PRIMARY KEY (order_number, sku)
        ) WITHOUT ROWID""",
        """CREATE TABLE reservations (
            number INTEGER PRIMARY KEY,
            customer_id TEXT NOT NULL REFERENCES customers,
            sku TEXT NOT NULL REFERENCES products,
            quantity INTEGER NOT NULL CHECK (quantity > 0)
        )""",
        """CREATE TABLE shipping_rates (
            zone TEXT PRIMARY KEY,
            price_cents INTEGER NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TABLE place_names (
            name TEXT PRIMARY KEY,
            zone TEXT NOT NULL REFERENCES shipping_rates
        ) WITHOUT ROWID""",
        """CREATE TABLE finished_writes (
            idempotency_key TEXT PRIMARY KEY,
            request TEXT NOT NULL,
            result TEXT NOT NULL
        ) WITHOUT ROWID""",
    ],
]


def existing_file_uri(path: Path) -> str:
    """A URI through which SQLite opens `path` but never creates it."""
    return f"{path.absolute().as_uri()}?mode=rw"


def require_features() -> None:
    """Refuse an SQLite that could open a shop, and would then fail at some of its queries."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT row_number() OVER () FROM json_each('[]')")
        except sqlite3.Error as error:
            raise DatabaseError(
                "the shop needs SQLite 3.25 or later with its JSON functions, and this Python's "
                f"SQLite {sqlite3.sqlite_version} says: {error}"
            ) from error


def migrate(connection: sqlite3.Connection) -> None:
    """Apply the missing migrations, inside the caller's transaction."""
    for version in range(_pragma(connection, "user_version"), len(MIGRATIONS)):
        for statement in MIGRATIONS[version]:
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {version + 1}")


def prepare(path: Path) -> None:
    """Bring a shop up to the current format. Any other file is refused and left as it is."""
    require_features()
    try:
        if not path.exists():
            raise DatabaseError(f"{path} does not exist; `async-tools seed` makes a shop")
        if not path.is_file():
            raise DatabaseError(f"{path} is not a file")
        uri = existing_file_uri(path)
        connection = sqlite3.connect(uri, timeout=OPEN_TIMEOUT, uri=True, isolation_level=None)
        with closing(connection):
            if _check_format(connection, path) < len(MIGRATIONS):
                connection.execute("BEGIN IMMEDIATE")
                migrate(connection)
                connection.execute("COMMIT")
            connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        raise explain(error, path) from error
    except OSError as error:
        raise DatabaseError(f"{path} cannot be used: {error.strerror}") from error


def is_busy(error: sqlite3.Error) -> bool:
    return _error_name(error).startswith("SQLITE_BUSY")


def explain(error: sqlite3.Error, path: Path) -> DatabaseError:
    if is_busy(error):
        return DatabaseError(f"{path} is locked by another program")
    if _error_name(error) == "SQLITE_NOTADB":
        return DatabaseError(f"{path} is not a shop database: it is not an SQLite file")
    return DatabaseError(f"{path} cannot be used: {error}")


def _error_name(error: sqlite3.Error) -> str:
    # Errors that Python raises itself, such as for undecodable text, have no name.
    return getattr(error, "sqlite_errorname", "")


def _check_format(connection: sqlite3.Connection, path: Path) -> int:
    if _pragma(connection, "application_id") != APPLICATION_ID:
        raise DatabaseError(f"{path} is not a shop database: `async-tools seed` did not make it")
    version = _pragma(connection, "user_version")
    if version > len(MIGRATIONS):
        raise DatabaseError(
            f"{path} has format {version}, newer than format {len(MIGRATIONS)}, "
            "which this version reads; upgrade async-tools"
        )
    return version


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
