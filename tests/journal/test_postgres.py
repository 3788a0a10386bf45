"""A PostgreSQL server that is frozen, locked or short of a standby, and replicas that freeze."""

import asyncio
import math
import os
import signal
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from types import SimpleNamespace

import anyio
import psutil
import pytest

import async_tools as at
from async_tools.journal import JournalError, PostgresJournal
from async_tools.journal._renewal import renew_for_ever
from async_tools.testing import call
from tests.clock import NO_TIME_LIMITS, fast_clock, pass_time, skip_ahead, until
from tests.journal.conftest import with_parameter
from tests.journal.servers import execute
from tests.journal.world import (
    Ledger,
    approve_all,
    begin_writes_with,
    database,
    outlast_the_lease,
    payment_runner,
    sooner,
)
from tests.support import scripted_runner, statuses

pytestmark = [
    pytest.mark.timeout(60),
    pytest.mark.xdist_group("own_server"),
    pytest.mark.usefixtures("journal_feels_skips"),
]

BACKENDS = (
    "SELECT pid FROM pg_stat_activity "
    "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
)
WAITING_FOR_A_STANDBY = f"{BACKENDS} AND wait_event = 'SyncRep'"
IN_DOUBT = "may or may not have recorded"


@asynccontextmanager
async def giving_up_on_the_standby(url):
    """Skips 30 s whenever a commit begins to wait for it."""

    async def watch():
        seen = set()
        while True:
            waiting = set(execute(url, WAITING_FOR_A_STANDBY.replace("pid", "query_start", 1)))
            skip_ahead(30 if waiting - seen else 0)
            seen |= waiting
            await anyio.sleep(0.01)

    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        yield
        group.cancel_scope.cancel()


@contextmanager
def frozen_backends(url):
    pids = []

    def freeze():
        pids.extend(pid for (pid,) in execute(url, BACKENDS))
        _signal(pids, signal.SIGSTOP)

    try:
        yield freeze
    finally:
        _signal(pids, signal.SIGCONT)


@contextmanager
def frozen_server(server):
    """It goes by process, since the server does not list a backend that is still starting."""
    parent, pids = psutil.Process(server.pid), [server.pid]

    def freeze():
        parent.suspend()
        while parent.status() != psutil.STATUS_STOPPED:
            time.sleep(0.001)
        pids.extend(child.pid for child in parent.children())
        _signal(pids, signal.SIGSTOP)

    try:
        yield freeze
    finally:
        _signal(pids, signal.SIGCONT)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


async def test_a_frozen_backend_is_an_error_and_the_next_call_gets_another(own_postgres):
    async with PostgresJournal(own_postgres, timeout=30, connections=1) as journal:
        runner = payment_runner(journal, None)
        await journal.paused()
        with frozen_backends(own_postgres) as freeze:
            freeze()
            with (
                fast_clock(),
                pytest.raises(JournalError, match="cannot be written: no answer in 30 s"),
            ):
                await runner.run("hi", user="ada", run_id="r1")
            assert (await runner.run("hi", user="ada", run_id="r1")).status == "paused"


async def test_a_connection_that_died_while_idle_is_replaced_unnoticed(own_postgres):
    async with PostgresJournal(own_postgres, connections=1) as journal:
        await journal.paused()
        execute(own_postgres, f"SELECT pg_terminate_backend(pid, 9000) FROM ({BACKENDS}) AS b")
        assert (await payment_runner(journal, None).run("hi", user="ada")).status == "paused"


async def test_a_server_that_is_frozen_whole_fails_every_call_and_lets_go(own_server, own_postgres):
    with frozen_server(own_server) as freeze, ExitStack() as stack:
        async with PostgresJournal(own_postgres, timeout=30, connections=3) as journal:
            await journal.paused()
            freeze()
            stack.enter_context(fast_clock())  # until the journal has closed
            calls = [journal.paused() for _ in range(50)]
            errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {JournalError}


async def test_a_commit_that_a_frozen_backend_was_sent_is_in_doubt(own_postgres):
    async with PostgresJournal(own_postgres, timeout=30, connections=1) as journal:
        await journal.paused()
        with (
            frozen_backends(own_postgres) as freeze,
            ExitStack() as stack,
            pytest.raises(JournalError, match=IN_DOUBT),
        ):
            async with journal._queue.transaction() as sql:
                await sql.run("UPDATE async_tools_runs SET holder = holder", {})
                freeze()
                stack.enter_context(fast_clock())


@pytest.fixture
def standby(own_postgres):
    """Names the synchronous standby, which does not exist, and waits until commits heed it."""
    url = with_parameter(own_postgres, "options=-csynchronous_commit%3Dlocal")

    async def name(names):
        execute(url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        execute(url, "SELECT pg_reload_conf()")
        await until(lambda: execute(url, "SHOW synchronous_standby_names") == [(names,)])
        # The checkpointer tells the backends. It may be in its first round as it gets the signal.
        execute(url, "CHECKPOINT; CHECKPOINT")

    yield name
    execute(url, "ALTER SYSTEM RESET ALL")
    execute(url, "SELECT pg_reload_conf()")


async def test_no_write_starts_on_an_intent_that_no_standby_has(own_postgres, standby):
    ran = []

    async def lose_the_standby(ctx, arguments):
        await standby("absent")
        return True

    @at.write_tool(approval=False, authorize=lose_the_standby)
    async def pay():
        ran.append(1)

    # No renewal, which would wait for the standby too and set off a skip of its own.
    async with PostgresJournal(own_postgres, lease=math.inf, timeout=30) as journal:
        runner, _ = scripted_runner([pay], [[call("pay")], "done"], journal=journal)
        async with giving_up_on_the_standby(own_postgres):
            with pytest.raises(JournalError, match=IN_DOUBT):
                await runner.run("hi", user="ada", run_id="r1")
        await until(lambda: not execute(own_postgres, WAITING_FOR_A_STANDBY))
        await standby("")
        result = await runner.resume("r1", {}, user="ada")
    assert (statuses(result), ran) == (["outcome_unknown"], [])


async def test_a_commit_whose_wait_an_operator_cancels_is_in_doubt(own_postgres, standby):
    async with PostgresJournal(own_postgres) as journal:
        await standby("absent")
        running = asyncio.create_task(payment_runner(journal, None).run("hi", user="ada"))
        await until(lambda: execute(own_postgres, WAITING_FOR_A_STANDBY))
        execute(own_postgres, f"SELECT pg_cancel_backend(pid) FROM ({WAITING_FOR_A_STANDBY}) AS w")
        with pytest.raises(JournalError, match=f"{IN_DOUBT}.*standby"):
            await running


async def test_those_that_queued_behind_a_commit_in_doubt_are_not_in_doubt(own_postgres, standby):
    async with PostgresJournal(own_postgres, timeout=30, connections=1) as journal:
        await standby("absent")
        runs = [payment_runner(journal, None).run("hi", user="ada") for _ in range(5)]
        async with giving_up_on_the_standby(own_postgres):
            errors = await asyncio.gather(*runs, return_exceptions=True)
    assert {type(error) for error in errors[1:]} == {JournalError}
    assert [IN_DOUBT in str(error) for error in errors] == [True] + [False] * 4


class Relay:
    """Stands between a replica and the server. A replica that freezes keeps its sockets open."""

    def __init__(self, freeze_at=None, last_words=b""):
        self.sends, self.frozen = 0, anyio.Event()
        self._freeze_at, self._last_words = freeze_at, last_words

    @asynccontextmanager
    async def before(self, url):
        from psycopg.conninfo import conninfo_to_dict

        self._server = conninfo_to_dict(url)
        listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        async with listener, anyio.create_task_group() as group:
            group.start_soon(listener.serve, self._relay)
            yield with_parameter(url, f"host=127.0.0.1&port={port}&sslmode=disable")
            group.cancel_scope.cancel()

    async def _relay(self, near):
        far = await anyio.connect_tcp(self._server["host"], int(self._server["port"]))
        async with near, far, anyio.create_task_group() as pumps:
            stuck = anyio.Event()  # this connection alone
            pumps.start_soon(self._pump, near, far, True, stuck)
            await self._pump(far, near, False, stuck)
            pumps.cancel_scope.cancel()

    async def _pump(self, source, sink, is_replica, stuck):
        with suppress(anyio.BrokenResourceError):
            async for chunk in source:
                self.sends += is_replica
                if self._freeze_at and self._freeze_at in chunk:
                    stuck.set()
                    await sink.send(self._last_words + chunk[:-6])
                    self.frozen.set()
                if stuck.is_set():
                    await anyio.sleep_forever()
                await sink.send(chunk)


def query_message(sql):
    """A statement as PostgreSQL's protocol frames it."""
    body = sql.encode() + b"\0"
    return b"Q" + (4 + len(body)).to_bytes(4) + body


async def test_a_replica_frozen_in_mid_batch_does_not_keep_its_run_locked(postgres, tmp_path):
    hurry_up = query_message(sooner("idle_in_transaction_session_timeout"))
    relay, ledger = Relay(b"the frozen manager", hurry_up), Ledger(tmp_path / "ledger")
    async with (
        PostgresJournal(postgres, timeout=20) as healthy,
        relay.before(postgres) as relayed,
        PostgresJournal(relayed, timeout=30) as freezing,
    ):
        runner = payment_runner(healthy, ledger)
        decisions = approve_all(await runner.run("hi", user="ada", run_id="r1"))
        stuck = payment_runner(freezing, ledger).resume(
            "r1", decisions, user="ada", by="the frozen manager"
        )
        stuck = asyncio.create_task(stuck)
        await relay.frozen.wait()
        assert statuses(await runner.resume("r1", decisions, user="ada")) == ["ok"] * 4
        with fast_clock(), pytest.raises(JournalError):
            await stuck
    assert len(ledger.keys("pay")) == 1


async def test_a_replica_frozen_in_mid_answer_does_not_keep_its_run_locked(postgres):
    relay = Relay(freeze_at=b"x" * 100)

    async def read_a_long_run():
        with pytest.raises(JournalError):
            async with freezing._queue.transaction() as sql:
                lock = "UPDATE async_tools_runs SET holder = holder RETURNING repeat('x', 20000000)"
                await sql.run(lock, {})

    async with (
        PostgresJournal(postgres, timeout=20) as healthy,
        relay.before(postgres) as relayed,
        PostgresJournal(relayed, timeout=30) as freezing,
    ):
        runner = payment_runner(healthy, None)
        await runner.run("hi", user="ada", run_id="r1")
        begin_writes_with(freezing, sooner("tcp_user_timeout"))
        stuck = asyncio.create_task(read_a_long_run())
        await relay.frozen.wait()
        assert (await runner.resume("r1", {}, user="ada")).status == "paused"
        with fast_clock():
            await stuck


async def test_a_transaction_takes_a_round_trip_for_each_answer_and_one_to_end(postgres):
    relay, touch = Relay(), "UPDATE async_tools_runs SET holder = :holder"
    async with (
        relay.before(postgres) as relayed,
        PostgresJournal(relayed, connections=1) as journal,
    ):
        await journal.paused()
        relay.sends = 0
        async with journal._queue.transaction() as sql:
            assert await sql.run("SELECT :n", {"n": 7}) == [(7,)]
            await sql.run_each(touch, [{"holder": "h"}] * 50)
        assert relay.sends == 2


async def test_a_locked_row_costs_no_other_run_its_lease(postgres):
    both_began, go_on, results = asyncio.Barrier(3), anyio.Event(), {}

    @at.write_tool(approval=False)
    async def wait():
        await both_began.wait()
        await go_on.wait()

    @at.write_tool(approval=False)
    async def pay():
        pass

    async def run(run_id):
        try:
            results[run_id] = (await runner.run("hi", user="ada", run_id=run_id)).status
        except at.RunError as error:
            results[run_id] = error.code

    async def ask_for_the_locked_run():
        with suppress(at.RunError):
            await runner.resume("locked", {}, user="ada")

    async with (
        PostgresJournal(postgres, lease=1000, timeout=math.inf, connections=3) as journal,
        anyio.create_task_group() as group,
    ):
        script = [[call("wait")], [call("pay")], "done"]
        runner, _ = scripted_runner([wait, pay], script, limits=NO_TIME_LIMITS, journal=journal)
        group.start_soon(run, "locked")
        group.start_soon(run, "other")
        await both_began.wait()
        with database(postgres) as other, other.transaction():
            other.execute("SELECT 1 FROM async_tools_runs WHERE run_id = 'locked' FOR UPDATE")
            for _ in range(3):  # they would take every connection
                group.start_soon(ask_for_the_locked_run)
            waiting = f"{BACKENDS} AND {other.info.backend_pid} = ANY(pg_blocking_pids(pid))"
            await until(lambda: execute(postgres, waiting))
            await outlast_the_lease(postgres, "other", 1000)
        go_on.set()
    assert results["other"] == "completed"


async def test_a_row_that_was_locked_is_tried_again_before_the_next_round(postgres, monkeypatch):
    async with PostgresJournal(postgres, lease=math.inf) as journal:
        await payment_runner(journal, None).run("hi", user="ada", run_id="r1")
        execute(postgres, "UPDATE async_tools_runs SET holder = 'h', held_until = 'infinity'")
        tries = []

        def held():
            tries.append(anyio.current_time())
            if len(tries) == 3:
                other.execute("ROLLBACK")
            return [SimpleNamespace(names={"user": "ada", "run_id": "r1", "holder": "h"})]

        monkeypatch.setattr(
            "async_tools.journal._renewal.asyncio", SimpleNamespace(sleep=pass_time)
        )
        with database(postgres) as other:
            other.execute("BEGIN; SELECT 1 FROM async_tools_runs FOR UPDATE")
            renewing = asyncio.create_task(renew_for_ever(journal._queue.store, 4000, held))
            renewed = "SELECT 1 FROM async_tools_runs WHERE held_until < 'infinity'"
            await until(lambda: execute(postgres, renewed))
            renewing.cancel()
    assert tries[2] - tries[0] < 2000  # two rounds of a quarter of the lease


async def test_a_connection_is_not_used_again_after_a_request_to_cancel(postgres):
    """The statement ends by itself just as its time runs out, so the request finds nothing."""
    async with PostgresJournal(postgres, connections=1) as journal:
        async with journal._queue.transaction(write=False) as sql:
            sql._give_up()
            await sql._giving_up
            first = await sql.run("SELECT pg_backend_pid()", {})
        async with journal._queue.transaction(write=False) as sql:
            assert await sql.run("SELECT pg_backend_pid()", {}) != first
