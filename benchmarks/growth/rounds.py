"""What a round costs as one run's history grows."""

import asyncio
import statistics
import time
from dataclasses import replace
from itertools import pairwise
from typing import Any

from benchmarks.contenders import CONTENDERS, WIRES
from benchmarks.growth import Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import frozen_heap, line_up
from benchmarks.script import Script
from benchmarks.tools import Tools
from benchmarks.workloads import STREAMED, doublings, given

NAMES = ("ours", "ours-websocket")
ENDS = slice(10), slice(-10, None)


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    rounds = 20 if quick else 200
    stamps: list[float] = []

    async def double(number: int, label: str) -> dict[str, Any]:
        """Double a number."""
        if number == 0:  # once a round, so a round lasts from one stamp to the next
            stamps.append(time.process_time())
        await asyncio.sleep(0)
        return {"label": label, "doubled": number * 2}

    script = Script([doublings(2)] * (rounds + 1), stream=True)
    workload = replace(STREAMED, script=script, open_tools=given(Tools([double])), contenders=NAMES)
    samples: dict[str, list[list[float]]] = {name: [] for name in NAMES}
    async with line_up(model, workload) as runs:
        with frozen_heap():
            for _ in range(1 if quick else 4):
                for name, run in runs.items():
                    stamps.clear()
                    await run()
                    samples[name].append([(b - a) * 1000 for a, b in pairwise(stamps)])
    findings = {}
    for name, each in samples.items():
        # A single round is too short to time, so ten stand for each end of the run.
        early, late = ([ms for run in each for ms in run[end]] for end in ENDS)
        what = f"The last of {rounds} rounds ÷ the first, CPU time, {WIRES[CONTENDERS[name].wire]}"
        findings[what] = statistics.median(late) / statistics.median(early)
    return findings
