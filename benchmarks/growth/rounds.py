"""What a round costs as one run's history grows."""

import asyncio
import statistics
import time
from dataclasses import replace
from itertools import pairwise
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import frozen_heap, line_up
from benchmarks.script import Script
from benchmarks.tools import Tools
from benchmarks.workloads import STREAMED, doublings, given

LATE_ROUND_LIMIT = 1.2
NAMES = ("ours", "floor", "ours-websocket", "floor-websocket")


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    shown = [2, 5] if quick else [2, 20, 50, 100, 200]
    stamps: list[float] = []

    async def double(number: int, label: str) -> dict[str, Any]:
        """Double a number."""
        if number == 0:  # once a round, so a round lasts from one stamp to the next
            stamps.append(time.process_time())
        await asyncio.sleep(0)
        return {"label": label, "doubled": number * 2}

    script = Script([doublings(2)] * (shown[-1] + 1), stream=True)
    workload = replace(STREAMED, script=script, open_tools=given(Tools([double])), contenders=NAMES)
    samples: dict[str, list[list[float]]] = {name: [] for name in NAMES}
    async with line_up(model, workload) as runs:
        with frozen_heap():
            for _ in range(1 if quick else 15):
                for name, run in runs.items():
                    stamps.clear()
                    await run()
                    samples[name].append([(b - a) * 1000 for a, b in pairwise(stamps)])
    series = {
        CONTENDERS[name].title: [statistics.median(run[n - 1] for run in each) for n in shown]
        for name, each in samples.items()
    }
    first, *_, last = series[CONTENDERS["ours-websocket"].title]
    what = f"Round {shown[-1]} against round {shown[0]}, WebSocket (×)"
    chart = Chart("A round of 2 calls: CPU ms", "round", shown, series)
    return Findings([chart], [Check(what, last / first, LATE_ROUND_LIMIT)])
