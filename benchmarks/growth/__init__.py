"""How cost grows with size. Each module's `measure(model, quick)` returns `Findings`."""

from dataclasses import dataclass

MEASURES = ("memory", "size", "rounds", "conversations", "shop", "imports")


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x: list[int] | list[str]  # numbers make lines, names make bars
    series: dict[str, list[float]]
    logarithmic: bool = False


@dataclass(frozen=True)
class Check:
    what: str
    value: float
    at_most: float


@dataclass(frozen=True)
class Findings:
    charts: list[Chart]
    checks: list[Check]
