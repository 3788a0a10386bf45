"""Many streamed conversations at once, on one executor, one client and one pool."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import median

import psutil

from benchmarks.contenders import CONTENDERS
from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ScriptedModel, traffic
from benchmarks.race import frozen_heap, line_up, percentile
from benchmarks.workloads import CONVERSATIONS

TICK_SECONDS = 0.002
MEMORY = "Resident memory added, MB"
RATE = "Conversations a second"
LAG = "Worst event-loop lag, ms"
LIMIT_KB = 150
LAG_LIMIT_MS = 1000
SHARE_OF_HTTP = 0.333  # three times its rate
NAMES = ("ours", "floor", "ours-websocket")


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    counts = [10] if quick else [1, 10, 100, 1_000]
    least_runs, turns = (20, 1) if quick else (100, 3)
    figures: dict[str, dict[str, list[float]]] = {}
    # A fresh process for each point: in a used one, freed pages would hide the memory needed.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        for count in counts:
            samples: dict[tuple[str, str], list[float]] = {}
            for name in NAMES * turns:
                point = processes.submit(run_point, model, name, count, max(1, least_runs // count))
                for title, value in (await asyncio.wrap_future(point)).items():
                    samples.setdefault((title, CONTENDERS[name].title), []).append(value)
            for (title, contender), values in samples.items():
                figures.setdefault(title, {}).setdefault(contender, []).append(median(values))

    charts = [
        Chart(title, "conversations at once", counts, series, logarithmic=True)
        for title, series in figures.items()
    ]
    http, socket = (
        {title: series[CONTENDERS[name].title][-1] for title, series in figures.items()}
        for name in ("ours", "ours-websocket")
    )
    burst, kb_each = f"A burst of {counts[-1]:,}", 1000 / counts[-1]
    checks = [
        Check(f"{burst}, HTTP: memory for each (kB)", http[MEMORY] * kb_each, LIMIT_KB),
        Check(f"{burst}, WebSocket: memory for each (kB)", socket[MEMORY] * kb_each, LIMIT_KB),
        Check(f"{burst}, WebSocket: time ÷ HTTP's", http[RATE] / socket[RATE], SHARE_OF_HTTP),
        Check(f"{burst}, WebSocket: worst event-loop lag (ms)", socket[LAG], LAG_LIMIT_MS),
    ]
    return Findings(charts, checks)


def run_point(model: ScriptedModel, name: str, count: int, bursts: int) -> dict[str, float]:
    return asyncio.run(under_load(model, name, count, bursts))


async def under_load(model: ScriptedModel, name: str, count: int, bursts: int) -> dict[str, float]:
    process = psutil.Process()
    latencies: list[float] = []
    lags: list[float] = []
    resident: list[int] = []

    async def timed(arrived: float) -> None:
        await runs[name]()
        latencies.append(time.perf_counter() - arrived)

    async def tick() -> None:
        while len(latencies) < count * bursts:
            due = time.perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            lags.append(time.perf_counter() - due)
            resident.append(process.memory_info().rss)

    async with line_up(model, replace(CONVERSATIONS, conversations=1, contenders=(name,))) as runs:
        await runs[name]()  # one-off costs, such as the SDK's lazy imports
        with frozen_heap():
            idle, started = process.memory_info().rss, time.perf_counter()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(tick())
                for _ in range(bursts):
                    await asyncio.gather(*(timed(time.perf_counter()) for _ in range(count)))
                elapsed = time.perf_counter() - started
    return {
        RATE: len(latencies) / elapsed,
        "Latency p50, ms": percentile(latencies, 50) * 1000,
        "Latency p99, ms": percentile(latencies, 99) * 1000,
        LAG: max(lags) * 1000,
        MEMORY: max(idle, *resident) / 1e6 - idle / 1e6,
        "Most sockets at once": traffic(runs[name].base_url)["sockets"],
    }
