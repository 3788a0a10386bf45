"""The parts of the suite. Each takes its rows and `quick`, and gives its share of the results."""

import importlib
import resource
import sys
from collections.abc import Sequence

from benchmarks import ahead as reads_ahead
from benchmarks.contenders import CONTENDERS, best_peer
from benchmarks.model import scripted_model
from benchmarks.race import race
from benchmarks.script import Json
from benchmarks.served import measure
from benchmarks.workloads import Workload

OPEN_FILES = 4096  # a thousand conversations pass the usual limit of 1,024


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def announce(row: str) -> None:
    print(f"Running {row}", file=sys.stderr)


async def served(names: Sequence[str], quick: bool) -> Json:
    return await measure.turn_costs(names, quick, announce)


async def capacity(names: Sequence[str], quick: bool) -> Json:
    found = {}
    for name in names:
        announce(f"capacity: {name}")
        found[name] = await measure.capacity(name, quick)
    return found


async def ahead(rows: Sequence[str], quick: bool) -> Json:
    found = {}
    for row in rows:
        announce(f"ahead: {row}")
        found[row] = {
            contender: {what: round(value, 3) for what, value in figures.items()}
            for contender, figures in (await reads_ahead.measure(row, quick)).items()
        }
    return found


async def workloads(chosen: Sequence[Workload], quick: bool) -> Json:
    found = {}
    with scripted_model() as model:
        for workload in chosen:
            announce(workload.name)
            found[workload.name] = record(workload, await race(model, workload))
    return found


async def growth(names: Sequence[str], quick: bool) -> Json:
    found = {}
    with scripted_model() as model:
        for name in names:
            announce(f"growth: {name}")
            module = importlib.import_module(f"benchmarks.growth.{name}")
            findings = await module.measure(model, quick)
            found |= {what: round(value, 3) for what, value in findings.items()}
    return found


def record(workload: Workload, times: Json) -> Json:
    medians = {name: clocks[workload.clock]["median"] for name, clocks in times.items()}
    return {
        "title": workload.title,
        "clock": workload.clock,
        "turns": workload.turns,
        "runs_per_turn": workload.runs_per_turn,
        "milliseconds": times,
        "yardsticks": {
            name: yardsticks(medians, name) for name in medians if CONTENDERS[name].kind == "ours"
        },
    }


def yardsticks(medians: dict[str, float], name: str) -> dict[str, str]:
    """Of the contenders that ran, those with which one of ours is compared."""
    wire = CONTENDERS[name].wire
    names = {
        "best peer": best_peer(medians, wire),
        "floor": "floor" if wire == "http" else f"floor-{wire}",
        "default": CONTENDERS[name].varies,
    }
    return {what: other for what, other in names.items() if other in medians}
