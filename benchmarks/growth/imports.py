"""What `async_tools` adds to `import openai`, and the command's start, in fresh interpreters."""

import compileall
import statistics
import sys
import time

import anyio

from benchmarks.growth import Findings
from benchmarks.model import ROOT, ScriptedModel

HELP = [sys.executable, "-c", "from async_tools.cli import main; main()", "--help"]
PROGRAM = """
from time import perf_counter
start = perf_counter()
import openai
middle = perf_counter()
from async_tools import *
print(middle - start, perf_counter() - middle)
"""


async def measure(model: ScriptedModel, quick: bool) -> Findings:
    compileall.compile_dir(ROOT / "async_tools", quiet=1)  # as pip does, and did for openai
    samples = []
    for _ in range(1 if quick else 3):
        process = await anyio.run_process([sys.executable, "-c", PROGRAM])
        started = time.perf_counter()
        await anyio.run_process(HELP)
        seconds = [*map(float, process.stdout.split()), time.perf_counter() - started]
        samples.append([each * 1000 for each in seconds])
    medians = list(map(statistics.median, zip(*samples, strict=True)))
    return {
        "`import openai`, ms": medians[0],
        "`import async_tools` after that, ms": medians[1],
        "`async-tools --help`, ms": medians[2],
    }
