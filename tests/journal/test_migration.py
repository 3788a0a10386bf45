"""Formats 1 and 2, as their releases wrote them, open whole, with the service's chats as chats."""

import itertools
import json
import signal
import sqlite3
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

import async_tools as at
from async_tools._seams import Turn
from async_tools.journal import _schema
from async_tools.testing import call, error
from tests.journal.released_format_2 import Client, decide, runner_for
from tests.journal.talk import records_of_news, said
from tests.journal.world import (
    KILL_STRIDE,
    approve_all,
    code_of,
    database,
    die,
    exit_code,
    on_each_database,
    open_journal,
    processes,
    spawn,
    tables_of,
    traces_in,
)
from tests.support import scripted_runner, statuses, yes

pytestmark = pytest.mark.slow

in_each_format = pytest.mark.parametrize("format", [1, 2])


def fixture(format, suffix):
    return (Path(__file__).parent / f"released-format-{format}.{suffix}").read_text("utf-8")


def what_the_release_read(format):
    read = json.loads(fixture(format, "json"))
    if format == 2:  # It left this sub-agent out of the list, which was a fault.
        read["unknown_outcomes"].insert(2, {"run_id": "clerk gift QUIT", "name": "clerk"})
    return read


@pytest.fixture
def format():
    return 2


@pytest.fixture
def released(address, format):
    with database(address) as connection:
        getattr(connection, "executescript", connection.execute)(fixture(format, "sql"))
    return address


def formats_of(address):
    with database(address) as connection:
        return [each for (each,) in connection.execute("SELECT * FROM async_tools_journal")]


def as_far_as(old, new):
    """`new`, without the fields that records have gained."""
    if isinstance(old, dict):
        return {name: as_far_as(old[name], new[name]) for name in old}
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


async def check_that_it_is_whole(address, format):
    before = what_the_release_read(format)
    async with open_journal(address) as journal:
        read = {"results": {}}
        for name in before["results"]:
            user, run_id = name.split("/")
            read["results"][name] = await journal.result(run_id, user=user)
        for name in ("paused", "interrupted", "unknown_outcomes", "approvals"):
            read[name] = await getattr(journal, name)()
    assert as_far_as(before, to_jsonable_python(read)) == before
    assert formats_of(address) == [1, 2, 3]


@pytest.mark.parametrize("format", [1])
async def test_every_run_of_format_1_reads_the_same_and_goes_on(released, format):
    await check_that_it_is_whole(released, format)
    paid = []

    async def pay(name: str):
        paid.append(name)

    def playing(script):
        return scripted_runner([at.write_tool(pay)], script, journal=journal)

    async with open_journal(released) as journal:
        reasons = {run.run_id: run.reason.split(":")[0] for run in await journal.interrupted()}
        assert reasons == {"in doubt": "process_lost", "interrupted": "unrecorded"}
        assert [each.run_id for each in await journal.approvals() if each.lapsed] == ["lapsed"]

        [paused] = await journal.paused()
        runner, model = playing(["", "", "done"])
        for _ in range(2):
            result = await runner.resume("paused", approve_all(paused), user="ada")
        assert (result.text, statuses(result), paid) == ("done", ["ok"] * 3, ["a"])
        [request] = model.requests
        assert request["instructions"] == "Be brief."
        assert [tool.get("name") for tool in request["tools"]] == ["pay", "look", None]

        result = await playing(["", "done"])[0].run("hi", user="ada", run_id="in doubt")
        assert statuses(result) == ["ok", "outcome_unknown"]
        runner, _ = playing(["", [call("pay", name="crash")], "done"])
        result = await runner.run("hi", user="ada", run_id="interrupted", approve=yes)
        assert (statuses(result), paid) == (["outcome_unknown", "skipped"], ["a"])
        assert (await journal.prune(0), await journal.prune(0, unresolved=True)) == (5, 3)


async def open_at(start, address, format):
    start.wait(60)
    await check_that_it_is_whole(address, format)


@in_each_format
async def test_processes_that_open_it_together_migrate_once(released, format):
    start = processes.Barrier(3)
    for process in [spawn(open_at, start, released, format) for _ in range(3)]:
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


@pytest.mark.slow
@on_each_database
@in_each_format
async def test_a_migration_that_is_killed_changes_nothing(released, format):
    before = tables_of(released)
    for fatal in itertools.count(0, KILL_STRIDE ** (format + 1)):
        if (code := await exit_code(spawn(die_at_statement, released, fatal))) == 0:
            break
        assert code == -signal.SIGKILL
        assert tables_of(released) == before
    assert fatal > 100
    await check_that_it_is_whole(released, format)


OLD_WRITES = {  # the first statement of each of a release's transactions that write
    1: [
        "INSERT INTO async_tools_runs VALUES ('u', 'r', 'h', 'running', '{}', NULL, 'ab12', 9, 9) "
        "ON CONFLICT DO NOTHING",
        "UPDATE async_tools_runs SET holder = holder RETURNING input_hash, progress, result",
        "UPDATE async_tools_runs SET progress = '{}'",
        "UPDATE async_tools_approvals SET verdict = 'true'",
        "INSERT INTO async_tools_calls VALUES ('u', 'r', 1, 0, 'started', '{}', '{}', 'k', 0, 9)",
        "DELETE FROM async_tools_runs",
    ],
    2: [
        "INSERT INTO async_tools_runs (user_id, run_id, input_hash, status, lease_until, "
        "updated_at) VALUES ('u', 'r', 'h', 'running', 9, 9)",
        "UPDATE async_tools_runs SET holder = holder RETURNING input_hash, lease_until - 9",
        "UPDATE async_tools_runs SET updated_at = 9 RETURNING lease_until > 9",
        "UPDATE async_tools_runs SET lease_until = 9",
        "SELECT user_id, run_id FROM async_tools_runs WHERE lease_until <= 9",
    ],
}


@on_each_database
@in_each_format
async def test_a_process_of_the_release_can_change_nothing_afterwards(released, format):
    await check_that_it_is_whole(released, format)
    errors = (sqlite3.Error,)
    if released.startswith("postgres"):
        errors = pytest.importorskip("psycopg").Error
    for statement in OLD_WRITES[format]:
        with database(released) as connection, pytest.raises(errors):
            if isinstance(connection, sqlite3.Connection):
                connection.execute("PRAGMA foreign_keys = ON")  # as it does
            connection.execute(statement)
    await check_that_it_is_whole(released, format)


@on_each_database
@in_each_format
async def test_forget_leaves_nothing_of_what_the_release_stored(released, format):
    users = {name.split("/")[0] for name in what_the_release_read(format)["results"]}
    assert "订单".encode() in traces_in(released)
    async with open_journal(released) as journal:
        for user in users:
            await journal.forget(user=user, unresolved=True)
        assert "订单".encode() not in traces_in(released)
    assert [name for name, rows in tables_of(released).items() if rows] == ["async_tools_journal"]


@on_each_database
@pytest.mark.parametrize("format", [1])
async def test_a_refusal_takes_nothing_from_a_history_of_format_1(released):
    async with open_journal(released) as journal:
        runner, model = scripted_runner([], [error("invalid_prompt")], journal=journal)
        for input, chat in [("bad", Turn(after="completed")), ("next", "completed")]:
            assert await code_of(runner.run(input, user="ada", chat=chat)) == "api"
        earlier = (await journal.result("completed", user="ada")).items
    assert model.requests[-1]["input"] == [*earlier, {"role": "user", "content": "next"}]


# ---- Format 2. `released_format_2` says what each user did, and has the application.


class Upgraded:
    """The release's application, on today's code."""

    def __init__(self, journal):
        self.journal, self.paid = journal, []
        self.runner = runner_for(journal, self.paid)

    def run_ids(self, user):
        """Oldest first."""
        names = (name.split("/") for name in what_the_release_read(2)["results"])
        return [run_id for owner, run_id in names if owner == user]

    async def chats(self, user):
        """Newest first."""
        page = await self.journal.chats(user=user)
        return [await self.journal.chat(each.id, user=user) for each in page.chats]

    async def say(self, user, text, chat=None):
        chat = chat or (await self.chats(user))[0].id
        return await self.runner.run(text, user=user, chat=chat)

    async def approve(self, user, order):
        await decide(self.runner, self.journal, user, order)


@pytest.fixture
async def upgraded(released):
    async with open_journal(released) as journal:
        yield Upgraded(journal)


def told(items):
    """The status of each write that the model has been told of, by either release."""
    return [each["status"] for each in records_of_news(items)]


@on_each_database
async def test_every_run_of_format_2_reads_the_same_and_goes_on(upgraded, released):
    await check_that_it_is_whole(released, 2)
    journal, runner = upgraded.journal, upgraded.runner
    assert await upgraded.chats("lib") == []
    for order in "AED":
        await upgraded.approve("lib", order)
    for run_id, order in [("refund A", "A"), ("credit D", "D")]:
        result = await runner.run(run_id, user="lib", run_id=run_id)
        assert (statuses(result), result.state) == (["ok"], {"began": True, order: 50})
        assert result.usage_by_model == {"scripted": result.usage}
    assert (await journal.result("clerk refund E", user="lib")).status == "completed"
    assert await code_of(runner.resume("gift QUIT", user="lib")) == "api"
    for unknown in await journal.unknown_outcomes(user="lib"):
        await journal.resolve(unknown.id, happened=True, by="olga")
    assert statuses(await journal.result("clerk gift QUIT", user="lib")) == ["ok"]
    assert (upgraded.paid, await journal.paused(user="lib")) == (["A", "E", "D"], [])


@on_each_database
async def test_a_chain_is_a_chat_that_hears_each_outcome_once(upgraded):
    [chat], run_ids = await upgraded.chats("chain"), upgraded.run_ids("chain")
    assert (chat.id, chat.title, chat.waiting) == (run_ids[0], "gift STATE", 1)
    assert [run.run_id for run in chat.runs] == run_ids
    assert [len(said(run.items)) for run in chat.runs] == [1] * 5
    repeat = await upgraded.say("chain", "refund WAITS")
    assert (statuses(repeat), sorted(told(repeat.items))) == (["skipped"], ["denied", "ok", "ok"])
    await upgraded.approve("chain", "WAITS")
    last = await upgraded.say("chain", "well?")
    assert (len(told(last.items)), upgraded.paid) == (4, ["WAITS"])
    assert last.state == dict.fromkeys(["STATE", "TOLD", "LAST", "WAITS"], 50)


@on_each_database
async def test_the_newest_branch_keeps_the_id_and_each_follows_the_write(upgraded):
    root, *_, older_too, _ = upgraded.run_ids("fork")
    assert [chat.id for chat in await upgraded.chats("fork")] == [root, older_too]
    for chat in (root, older_too):
        assert statuses(await upgraded.say("fork", "credit ROOT", chat)) == ["skipped"]
    await upgraded.approve("fork", "ROOT")
    for chat, texts in [(root, ["newer"]), (older_too, ["older", "older too"])]:
        result = await upgraded.say("fork", "well?", chat)
        assert said(result.items) == ["credit ROOT", *texts, "credit ROOT", "well?"]
        assert (told(result.items), result.state) == (["ok"], {"ROOT": 50})


@on_each_database
async def test_a_chain_that_was_pruned_in_the_middle_keeps_its_history(upgraded):
    await upgraded.approve("pruned", "KEPT")
    newest, _ = await upgraded.chats("pruned")
    assert (newest.title, told(newest.items)) == ("one", ["ok"])
    assert said(newest.items) == ["one", "credit KEPT", "three", "four"]


@on_each_database
async def test_clients_go_on_as_before_and_each_app_has_its_own_threads(upgraded):
    for prefix in ("", "b-"):
        await Client(upgraded.runner, "thread", prefix).chat("bye", f"credit T{prefix}", "more")
        chat = (await upgraded.chats("thread"))[0]
        assert said(chat.items) == [f"in {prefix!r}", f"credit T{prefix}", "bye", "more"]
    [run_id] = upgraded.run_ids("lone")
    assert [chat.id for chat in await upgraded.chats("lone")] == [run_id]
    answer = await Client(upgraded.runner, "lone", "b-").ask("more", {"run_id": run_id})
    assert (answer["chat_id"], answer["previous_run_id"]) == (run_id, run_id)
    *_, before, last = upgraded.run_ids("chain")
    repeat = await Client(upgraded.runner, "chain").ask("credit LAST", {"run_id": before})
    assert (repeat["run_id"], upgraded.paid) == (last, [])


@on_each_database
async def test_a_chat_goes_on_however_the_release_left_it(upgraded):
    assert await code_of(upgraded.say("paused", "hello?")) == "unfinished"
    await upgraded.approve("paused", "P")
    assert said((await upgraded.say("paused", "thanks")).items) == ["hello", "refund P", "thanks"]
    assert said((await upgraded.say("stopped", "sorry")).items) == ["hello", "sorry"]
    assert await code_of(upgraded.say("stuck", "still?")) == "api"
    assert said((await upgraded.say("stuck", "now?")).items) == ["hello", "now?"]
    assert told((await upgraded.say("lapsed", "well?")).items) == ["denied"]
    assert statuses(await upgraded.say("unknown", "gift CRASH")) == ["skipped"]
    assert statuses(await upgraded.say("died", "credit DIE")) == ["skipped"]
    died = await upgraded.runner.resume(*upgraded.run_ids("died"), user="died")
    assert (
        statuses(died) == told((await upgraded.say("died", "well?")).items) == ["outcome_unknown"]
    )
    assert upgraded.paid == ["P"]
