"""Runs a workload's contenders turn about, and times them."""

import asyncio
import gc
import random
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.contenders import CONTENDERS, Converse, Setup
from benchmarks.model import ScriptedModel, connect, traffic
from benchmarks.script import ANSWER
from benchmarks.workloads import Workload


class WrongAnswer(Exception):
    pass


@dataclass(frozen=True)
class Run:
    """One contender's pass over a workload, with its answers checked."""

    name: str
    converse: Converse
    conversations: int
    base_url: str

    def __call__(self) -> Awaitable[None]:
        return run_checked(self.name, self.converse, self.conversations)


async def run_checked(name: str, converse: Converse, conversations: int) -> None:
    if conversations == 1:
        answers = [await converse()]
    else:
        answers = await asyncio.gather(*(converse() for _ in range(conversations)))
    for answer in answers:
        if answer != ANSWER:
            raise WrongAnswer(f"{name} answered {answer!r}, not {ANSWER!r}")


@asynccontextmanager
async def line_up(model: ScriptedModel, workload: Workload) -> AsyncIterator[dict[str, Run]]:
    """Builds each contender on the same tools, with a client of its own."""
    base_url = model.serve(workload.script)
    async with AsyncExitStack() as stack:
        tools = await stack.enter_async_context(workload.open_tools())
        runs: dict[str, Run] = {}
        for name in workload.contenders:
            contender, own_url = CONTENDERS[name], f"{base_url}/{name}"
            client = await stack.enter_async_context(connect(own_url))
            setup = Setup(client, tools, workload.script, workload.conversations, contender.wire)
            converse = await stack.enter_async_context(contender.build(setup))
            runs[name] = Run(name, converse, workload.conversations, own_url)
        yield runs
        for name, run in runs.items():  # several fall back to HTTP without a word
            if others := set(traffic(run.base_url)["wires"]) - {CONTENDERS[name].wire}:
                raise WrongAnswer(f"{name} went over another wire: {', '.join(others)}")


async def race(model: ScriptedModel, workload: Workload) -> dict[str, Any]:
    """Milliseconds a run, on both clocks, and the bytes that it sends, for each contender."""
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in workload.contenders}
    async with line_up(model, workload) as runs:
        for run in runs.values():
            await take_turn(run, workload.runs_per_turn)  # warm-up
        warm = {name: traffic(run.base_url)["bytes"] for name, run in runs.items()}
        order, shuffler = list(runs), random.Random(0)
        with frozen_heap():
            for _ in range(workload.turns):
                for name in order:
                    gc.collect()  # nobody pays for another's garbage
                    turns[name].append(await take_turn(runs[name], workload.runs_per_turn))
                shuffler.shuffle(order)  # nobody always inherits the same contender's CPU caches
        sent = {name: traffic(run.base_url)["bytes"] - warm[name] for name, run in runs.items()}
    return {
        name: {
            "cpu": summary([cpu for cpu, _ in times]),
            "wall": summary([wall for _, wall in times]),
            "bytes_sent": round(sent[name] / workload.turns / workload.runs_per_turn),
        }
        for name, times in turns.items()
    }


async def take_turn(run: Run, runs: int) -> tuple[float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(runs):
        await run()
    return (time.process_time() - cpu) * 1000 / runs, (time.perf_counter() - wall) * 1000 / runs


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Keeps the collector on, but spares it the modules that all the contenders have imported."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def summary(samples: list[float]) -> dict[str, float]:
    q1, median, q3 = (
        statistics.quantiles(samples, method="inclusive") if samples[1:] else samples * 3
    )
    return {"median": round(median, 3), "q1": round(q1, 3), "q3": round(q3, 3)}


def percentile(samples: list[float], percent: int) -> float:
    return sorted(samples)[round((len(samples) - 1) * percent / 100)]
