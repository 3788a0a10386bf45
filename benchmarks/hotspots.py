"""Where the CPU time of async-tools and of the HTTP floor goes, by sampling the stack."""

import argparse
import asyncio
import gc
import re
import signal
import traceback
from collections import Counter
from dataclasses import replace
from types import FrameType

from benchmarks.model import ScriptedModel, scripted_model
from benchmarks.race import Run, frozen_heap, line_up, take_turn
from benchmarks.workloads import WORKLOADS

WORKLOAD_NAMES = ("calls-8", "calls-64")
CONTENDERS = ("floor", "ours")
SECONDS_A_SAMPLE = 0.002
RUNS_A_TURN = 25

SDK = "the SDK, its HTTP client and the socket"
TASKS = "tasks, cancel scopes and timers, in anyio and asyncio"
DATA = "parsing and checking calls, and encoding outputs"
REST = "the rest of the loop, and the tool"
UNDER_THE_SDK = re.compile(r"/(openai|httpx2?|httpcore2?|h11)/|/selector(s|_events)\.py")
PLACES = {
    TASKS: re.compile(r"/(anyio|asyncio)/"),
    DATA: re.compile(r"/(json|pydantic|_tools)/|/async_tools/.*/(json|check|encoder|secrets)\.py"),
    REST: re.compile(r"/(async_tools|benchmarks)/"),
}


def place_of(files: list[str]) -> str:
    """For a stack's files, innermost first. All that the SDK calls counts as the SDK."""
    if any(map(UNDER_THE_SDK.search, files)):
        return SDK
    return next((place for file in files for place in PLACES if PLACES[place].search(file)), REST)


async def sample_turn(run: Run, samples: Counter[str]) -> None:
    def count(_: int, frame: FrameType | None) -> None:
        stack = traceback.walk_stack(frame)
        samples[place_of([each.f_code.co_filename for each, _ in stack])] += 1

    signal.signal(signal.SIGPROF, count)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_SAMPLE, SECONDS_A_SAMPLE)
    await take_turn(run, RUNS_A_TURN)
    signal.setitimer(signal.ITIMER_PROF, 0)


async def profile(model: ScriptedModel, name: str, turns: int) -> list[dict[str, float]]:
    """Each contender's samples, as percentages of the floor's total."""
    samples: dict[str, Counter[str]] = {contender: Counter() for contender in CONTENDERS}
    async with line_up(model, replace(WORKLOADS[name], contenders=CONTENDERS)) as runs:
        for run in runs.values():
            await take_turn(run, RUNS_A_TURN)  # warm-up
        with frozen_heap():
            for contender in CONTENDERS * turns:
                gc.collect()
                await sample_turn(runs[contender], samples[contender])
    percent = 100 / samples["floor"].total()
    return [
        {place: each[place] * percent for place in (SDK, *PLACES)}
        | {"total": each.total() * percent}
        for each in samples.values()
    ]


async def print_table(turns: int) -> None:
    with scripted_model() as model:
        columns = [each for name in WORKLOAD_NAMES for each in await profile(model, name, turns)]
    titles = [f"{WORKLOADS[name].title}: floor | async-tools" for name in WORKLOAD_NAMES]
    print(f"| where the samples fall | {' | '.join(titles)} |\n{'|---' * (len(columns) + 1)}|")
    for place in columns[0]:
        print(f"| {place} | {' | '.join(f'{column[place]:.0f}' for column in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.hotspots", description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help=f"of {RUNS_A_TURN} conversations")
    asyncio.run(print_table(parser.parse_args().turns))
