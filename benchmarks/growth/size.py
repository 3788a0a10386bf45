"""One response made larger: more calls, or one longer streamed argument."""

import gc
import statistics
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from itertools import pairwise

from benchmarks.contenders import CONTENDERS, WIRES
from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import Run, frozen_heap, line_up, take_turn
from benchmarks.script import Call, Script
from benchmarks.tools import Tools, count_characters, double
from benchmarks.workloads import Workload, doublings, given

TENFOLD_LIMIT = 12


def whole_calls(count: int) -> Script:
    return Script([doublings(count)])


def streamed_calls(count: int) -> Script:
    return Script([doublings(count)], stream=True, delta_characters=16)


def streamed_argument(size: int) -> Script:
    # Braces and quotes tempt a reader of the stream to try parsing too early.
    hundred_bytes_as_json = '{"note": "some text"} and more words'.ljust(96, ".")
    text = hundred_bytes_as_json * (size // 100)
    call = Call("count_characters", {"text": text}, len(text))
    return Script([[call]], stream=True, delta_characters=16)


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    counts = [1, 10, 100] if quick else [1, 10, 100, 1_000, 10_000]
    streamed = [5, 50] if quick else [5, 50, 500, 5_000]
    sizes = [1_000, 10_000] if quick else [1_000, 10_000, 100_000, 1_000_000]
    turns = 1 if quick else 7
    charts = [
        Chart(f"{title}: CPU ms", unit, x, await sweep(model, script, x, turns), logarithmic=True)
        for title, unit, x, script in [
            ("Calls in a response", "calls", counts, whole_calls),
            ("Calls in a stream", "calls", streamed, streamed_calls),
            ("One streamed argument", "bytes", sizes, streamed_argument),
        ]
    ]
    return Findings(charts, [check for chart in charts for check in steepest_steps(chart)])


async def sweep(
    model: ScriptedModel, script: Callable[[int], Script], sizes: list[int], turns: int
) -> dict[str, list[float]]:
    """The sizes take turns too, or a change in the machine's speed would pass for growth."""
    tools = given(Tools([double, count_characters]))
    runs: list[Run] = []
    async with AsyncExitStack() as stack:
        for written in map(script, sizes):
            names = ("ours", "floor", *(("ours-websocket", "floor-websocket") * written.stream))
            workload = Workload("size", "", written, tools, contenders=names)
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
        series.setdefault(CONTENDERS[run.name].title, []).append(statistics.median(times))
    return series


def steepest_steps(chart: Chart) -> Iterator[Check]:
    subject = chart.title.partition(":")[0]
    for ours in (CONTENDERS["ours"], CONTENDERS["ours-websocket"]):
        if times := chart.series.get(ours.title):
            steepest = max(larger / smaller for smaller, larger in pairwise(times))
            what = f"{subject}, {WIRES[ours.wire]}: steepest rise for ten times the size (×)"
            yield Check(what, steepest, TENFOLD_LIMIT)
