"""Makes `released-format-2.sql` and `.json`. Only the release can run it:

git worktree add ../released f47743a
PYTHONPATH=../released python tests/journal/released_format_2.py

The user `lib` has the library's runs. The others each have one kind of the service's chats. The
scripted model does what its question says: "credit A" is a call of `credit` for the order A.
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

import httpx2
from pydantic_core import to_jsonable_python

import async_tools as at
from async_tools.asgi import create_app
from async_tools.journal import PostgresJournal, SQLiteJournal
from async_tools.testing import ScriptedModel, call, error

HEADER = """\
-- A journal that the release wrote, and in the .json beside it, what the release read from it.
-- released_format_2.py made both. Never edit either.
"""


def script(turn):
    if any(item.get("content") == "bad" for item in turn.items):
        return error("invalid_image", "It is refused.", status=400)
    tool, _, order = turn.question.partition(" ")
    if turn.round > 1:
        return error("invalid_prompt") if order == "QUIT" else "done"
    if tool == "clerk":
        return [call("clerk", input=order)]
    return [call(tool, order=order)] if tool in ("refund", "credit", "gift") else "ok"


def guard(ctx, round):
    if round.input[-1].get("content") == "hunter2":
        round.stop("no passwords")


def runner_for(journal, paid):
    async def pay(ctx: at.Context, order: str, amount: int = 50):
        paid.append(order)
        ctx.state[order] = amount
        if order == "DIE":
            os.kill(os.getpid(), signal.SIGKILL)
        if order == "CRASH":
            raise ConnectionError
        return f"订单 {order}"

    tools = [
        at.write_tool(pay, name="refund", key="order"),
        at.write_tool(pay, name="credit", key="order", pause=False),
        at.write_tool(pay, name="gift", approval=False),
    ]
    client = ScriptedModel(script).client().with_options(max_retries=0)
    clerk = at.Runner(client, at.Executor(tools), model="scripted")
    executor = at.Executor([*tools, clerk.as_tool(name="clerk", description="Does it.")])
    return at.Runner(client, executor, model="scripted", journal=journal, before_round=guard)


class Client:
    """One user of the service."""

    def __init__(self, runner, user, prefix=""):
        app = create_app(runner, authenticate=lambda request: user, run_prefix=prefix)
        transport = httpx2.ASGITransport(app)
        self.http = httpx2.AsyncClient(transport=transport, base_url="http://localhost")

    async def ask(self, input, previous=None):
        body = {"input": input, "previous_run_id": previous and previous["run_id"]}
        headers = {"Idempotency-Key": str(input).replace(" ", "-")}
        return (await self.http.post("/runs", json=body, headers=headers)).json()

    async def chat(self, *texts, thread="t"):
        for text in texts:
            message = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
            response = await self.http.post("/ai-sdk", json={"id": thread, "messages": [message]})
            assert response.status_code in (200, 502), response.text


def opened(address, approval_timeout=1e11, **options):
    kind = PostgresJournal if address.startswith("postgres") else SQLiteJournal
    return kind(address, approval_timeout=approval_timeout, **options)


async def decide(runner, journal, user, order, verdict=True):
    [asked] = [a for a in await journal.approvals(user=user) if a.arguments["order"] == order]
    await runner.resume(asked.run_id, {asked.id: verdict}, user=user, by="manager")


def die_in_a_late_write(address):
    async def run():
        async with opened(address, lease=2) as journal:
            runner = runner_for(journal, [])
            await Client(runner, "died").ask("credit DIE")
            await decide(runner, journal, "died", "DIE")

    asyncio.run(run())


async def write_runs(runner, journal):
    questions = ["hello", "refund A", "refund B", "refund C", "credit D", "gift CRASH", "gift QUIT"]
    for question in [*questions, "clerk refund E", "clerk gift QUIT", "hunter2"]:
        with suppress(at.RunError):
            await runner.run(question, user="lib", run_id=question, state={"began": True})
    await runner.run("hello", user="lib")  # Its id looks like one of the service's.
    await decide(runner, journal, "lib", "B", at.Edit({"amount": 7}))
    await journal.cancel("refund C", user="lib")


async def write_chats(runner, journal):
    await Client(runner, "lone", "b-").ask([{"type": "input_text", "text": "hello"}])

    chain = Client(runner, "chain")
    last = await chain.ask("credit TOLD", await chain.ask("gift STATE"))
    await decide(runner, journal, "chain", "TOLD")
    for order in ("WAITS", "UNTOLD", "LAST"):
        last = await chain.ask(f"credit {order}", last)
    await decide(runner, journal, "chain", "UNTOLD", "not today")
    await decide(runner, journal, "chain", "LAST")

    fork = Client(runner, "fork")
    root = await fork.ask("credit ROOT")
    older = await fork.ask("older", root)
    await fork.ask("older too", older)
    await fork.ask("newer", root)

    for prefix in ("", "b-"):
        await Client(runner, "thread", prefix).chat(f"in {prefix!r}", f"credit T{prefix}", "bye")
    await Client(runner, "paused").chat("hello", "refund P")
    await Client(runner, "stuck").chat("hello", "bad", "anyone?")
    await Client(runner, "stopped").chat("hello", "hunter2")
    await Client(runner, "unknown").chat("gift CRASH", "hello")


async def write(address):
    async with opened(address) as journal:  # Only the turn whose write waits outlives this prune.
        pruned = Client(runner_for(journal, []), "pruned")
        third = await pruned.ask("three", await pruned.ask("credit KEPT", await pruned.ask("one")))
        await asyncio.sleep(2)
        await pruned.ask("four", third)
        assert await journal.prune(1.5) == 2

    process = multiprocessing.get_context("spawn").Process(
        target=die_in_a_late_write, args=[address]
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL

    async with opened(address, approval_timeout=0.5) as journal:
        await Client(runner_for(journal, []), "lapsed").ask("credit L")
    async with opened(address) as journal:
        await write_runs(runner := runner_for(journal, []), journal)
        await write_chats(runner, journal)
    await asyncio.sleep(2)  # for the dead process's lease


async def read(address, runs):
    async with opened(address) as journal:
        results = {f"{user}/{id}": await journal.result(id, user=user) for user, id in runs}
        found = {"results": results}
        for name in ("paused", "interrupted", "unknown_outcomes", "approvals"):
            found[name] = await getattr(journal, name)()
    return to_jsonable_python(found)


if __name__ == "__main__":
    from released_format_1 import dump

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(write(path := f"{folder}/runs.db"))
        with closing(sqlite3.connect(path)) as connection:
            listing = "SELECT user_id, run_id FROM async_tools_runs ORDER BY created_at"
            runs = connection.execute(listing).fetchall()
        text, seen = HEADER + "".join(dump(path, 2)), asyncio.run(read(path, runs))
    fixture = Path(__file__).with_name("released-format-2.sql")
    fixture.write_text(text, "utf-8")
    fixture.with_suffix(".json").write_text(json.dumps(seen, ensure_ascii=False) + "\n", "utf-8")
