"""Turns results into Markdown tables, and puts them between the markers of a page."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.contenders import CONTENDERS, EVERY_WIRE, WIRES
from benchmarks.script import Json
from benchmarks.served.cases import CASES, SIDE_BY_SIDE

Results = dict[str, Any]

CLOCKS = {"cpu": "CPU", "wall": "wall"}


def sections(results: Results) -> dict[str, str]:
    """Every table that these results have figures for, by the name of its marker."""
    costs, workloads = results.get("served", {}), results.get("workloads", {})
    growth = results.get("growth", {})
    found = {
        "environment": environment(results),
        "served": served(costs),
        "served-variations": served_variations(costs),
        "capacity": capacity(results.get("capacity", {})),
        **{f"ahead-{row}": by_contender(each) for row, each in results.get("ahead", {}).items()},
        "loop": loop(workloads),
        "variants": variants(workloads),
        "journal": journal(workloads),
        "growth": table(["", "measured"], [[what, number(growth[what])] for what in growth]),
    }
    return {name: text for name, text in found.items() if text}


def report(results: Results) -> str:
    """For the terminal, where no page gives the tables their headings."""
    everything = sections(results) | {"times": times(results.get("workloads", {}))}
    parts = [f"## {name}\n\n{text}" for name, text in everything.items() if text]
    parts.append('"Best peer" is the fastest of those that ran.')
    if results["quick"]:
        parts.append("A quick run has few samples and small sizes, so its figures are rough.")
    return "\n\n".join(parts)


def fill(page: str, results: Results) -> str:
    for name, text in sections(results).items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        between = re.search(f"{start}(.*?){end}", page, re.DOTALL)
        if not between:
            raise ValueError(f"the page lacks the markers {start} and {end}")
        page = f"{page[: between.start(1)]}\n{text}\n{page[between.end(1) :]}"
    return page


def environment(results: Results) -> str:
    machine = results["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"Scripted model. {machine['processor']}, {machine['cores']} cores, "
        f"{machine['memory_gb']} GB, {machine['system']}. {versions}."
    )


def by_setup(figures: Json) -> tuple[list[str], dict[str, Json]]:
    """The services' labels, and for each wire and stack, their figures by label."""
    setups: dict[str, Json] = {}
    for name, case in SIDE_BY_SIDE.items():
        if name in figures:
            setups.setdefault(case.setup, {})[case.label] = figures[name]
    return list(dict.fromkeys(label for each in setups.values() for label in each)), setups


def served(costs: Json) -> str:
    labels, setups = by_setup(costs)
    rows = []
    for setup, found in setups.items():
        ours, peers = (
            [found[label]["median"] for label in found if label in labels_of(kind)]
            for kind in ("ours", "peer")
        )
        share = f"**{ours[0] / min(peers):.2f}**" if ours and peers else ""
        rows.append([setup, *(spread(found.get(label)) for label in labels), share])
    return table(["CPU ms a turn", *labels, "÷ best peer"], rows)


def labels_of(kind: str) -> set[str]:
    return {case.label for case in SIDE_BY_SIDE.values() if case.kind == kind}


def served_variations(costs: Json) -> str:
    rows = []
    for name, case in CASES.items():
        if name in costs and name not in SIDE_BY_SIDE:
            usual = costs.get(case.varies)
            ratio = f"{costs[name]['median'] / usual['median']:.2f} × {case.of}" if usual else ""
            rows.append([case.label, spread(costs[name]), ratio])
    return table(["async-tools on WebSocket", "CPU ms a turn", "which is"], rows)


def capacity(found: Json) -> str:
    def chats(figure: Json | None) -> str:
        return f"{'≥ ' * figure['is_lower_bound']}{figure['chats']}" if figure else ""

    labels, setups = by_setup(found)
    rows = [[setup, *(chats(each.get(name)) for name in labels)] for setup, each in setups.items()]
    return table(["chats at once", *labels], rows)


def by_contender(found: Json) -> str:
    rows = [[name, *map(number, figures.values())] for name, figures in found.items()]
    return table(["", *next(iter(found.values()), ())], rows)


def median(workload: Json, name: str) -> float:
    return float(workload["milliseconds"][name][workload["clock"]]["median"])


def timing(workload: Json, name: str) -> str:
    return spread(workload["milliseconds"][name][workload["clock"]])


def ratio(workload: Json, name: str, yardstick: str) -> str:
    other = workload["yardsticks"][name].get(yardstick)
    return f"{median(workload, name) / median(workload, other):.2f}" if other else ""


def spread(samples: dict[str, float] | None) -> str:
    """The median, and half the range between the quartiles."""
    if not samples:
        return ""
    half_range = (samples["q3"] - samples["q1"]) / 2 / samples["median"]
    return number(samples["median"]) + (f" ±{half_range:.0%}" if half_range >= 0.005 else "")


def loop(workloads: Json) -> str:
    rows = [
        [
            *(each["title"], WIRES[CONTENDERS[name].wire], CLOCKS[each["clock"]]),
            *(timing(each, name), CONTENDERS[of["best peer"]].label),
            *(ratio(each, name, "best peer"), ratio(each, name, "floor")),
        ]
        for each in workloads.values()
        for name, of in each["yardsticks"].items()
        if name in EVERY_WIRE and "best peer" in of
    ]
    head = ["bare loop", "wire", "clock", "async-tools, ms", "best peer", "÷ best peer", "÷ floor"]
    return table(head, rows)


def times(workloads: Json) -> str:
    rows = [
        [each["title"], CONTENDERS[name].title, CLOCKS[each["clock"]], timing(each, name)]
        for each in workloads.values()
        for name in each["milliseconds"]
    ]
    return table(["bare loop", "contender", "clock", "median ms"], rows)


def variants(workloads: Json) -> str:
    rows = [
        [
            *(each["title"], CONTENDERS[name].title.removeprefix("async-tools, ")),
            *(timing(each, name), ratio(each, name, "default"), ratio(each, name, "best peer")),
        ]
        for each in workloads.values()
        for name, of in each["yardsticks"].items()
        if "default" in of and name != "ours-journal"
    ]
    return table(["bare loop", "with", "CPU ms", "÷ without", "÷ best peer"], rows)


def journal(workloads: Json) -> str:
    rows = []
    added = {}
    for name, each in workloads.items():
        if "ours-journal" in each["milliseconds"] and "ours" in each["milliseconds"]:
            plain, journalled = each["milliseconds"]["ours"], each["milliseconds"]["ours-journal"]
            added[name] = [journalled[c]["median"] - plain[c]["median"] for c in ("wall", "cpu")]
            both = [timing(each, "ours"), timing(each, "ours-journal")]
            rows.append([f"a run of {each['title']}", *both, *map(number, added[name])])
    if "journal-writes-1" in added and "journal-writes-8" in added:
        pairs = zip(added["journal-writes-1"], added["journal-writes-8"], strict=True)
        rows.append(["each further write", "", "", *(number((b - a) / 7) for a, b in pairs)])
    return table(["median ms", "no journal", "journal", "added, wall", "added, CPU"], rows)


def number(value: float) -> str:
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def table(head: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    if not rows:
        return ""
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
