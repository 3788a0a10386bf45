"""Journals by address, and real processes to share them with."""

import json
import multiprocessing
import os
import signal
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing, contextmanager

import anyio
import pytest

import async_tools as at
from async_tools.journal import PostgresJournal, SQLiteJournal
from async_tools.testing import call
from tests.clock import pass_time
from tests.support import scripted_runner

# Children fork from a clean server that has done the slow imports, so each starts in milliseconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["pytest", "async_tools.journal._postgres_store", "tests.journal.warm_up"]
)


on_each_database = pytest.mark.parametrize("address", ["sqlite", "postgres"], indirect=True)
"""For tests that would learn nothing from PgBouncer."""

KILL_STRIDE = int(os.environ.get("ASYNC_TOOLS_TEST_KILL_STRIDE", "3"))
"""The longer sweeps kill at every so many steps. 1 is every step."""


def open_journal(address, **options):
    kind = PostgresJournal if address.startswith("postgres") else SQLiteJournal
    return kind(address, **options)


@contextmanager
def database(address):
    """A plain connection that commits each statement."""
    if address.startswith("postgres"):
        import psycopg

        connection = psycopg.connect(address, autocommit=True, prepare_threshold=None)
    else:
        connection = sqlite3.connect(address, isolation_level=None)
    with closing(connection):
        yield connection


def _main(function, args):
    anyio.run(function, *args)


def spawn(function, *args):
    process = processes.Process(target=_main, args=(function, args), daemon=True)
    process.start()
    return process


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def code_of(attempt):
    with pytest.raises(at.RunError) as raised:
        await attempt
    return raised.value.code


async def exit_code(process):
    await anyio.to_thread.run_sync(process.join, 90)
    return process.exitcode


class Ledger:
    """The outside world: a file with a line for each time that a write took effect."""

    def __init__(self, path):
        self.path = path

    def add(self, name, key):
        with open(self.path, "a") as file:
            file.write(json.dumps([name, key]) + "\n")

    def keys(self, name):
        if not os.path.exists(self.path):
            return []
        with open(self.path) as file:
            return [key for each, key in map(json.loads, file) if each == name]


async def nothing():
    pass


def payment_runner(journal, ledger, step=nothing):
    """A read, a write that must not be repeated, one that may be, and another read."""

    @at.read_tool
    async def look():
        await step()

    async def write(ctx: at.Context, name: str):
        await step()
        ledger.add(name, ctx.idempotency_key)
        await step()
        return name

    tools = [
        look,
        at.write_tool(write, name="pay"),
        at.write_tool(write, name="ship", idempotent=True),
    ]
    calls = [call("look"), call("pay", name="pay"), call("ship", name="ship"), call("look")]
    return scripted_runner(tools, [calls, "done"], journal=journal)[0]


def approve_all(result):
    return {pending.id: True for pending in result.pending}


async def when_free(attempt):
    """Try until the lease of whoever has the run is gone."""
    with anyio.fail_after(60):
        while True:
            try:
                return await attempt()
            except at.RunError as error:
                if error.code not in ("busy", "lease_lost"):
                    raise
            await anyio.sleep(0.02)


def expire_leases(address):
    """In place of waiting for the leases of a process that is dead or stalled."""
    with database(address) as connection:
        connection.execute("UPDATE async_tools_runs SET held_until = 0")


async def outlast_the_lease(address, run_id, lease):
    """Lets more time pass than a lease lasts, in two halves, and waits for a renewal after each.

    The database has a clock of its own, so for it the lease is made older instead.
    """

    def held_until(statement):
        with database(address) as connection:
            return connection.execute(statement).fetchall()

    row = f"WHERE run_id = '{run_id}'"
    age = f"UPDATE async_tools_runs SET held_until = held_until - {lease * 0.6} {row}"
    look = f"SELECT held_until FROM async_tools_runs {row}"
    for _ in range(2):
        aged = await anyio.to_thread.run_sync(held_until, f"{age} RETURNING held_until")
        while await anyio.to_thread.run_sync(held_until, look) == aged:
            await pass_time(lease / 4)


def sooner(*settings):
    """SQL that cuts timers which the journal has set on PostgreSQL to a hundredth.

    A short `timeout` would also hurry the statements that are meant to succeed.
    """
    names = ", ".join(f"'{name}'" for name in settings)
    shorten = "set_config(name, (setting::int / 100)::text, true)"
    return f"SELECT {shorten} FROM pg_settings WHERE name IN ({names})"


def begin_writes_with(journal, statement):
    journal._queue.store._begin_write += f"; {statement}"


def step_at_each_commit(journal, step):
    """Calls `step` just before each transaction ends, and just after."""
    transaction = journal._queue.transaction

    @asynccontextmanager
    async def watched(**options):
        async with transaction(**options) as sql:
            yield sql
            step()
        step()

    journal._queue.transaction = watched


def tables_of(address):
    listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if address.startswith("postgres"):
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    with database(address) as connection:
        names = [name for (name,) in connection.execute(listing).fetchall()]
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def everything_in(address):
    return str(tables_of(address))


def traces_in(address):
    """Every byte of SQLite's files, or every row of PostgreSQL's tables."""
    if address.startswith("postgres"):
        return everything_in(address).encode()
    # In another process: closing a file here would drop this process's locks on it.
    files = [path for path in (address, f"{address}-wal") if os.path.exists(path)]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
