"""Races async-tools in this tree against an earlier revision, on every workload.

Each side has a process of its own. They take each turn at the same time and on the same core, so
the scheduler interleaves them every few milliseconds, and whatever else slows the machine slows
both alike. A turn gives one ratio of CPU times, and a row's figure is the median of those.
"""

import argparse
import asyncio
import compileall
import gc
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.model import ROOT, ScriptedModel, scripted_model
from benchmarks.race import line_up, percentile, take_turn
from benchmarks.tables import CLOCKS, number, table
from benchmarks.workloads import WORKLOADS

AT_MOST = 1.05
FEWEST_TURNS = 3
LONGER_IF_CLOSE = 5
OURS = [name for name, each in CONTENDERS.items() if each.kind == "ours"]


class Side:
    """Lives in a process of its own, since a process can import only one `async_tools`."""

    def __init__(self, tree: Path) -> None:
        if sys.platform == "linux":  # macOS cannot pin a process, so its ratios are less steady
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        sys.path.insert(0, str(tree))
        import async_tools

        if not Path(async_tools.__file__).is_relative_to(tree):
            raise RuntimeError(f"async_tools came from {async_tools.__file__}, not from {tree}")
        self.loop, self.stack = asyncio.Runner(), AsyncExitStack()

    def enter(self, model: ScriptedModel, workload: str, name: str) -> None:
        alone = replace(WORKLOADS[workload], contenders=(name,))
        self.run = self.loop.run(self.stack.enter_async_context(line_up(model, alone)))[name]
        self.runs_per_turn = alone.runs_per_turn
        self.turn()  # warm-up
        gc.freeze()

    def turn(self) -> dict[str, float]:
        gc.collect()
        cpu, wall = self.loop.run(take_turn(self.run, self.runs_per_turn))
        return {"cpu": cpu, "wall": wall}

    def leave(self) -> None:
        self.loop.run(self.stack.aclose())


_side: list[Side] = []


def become(tree: Path) -> None:
    _side.append(Side(tree))


def do(method: str, *arguments: Any) -> Any:
    return getattr(_side[0], method)(*arguments)


@contextmanager
def checked_out(revision: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "tree.tar")
        if subprocess.call(["git", "archive", "-o", archive, revision, "async_tools"], cwd=ROOT):
            raise SystemExit(f"git has no async_tools at {revision!r}")
        subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
        compileall.compile_dir(folder, quiet=1)
        yield Path(folder)


def on_both(sides: list[ProcessPoolExecutor], *order: Any) -> list[Any]:
    return [each.result() for each in [side.submit(do, *order) for side in sides]]


def margin(ratios: list[float]) -> float:
    """Half of the median's 95% interval, as in the notch of a box plot."""
    return 1.57 * (percentile(ratios, 75) - percentile(ratios, 25)) / math.sqrt(len(ratios))


def is_enough(ratios: list[float], seconds: float, options: argparse.Namespace) -> bool:
    if options.turns:
        return bool(len(ratios) >= options.turns)
    if len(ratios) < FEWEST_TURNS:
        return False
    is_close = abs(statistics.median(ratios) - AT_MOST) < margin(ratios)
    return bool(seconds >= options.seconds * (LONGER_IF_CLOSE if is_close else 1))


def compare(
    sides: list[ProcessPoolExecutor],
    model: ScriptedModel,
    workload: str,
    name: str,
    options: argparse.Namespace,
) -> list[str]:
    # A paced workload is about waiting. In the others, elapsed time would count both sides' work.
    clock = "wall" if WORKLOADS[workload].script.first_token_seconds else "cpu"
    on_both(sides, "enter", model, workload, name)
    earlier, now, ratios, began = [], [], [], time.monotonic()
    while not is_enough(ratios, time.monotonic() - began, options):
        direction = 1 if len(ratios) % 2 else -1  # neither side is always the first to start
        old, new = on_both(sides[::direction], "turn")[::direction]
        earlier.append(old[clock])
        now.append(new[clock])
        ratios.append(new[clock] / old[clock])
    on_both(sides, "leave")
    ratio = statistics.median(ratios)
    return [
        *(workload, name, CLOCKS[clock]),
        *(number(statistics.median(each)) for each in (earlier, now)),
        *(f"{ratio:.3f}", f"{margin(ratios):.3f}", str(len(ratios))),
        "met" if ratio <= AT_MOST else "**missed**",
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.against", description=__doc__.splitlines()[0]
    )
    parser.add_argument("revision", help="anything that git knows, such as a tag or HEAD")
    names: dict[str, Any] = {"nargs": "+", "metavar": "NAME"}
    parser.add_argument("--workloads", choices=WORKLOADS, default=list(WORKLOADS), **names)
    parser.add_argument("--contenders", choices=OURS, default=OURS, **names)
    parser.add_argument(
        "--seconds", type=float, default=1, help="for each row; more if it is close"
    )
    parser.add_argument("--turns", type=int, help="for each row, in place of --seconds")
    options = parser.parse_args(argv)
    pairs = [
        (workload, name)
        for workload in options.workloads
        for name in options.contenders
        if name in WORKLOADS[workload].contenders
    ]
    if not pairs:
        parser.error("none of these contenders takes part in these workloads")

    spawn = multiprocessing.get_context("spawn")
    with checked_out(options.revision) as earlier, scripted_model() as model, ExitStack() as stack:
        sides = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, become, (tree,)))
            for tree in (earlier, ROOT)
        ]
        rows = [compare(sides, model, *pair, options) for pair in pairs]
    head = ["workload", "contender", "clock", f"{options.revision}, ms", "this tree, ms", "ratio"]
    print(table([*head, "±", "turns", f"≤ {AT_MOST}"], rows))


if __name__ == "__main__":
    main()
