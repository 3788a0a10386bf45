"""Which file an SQLite journal is, who can read it, and what pruning leaves in it."""

import asyncio
import random
import re
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest

from async_tools.journal import JournalError, SQLiteJournal
from async_tools.journal._sqlite import _File
from tests.journal.world import database
from tests.support import scripted_runner


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return [path for path in Path().iterdir() if not path.is_symlink()]


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("link", "x.db"),
        ("link-to-link", "x.db"),
        ("file:link", "x.db"),
        ("file:x.db", "x.db"),
        (Path("file:x.db"), "x.db"),
        ("file:a%20b.db?mode=rwc#part", "a b.db"),
        ("file://{cwd}/x.db", "x.db"),
        ("file://localhost{cwd}/x.db", "x.db"),
        ("./file:x.db", "file:x.db"),
        ("./:memory:", ":memory:"),
        ("50%25?mode=memory#订单", "50%25?mode=memory#订单"),
    ],
)
async def test_however_a_new_file_is_named_it_is_for_its_owner_alone(address, name):
    Path("link").symlink_to("x.db")
    Path("link-to-link").symlink_to("link")
    if isinstance(address, str):
        address = address.format(cwd=Path.cwd())
    async with SQLiteJournal(address):
        modes = {path.name: path.stat().st_mode & 0o777 for path in files()}
    assert modes == {name + ending: 0o600 for ending in ("", "-wal", "-shm")}


@pytest.mark.parametrize(
    "address",
    [
        "",
        ":memory:",
        "file:",
        "file::memory:",
        "file::memory:?cache=shared",
        "file:%3Amemory%3A",
        "file:x?mode=memory",
        "file:x?cache=shared&mode=%6Demory",
        "file:/x?vfs=memdb",
    ],
)
def test_a_database_in_memory_is_refused(address):
    with pytest.raises(ValueError, match="outlive its process"):
        SQLiteJournal(address)


@pytest.mark.parametrize(
    "dsn", ["postgresql://u:hunter2@db/x", "postgres:/u:hunter2@db/x", "host=db password=hunter2"]
)
def test_a_connection_string_is_refused_and_not_quoted(dsn):
    with pytest.raises(ValueError, match="use PostgresJournal") as refused:
        SQLiteJournal(dsn)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("option", ["nolock=1", "immutable=1", "vfs=unix-none"])
def test_a_uri_that_turns_off_locking_is_refused(option):
    with pytest.raises(ValueError, match="locks"):
        SQLiteJournal(f"file:x.db?{option}")


async def test_a_uri_for_a_file_that_must_exist_makes_none():
    with pytest.raises(JournalError, match=r"x\.db cannot be opened"):
        await SQLiteJournal("file:x.db?mode=rw").__aenter__()
    assert files() == []


async def test_a_file_that_cannot_be_opened_leaves_no_thread_to_outlive_the_loop(monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda each: (started.append(each), start(each)))
    with pytest.raises(JournalError):
        await SQLiteJournal("file:x.db?mode=rw").__aenter__()
    assert started == []


ADD = "INSERT INTO async_tools_items VALUES (:id, NULL, '')"


async def add(journal, *ids, then=None):
    async with journal._queue.transaction() as sql:
        for id in ids:
            await sql.run_each(ADD, [{"id": id}])
        if then:
            await then(sql)


async def added(journal):
    async with journal._queue.transaction(write=False) as sql:
        return {id for (id,) in await sql.run("SELECT id FROM async_tools_items", {})}


async def test_statements_that_wait_for_a_later_trip_fail_with_their_transaction():
    async def read(sql):
        await sql.run("SELECT 1", {})

    async def fail(sql):
        raise LookupError

    async with SQLiteJournal("x.db") as journal:
        for then in (None, read):
            with pytest.raises(JournalError, match="UNIQUE"):
                await add(journal, "before", "twice", "twice", "after", then=then)
        with pytest.raises(LookupError):
            await add(journal, "unsent", then=fail)
        await add(journal, "next")
        assert await added(journal) == {"next"}


async def test_a_transaction_cancelled_again_and_again_is_stored_whole_or_not_at_all():
    async def more(n, sql):
        await sql.run("SELECT 1", {})
        await sql.run_each(ADD, [{"id": f"{n}b"}])

    async with SQLiteJournal("x.db") as journal:
        for n in range(200):
            task = asyncio.create_task(add(journal, f"{n}a", then=partial(more, n)))
            behind = asyncio.create_task(add(journal, f"{n}c"))
            for _ in range(n):
                await asyncio.sleep(0)
            while task.cancel():
                await asyncio.sleep(0)
            await behind
            own = await added(journal) & {f"{n}{part}" for part in "abc"}
            assert own in ({f"{n}c"}, {f"{n}{part}" for part in "abc"})


async def test_a_commit_is_flushed_past_the_drives_cache():
    async with SQLiteJournal("x.db") as journal, journal._queue.transaction() as sql:
        assert await sql.run("PRAGMA fullfsync", {}) == [(1,)]
        assert await sql.run("PRAGMA synchronous", {}) == [(2,)]


def on_disk():
    """Through another process: closing a file in this one would drop SQLite's locks on it."""
    return subprocess.check_output(["cat", "x.db", "x.db-wal"])


def marks():
    return {mark.decode() for mark in re.findall(rb"mark\d{3}", on_disk())}


async def test_prune_gives_back_the_disk_and_leaves_no_pruned_text():
    chance = random.Random(1)
    names = [f"mark{n:03}" for n in chance.sample(range(1000), 60)]
    kept = set(names[::6])
    async with SQLiteJournal("x.db") as journal, SQLiteJournal("x.db") as other_process:
        runner, _ = scripted_runner([], ["done"], journal=journal)
        for name in names:  # rows of many sizes, which move between pages as others arrive
            await runner.run(name * chance.choice([1, 20, 60, 9000]), user=name, run_id=name)
        with database("x.db") as connection:
            old = [(name,) for name in names if name not in kept]
            connection.executemany(
                "UPDATE async_tools_runs SET updated_at = 0 WHERE run_id = ?", old
            )
        results = [await journal.result(name, user=name) for name in kept]
        before = len(on_disk())
        assert await journal.prune(3600) == 50
        assert marks() == kept
        assert len(on_disk()) < before / 4
        assert [await other_process.result(name, user=name) for name in kept] == results


async def test_prune_gives_back_the_disk_of_a_released_file():
    with database("x.db") as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript((Path(__file__).parent / "format-1.sql").read_text("utf-8"))
        # What its own pruning left, where SQLite is built without `secure_delete`.
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("CREATE TABLE pruned AS SELECT ? AS text", ["mark001" * 300_000])
        connection.execute("DROP TABLE pruned")
    async with SQLiteJournal("x.db") as journal:
        assert len(on_disk()) > 2_000_000 and "你好".encode() in on_disk()
        assert await journal.prune(0, unresolved=True) == 3
        assert len(on_disk()) < 200_000 and "你好".encode() not in on_disk()
        assert marks() == set()


async def test_a_reader_that_keeps_pruned_text_alive_is_logged(caplog):
    async with SQLiteJournal("x.db", timeout=0.1) as journal:
        await scripted_runner([], ["done"], journal=journal)[0].run("mark001", user="ada")
        with database("x.db") as backup:
            backup.execute("BEGIN")
            backup.execute("SELECT * FROM async_tools_runs").fetchall()
            assert await journal.prune(0) == 1
            assert "prune_left_text" in caplog.text and marks() == {"mark001"}
        assert await journal.prune(0) == 0
        assert marks() == set()


async def test_a_burst_of_deletions_rewrites_the_file_once(monkeypatch):
    async def count(file):
        rewrites.append(file)
        await reclaim(file)

    rewrites, reclaim = [], _File.reclaim
    monkeypatch.setattr(_File, "reclaim", count)
    users = [f"mark00{n}" for n in range(6)]
    async with SQLiteJournal("x.db") as journal:
        for user in users:
            await journal.tell("c", user, user=user)
        await asyncio.gather(*(journal.forget(user=user) for user in users[1:]))
        assert (len(rewrites), marks()) == (1, {"mark000"})
        await journal.forget(user="mark000")
        assert (len(rewrites), marks()) == (2, set())
