"""Writing to the person at the terminal, and asking them."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future

from rich.console import Console
from rich.text import Text

from .options import yes_or_no
from .safe_text import printable

_reading: Future[bytes] | None = None
"""A read cannot be cancelled. If its question has timed out, the next question takes it over."""


def make_console(*, stderr: bool = False, record: bool = False) -> Console:
    return Console(stderr=stderr, record=record, markup=False, emoji=False, highlight=False)


def say(console: Console, text: str, style: str = "", end: str = "\n") -> None:
    """Print text as text. The terminal wraps it, so that a command can be copied whole."""
    console.print(Text(printable(text), style), end=end, soft_wrap=True)


def can_ask(console: Console) -> bool:
    """Whether someone can both see a question and answer it."""
    return os.isatty(0) and console.file.isatty()


async def confirm(console: Console, question: str) -> bool | None:
    """None if the input ended with no answer."""
    line = await prompt(console, f"{question} [y/N]")
    return None if line is None else yes_or_no(line) is True


async def prompt(console: Console, question: str) -> str | None:
    """The line that is typed, or None if the input ended with no answer."""
    say(console, f"{question} ", "bold yellow", end="")
    line = ""
    try:
        if _reading is None or _reading.done():
            _begin_reading()
        assert _reading is not None
        line = (await asyncio.wrap_future(_reading)).decode(sys.stdin.encoding, "replace")
    finally:
        if not line.endswith("\n"):
            console.print()
    return line.strip() if line else None


def _begin_reading() -> None:
    global _reading
    line: Future[bytes] = Future()
    line.set_running_or_notify_cancel()
    _reading = line

    def read() -> None:
        try:
            line.set_result(os.read(0, 4096))
        except OSError:
            line.set_result(b"")  # the terminal has gone

    # A daemon thread that holds no lock on sys.stdin, so Ctrl-C need not wait for Enter.
    threading.Thread(target=read, daemon=True).start()
