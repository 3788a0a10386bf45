"""Turns results into Markdown tables, and puts them between the markers of a page."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.contenders import CONTENDERS, EVERY_WIRE, WIRES, best_peer
from benchmarks.script import Wire

Results = dict[str, Any]

YARDSTICKS = ("best peer", "gather", "floor", "limit")
GAINS = ("streamed-8", "streamed-rounds-10", "streamed-rounds-50")
CLOCKS = {"cpu": "CPU", "wall": "wall"}


def sections(results: Results) -> dict[str, str]:
    """Every table by the name of its marker. One with nothing to show is empty."""
    growth = results["growth"]
    return {
        "environment": environment(results),
        "gains": gains(results),
        **{f"ratios-{wire}": ratios(results, wire) for wire in WIRES},
        **{f"times-{wire}": times(results, wire) for wire in WIRES},
        "variants": variants(results),
        "journal": journal(results),
        "growth": growth_checks(results),
        **{f"growth-{name}": growth_charts(found["charts"]) for name, found in growth.items()},
    }


def report(results: Results) -> str:
    """For the terminal, where no page gives the tables their headings."""
    parts = [f"## {name}\n\n{text}" for name, text in sections(results).items() if text]
    parts.append('"Best peer" is the fastest of those that ran.')
    if results["quick"]:
        parts.append("A quick run has few samples and small sizes: it settles no target.")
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


def gains(results: Results) -> str:
    rows = []
    for each in filter(None, map(results["workloads"].get, GAINS)):
        cpu = {name: ms["cpu"]["median"] for name, ms in each["milliseconds"].items()}
        ours = [name for name in cpu if name in EVERY_WIRE and CONTENDERS[name].kind == "ours"]
        peers = [
            best_peer({name: cpu[name] for name in cpu if CONTENDERS[name].wire == wire}, wire)
            for wire in WIRES
        ]
        for name in sorted([*ours, *filter(None, peers)], key=cpu.__getitem__):
            sent = each["milliseconds"][name]["bytes_sent"] / 1000
            figures = map(number, (1000 / cpu[name], sent))
            rows.append([each["title"], CONTENDERS[name].title, *figures])
    return table(["conversation", "contender", "a second, on one core", "kB sent"], rows)


def ratios(results: Results, wire: Wire) -> str:
    name = "ours" if wire == "http" else f"ours-{wire}"
    found = [(each, each["ratios"].get(name)) for each in comparisons(results)]
    used = [what for what in YARDSTICKS if any(what in (of or ()) for _, of in found)]
    rows = [
        [each["title"], CLOCKS[each["clock"]], *(ratio(of.get(what)) for what in used)]
        for each, of in found
        if of
    ]
    return table(["workload", "clock", *(f"÷ {what}" for what in used)], rows)


def ratio(entry: dict[str, Any] | None) -> str:
    if entry is None:
        return ""
    value, at_most = entry["value"], entry["at_most"]
    if at_most is None:
        return f"{value:.2f}"
    digits = 3 if round(value, 2) == at_most else 2  # or a near miss would look like a tie
    return f"{value:.{digits}f} (≤ {at_most:.2f}: {verdict(value, at_most)})"


def verdict(value: float, at_most: float) -> str:
    return "met" if value <= at_most else "**missed**"


def comparisons(results: Results) -> list[dict[str, Any]]:
    """The workloads that set contenders side by side, and not just our own variants."""
    own = ("journal", "hooks")
    return [each for name, each in results["workloads"].items() if not name.startswith(own)]


def times(results: Results, wire: Wire) -> str:
    on_wire = [name for name in EVERY_WIRE if CONTENDERS[name].wire == wire]
    workloads = [each for each in comparisons(results) if each["milliseconds"].keys() & on_wire]
    names = [name for name in on_wire if any(name in each["milliseconds"] for each in workloads)]
    rows = [
        [each["title"], CLOCKS[each["clock"]], *(spread(each, name) for name in names)]
        for each in workloads
    ]
    return table(["median ms", "clock", *(CONTENDERS[name].label for name in names)], rows)


def spread(workload: dict[str, Any], name: str) -> str:
    if name not in workload["milliseconds"]:
        return ""
    timing = workload["milliseconds"][name][workload["clock"]]
    if workload["turns"] == 1:
        return number(timing["median"])
    half_range = (timing["q3"] - timing["q1"]) / 2 / timing["median"]
    return f"{number(timing['median'])} ±{half_range:.0%}"


def variants(results: Results) -> str:
    used = ("default", "best peer", "floor")
    rows = [
        [each["title"], CONTENDERS[name].title, spread(each, name), spread(each, default)]
        + [ratio(of.get(what)) for what in used]
        for each in results["workloads"].values()
        for name, of in each["ratios"].items()
        if (default := CONTENDERS[name].varies) and name != "ours-journal"
    ]
    head = ["workload", "variant", "median ms", "default, ms", *(f"÷ {what}" for what in used)]
    return table(head, rows)


def journal(results: Results) -> str:
    rows = []
    added = {}
    for name, each in results["workloads"].items():
        if "ours-journal" in each["milliseconds"] and "ours" in each["milliseconds"]:
            plain, journalled = each["milliseconds"]["ours"], each["milliseconds"]["ours-journal"]
            added[name] = [journalled[c]["median"] - plain[c]["median"] for c in ("wall", "cpu")]
            both = [spread(each, "ours"), spread(each, "ours-journal")]
            rows.append([f"a run of {each['title']}", *both, *map(number, added[name])])
    if "journal-writes-1" in added and "journal-writes-8" in added:
        pairs = zip(added["journal-writes-1"], added["journal-writes-8"], strict=True)
        rows.append(["each further write", "", "", *(number((b - a) / 7) for a, b in pairs)])
    return table(["median ms", "no journal", "journal", "added, wall", "added, CPU"], rows)


def growth_checks(results: Results) -> str:
    rows = [
        [
            each["what"],
            number(each["value"]),
            f"≤ {each['at_most']:g}",
            verdict(each["value"], each["at_most"]),
        ]
        for findings in results["growth"].values()
        for each in findings["checks"]
    ]
    return table(["growth", "measured", "target", ""], rows)


def growth_charts(charts: list[dict[str, Any]]) -> str:
    """Charts over the same sizes share a table."""
    rows: dict[tuple[str, ...], list[list[str]]] = {}
    for chart in charts:
        head = (chart["x_label"], *(x if isinstance(x, str) else f"{x:,}" for x in chart["x"]))
        for label, values in chart["series"].items():
            title = f"{chart['title']} ({label})" if len(chart["series"]) > 1 else chart["title"]
            rows.setdefault(head, []).append([title, *map(number, values)])
    return "\n\n".join(table(head, body) for head, body in rows.items())


def number(value: float) -> str:
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def table(head: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    if not rows:
        return ""
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
