"""Records a run's events and draws them as bars on one time axis."""

import time
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from async_tools import events

from .safe_text import one_line

_LABEL_WIDTH = 29
_NOTE_WIDTH = 10
# Each kind of bar has its own character too, for terminals without colour.
MODEL = ("▒", "blue")
TOOL = ("■", "green")
PREFETCHED = ("□", "cyan")
FAILED = ("×", "red")
WAITING = ("·", "yellow")
_ASCII = str.maketrans("▒■□×·─", "=#ox.-")


@dataclass
class Bar:
    label: str
    look: tuple[str, str]
    start: float
    end: float = 0
    note: str = ""


class Timeline:
    def __init__(self) -> None:
        self._origin: float | None = None
        self._bars: dict[object, Bar] = {}

    @property
    def seconds(self) -> float:
        return max(bar.end for bar in self._bars.values())

    def begin(self, key: object, label: str, look: tuple[str, str]) -> None:
        self._bars[key] = Bar(one_line(label), look, self._now())

    def end(self, key: object) -> None:
        self._bars[key].end = self._now()

    def on_event(self, event: object) -> None:
        match event:
            case events.RoundStarted():
                self.begin(event.round, f"model, round {event.round}", MODEL)
            case events.ResponseEnded():
                self.end(event.round)
            case events.CallStarted():
                values = " ".join(map(str, event.arguments.values()))
                self.begin((event.round, event.index), f"{event.name} {values}", TOOL)
            case events.CallEnded():
                key = (event.round, event.index)
                if key not in self._bars:  # refused before it could start
                    self.begin(key, event.name, TOOL)
                self.end(key)
                if event.prefetched:  # Its bar is that of the read, which began before the call.
                    bar = self._bars[key]
                    bar.start = max(bar.start - event.ahead_ms / 1000, 0)
                    bar.end = bar.start + event.duration_ms / 1000
                    bar.look, bar.note = PREFETCHED, "prefetched"
                elif event.status in ("awaiting_approval", "answer_later"):
                    self._bars[key].look, self._bars[key].note = WAITING, "waits"
                elif event.status != "ok":
                    self._bars[key].look, self._bars[key].note = FAILED, event.status

    def draw(self, console: Console, axis_seconds: float) -> None:
        label_width = min(_LABEL_WIDTH, console.width * 2 // 5)
        cells = max(console.width - label_width - _NOTE_WIDTH - 2, 1)
        glyphs = _ASCII if console.options.ascii_only else {}
        table = Table.grid(padding=(0, 1))
        table.add_column(width=label_width, no_wrap=True)
        table.add_column(width=cells, no_wrap=True)
        table.add_column(width=_NOTE_WIDTH, no_wrap=True, justify="right")
        for bar in self._bars.values():
            first = min(round(bar.start / axis_seconds * cells), cells - 1)
            length = max(round(bar.end / axis_seconds * cells) - first, 1)
            character, colour = bar.look
            table.add_row(
                Text(bar.label, colour if bar.look is MODEL else ""),
                Text(" " * first + character.translate(glyphs) * length, colour),
                Text(bar.note, colour) if bar.note else Text(ms(bar.end - bar.start), "dim"),
            )
        axis = "0 " + f" {ms(axis_seconds)}".rjust(cells - 2, "─")
        table.add_row("", Text(axis.translate(glyphs), "dim"), "")
        console.print(table)

    def _now(self) -> float:
        now = time.perf_counter()
        if self._origin is None:
            self._origin = now
        return now - self._origin


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"
