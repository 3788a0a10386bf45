"""Behind a pooler in transaction mode, a session is shared with strangers."""

import asyncio
import random

import anyio
import pytest

from async_tools.journal import JournalError, PostgresJournal
from tests.clock import fast_clock
from tests.journal import servers
from tests.journal.world import Ledger, approve_all, database, payment_runner
from tests.support import statuses

pytestmark = pytest.mark.xdist_group("own_server")

SETTINGS = """SELECT current_setting('lock_timeout'),
    current_setting('idle_in_transaction_session_timeout'),
    current_setting('transaction_isolation'), current_setting('synchronous_commit')"""


@pytest.fixture
def one_backend(own_postgres):
    with servers.pgbouncer(own_postgres, pool_size=1) as url:
        yield url


async def test_forty_runs_at_once_each_write_once(pgbouncer, tmp_path):
    ledger = Ledger(tmp_path / "ledger")

    async def pay():
        paused = await runner.run("hi", user="ada")
        result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
        assert statuses(result) == ["ok"] * 4

    async with PostgresJournal(pgbouncer) as journal, anyio.create_task_group() as group:
        runner = payment_runner(journal, ledger)
        for _ in range(40):
            group.start_soon(pay)
    assert len(ledger.keys("pay")) == len(set(ledger.keys("pay"))) == 40


async def test_the_journal_leaves_nothing_in_the_session(one_backend):
    with database(one_backend) as stranger:
        stranger.execute(
            "SET synchronous_commit = off; SET default_transaction_isolation = 'serializable'"
        )
        before = stranger.execute("SHOW ALL").fetchall()
        async with PostgresJournal(one_backend) as journal:
            for _ in range(6):  # psycopg would prepare a statement on its sixth use
                await payment_runner(journal, None).run("hi", user="ada")
        assert stranger.execute("SHOW ALL").fetchall() == before
        assert stranger.execute("SELECT name FROM pg_prepared_statements").fetchall() == []


@pytest.mark.parametrize(("theirs", "ours"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_a_strangers_settings_do_not_weaken_the_journal(one_backend, theirs, ours):
    async with PostgresJournal(one_backend, timeout=20) as journal:
        await journal.paused()
        servers.execute(
            one_backend,
            f"RESET ALL; SET synchronous_commit = {theirs}; "
            "SET default_transaction_isolation = 'serializable'",
        )
        async with journal._queue.transaction() as sql:
            assert await sql.run(SETTINGS, {}) == [("18s", "20s", "read committed", ours)]


async def test_cancelling_again_and_again_harms_neither_the_pool_nor_the_pooler(own_postgres):
    moments = random.Random(1)

    async def transact():
        async with journal._queue.transaction() as sql:
            await sql.run("SELECT pg_sleep(0.005)", {})

    async def cancel_twice():
        for _ in range(30):
            task = asyncio.create_task(transact())
            for _ in range(2):
                await asyncio.sleep(moments.random() / 250)
                task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    with servers.pgbouncer(own_postgres, pool_size=3) as url:
        async with PostgresJournal(url, connections=4) as journal:
            await asyncio.gather(*(cancel_twice() for _ in range(3)))
            assert await asyncio.gather(*(journal.paused() for _ in range(9))) == [[]] * 9


@pytest.mark.timeout(30)
async def test_a_full_pool_is_an_error_and_not_a_hang(one_backend):
    async with PostgresJournal(one_backend, timeout=20) as journal:
        runner = payment_runner(journal, None)
        await journal.paused()  # Its first connection opens in the background, at its own pace.
        with database(one_backend) as stranger, stranger.transaction():
            stranger.execute("SELECT 1")
            with (
                fast_clock(),
                pytest.raises(JournalError, match="cannot be written: no answer in 20 s"),
            ):
                await runner.run("hi", user="ada", run_id="r1")
            with (
                fast_clock(),
                pytest.raises(JournalError, match=r"cannot be opened: no answer in 12.5 s"),
            ):
                await PostgresJournal(one_backend, timeout=12.5).__aenter__()
        assert (await runner.run("hi", user="ada", run_id="r1")).status == "paused"
