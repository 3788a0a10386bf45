"""The pool under cancellation and contention, on real files."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import pytest

from async_tools_db import Database, DatabaseError

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
ADD = "INSERT INTO customers VALUES (?, 'Sample account')"


async def added(db):
    rows = await db.read("SELECT id FROM customers WHERE name = 'Sample account'")
    return {row["id"] for row in rows}


async def add(db, name):
    async with db.transaction() as query:
        await query(ADD, name)


async def by_scope(work, ready):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await ready.wait()
        group.cancel_scope.cancel()


async def by_task_cancel(work, ready):
    task = asyncio.create_task(work())
    await ready.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_repeated_task_cancel(work, ready):
    task = asyncio.create_task(work())
    await ready.wait()
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()


async def by_asyncio_timeout(work, ready):
    async def expire():
        await ready.wait()
        timeout.reschedule(0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            trigger = asyncio.create_task(expire())
            await work()
    await trigger


@pytest.fixture(params=[by_scope, by_task_cancel, by_repeated_task_cancel, by_asyncio_timeout])
def cancel(request):
    return request.param


async def define(db, name, function):
    for connection in db._connections:
        await connection.create_function(name, 0, function)


async def signal_from_sql(db):
    """An event that `SELECT started()` sets from the connection's thread."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    await define(db, "started", lambda: loop.call_soon_threadsafe(event.set) and 1)
    return event


async def test_a_cancelled_read_is_interrupted(shop_path, cancel):
    async with Database(shop_path, readers=1) as db:
        running = await signal_from_sql(db)
        tasks = asyncio.all_tasks()
        await cancel(lambda: db.read(ENDLESS.replace("SELECT 1", "SELECT started()")), running)
        assert asyncio.all_tasks() == tasks
        assert await added(db) == set()


async def test_a_read_cancelled_before_its_statement_begins_is_interrupted(shop_path, cancel):
    loop, binding, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    class SlowToBind:
        def __conform__(self, protocol):
            loop.call_soon_threadsafe(binding.set)
            release.wait()
            return 1

    async with Database(shop_path, readers=1) as db:
        reader = db._connections[-1]
        interrupt = reader.interrupt

        async def release_after_the_first_interrupt():
            await interrupt()
            release.set()

        reader.interrupt = release_after_the_first_interrupt
        endless = ENDLESS.replace("SELECT 1", "SELECT ?")
        await cancel(lambda: db.read(endless, SlowToBind()), binding)
        assert await added(db) == set()


@pytest.mark.parametrize("during_a_statement", [False, True])
async def test_a_cancelled_write_rolls_back_and_frees_the_lock(db, cancel, during_a_statement):
    """jaylfc/taOS#2771"""
    written = await signal_from_sql(db)

    async def write():
        async with db.transaction() as query:
            await query(ADD, "abandoned")
            if during_a_statement:
                await query(ENDLESS.replace("SELECT 1", "SELECT started()"))
            written.set()
            await anyio.sleep_forever()

    await cancel(write, written)
    with closing(sqlite3.connect(db.path, timeout=0)) as other:
        other.execute("BEGIN IMMEDIATE")
    await add(db, "next")
    assert await added(db) == {"next"}


async def test_a_write_that_waits_for_the_lock_can_be_cancelled(shop_path, cancel):
    loop, waiting = asyncio.get_running_loop(), asyncio.Event()
    async with Database(shop_path, lock_timeout=3600) as db:
        await db._connections[0].set_trace_callback(
            lambda sql: loop.call_soon_threadsafe(waiting.set)
        )
        with closing(sqlite3.connect(shop_path)) as other:
            other.execute("BEGIN IMMEDIATE")
            await cancel(lambda: add(db, "abandoned"), waiting)
        await add(db, "next")
        assert await added(db) == {"next"}


async def test_cancelling_at_every_step_leaves_no_thread_and_no_half_write(shop_path):
    async def use(name):
        async with Database(shop_path, readers=1) as db, db.transaction() as query:
            await query(ADD, f"{name}-first")
            await query(ADD, f"{name}-second")

    await use("warm-up")
    before = set(threading.enumerate())
    for step in range(80):
        task = asyncio.create_task(use(step))
        await asyncio.sleep(step / 10_000)
        task.cancel()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        assert outcome is None or isinstance(outcome, asyncio.CancelledError)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive() or thread.name.startswith("asyncio")
    async with Database(shop_path) as db:
        names = await added(db)
    assert all(name.replace("first", "second") in names for name in names)


async def test_readers_run_at_once_and_beside_the_writer(db):
    await define(db, "meet", threading.Barrier(4, timeout=10).wait)
    async with db.transaction() as query:
        await query(ADD, "uncommitted")
        arrivals = await asyncio.gather(*(db.read("SELECT meet()") for _ in range(4)))
        assert await added(db) == set()
    assert sorted(rows[0][0] for rows in arrivals) == [0, 1, 2, 3]


async def test_a_reader_cannot_write(db):
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        await db.read(ADD, "sneaked")


async def test_transactions_do_not_mix(db):
    """omnilib/aiosqlite#19, and jaylfc/taOS#2771 for a write that raises"""
    with pytest.raises(ValueError, match="A fails"):
        async with db.transaction() as query:
            await query(ADD, "a")
            b = asyncio.create_task(add(db, "b"))
            assert await added(db) == set()  # the pause, in which B tries to write
            raise ValueError("A fails")
    await b
    assert await added(db) == {"b"}


async def test_twenty_transactions_at_once_all_commit(db):
    """use-agent-os/agent-os#891"""

    async def write(n):
        async with db.transaction() as query:
            await query(ADD, f"{n}-first")
            await query(ADD, f"{n}-second")

    await asyncio.gather(*map(write, range(20)))
    assert len(await added(db)) == 40


INCREMENT = """
import asyncio, sys
from async_tools_db import Database

async def increment(db):
    async with db.transaction() as query:
        [(quantity,)] = await query("SELECT quantity FROM stock WHERE sku = 'PEN-002'")
        await query("UPDATE stock SET quantity = ? WHERE sku = 'PEN-002'", quantity + 1)

async def main():
    async with Database(sys.argv[1]) as db:
        print("ready", flush=True)
        sys.stdin.read()
        await asyncio.gather(*(increment(db) for _ in range(50)))

asyncio.run(main())
"""


async def test_processes_that_read_then_write_wait_their_turn(db):
    """omnilib/aiosqlite#251"""
    command = [sys.executable, "-c", INCREMENT, db.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(4)]
    for process in processes:
        with process.stdout:
            assert process.stdout.readline() == b"ready\n"
    for process in processes:
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0] * 4
    [(quantity,)] = await db.read("SELECT quantity FROM stock WHERE sku = 'PEN-002'")
    assert quantity == 200


async def test_a_lock_held_past_the_timeout_is_named(shop_path):
    async with Database(shop_path, lock_timeout=0.1) as db:
        with closing(sqlite3.connect(shop_path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(DatabaseError, match="locked by another program"):
                await add(db, "late")
        assert await added(db) == set()


EXIT = """
import asyncio, sys
from async_tools_db import Database

async def main():
    global db  # still referenced at exit, so garbage collection cannot close it
    async with Database(sys.argv[1]) as db:
        await db.read("SELECT 1")
        {ending}

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("raise ValueError", "ValueError"),
        (f"asyncio.current_task().cancel(); await db.read({ENDLESS!r})", "CancelledError"),
        (f"asyncio.create_task(db.read({ENDLESS!r})); await asyncio.sleep(0); 1 / 0", "Zero"),
    ],
    ids=["fails", "is cancelled", "leaves a query running"],
)
def test_the_process_exits_with_every_connection_closed(shop_path, ending, error):
    """omnilib/aiosqlite#355"""
    command = [sys.executable, "-c", EXIT.format(ending=ending), shop_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert error in done.stderr.splitlines()[-1]
    # SQLite removes its log when the last connection closes.
    assert list(shop_path.parent.iterdir()) == [shop_path]


async def test_a_closed_database_says_so(shop_path):
    async with Database(shop_path) as db:
        pass
    with pytest.raises(DatabaseError, match="closed"):
        await db.read("SELECT 1")
