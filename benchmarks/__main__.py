"""Measures async-tools beside its peers and a floor, against scripted models on loopback."""

import argparse
import asyncio
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import ahead, environment, suite, tables
from benchmarks.contenders import CONTENDERS
from benchmarks.growth import MEASURES
from benchmarks.model import ROOT
from benchmarks.own_tools import BadToolsFile, own_workloads
from benchmarks.served.cases import CAPACITY, CASES
from benchmarks.workloads import WORKLOADS, Workload

PAGE = ROOT / "docs" / "performance.md"
PUBLISHED_RESULTS = ROOT / "benchmarks" / "results.json"
PARTS = {
    "served": list(CASES),
    "capacity": list(CAPACITY),
    "ahead": list(ahead.ROWS),
    "workloads": list(WORKLOADS),
    "growth": list(MEASURES),
}
"""Each part is a flag, and a key of the results. These are the names of its rows."""
INSTALL = "pip install -e '.[bench,peers]'"


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="With no part named, all are run. A part's flag with no names runs all of its rows.",
    )
    for part, names in PARTS.items():
        parser.add_argument(
            f"--{part}", nargs="*", choices=names, metavar="NAME", help=", ".join(names)
        )
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=[],
        metavar="NAME",
        help=f"for --workloads and --tools: {', '.join(CONTENDERS)}",
    )
    parser.add_argument("--tools", type=Path, metavar="FILE", help="time the CALLS in this file")
    parser.add_argument("--quick", action="store_true", help="few turns and small sizes")
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / "benchmarks" / "out",
        metavar="FOLDER",
        help="for results.json (default: benchmarks/out)",
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help="rewrite the parts that are run, in benchmarks/results.json and docs/performance.md",
    )
    options = parser.parse_args(argv)

    asked = {part: getattr(options, part) for part in PARTS if getattr(options, part) is not None}
    is_narrowed = any(asked.values()) or options.contenders or options.tools or options.quick
    if options.publish and is_narrowed:
        parser.error("--publish runs whole parts in full, so it takes no names and no --quick")
    if options.out.is_file():
        parser.error(f"--out takes a folder, and {options.out} is a file")
    if options.publish and asked and read_published()["environment"] != environment.describe():
        parser.error("the other parts are from another machine or other versions: publish them all")
    parts = asked if asked or options.tools else dict.fromkeys(PARTS, ())

    def installed(names: list[str], entries: dict, is_needed: bool) -> list[str]:
        absent = [name for name in names if entries[name].missing_modules]
        problem = f"not installed: {', '.join(absent)} ({INSTALL})"
        if absent and (is_needed or options.publish):
            parser.error(problem)
        if absent:
            print(f"Left out, because {problem}", file=sys.stderr)
        return [name for name in names if name not in absent]

    options.rows = {part: names or PARTS[part] for part, names in parts.items()}
    for part in parts.keys() & {"served", "capacity"}:
        options.rows[part] = installed(options.rows[part], CASES, bool(parts[part]))
    if options.tools:
        options.rows.setdefault("workloads", [])
    options.named = options.contenders
    if "workloads" in options.rows:
        everyone = options.named or list(CONTENDERS)
        options.contenders = installed(everyone, CONTENDERS, bool(options.named))
    return options


def read_published() -> tables.Results:
    return dict(json.loads(PUBLISHED_RESULTS.read_text("utf-8")))


def narrowed(workload: Workload, contenders: list[str], quick: bool) -> Workload:
    chosen = tuple(name for name in workload.contenders if name in contenders)
    turns = max(1, workload.turns // 4) if quick else workload.turns
    return replace(workload, contenders=chosen, turns=turns)


async def chosen_workloads(options: argparse.Namespace) -> list[Workload]:
    workloads = [WORKLOADS[name] for name in options.rows["workloads"]]
    if options.tools:
        workloads += await own_workloads(options.tools)
    workloads = [narrowed(each, options.contenders, options.quick) for each in workloads]
    workloads = [each for each in workloads if each.contenders]
    if idle := set(options.named).difference(*(each.contenders for each in workloads)):
        print(
            f"No chosen workload has {', '.join(sorted(idle))}. WebSocket and Chat are in the "
            "streamed ones, such as streamed-8.",
            file=sys.stderr,
        )
    if not workloads:
        raise SystemExit("None of these contenders takes part in these workloads.")
    return workloads


async def run(options: argparse.Namespace, results_file: Path) -> tables.Results:
    """Saves after each part, so that one that fails does not lose the others."""
    if "workloads" in options.rows:
        options.rows["workloads"] = await chosen_workloads(options)
    results = {"model": "scripted", "quick": options.quick, "environment": environment.describe()}
    suite.allow_many_connections()
    for part, rows in options.rows.items():
        began = time.monotonic()
        results[part] = await getattr(suite, part)(rows, options.quick)
        saved = read_published() | results if options.publish else results
        results_file.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", "utf-8")
        if options.publish:
            PAGE.write_text(tables.fill(PAGE.read_text("utf-8"), results), "utf-8")
        print(f"--{part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results


def main(argv: list[str] | None = None) -> None:
    options = parse(argv)
    results_file = PUBLISHED_RESULTS if options.publish else options.out / "results.json"
    results_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        results = asyncio.run(run(options, results_file))
    except BadToolsFile as error:
        raise SystemExit(str(error)) from None
    print(tables.report(results))
    print(f"Wrote {results_file}", file=sys.stderr)


if __name__ == "__main__":
    main()
