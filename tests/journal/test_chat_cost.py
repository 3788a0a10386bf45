"""What the database reads for a chat must not depend on how many other chats its user has."""

from contextlib import asynccontextmanager

import pytest

from benchmarks.journal_cost import TABLES, multiply, take_turns
from tests.journal.talk import Talk
from tests.journal.world import database, on_each_database, open_journal

ROWS_READ = (
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relnamespace = current_schema()::regnamespace"
)


async def count_work(journal, address):
    """Returns a list that gains PostgreSQL's rows read, or SQLite's instructions in tens."""
    work, transaction = [], journal._queue.transaction

    @asynccontextmanager
    async def counted(**options):
        async with transaction(**options) as sql:
            [(before,)] = await sql.run(ROWS_READ, {})
            yield sql
            [(after,)] = await sql.run(ROWS_READ, {})
            work.append(after - before)

    if address.startswith("postgres"):
        journal._queue.transaction = counted
    else:
        await journal._queue.store._connection.set_progress_handler(lambda: work.append(1), 10)
    return work


@pytest.mark.slow
@on_each_database
@pytest.mark.parametrize("statistics", ["none", "fresh"])
async def test_using_a_chat_reads_none_of_the_others(address, statistics):
    copies = 3000
    async with open_journal(address, notify=lambda notice: None) as journal:
        await take_turns(journal, "c", 2)
    with database(address) as connection:
        multiply(connection.execute, copies)
        for table in TABLES if statistics == "fresh" else ():
            connection.execute(f"ANALYZE {table}")
    async with open_journal(address) as journal:
        work, talk = await count_work(journal, address), Talk(journal)
        await take_turns(journal, "c", 1)
        await talk.decide((await talk.chat()).runs[0], "no")
        await journal.stop((await talk.say("well?")).run_id, user="ada")
        await journal.chats(user="ada", limit=3)
    assert 0 < sum(work) < copies
