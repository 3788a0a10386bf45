"""Many streamed conversations at once, on one executor, one client and one pool."""

import asyncio
import time
import tracemalloc
from collections import defaultdict
from dataclasses import replace

from benchmarks.contenders import CONTENDERS
from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import Run, frozen_heap, line_up, percentile
from benchmarks.workloads import CONVERSATIONS

TICK_SECONDS = 0.002
MEMORY = "Peak Python memory, kB a conversation"
MEMORY_LIMIT_KB = 150


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    counts = [1, 10] if quick else [1, 10, 100, 1_000]
    least_runs = 20 if quick else 300
    workload = replace(CONVERSATIONS, conversations=1, contenders=("ours", "floor"))
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for count in counts:
        async with line_up(model, workload) as runs:
            for name, run in runs.items():
                await run()  # one-off costs, such as the SDK's lazy imports
                with frozen_heap():
                    # Memory comes first, so that it counts the connections, and warms them.
                    memory = await peak_kilobytes(run, count)
                    load = await under_load(run, count, bursts=max(2, least_runs // count))
                for title, value in {**load, MEMORY: memory / count}.items():
                    figures[title][CONTENDERS[name].label].append(value)

    charts = [
        Chart(title, "conversations at once", counts, dict(series), logarithmic=True)
        for title, series in figures.items()
    ]
    memory = figures[MEMORY][CONTENDERS["ours"].label][-1]
    what = f"Memory for each of {counts[-1]:,} conversations (kB)"
    return Findings(charts, [Check(what, memory, MEMORY_LIMIT_KB)])


async def peak_kilobytes(run: Run, count: int) -> float:
    tracemalloc.start()
    try:
        await asyncio.gather(*(run() for _ in range(count)))
        return tracemalloc.get_traced_memory()[1] / 1000
    finally:
        tracemalloc.stop()


async def under_load(run: Run, count: int, bursts: int) -> dict[str, float]:
    latencies: list[float] = []
    lags: list[float] = []

    async def timed(arrived: float) -> None:
        await run()
        latencies.append(time.perf_counter() - arrived)

    async def tick() -> None:
        while len(latencies) < count * bursts:
            due = time.perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            lags.append(time.perf_counter() - due)

    started = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(tick())
        for _ in range(bursts):
            await asyncio.gather(*(timed(time.perf_counter()) for _ in range(count)))
        elapsed = time.perf_counter() - started
    return {
        "Conversations a second": len(latencies) / elapsed,
        "Latency p50, ms": percentile(latencies, 50) * 1000,
        "Latency p99, ms": percentile(latencies, 99) * 1000,
        "Event-loop lag p99, ms": percentile(lags, 99) * 1000,
    }
