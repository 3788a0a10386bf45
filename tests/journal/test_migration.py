"""Format 1, as the release wrote it, opens whole."""

import itertools
import json
import signal
import sqlite3
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

import async_tools as at
from async_tools.journal import _schema
from async_tools.testing import call
from tests.journal.world import (
    KILL_STRIDE,
    approve_all,
    database,
    die,
    exit_code,
    on_each_database,
    open_journal,
    processes,
    spawn,
)
from tests.support import scripted_runner, statuses, yes

FIXTURE = Path(__file__).parent / "released-format-1.sql"
RELEASE_READ = json.loads(FIXTURE.with_suffix(".json").read_text("utf-8"))


@pytest.fixture
def released(address):
    with database(address) as connection:
        getattr(connection, "executescript", connection.execute)(FIXTURE.read_text("utf-8"))
    return address


def as_far_as(old, new):
    """`new`, without the fields that records have gained."""
    if isinstance(old, dict):
        return {name: as_far_as(old[name], new[name]) for name in old}
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


async def check_that_it_is_whole(address):
    async with open_journal(address) as journal:
        read = {"results": {}}
        for name in RELEASE_READ["results"]:
            user, run_id = name.split("/")
            read["results"][name] = await journal.result(run_id, user=user)
        for name in ("paused", "interrupted", "unknown_outcomes", "approvals"):
            read[name] = await getattr(journal, name)()
    assert as_far_as(RELEASE_READ, to_jsonable_python(read)) == RELEASE_READ
    with database(address) as connection:
        assert connection.execute("SELECT * FROM async_tools_journal").fetchall() == [(1,), (2,)]


async def test_every_run_reads_the_same_and_goes_on(released):
    await check_that_it_is_whole(released)
    paid = []

    async def pay(name: str):
        paid.append(name)

    def runner_for(script):
        return scripted_runner([at.write_tool(pay)], script, journal=journal)

    async with open_journal(released) as journal:
        reasons = {run.run_id: run.reason.split(":")[0] for run in await journal.interrupted()}
        assert reasons == {"in doubt": "process_lost", "interrupted": "unrecorded"}
        assert [each.run_id for each in await journal.approvals() if each.lapsed] == ["lapsed"]

        [paused] = await journal.paused()
        runner, model = runner_for(["", "", "done"])
        for _ in range(2):
            result = await runner.resume("paused", approve_all(paused), user="ada")
        assert (result.text, statuses(result), paid) == ("done", ["ok"] * 3, ["a"])
        [request] = model.requests
        assert request["instructions"] == "Be brief."
        assert [tool.get("name") for tool in request["tools"]] == ["pay", "look", None]

        result = await runner_for(["", "done"])[0].run("hi", user="ada", run_id="in doubt")
        assert statuses(result) == ["ok", "outcome_unknown"]
        runner, _ = runner_for(["", [call("pay", name="crash")], "done"])
        result = await runner.run("hi", user="ada", run_id="interrupted", approve=yes)
        assert (statuses(result), paid) == (["outcome_unknown", "skipped"], ["a"])
        assert (await journal.prune(0), await journal.prune(0, unresolved=True)) == (5, 3)


async def open_at(start, address):
    start.wait(60)
    await check_that_it_is_whole(address)


async def test_processes_that_open_it_together_migrate_once(released):
    start = processes.Barrier(3)
    for process in [spawn(open_at, start, released) for _ in range(3)]:
        assert await exit_code(process) == 0


async def die_at_statement(address, fatal):
    statements, migrate = itertools.count(), _schema.migrate

    class Doomed:
        def __init__(self, sql):
            self.sql = sql

        async def run(self, statement, values):
            rows = await self.sql.run(statement, values)
            return die() if next(statements) == fatal else rows

        async def run_each(self, statement, values):
            for each in values:
                await self.run(statement, each)

    from async_tools.journal import _postgres_store, _sqlite

    _sqlite.migrate = _postgres_store.migrate = lambda sql: migrate(Doomed(sql))
    async with open_journal(address):
        pass


@on_each_database
async def test_a_migration_that_is_killed_leaves_format_1(released):
    for fatal in itertools.count(0, KILL_STRIDE**2):
        if (code := await exit_code(spawn(die_at_statement, released, fatal))) == 0:
            break
        assert code == -signal.SIGKILL
        with database(released) as connection:
            assert connection.execute("SELECT * FROM async_tools_journal").fetchall() == [(1,)]
    assert fatal > 100
    await check_that_it_is_whole(released)


@on_each_database
async def test_a_process_of_the_release_can_change_nothing_afterwards(released):
    await check_that_it_is_whole(released)
    errors = (sqlite3.Error,)
    if released.startswith("postgres"):
        errors = pytest.importorskip("psycopg").Error
    for statement in [  # one from each of its transactions that write
        "INSERT INTO async_tools_runs VALUES ('u', 'r', 'h', 'running', '{}', NULL, 'ab12', 9, 9) "
        "ON CONFLICT DO NOTHING",
        "UPDATE async_tools_runs SET holder = holder RETURNING input_hash, progress, result",
        "UPDATE async_tools_runs SET progress = '{}'",
        "UPDATE async_tools_approvals SET verdict = 'true'",
        "INSERT INTO async_tools_calls VALUES ('u', 'r', 1, 0, 'started', '{}', '{}', 'k', 0, 9)",
        "DELETE FROM async_tools_runs",
    ]:
        with database(released) as connection, pytest.raises(errors):
            if isinstance(connection, sqlite3.Connection):
                connection.execute("PRAGMA foreign_keys = ON")  # as it does
            connection.execute(statement)
    await check_that_it_is_whole(released)
