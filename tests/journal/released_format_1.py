"""Makes `released-format-1.sql` and `.json`. Only the release can run it:

git worktree add ../released 491f5d5
PYTHONPATH=../released python tests/journal/released_format_1.py
"""

import asyncio
import json
import multiprocessing
import os
import signal
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import async_tools as at
from async_tools.journal import PostgresJournal, SQLiteJournal
from async_tools.testing import ScriptedModel, call

HEADER = """\
-- A journal that the release wrote, and in the .json beside it, what the release read from it.
-- released_format_1.py made both. Never edit either.
"""
RUNS = {
    "ada": ["in doubt", "completed", "second turn", "paused", "interrupted"],
    "bob": ["lapsed", "aborted", "timeout"],
}


class Total(BaseModel):
    total: int


@at.read_tool
async def look():
    return "订单 \0 ok"


@at.read_tool
async def slow():
    await asyncio.sleep(60)


@at.write_tool
async def pay(name: str):
    if name == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "crash":
        raise ConnectionError
    if name == "abort":
        raise at.Abort("closed")
    return name


def opened(address, approval_timeout=1e11, **options):
    kind = PostgresJournal if address.startswith("postgres") else SQLiteJournal
    return kind(address, approval_timeout=approval_timeout, **options)


def runner(journal, *script, **limits):
    executor = at.Executor([look, slow, pay], limits=at.Limits(**limits))
    client = ScriptedModel(list(script)).client().with_options(max_retries=0)
    return at.Runner(client, executor, model="scripted", journal=journal)


def yes(ctx, call):
    return True


def die_in_a_write(address):
    async def run():
        async with opened(address, lease=0.5) as journal:
            dying = runner(journal, [call("look"), call("pay", name="die")])
            await dying.run("hi", user="ada", run_id="in doubt", approve=yes)

    asyncio.run(run())


async def write(address):
    process = multiprocessing.get_context("spawn").Process(target=die_in_a_write, args=[address])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL

    async with opened(address, approval_timeout=0.01) as journal:
        lapsing = runner(journal, [call("pay", name="a")], "done")
        await lapsing.run("hi", user="bob", run_id="lapsed")
        await asyncio.sleep(0.6)  # and the dead process's lease lapses too
        await lapsing.resume("lapsed", {}, user="bob")

    async with opened(address) as journal:
        paying = runner(journal, [call("look"), call("pay", name="a")], "done")
        [pending] = (await paying.run("hi", user="ada", run_id="completed")).pending
        first = await paying.resume("completed", {pending.id: True}, user="ada", by="manager")
        more = [*first.items, {"role": "user", "content": "the total?"}]
        await runner(journal, '{"total": 3}').run(
            more, user="ada", run_id="second turn", output=Total
        )

        pausing = runner(journal, [call("look")], [call("look"), call("pay", name="a")])
        request = {"instructions": "Be brief.", "tools": [{"type": "web_search"}]}
        await pausing.run("hi", user="ada", run_id="paused", tools=["pay", "look"], request=request)

        with suppress(at.RunError):  # the script has no second reply
            failing = runner(journal, [call("pay", name="crash")])
            await failing.run("hi", user="ada", run_id="interrupted", approve=yes)
        with suppress(at.RunError):
            aborting = runner(journal, [call("pay", name="abort"), call("pay", name="b")])
            await aborting.run("hi", user="bob", run_id="aborted", approve=yes)
        await runner(journal, [call("slow")], run_timeout=1).run("hi", user="bob", run_id="timeout")


async def read(address):
    async with opened(address) as journal:
        found = {"results": {}}
        for user, run_ids in RUNS.items():
            for run_id in run_ids:
                found["results"][f"{user}/{run_id}"] = await journal.result(run_id, user=user)
        for name in ("paused", "interrupted", "unknown_outcomes", "approvals"):
            found[name] = await getattr(journal, name)()
    return to_jsonable_python(found)


def dump(path, version=1):
    """Statements that both databases take. `iterdump` would round the times."""

    def literal(value):
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        return "NULL" if value is None else repr(value)

    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM async_tools_journal").fetchall()[-1] == (version,)
        made = connection.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")
        for kind, name, statement in made.fetchall():
            yield f"{statement};\n"
            for row in connection.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                yield f"INSERT INTO {name} VALUES ({', '.join(map(literal, row))});\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(write(path := f"{folder}/runs.db"))
        script, seen = HEADER + "".join(dump(path)), asyncio.run(read(path))
    fixture = Path(__file__).with_name("released-format-1.sql")
    fixture.write_text(script, "utf-8")
    fixture.with_suffix(".json").write_text(json.dumps(seen, ensure_ascii=False) + "\n", "utf-8")
