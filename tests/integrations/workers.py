"""Processes to kill: a worker, and a replica that begins a journalled write."""

import os
from pathlib import Path

from temporalio.client import Client

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.temporal import remote, worker
from async_tools.testing import ScriptedModel, call
from tests.clock import until
from tests.journal.world import spawn


async def attempt(ctx, label):
    """Leave a record of the attempt, then wait until the test lets it end."""
    with (ctx.deps / "attempts").open("a") as attempts:
        attempts.write(f"{label} {os.getpid()} {ctx.idempotency_key}\n")
    await until((ctx.deps / "go").exists)
    return os.getpid()


@at.read_tool
async def look(ctx: at.Context[Path], label: str) -> int:
    return await attempt(ctx, label)


@at.write_tool(key="label", approval=False)
async def charge(ctx: at.Context[Path], label: str) -> int:
    return await attempt(ctx, label)


@at.write_tool(key="label", approval=False, idempotent=True)
async def store(ctx: at.Context[Path], label: str) -> int:
    return await attempt(ctx, label)


TOOLS = [look, charge, store]


class Fleet:
    def __init__(self, address, queue, folder):
        self._arguments = [address, queue, folder]
        self._folder = folder
        self._processes = []

    def start(self, role):
        self._processes.append(spawn(main, role, *self._arguments))
        return self._processes[-1]

    def attempts(self):
        """Each as (label, pid, idempotency key)."""
        file = self._folder / "attempts"
        rows = map(str.split, file.read_text().splitlines() if file.exists() else ())
        return [(label, int(pid), key) for label, pid, key in rows]

    def let_calls_end(self):
        (self._folder / "go").touch()

    def kill_all(self):
        for process in self._processes:
            process.kill()
            process.join()


def storing_runner(client, queue, journal):
    model = ScriptedModel([call("store", label="a"), "done"])
    executor = at.Executor([remote(store, client, task_queue=queue)])
    return at.Runner(model.client(), executor, model="m", journal=journal)


async def main(role, address, queue, folder):
    client = await Client.connect(address)
    if role == "worker":
        deps = Path(folder)
        await worker(client, TOOLS, task_queue=queue, deps=deps, max_concurrent_activities=4).run()
    else:
        async with SQLiteJournal(Path(folder, "journal.db")) as journal:
            await storing_runner(client, queue, journal).run("go", user="ada", run_id="r")
