"""The shop's file: its format, what is refused, and seeding."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from async_tools_db import Database, DatabaseError, orders, products, schema, seed, shipping

FORMAT_1 = Path(__file__).with_name("fixtures") / "format-1.sql"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def format_1(tmp_path):
    path = tmp_path / "format-1.db"
    run_sql(path, FORMAT_1.read_text("utf-8"))
    return path


async def test_a_format_1_file_opens_whole(format_1):
    before = dump(format_1)
    async with Database(format_1) as db:
        assert (await orders.details(db, "sample-a", "A100"))["total"] == 219.0
        assert len((await orders.page(db, "sample-b", None, None, 10))["orders"]) == 2
        assert (await products.search(db, "钢笔", None, 10))["products"][0]["sku"] == "PEN-002"
        assert (await shipping.quote(db, 1, "Hangzhou"))["price"] == 12.0
        cancelled = await orders.cancel(db, "sample-a", "ORD-1003", key="fixture-cancel")
        assert cancelled["restocked"] == [{"sku": "BAG-002", "quantity": 1}]
        reserved = await products.reserve(db, "sample-a", "MUG-001", 2, key="fixture-reserve")
        assert reserved["in_stock"] == 16
        assert (await db.read("PRAGMA journal_mode"))[0][0] == "wal"
    assert dump(format_1) == before


async def test_an_opened_format_1_file_has_the_tables_of_a_new_one(format_1, db):
    tables = "SELECT sql FROM sqlite_master ORDER BY name"
    async with Database(format_1) as old:
        assert await old.read(tables) == await db.read(tables)


async def test_an_sqlite_that_lacks_a_function_is_refused_at_once(format_1, tmp_path, monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        connection = real(*arguments, **options)
        connection.set_authorizer(lambda action, *names: int("json_each" in names))  # 1 denies
        return connection

    before = files(tmp_path)
    monkeypatch.setattr(sqlite3, "connect", connect)
    with pytest.raises(DatabaseError, match="with its JSON functions"):
        await Database(format_1).__aenter__()
    with pytest.raises(DatabaseError, match="with its JSON functions"):
        seed(tmp_path / "new.db")
    assert files(tmp_path) == before


async def test_an_older_file_is_migrated(format_1, monkeypatch):
    added = ["ALTER TABLE customers ADD COLUMN tier DEFAULT 'basic'"]
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, added])
    for _ in range(2):
        async with Database(format_1) as db:
            assert [row[0] for row in await db.read("SELECT tier FROM customers")] == ["basic"] * 2


async def test_a_failed_migration_changes_nothing(format_1, monkeypatch):
    before = dump(format_1)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["DELETE FROM stock", "oops"]])
    with pytest.raises(DatabaseError, match="syntax error"):
        await Database(format_1).__aenter__()
    assert dump(format_1) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "not a shop database"),
        (lambda path: path.write_text("a shopping list\n" * 20), "not an SQLite file"),
        (lambda path: run_sql(path, "CREATE TABLE notes (text)"), "not a shop database"),
        (lambda path: run_sql(path, "PRAGMA journal_mode=WAL; CREATE TABLE t (a)"), "not a shop"),
        (lambda path: (seed(path), run_sql(path, "PRAGMA user_version = 99")), "format 99, newer"),
        (lambda path: (seed(path), path.write_bytes(path.read_bytes()[:5000])), "malformed"),
    ],
    ids=["missing", "empty", "text", "foreign", "foreign in WAL", "newer", "truncated"],
)
async def test_an_unusable_file_is_named_and_untouched(tmp_path, make, message):
    path = tmp_path / "file.db"
    make(path)
    before = files(tmp_path)
    with pytest.raises(DatabaseError, match=rf"file\.db .*{message}"):
        await Database(path).__aenter__()
    assert files(tmp_path) == before


async def test_a_locked_file_is_named_and_untouched(shop_path, monkeypatch):
    monkeypatch.setattr(schema, "OPEN_TIMEOUT", 0.05)
    before = files(shop_path.parent)
    with closing(sqlite3.connect(shop_path)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        with pytest.raises(DatabaseError, match="locked by another program"):
            await Database(shop_path).__aenter__()
    assert files(shop_path.parent) == before


async def test_a_path_may_hold_any_character(tmp_path):
    path = tmp_path / "商店 #1?mode=ro%20.db"
    seed(path)
    async with Database(path) as db:
        assert (await products.reserve(db, "sample-a", "BOOK-001", 1, key="k"))["in_stock"] == 11


@pytest.mark.parametrize("name", ["shop.db", "shop.db-wal"])
def test_seeding_never_overwrites(tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(DatabaseError, match="already exists"):
        seed(tmp_path / "shop.db")
    assert files(tmp_path) == {name: b"precious"}


def test_seeding_keeps_a_file_that_appears_meanwhile(tmp_path):
    path = tmp_path / "shop.db"
    with pytest.raises(DatabaseError, match="exists"):
        seed(path, on_progress=lambda done: path.write_text("precious"))
    assert files(tmp_path) == {"shop.db": b"precious"}


def test_interrupted_seeding_leaves_nothing(tmp_path):
    def interrupt(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        seed(tmp_path / "shop.db", 100_000, interrupt)
    assert files(tmp_path) == {}


def test_the_database_package_stands_alone():
    check = "import sys, async_tools_db.orders; sys.exit('async_tools' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
