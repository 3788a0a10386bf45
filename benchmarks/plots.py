"""Draws results as PNG files."""

import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from benchmarks.contenders import CONTENDERS
from benchmarks.tables import CLOCKS, Results, comparisons, number

COLOURS = {"ours": "#0b6bcb", "peer": "#e08a1e", "baseline": "#9aa3ad"}
SERIES_COLOURS = (COLOURS["ours"], COLOURS["baseline"], "#12a37f", "#4b5563")
HEADLINE = ("streamed-8", "streamed-rounds-10", "streamed-at-once-50")
COLUMNS = 3
PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")


def draw(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    headline = [each for name, each in results["workloads"].items() if name in HEADLINE]
    for name, workloads, kinds in [
        ("headline", headline, ("ours", "peer")),
        ("workloads", comparisons(results), tuple(COLOURS)),
    ]:
        if workloads:
            figure, panels = grid(len(workloads), height=3.9)
            figure.suptitle(
                "Median milliseconds against a scripted model; shorter is better", wrap=True
            )
            for axes, workload in zip(panels, workloads, strict=True):
                draw_workload(axes, workload, kinds)
            figure.savefig(folder / f"benchmark-{name}.png")
    for name, findings in results["growth"].items():
        figure, panels = grid(len(findings["charts"]))
        for axes, chart in zip(panels, findings["charts"], strict=True):
            axes.set_title(chart["title"], fontsize=11)
            (draw_bars if isinstance(chart["x"][0], str) else draw_lines)(axes, chart)
            if len(chart["series"]) > 1:
                axes.legend(frameon=False)
        figure.savefig(folder / f"growth-{name}.png")


def grid(count: int, height: float = 3.1) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, COLUMNS), math.ceil(count / COLUMNS)
    figure = Figure(figsize=(4.8 * columns, height * rows), dpi=100, layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def draw_workload(axes: Axes, workload: dict[str, Any], kinds: tuple[str, ...]) -> None:
    by_name = {name: ms[workload["clock"]] for name, ms in workload["milliseconds"].items()}
    names = [name for name in by_name if CONTENDERS[name].kind in kinds]
    names.sort(key=lambda name: by_name[name]["median"])
    timings = [by_name[name] for name in names]
    bars = axes.barh(
        [CONTENDERS[name].title for name in names],
        [each["median"] for each in timings],
        xerr=[
            [each["median"] - each["q1"] for each in timings],
            [each["q3"] - each["median"] for each in timings],
        ],
        color=[COLOURS[CONTENDERS[name].kind] for name in names],
        error_kw={"elinewidth": 0.8},
    )
    axes.bar_label(bars, [number(each["median"]) for each in timings], padding=3, fontsize=9)
    axes.set_title(f"{workload['title']} ({CLOCKS[workload['clock']]})", fontsize=11, loc="right")
    axes.tick_params(labelsize=9)
    axes.margins(x=0.18)
    axes.invert_yaxis()


def draw_lines(axes: Axes, chart: dict[str, Any]) -> None:
    for (label, values), colour in zip(chart["series"].items(), SERIES_COLOURS, strict=False):
        axes.plot(chart["x"], values, "o-", label=label, color=colour)
    values = [value for series in chart["series"].values() for value in series]
    if chart["logarithmic"]:
        axes.set_xscale("log")
    if chart["logarithmic"] and max(values) > 10 * min(values) > 0:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, max(values) * 1.25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PLAIN_NUMBERS)
        axis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(chart["x_label"])
    axes.grid(alpha=0.25)


def draw_bars(axes: Axes, chart: dict[str, Any]) -> None:
    count = len(chart["series"])
    height = 0.8 / count
    for place, (label, values) in enumerate(chart["series"].items()):
        middles = [row + (place - (count - 1) / 2) * height for row in range(len(values))]
        bars = axes.barh(middles, values, height, label=label, color=SERIES_COLOURS[place])
        axes.bar_label(bars, [number(value) for value in values], padding=3, fontsize=9)
    axes.set_yticks(range(len(chart["x"])), chart["x"])
    axes.margins(x=0.9 if count > 1 else 0.18)  # room for the legend
    axes.invert_yaxis()
