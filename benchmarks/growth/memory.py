"""Memory over many runs in a row."""

import gc
import sys
from dataclasses import replace

import psutil

from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import line_up
from benchmarks.workloads import CONVERSATIONS, coalesced

SAMPLES = 10
BLOCKS_PER_RUN_LIMIT = 0.1  # a run that leaked anything would leave at least one block


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    step = 10 if quick else 1_000
    workload = replace(coalesced(CONVERSATIONS), conversations=1, contenders=("ours",))
    resident: list[float] = []
    # Resident memory alone would miss a leak that fits in pages freed earlier.
    blocks: list[float] = []
    async with line_up(model, workload) as runs:
        for _ in range(SAMPLES):
            for _ in range(step):
                await runs["ours"]()
            gc.collect()
            resident.append(psutil.Process().memory_info().rss / 1e6)
            blocks.append(sys.getallocatedblocks())

    x = [step * (sample + 1) for sample in range(SAMPLES)]
    kept = (blocks[-1] - blocks[0]) / (x[-1] - x[0])
    return Findings(
        [
            Chart("Resident memory, MB", "runs in a row", x, {"async-tools": resident}),
            Chart("Live Python blocks", "runs in a row", x, {"async-tools": blocks}),
        ],
        [Check(f"Blocks kept a run, from run {x[0]:,} to {x[-1]:,}", kept, BLOCKS_PER_RUN_LIMIT)],
    )
