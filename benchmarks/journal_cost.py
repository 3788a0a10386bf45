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
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import async_tools as at
from async_tools.journal import PostgresJournal, SQLiteJournal
from async_tools.testing import ScriptedModel, call

TURNS = 200
REPEATS = 7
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


class Database(NamedTuple):
    journal: SQLiteJournal | PostgresJournal
    size: Callable[[], int]
    logged: Callable[[], int]
    """The bytes of write-ahead log since it was last asked."""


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
            yield Database(journal, lambda: path.stat().st_size, logged)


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
        server.execute(f"CREATE SCHEMA {name}")
        try:
            dsn = psycopg.conninfo.make_conninfo(url, options=f"-csearch_path={name}")
            async with PostgresJournal(dsn) as journal:
                yield Database(journal, size, logged)
        finally:
            server.execute(f"DROP SCHEMA {name} CASCADE")


def runner_for(script: list, database: Database) -> at.Runner:
    executor = at.Executor([get_order, save_note], limits=at.Limits(max_calls=320))
    client, request = ScriptedModel(script).client(), {"instructions": prose(2000)}
    return at.Runner(client, executor, model="scripted", request=request, journal=database.journal)


async def chat(fresh: Fresh) -> list[Row]:
    """One run a turn: a question, a read and an answer."""
    script = [lambda _: [call("get_order", order_id=prose(8))], lambda _: prose(450)]
    items, logged, sizes = [], [], []
    async with fresh() as database:
        runner = runner_for(script, database)
        for turn in range(1, TURNS + 1):
            question = {"role": "user", "content": prose(200)}
            items = (await runner.run([*items, question], user="ada")).items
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
        runner = runner_for(script, database)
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


async def measure(databases: dict[str, Fresh]) -> bool:
    """Prints the table, and returns whether every target is met."""
    print("| database | work | measured | ratio | at most |\n|---|---|---|---|---|")
    are_met = True
    for name, fresh in databases.items():
        for row in [*await chat(fresh), await writes(fresh)]:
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
