"""How a journal's size and work grow, with a scripted model. It exits with 1 if a target is missed.

python -m benchmarks.journal_cost [POSTGRES_URL]

SQLite's files are in the temporary folder. PostgreSQL's tables are in a schema that is dropped
afterwards. Give it an idle server, because all that the server logs is counted.
"""

import argparse
import asyncio
import json
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import async_tools as at
from async_tools.journal import PostgresJournal, SQLiteJournal
from async_tools.testing import ScriptedModel, call

TURNS = 200
REPEATS = 7
SAMPLES = 60
TABLES = [
    f"async_tools_{name}"
    for names in ("runs chats items progress parts", "outcomes requests mail follows")
    for name in names.split()
]
_chance = random.Random(0)


def prose(length: int) -> str:
    """Random letters, so that PostgreSQL's compression does not flatter it."""
    return "".join(_chance.choices("abcdefghijklmnopqrstuvwxyz     ", k=length))


@at.read_tool
async def get_order(order_id: str) -> str:
    """Look an order up."""
    await asyncio.sleep(0)
    return prose(700)


@at.write_tool
async def save_note(text: str) -> None:
    """Save a note."""
    await asyncio.sleep(0)


@at.write_tool(pause=False, key="order_id")
async def refund(order_id: str) -> None:
    """Refund an order."""


class Database(NamedTuple):
    journal: SQLiteJournal | PostgresJournal
    size: Callable[[], int]
    logged: Callable[[], int]
    """The bytes of write-ahead log since it was last asked."""
    execute: Callable[[str], Any]


class Row(NamedTuple):
    work: str
    figures: str
    ratio: float
    most: float


Fresh = Callable[[], AbstractAsyncContextManager[Database]]


@asynccontextmanager
async def fresh_file() -> AsyncIterator[Database]:
    def logged() -> int:
        written = Path(f"{path}-wal").stat().st_size
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return written

    with tempfile.TemporaryDirectory() as folder:
        async with SQLiteJournal(path := Path(folder, "runs.db")) as journal:
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                yield Database(journal, lambda: path.stat().st_size, logged, connection.execute)


@asynccontextmanager
async def fresh_schema(url: str) -> AsyncIterator[Database]:
    import psycopg

    def size() -> int:
        [(total,)] = server.execute(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
            f"WHERE relkind = 'r' AND relnamespace = '{name}'::regnamespace"
        )
        return int(total)

    def logged() -> int:
        nonlocal position
        before, [(position,)] = position, server.execute("SELECT pg_current_wal_lsn() - '0/0'")
        return int(position - before)

    name, position = f"journal_cost_{uuid4().hex}", 0
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE SCHEMA {name}; SET search_path = {name}")
        try:
            dsn = psycopg.conninfo.make_conninfo(url, options=f"-csearch_path={name}")
            async with PostgresJournal(dsn) as journal:
                yield Database(journal, size, logged, server.execute)
        finally:
            server.execute(f"DROP SCHEMA {name} CASCADE")


def runner_for(script: list, journal: SQLiteJournal | PostgresJournal) -> at.Runner:
    executor = at.Executor([get_order, save_note, refund], limits=at.Limits(max_calls=320))
    client, request = ScriptedModel(script).client(), {"instructions": prose(2000)}
    return at.Runner(client, executor, model="scripted", request=request, journal=journal)


async def chat(fresh: Fresh) -> list[Row]:
    """One run a turn: a question, a read and an answer."""
    script = [lambda _: [call("get_order", order_id=prose(8))], lambda _: prose(450)]
    items, logged, sizes = [], [], []
    async with fresh() as database:
        runner = runner_for(script, database.journal)
        for turn in range(1, TURNS + 1):
            items = (await runner.run(prose(200), user="ada", chat="long")).items
            logged.append(database.logged())
            if turn in (TURNS // 2, TURNS):
                sizes.append((database.size(), len(json.dumps(items, separators=(",", ":")))))
    (stored_by_half, half), (stored, size) = sizes
    early, late = statistics.median(logged[10:20]), statistics.median(logged[-10:])
    return [
        Row(
            f"size on disk, against its chat of {TURNS} turns",
            f"{stored / 1e6:.2f} MB, {size / 1e6:.2f} MB",
            stored / size,
            3,
        ),
        Row(
            "the same, for what the second half of the chat adds",
            f"{(stored - stored_by_half) / 1e6:.2f} MB, {(size - half) / 1e6:.2f} MB",
            (stored - stored_by_half) / (size - half),
            3,
        ),
        Row(
            f"log written by one of turns {TURNS - 9}-{TURNS}, against one of 11-20",
            f"{late / 1e3:.0f} kB, {early / 1e3:.0f} kB",
            late / early,
            2,
        ),
    ]


async def cpu_of_writes(fresh: Fresh, count: int) -> float:
    """This process's seconds, for one response of that many writes of 10 kB, all approved."""
    script = [[call("save_note", text=prose(10_000)) for _ in range(count)], "Saved."]
    async with fresh() as database:
        runner = runner_for(script, database.journal)
        began = time.process_time()
        result = await runner.run("Save them.", user="ada", approve=lambda ctx, call: True)
        spent = time.process_time() - began
    assert [each.status for each in result.calls] == ["ok"] * count
    return spent


async def writes(fresh: Fresh) -> Row:
    pairs = [[await cpu_of_writes(fresh, count) for count in (32, 320)] for _ in range(REPEATS)]
    few, many = map(statistics.median, zip(*pairs, strict=True))
    work = "CPU for 320 writes of 10 kB in one response, against 32"
    return Row(work, f"{many:.2f} s, {few:.2f} s", many / few, 12)


async def take_turns(journal: SQLiteJournal | PostgresJournal, chat: str, count: int) -> None:
    """Each is told something, and leaves a write waiting."""
    runner = runner_for([lambda _: [call("refund", order_id=prose(8))], "Asked."], journal)
    for _ in range(count):
        await journal.tell(chat, "Hello.", user="ada", key=uuid4().hex)
        await runner.run("Refund it.", user="ada", chat=chat)


def multiply(execute: Callable[[str], Any], times: int) -> None:
    """Copy every chat under new ids, for the same user, which is the hardest case for an index."""
    ids = ("id", "run_id", "chat_id", "last_run_id", "parent", "last_item", "setup")
    changed = {name: f"{name} || n" for name in ids} | {"updated_at": "updated_at - n"}
    numbers = f"WITH RECURSIVE k (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM k WHERE n < {times})"
    for table in TABLES:
        columns = [each[0] for each in execute(f"SELECT * FROM {table} LIMIT 0").description]
        copies = ", ".join(changed.get(each, each) for each in columns)
        execute(f"{numbers} INSERT INTO {table} SELECT {copies} FROM k, {table}")


async def side_by_side(work: str, most: float, *turns: Callable[[int], Awaitable[object]]) -> Row:
    """The median time of a large case's turn against a small one's, taken alternately."""
    times: list[list[float]] = [[], []]
    for number in range(SAMPLES):
        for turn, taken in zip(turns, times, strict=True):
            began = time.perf_counter()
            await turn(number)
            taken.append(time.perf_counter() - began)
    large, small = map(statistics.median, times)
    return Row(work, f"{large * 1e3:.1f} ms, {small * 1e3:.1f} ms", large / small, most)


async def crowded(fresh: Fresh) -> Row:
    async with fresh() as large, fresh() as small:
        for database, runs in [(large, 100_000), (small, 1000)]:
            await take_turns(database.journal, "c", 5)
            multiply(database.execute, runs // 5)
            if isinstance(database.journal, PostgresJournal):
                database.execute(f"ANALYZE {', '.join(TABLES)}")  # as autovacuum would

        def turn_in(database: Database) -> Callable[[int], Awaitable[None]]:
            return lambda number: take_turns(database.journal, f"c{number + 2}", 1)

        work = "a turn in a journal of 100,000 runs, against 1,000"
        return await side_by_side(work, 1.2, turn_in(large), turn_in(small))


async def long_chats(fresh: Fresh, *, with_writes: bool) -> Row:
    """Each sample is taken in a copy of the chat, so that the chat does not grow meanwhile."""
    async with fresh() as database:
        first = refund if with_writes else get_order
        script = [lambda _: [call(first.__name__, order_id=prose(8))], "Done."]
        turn = partial(runner_for(script, database.journal).run, "Please.", user="ada")
        for length in (TURNS, TURNS // 10):
            for _ in range(length - 1):
                await turn(chat=f"{length} turns, copy ")
        multiply(database.execute, SAMPLES + 1)

        def turn_in(length: int) -> Callable[[int], Awaitable[object]]:
            return lambda number: turn(chat=f"{length} turns, copy {number + 2}")

        work = f"turn {TURNS} of a chat, against turn {TURNS // 10}"
        work += ", if each leaves a write waiting" * with_writes
        return await side_by_side(work, 10, turn_in(TURNS), turn_in(TURNS // 10))


async def measure(databases: dict[str, Fresh]) -> bool:
    """Prints the table, and returns whether every target is met."""
    print("| database | work | measured | ratio | at most |\n|---|---|---|---|---|")
    are_met = True
    for name, fresh in databases.items():
        rows = [*await chat(fresh), await writes(fresh), await crowded(fresh)]
        for row in rows + [await long_chats(fresh, with_writes=each) for each in (False, True)]:
            print(f"| {name} | {row.work} | {row.figures} | {row.ratio:.1f} | {row.most} |")
            are_met &= row.ratio <= row.most
    return are_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("postgres", nargs="?", metavar="POSTGRES_URL")
    databases: dict[str, Fresh] = {"SQLite": fresh_file}
    if url := parser.parse_args().postgres:
        databases["PostgreSQL"] = partial(fresh_schema, url)
    sys.exit(not asyncio.run(measure(databases)))


if __name__ == "__main__":
    main()
