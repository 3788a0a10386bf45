"""Finding a run must cost the same however many its user has."""

import sqlite3

from async_tools._seams import lookups_of
from async_tools.journal._store import THIS_RUN
from tests.journal.world import database


async def plan_of(journal, address, statement, values):
    with database(address) as connection:
        is_sqlite = isinstance(connection, sqlite3.Connection)
    async with journal._queue.transaction(write=False) as sql:
        if not is_sqlite:
            await sql.run("SET LOCAL enable_seqscan = off", {})
        return str(await sql.run(f"EXPLAIN {'QUERY PLAN' * is_sqlite} {statement}", values))


async def test_one_run_is_found_by_its_key(journal, address):
    statement = f"SELECT status FROM async_tools_runs WHERE {THIS_RUN}"
    plan = await plan_of(journal, address, statement, {"user": "ada", "run_id": "r1"})
    assert "async_tools_runs_pkey" in plan or "(user_id=? AND run_id=?)" in plan


async def test_a_users_runs_are_listed_from_the_index_of_times(journal, address):
    find, plans = lookups_of(journal, ""), []

    async def explain(statement, values):
        plans.append(await plan_of(journal, address, statement, values | {"prefix": ""}))
        return []

    find._rows = explain
    await find.runs("ada", 20, None)
    await find.find_chat("ada", ["one", "other"])
    assert "async_tools_runs_newest" in plans[0]
    assert "async_tools_chats_pkey" in plans[1] or "(user_id=? AND chat_id=?)" in plans[1]
