"""One response made larger: more calls, or one longer streamed argument."""

import gc
import statistics
from collections.abc import Callable
from contextlib import AsyncExitStack

from benchmarks.contenders import CONTENDERS, WIRES
from benchmarks.growth import Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import Run, frozen_heap, line_up, take_turn
from benchmarks.script import Call, Script
from benchmarks.tools import Tools, count_characters, double
from benchmarks.workloads import Workload, doublings, given

NAMES = ("ours", "ours-websocket")


def streamed_calls(count: int) -> Script:
    return Script([doublings(count)], stream=True, delta_characters=16)


def streamed_argument(size: int) -> Script:
    # Braces and quotes tempt a reader of the stream to try parsing too early.
    hundred_bytes_as_json = '{"note": "some text"} and more words'.ljust(96, ".")
    text = hundred_bytes_as_json * (size // 100)
    call = Call("count_characters", {"text": text}, len(text))
    return Script([[call]], stream=True, delta_characters=16)


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    findings = {}
    for unit, script, large in [
        ("calls in a stream", streamed_calls, 50 if quick else 5_000),
        ("bytes in a streamed argument", streamed_argument, 10_000 if quick else 1_000_000),
    ]:
        times = await sweep(model, script, [large // 10, large], 1 if quick else 3)
        for wire, (tenth, whole) in times.items():
            findings[f"{large:,} {unit} ÷ a tenth as many, CPU time, {wire}"] = whole / tenth
    return findings


async def sweep(
    model: ScriptedModel, script: Callable[[int], Script], sizes: list[int], turns: int
) -> dict[str, list[float]]:
    """The sizes take turns too, or a change in the machine's speed would pass for growth."""
    tools = given(Tools([double, count_characters]))
    runs: list[Run] = []
    async with AsyncExitStack() as stack:
        for written in map(script, sizes):
            workload = Workload("size", "", written, tools, contenders=NAMES)
            runs += (await stack.enter_async_context(line_up(model, workload))).values()
        for run in runs:
            await run()  # warm-up
        samples: dict[Run, list[float]] = {run: [] for run in runs}
        with frozen_heap():
            for run in runs * turns:
                gc.collect()
                cpu, _ = await take_turn(run, 1)
                samples[run].append(cpu)
    series: dict[str, list[float]] = {}
    for run, times in samples.items():
        series.setdefault(WIRES[CONTENDERS[run.name].wire], []).append(statistics.median(times))
    return series
