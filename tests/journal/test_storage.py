"""Journals that are old, new, foreign, locked, full or restarted."""

import asyncio
import math
import resource
import signal
import sqlite3
import traceback
from pathlib import Path

import anyio
import pytest

import async_tools as at
from async_tools.journal import JournalError, PostgresJournal, SQLiteJournal
from async_tools.testing import call
from tests.clock import NO_TIME_LIMITS, pass_time
from tests.journal.world import (
    Ledger,
    approve_all,
    begin_writes_with,
    database,
    exit_code,
    expire_leases,
    open_journal,
    payment_runner,
    sooner,
    spawn,
)
from tests.ports import unused_port
from tests.support import scripted_runner, statuses


async def test_format_1_opens_whole(address, tmp_path):
    script = (Path(__file__).parent / "format-1.sql").read_text("utf-8")
    with database(address) as connection:
        getattr(connection, "executescript", connection.execute)(script)
    ledger = Ledger(tmp_path / "ledger")
    async with open_journal(address) as journal:
        runner = payment_runner(journal, ledger)
        finished = await runner.run("你好", user="ada", run_id="finished")
        assert (finished.text, statuses(finished)) == ("done", ["ok", "ok", "denied", "ok"])
        decided = await journal.approvals(run_id="finished")
        assert [(r.by, r.approved, r.reason) for r in decided] == [
            ("manager", True, None),
            ("manager", False, "not yet"),
        ]
        [midway] = await journal.unknown_outcomes()
        assert statuses(await runner.resume("killed", {}, user="ada")) == ["ok"] * 4
        assert (ledger.keys("pay"), ledger.keys("ship")) == ([], [midway.idempotency_key])
        [paused] = await journal.paused()
        assert (
            statuses(await runner.resume("paused", approve_all(paused), user="ada")) == ["ok"] * 4
        )


async def test_a_newer_format_is_refused(address):
    async with open_journal(address):
        pass
    with database(address) as connection:
        connection.execute("INSERT INTO async_tools_journal VALUES (99)")
    with pytest.raises(JournalError, match=r"format 99.*newer.*upgrade"):
        await open_journal(address).__aenter__()


async def test_a_journal_must_be_open(address, tmp_path):
    with pytest.raises(JournalError, match="async with"):
        await payment_runner(open_journal(address), None).run("hi", user="ada")


async def test_a_file_that_is_no_journal_is_left_untouched(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header" * 9)
    with database(str(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE things (id)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, words in [
        ("notes.txt", "not a database"),
        ("other.db", "another program's"),
        ("missing/journal.db", "No such file"),
    ]:
        with pytest.raises(JournalError, match=words):
            await SQLiteJournal(tmp_path / name).__aenter__()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


async def test_a_new_file_is_for_its_owner_alone(tmp_path):
    async with SQLiteJournal(tmp_path / "journal.db"):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("moment", ["before the write", "during the write"])
async def test_a_locked_journal_stops_the_run_with_a_clear_error(address, tmp_path, moment):
    ledger = Ledger(tmp_path / "ledger")
    with database(address) as other:

        def lock():
            other.execute("BEGIN")
            other.execute("UPDATE async_tools_runs SET holder = holder")

        def before(event):
            if isinstance(event, at.events.CallStarted) and moment == "before the write":
                lock()

        async def during():
            if moment == "during the write" and ledger.keys("pay"):
                lock()

        is_postgres = address.startswith("postgres")
        async with open_journal(address, timeout=20 if is_postgres else 0.1) as journal:
            if is_postgres:
                begin_writes_with(journal, sooner("lock_timeout"))
            runner = payment_runner(journal, ledger)
            decisions = approve_all(await runner.run("hi", user="ada", run_id="r1"))
            troubled = payment_runner(journal, ledger, during)
            with pytest.raises(JournalError, match=r"journal.*lock") as raised:
                await troubled.resume("r1", decisions, user="ada", on_event=before)
            wrote = moment == "during the write"
            assert statuses(raised.value.result)[1:3] == [
                "ok" if wrote else "cancelled",
                "cancelled",
            ]
            assert (len(ledger.keys("pay")), ledger.keys("ship")) == (wrote, [])
            other.execute("ROLLBACK")
        expire_leases(address)
        async with open_journal(address) as journal:
            result = await payment_runner(journal, ledger).resume("r1", {}, user="ada")
    assert statuses(result) == ["ok", "outcome_unknown" if wrote else "ok", "ok", "ok"]
    assert len(ledger.keys("pay")) == 1


async def run_out_of_space(address, ledger, decisions):
    def fill_the_disk(event):
        if isinstance(event, at.events.CallStarted):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # room for the ledger alone

    async with open_journal(address) as journal:
        with pytest.raises(JournalError, match="cannot be written") as raised:
            runner = payment_runner(journal, ledger)
            await runner.resume("r1", decisions, user="ada", on_event=fill_the_disk)
        assert isinstance(raised.value.__cause__, sqlite3.Error)


async def test_on_a_full_disk_no_write_starts(tmp_path):
    address, ledger = str(tmp_path / "journal.db"), Ledger(tmp_path / "ledger")
    async with open_journal(address) as journal:
        runner = payment_runner(journal, ledger)
        decisions = approve_all(await runner.run("hi", user="ada", run_id="r1"))
        assert await exit_code(spawn(run_out_of_space, address, ledger, decisions)) == 0
        assert ledger.keys("pay") == []
        expire_leases(address)
        assert statuses(await runner.resume("r1", {}, user="ada")) == ["ok"] * 4


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://app:hunter2@127.0.0.1:{port}/shop",
        "postgresql://app:p@hunter2@127.0.0.1:{port}/shop",
        "postgresql://app:hunter2/x@127.0.0.1:{port}/shop",
        "postgresql://app:hunter2%zz@127.0.0.1:{port}/shop",
        "postgresql://app:hunter2@[::1/shop",
        "host=127.0.0.1 port={port} password=a hunter2",
    ],
)
async def test_a_password_never_shows(dsn, caplog):
    pytest.importorskip("psycopg")
    with caplog.at_level("DEBUG"), pytest.raises(JournalError) as raised:
        await PostgresJournal(dsn.format(port=unused_port())).__aenter__()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


@pytest.mark.xdist_group("own_server")
async def test_a_crash_of_postgresql_in_mid_run_loses_nothing_acknowledged(
    own_server, own_postgres, tmp_path
):
    ledger, restarts = Ledger(tmp_path / "ledger"), []

    async def crash_after_each_effect():
        if len(ledger.keys("pay") + ledger.keys("ship")) > len(restarts):
            restarts.append(await anyio.to_thread.run_sync(own_server.control, "restart"))

    async with PostgresJournal(own_postgres) as first, PostgresJournal(own_postgres) as second:
        async with anyio.create_task_group() as group:
            for _ in range(200):  # fills the pool with connections that the crash will break
                group.start_soon(second.paused)
        paused = await payment_runner(first, ledger).run("hi", user="ada")
        runner = payment_runner(second, ledger, crash_after_each_effect)
        result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
        assert (statuses(result), len(restarts)) == (["ok"] * 4, 2)
        assert await first.result(paused.run_id, user="ada") == result
        assert [record.approved for record in await first.approvals()] == [True, True]
    assert len(ledger.keys("pay")) == len(ledger.keys("ship")) == 1


@pytest.mark.parametrize("long", [math.inf, 1e12])
async def test_any_time_may_be_endless(address, tmp_path, long):
    ledger, times = Ledger(tmp_path / "ledger"), ("lease", "timeout", "approval_timeout")
    async with open_journal(address, **dict.fromkeys(times, long)) as journal:
        runner = payment_runner(journal, ledger)
        decisions = approve_all(await runner.run("hi", user="ada", run_id="r1"))
        assert (len(await journal.paused()), len(await journal.approvals())) == (1, 2)
        with database(address) as other:
            other.execute("BEGIN")
            other.execute("UPDATE async_tools_runs SET holder = holder")
            asyncio.get_running_loop().call_later(0.2, other.execute, "ROLLBACK")
            assert statuses(await runner.resume("r1", decisions, user="ada")) == ["ok"] * 4
        assert (await journal.prune(long), await journal.prune(0)) == (0, 1)


async def test_text_that_looks_like_sql_stays_text(journal):
    text = r"""'; DROP TABLE async_tools_runs; -- \' \\ $$ "x" %s %(user)s 100% :now :user 订单"""
    runner, _ = scripted_runner([], [text], journal=journal)
    result = await runner.run(text, user=text, run_id=text)
    assert (result.text, await journal.result(text, user=text)) == (text, result)


async def test_a_read_sees_one_moment(address, journal):
    count = "SELECT count(*) FROM async_tools_runs"
    async with open_journal(address) as other, journal._queue.transaction(write=False) as sql:
        assert await sql.run(count, {}) == [(0,)]
        await payment_runner(other, None).run("hi", user="ada")
        assert await sql.run(count, {}) == [(0,)]


async def test_a_burst_may_queue_for_longer_than_the_timeout_and_the_lease(address):
    async def slow_transaction():
        async with journal._queue.transaction() as sql:  # it takes 100 s, by either clock
            await sql.run("UPDATE async_tools_runs SET held_until = held_until - 100", {})
            await pass_time(100)

    async def burst():
        for _ in range(30):
            group.start_soon(slow_transaction)

    options = {"connections": 1} if address.startswith("postgres") else {}
    async with (
        open_journal(address, timeout=1000, lease=2000, **options) as journal,
        anyio.create_task_group() as group,
    ):
        tools = [at.write_tool(burst, approval=False)]
        script = [[call("burst")], [call("burst")], "done"]
        runner, _ = scripted_runner(tools, script, limits=NO_TIME_LIMITS, journal=journal)
        assert statuses(await runner.run("hi", user="ada")) == ["ok", "ok"]


async def test_runs_queued_on_a_locked_file_do_not_each_wait_out_the_timeout(tmp_path):
    address, causes = str(tmp_path / "journal.db"), []

    async def attempt():
        with pytest.raises(JournalError, match="locked") as raised:
            await runner.run("hi", user="ada")
        causes.append(raised.value.__cause__)

    async with SQLiteJournal(address, timeout=0.1) as journal:
        runner = payment_runner(journal, None)
        with database(address) as other:
            other.execute("BEGIN IMMEDIATE")
            async with anyio.create_task_group() as group:
                for _ in range(20):
                    group.start_soon(attempt)
        assert (await runner.run("hi", user="ada")).status == "paused"
    assert [type(cause) for cause in causes] == [sqlite3.OperationalError] + [type(None)] * 19
