"""Runs the chosen workloads and growth measures, with a progress bar, and gathers the results."""

import importlib
import resource
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.progress import Progress

from benchmarks import environment
from benchmarks.contenders import CONTENDERS, best_peer
from benchmarks.model import scripted_model
from benchmarks.race import race
from benchmarks.workloads import Workload

OPEN_FILES = 4096  # a thousand conversations pass the usual limit of 1,024


async def run_suite(
    workloads: Sequence[Workload], measures: Sequence[str], quick: bool
) -> dict[str, Any]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    results: dict[str, Any] = {
        "model": "scripted",
        "quick": quick,
        "environment": environment.describe(),
        "workloads": {},
        "growth": {},
    }
    # Drawn between turns only: a refresh thread would spend CPU time on the clock.
    progress = Progress(console=Console(stderr=True), auto_refresh=False, transient=True)
    with scripted_model() as model, progress:
        bar = progress.add_task("")

        def begin(name: str, steps: int | None) -> None:
            progress.console.print(f"Running {name}", highlight=False)
            progress.reset(bar, description=name, total=steps)

        # Growth comes first, so that the peers' modules are no part of its memory figures.
        for name in measures:
            begin(f"growth: {name}", 1)
            findings = await importlib.import_module(f"benchmarks.growth.{name}").measure(
                model, quick
            )
            results["growth"][name] = asdict(findings)
        for workload in workloads:
            begin(workload.name, workload.turns * len(workload.contenders))
            times = await race(
                model, workload, lambda: progress.update(bar, advance=1, refresh=True)
            )
            results["workloads"][workload.name] = record(workload, times)
    return results


def record(workload: Workload, times: dict[str, Any]) -> dict[str, Any]:
    medians = {name: clocks[workload.clock]["median"] for name, clocks in times.items()}
    return {
        "title": workload.title,
        "clock": workload.clock,
        "turns": workload.turns,
        "runs_per_turn": workload.runs_per_turn,
        "milliseconds": times,
        "ratios": {
            name: ratios(workload, medians, name)
            for name in medians
            if CONTENDERS[name].kind == "ours"
        },
    }


def ratios(workload: Workload, medians: dict[str, float], name: str = "ours") -> dict[str, Any]:
    """One of our contenders against each yardstick that ran, with the target where there is one."""
    wire, peer = CONTENDERS[name].wire, best_peer(medians, CONTENDERS[name].wire)
    yardsticks = {
        "best peer": medians.get(peer or ""),
        "gather": medians.get("gather") if wire == "http" else None,
        "floor": medians.get("floor" if wire == "http" else f"floor-{wire}"),
        "limit": workload.limit_ms,
        "default": medians.get(CONTENDERS[name].varies or ""),
    }
    targets = workload.targets.get(name, {})
    return {
        what: {"value": round(medians[name] / yardstick, 3), "at_most": targets.get(what)}
        for what, yardstick in yardsticks.items()
        if yardstick
    }
