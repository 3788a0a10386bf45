"""Races async-tools in this tree against an earlier revision, turn about, on the same workloads."""

import argparse
import asyncio
import compileall
import gc
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.model import ROOT, ScriptedModel, scripted_model
from benchmarks.race import line_up, percentile, take_turn
from benchmarks.tables import CLOCKS, number, table, verdict
from benchmarks.workloads import WORKLOADS

AT_MOST = 1.02
OURS = [name for name, each in CONTENDERS.items() if each.kind == "ours"]
IN_EVERY_REVISION = ["ours", "ours-unbatched", "ours-logging", "ours-journal"]


class Side:
    """Lives in a process of its own, since a process can import only one `async_tools`."""

    def __init__(self, tree: Path) -> None:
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


def compare(
    sides: list[ProcessPoolExecutor], model: ScriptedModel, workload: str, name: str, turns: int
) -> list[str]:
    clock = WORKLOADS[workload].clock
    for side in sides:
        side.submit(do, "enter", model, workload, name).result()
    earlier, now = times = [], []
    for turn in range(turns):
        for place in (0, 1) if turn % 2 else (1, 0):
            times[place].append(sides[place].submit(do, "turn").result()[clock])
    for side in sides:
        side.submit(do, "leave").result()
    # Neighbouring turns share the machine's mood, so each pair gives a ratio.
    ratios = [new / old for old, new in zip(earlier, now, strict=True)]
    ratio = statistics.median(ratios)
    return [
        *(workload, name, CLOCKS[clock]),
        *(number(statistics.median(each)) for each in times),
        f"{ratio:.3f}",
        f"{percentile(ratios, 25):.2f} to {percentile(ratios, 75):.2f}",
        verdict(ratio, AT_MOST),
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.against", description=__doc__)
    parser.add_argument("revision", help="anything that git knows, such as a tag or HEAD")
    names: dict[str, Any] = {"nargs": "+", "metavar": "NAME"}
    parser.add_argument("--workloads", choices=WORKLOADS, default=list(WORKLOADS), **names)
    parser.add_argument("--contenders", choices=OURS, default=IN_EVERY_REVISION, **names)
    parser.add_argument("--turns", type=int, help="default: three times each workload's own")
    options = parser.parse_args(argv)
    pairs = [
        (workload, name, options.turns or WORKLOADS[workload].turns * 3)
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
        rows = [compare(sides, model, *pair) for pair in pairs]
    head = ["workload", "contender", "clock", f"{options.revision}, ms", "this tree, ms", "ratio"]
    print(table([*head, "quartiles", f"≤ {AT_MOST}"], rows))


if __name__ == "__main__":
    main()
