"""Many streamed conversations at once, on one executor, one client and one pool."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.contenders import CONTENDERS, WIRES
from benchmarks.growth import Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import frozen_heap, line_up
from benchmarks.script import Script
from benchmarks.tools import stock_tools
from benchmarks.workloads import Workload, look_ups

TICK_SECONDS = 0.002
NAMES = ("ours", "ours-websocket")


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    count, findings = 10 if quick else 1_000, {}
    # A fresh process for each: in a used one, freed pages would hide the memory needed.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        for name in NAMES:
            found = await asyncio.wrap_future(processes.submit(run_burst, model, name, count))
            burst = f"A burst of {count:,} conversations, {WIRES[CONTENDERS[name].wire]}"
            findings |= {f"{burst}: {what}": value for what, value in found.items()}
    return findings


def run_burst(model: ScriptedModel, name: str, count: int) -> Findings:
    return asyncio.run(burst(model, name, count))


async def burst(model: ScriptedModel, name: str, count: int) -> Findings:
    process = psutil.Process()
    lags: list[float] = []
    resident: list[int] = []
    script = Script([look_ups(8)], stream=True)
    workload = Workload("burst", "", script, stock_tools, contenders=(name,))
    async with line_up(model, workload) as runs:
        await runs[name]()  # one-off costs, such as the SDK's lazy imports
        with frozen_heap():
            idle, started = process.memory_info().rss, time.perf_counter()
            conversations = asyncio.gather(*(runs[name]() for _ in range(count)))
            while not conversations.done():
                due = time.perf_counter() + TICK_SECONDS
                await asyncio.sleep(TICK_SECONDS)
                lags.append(time.perf_counter() - due)
                resident.append(process.memory_info().rss)
            await conversations
            elapsed = time.perf_counter() - started
    return {
        "seconds in all": elapsed,
        "the event loop's worst lag, ms": max(lags) * 1000,
        "memory for each, kB": (max(idle, *resident) - idle) / 1000 / count,
    }
