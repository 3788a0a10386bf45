"""Times async-tools, its peers and three baselines against one scripted model on loopback."""

import argparse
import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import plots, tables
from benchmarks.contenders import CONTENDERS
from benchmarks.growth import MEASURES
from benchmarks.model import ROOT
from benchmarks.own_tools import BadToolsFile, own_workloads
from benchmarks.suite import run_suite
from benchmarks.workloads import WORKLOADS, Workload

PAGE = ROOT / "docs" / "performance.md"
IMAGES = ROOT / "docs" / "images"
PUBLISHED_RESULTS = ROOT / "benchmarks" / "results.json"


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    for flag, names in [
        ("--workloads", WORKLOADS),
        ("--growth", MEASURES),
        ("--contenders", CONTENDERS),
    ]:
        parser.add_argument(
            flag, nargs="+", choices=names, default=[], metavar="NAME", help=", ".join(names)
        )
    parser.add_argument("--tools", type=Path, metavar="FILE", help="time the CALLS in this file")
    parser.add_argument("--quick", action="store_true", help="few turns and small sizes")
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / "benchmarks" / "out",
        metavar="FOLDER",
        help="for results.json and the plots (default: benchmarks/out)",
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help="run everything; rewrite benchmarks/results.json, docs/performance.md and its plots",
    )
    options = parser.parse_args(argv)

    chose_work = options.workloads or options.growth or options.tools
    if options.publish and (chose_work or options.contenders or options.quick):
        parser.error("--publish runs everything in full, so it takes no selection and no --quick")
    if not chose_work:
        options.workloads, options.growth = list(WORKLOADS), list(MEASURES)

    if options.out.is_file():
        parser.error(f"--out takes a folder, and {options.out} is a file")
    options.named = options.contenders
    absent = [name for name in options.contenders or CONTENDERS if CONTENDERS[name].missing_modules]
    if absent:
        problem = f"not installed: {', '.join(absent)} (pip install -e '.[peers]')"
        if options.contenders or options.publish:
            parser.error(problem)
        print(f"Left out, because {problem}", file=sys.stderr)
    options.contenders = [name for name in options.contenders or CONTENDERS if name not in absent]
    return options


def narrowed(workload: Workload, contenders: list[str], quick: bool) -> Workload:
    chosen = tuple(name for name in workload.contenders if name in contenders)
    turns = max(1, workload.turns // 4) if quick else workload.turns
    return replace(workload, contenders=chosen, turns=turns)


async def run(options: argparse.Namespace) -> tables.Results:
    workloads = [WORKLOADS[name] for name in options.workloads]
    if options.tools:
        workloads += await own_workloads(options.tools)
    workloads = [narrowed(each, options.contenders, options.quick) for each in workloads]
    workloads = [each for each in workloads if each.contenders]
    if idle := set(options.named).difference(*(each.contenders for each in workloads)):
        print(
            f"No chosen workload has {', '.join(sorted(idle))}. WebSocket and Chat are in the "
            "streamed ones, such as streamed-8; --growth has contenders of its own.",
            file=sys.stderr,
        )
    if not workloads and not options.growth:
        raise SystemExit("None of these contenders takes part in these workloads.")
    return await run_suite(workloads, options.growth, options.quick)


def main(argv: list[str] | None = None) -> None:
    options = parse(argv)
    results_file = PUBLISHED_RESULTS if options.publish else options.out / "results.json"
    results_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        results = asyncio.run(run(options))
    except BadToolsFile as error:
        raise SystemExit(str(error)) from None

    results_file.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    plots.draw(results, images := IMAGES if options.publish else options.out)
    if options.publish:
        PAGE.write_text(tables.fill(PAGE.read_text("utf-8"), results), "utf-8")
    print(tables.report(results))
    print(f"Wrote {results_file}, and plots in {images}", file=sys.stderr)


if __name__ == "__main__":
    main()
