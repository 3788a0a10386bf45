"""What a remote call costs, how workers add up, and what a PostgreSQL journal costs a replica.

The servers are yours to start, on this machine. Every answer is checked.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from uuid import uuid4

import psutil
from temporalio.client import Client

import async_tools as at
from async_tools.journal import PostgresJournal
from async_tools.temporal import remote, worker
from async_tools.testing import ScriptedModel, call

from .environment import describe

SLOTS = 4
BATCH = 100
AT_ONCE = 32

Row = tuple[str, str]


@at.read_tool
async def double(n: int) -> int:
    await asyncio.sleep(0)
    return 2 * n


@at.batch_tool
async def double_all(n: list[int]) -> list[int]:
    await asyncio.sleep(0)
    return [2 * each for each in n]


@at.read_tool
async def double_slowly(n: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return 2 * n


@at.write_tool(approval=False)
async def double_and_record(n: int) -> int:
    await asyncio.sleep(0)
    return 2 * n


READS = [double, double_all, double_slowly]


def check(calls: list[at.Call], count: int) -> None:
    expected = [f'{{"ok":true,"data":{2 * n}}}' for n in range(count)]
    if (outputs := [each.output for each in calls]) != expected:
        raise SystemExit(f"wrong answers: {sorted(set(map(str, outputs)) - set(expected))[:3]}")


async def ask(executor: at.Executor, name: str, count: int = 1, **arguments: float) -> float:
    """Seconds for one response of `count` calls."""
    items = [call(name, n=n, **arguments) for n in range(count)]
    began = time.perf_counter()
    answered = await executor.execute(items)
    seconds = time.perf_counter() - began
    check(answered.calls, count)
    return seconds


@dataclass
class Fleet:
    executor: at.Executor
    processes: list[psutil.Process]


@asynccontextmanager
async def fleet(address: str, workers: int, slots: int) -> AsyncIterator[Fleet]:
    client, queue = await Client.connect(address), f"benchmark-{uuid4().hex}"
    command = [sys.executable, "-m", __spec__.name, "--temporal", address, "--work", queue]
    processes = [
        psutil.Popen([*command, "--slots", str(slots)], stdout=subprocess.PIPE)
        for _ in range(workers)
    ]
    try:
        for process in processes:
            if not await asyncio.to_thread(process.stdout.readline):
                raise SystemExit("a worker did not start")
        tools = [remote(tool, client, task_queue=queue) for tool in READS]
        # Twice the slots, so that a worker always finds a call waiting.
        limits = at.Limits(max_calls=1_000_000, max_concurrency=2 * workers * slots)
        executor = at.Executor(tools, limits=limits)
        await ask(executor, "double", 4 * workers * SLOTS)  # to warm up
        yield Fleet(executor, processes)
    finally:
        for process in processes:
            process.kill()
            process.communicate()


async def work(address: str, queue: str, slots: int) -> None:
    client = await Client.connect(address)
    async with worker(client, READS, task_queue=queue, max_concurrent_activities=slots):
        print("ready", flush=True)
        await asyncio.Event().wait()


def server_on(port: str) -> list[psutil.Process]:
    """The process that listens there, if this user may see it."""
    for each in psutil.net_connections("tcp"):
        if each.status == psutil.CONN_LISTEN and each.laddr.port == int(port) and each.pid:
            return [psutil.Process(each.pid)]
    return []


def cpu_seconds(processes: list[psutil.Process]) -> Iterator[float]:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield sum(process.cpu_times()[:4])  # its own, and its children's that have ended


async def under_load(
    label: str,
    once: Callable[[], Awaitable[object]],
    count: int,
    parts: dict[str, Callable[[], list[psutil.Process]]],
) -> Row:
    """The rate of `once`, AT_ONCE at a time, and each part's CPU time for one."""
    turns = iter(range(count))

    async def take_turns() -> None:
        for _ in turns:
            await once()

    before = {part: sum(cpu_seconds(find())) for part, find in parts.items() if find()}
    began = time.perf_counter()
    await asyncio.gather(*(take_turns() for _ in range(AT_ONCE)))
    rate = count / (time.perf_counter() - began)
    used = {part: sum(cpu_seconds(parts[part]())) - start for part, start in before.items()}
    cpu = ", ".join(f"{part} {1000 * seconds / count:.2f} ms" for part, seconds in used.items())
    return f"{label}, {AT_ONCE} at a time", f"{rate:.0f} a second; CPU for each: {cpu}"


async def cost_of_a_call(address: str, count: int) -> list[Row]:
    async def latency(executor: at.Executor, name: str, calls: int = 1) -> str:
        times = [1000 * await ask(executor, name, calls) for _ in range(count)]
        p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
        return f"median {statistics.median(times):.2f} ms, 95th percentile {p95:.2f} ms"

    server = server_on(address.rpartition(":")[2])
    async with fleet(address, 1, AT_ONCE) as one:
        parts = {
            "executor": lambda: [psutil.Process()],
            "worker": lambda: one.processes,
            "Temporal": lambda: server,
        }
        return [
            ("one local call", await latency(at.Executor(READS), "double")),
            ("one remote call", await latency(one.executor, "double")),
            (f"one remote batch of {BATCH}", await latency(one.executor, "double_all", BATCH)),
            await under_load(
                "remote calls", lambda: ask(one.executor, "double"), 10 * count, parts
            ),
            await under_load(
                f"remote batches of {BATCH}",
                lambda: ask(one.executor, "double_all", BATCH),
                2 * count,
                parts,
            ),
        ]


async def more_workers(address: str, turns: dict[float, int]) -> list[Row]:
    """`turns` says, for each length of a call, how many times every slot is filled."""
    rates = {}
    for workers in (1, 2, 4):
        async with fleet(address, workers, SLOTS) as many:
            for seconds in turns:
                count = turns[seconds] * SLOTS * workers
                elapsed = await ask(many.executor, "double_slowly", count, seconds=seconds)
                rates[seconds, workers] = count / elapsed
    return [
        (
            f"{seconds:g} s calls, {workers} × {SLOTS} slots",
            f"{rate:.1f} a second, {rate / rates[seconds, 1]:.2f} ×",
        )
        for (seconds, workers), rate in sorted(rates.items())
    ]


async def cost_of_the_journal(dsn: str, count: int) -> list[Row]:
    from psycopg.conninfo import conninfo_to_dict

    server = server_on(str(conninfo_to_dict(dsn).get("port") or 5432))
    model = ScriptedModel([call("double_and_record", n=0), "done"])
    executor, user = at.Executor([double_and_record]), f"benchmark-{uuid4().hex}"

    async def runs(label: str, journal: PostgresJournal | None) -> Row:
        runner = at.Runner(model.client(), executor, model="scripted", journal=journal)

        async def once() -> None:
            check((await runner.run("go", user=user)).calls, 1)

        await once()
        parts = {"replica": lambda: [psutil.Process()]}
        if journal:
            parts["PostgreSQL"] = lambda: [p for top in server for p in (top, *top.children())]
        return await under_load(f"runs of one write, {label}", once, count, parts)

    async with PostgresJournal(dsn) as journal:
        return [await runs("no journal", None), await runs("journalled", journal)]


async def measure(args: argparse.Namespace) -> None:
    count, turns = (3, {0.25: 1}) if args.quick else (200, {0.25: 30, 1.0: 10})
    rows = await cost_of_a_call(args.temporal, count) + await more_workers(args.temporal, turns)
    if args.journal:
        rows += await cost_of_the_journal(args.journal, 5 * count)
    machine = describe()
    print(
        f"{machine['processor']}, {machine['cores']} cores, Python {machine['versions']['Python']},"
        f" temporalio {version('temporalio')}\n\n| measure | result |\n|---|---|"
    )
    for row in rows:
        print("| {} | {} |".format(*row))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    parser.add_argument("--temporal", metavar="HOST:PORT", required=True)
    parser.add_argument("--journal", metavar="URL", help="a scratch PostgreSQL database")
    parser.add_argument("--quick", action="store_true", help="a small pass that checks answers")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    parser.add_argument("--slots", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    asyncio.run(work(args.temporal, args.work, args.slots) if args.work else measure(args))


if __name__ == "__main__":
    main()
