"""Memory over many runs in a row."""

import gc
import sys
from dataclasses import replace

from benchmarks.growth import Findings
from benchmarks.model import ScriptedModel
from benchmarks.race import line_up
from benchmarks.workloads import STREAMED


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    """Resident memory would miss a leak that fits in pages freed earlier, so it counts blocks."""
    step, blocks = 10 if quick else 1_024, []  # A lane is replaced every 256 of these runs.
    async with line_up(model, replace(STREAMED, contenders=("ours-websocket",))) as runs:
        for _ in range(2):
            for _ in range(step):
                await runs["ours-websocket"]()
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    what = f"Python blocks kept by each run, from run {step:,} to {2 * step:,}"
    return {what: (blocks[1] - blocks[0]) / step}
