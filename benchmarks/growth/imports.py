"""What loading every name of `async_tools` adds to `import openai`, in fresh interpreters."""

import compileall
import statistics
import sys

import anyio

from benchmarks.growth import Chart, Check, Findings
from benchmarks.model import ROOT, ScriptedModel

ADDED_LIMIT_MS = 50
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
    for _ in range(1 if quick else 11):
        process = await anyio.run_process([sys.executable, "-c", PROGRAM])
        samples.append([float(seconds) * 1000 for seconds in process.stdout.split()])
    sdk, added = map(statistics.median, zip(*samples, strict=True))
    chart = Chart("Import time, ms", "import", ["openai", "then async_tools"], {"ms": [sdk, added]})
    what = "`import async_tools` after `import openai` (ms)"
    return Findings([chart], [Check(what, added, ADDED_LIMIT_MS)])
