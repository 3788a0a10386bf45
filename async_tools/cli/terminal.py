"""Writing to the person at the terminal, and asking them."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future

from rich.console import Console
from rich.text import Text

from async_tools_db.text import fold

from .safe_text import printable

_YES = {"y", "yes", "是", "好"}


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
    say(console, f"{question} [y/N] ", "bold yellow", end="")
    line = ""
    try:
        line = await _read_line()
    finally:
        if not line.endswith("\n"):
            console.print()
    return fold(line) in _YES if line else None


async def _read_line() -> str:
    line: Future[bytes] = Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            line.set_result(os.read(0, 4096))
        except OSError:
            line.set_result(b"")  # the terminal has gone

    # A daemon thread that holds no lock on sys.stdin, so Ctrl-C need not wait for Enter.
    threading.Thread(target=read, daemon=True).start()
    return (await asyncio.wrap_future(line)).decode(sys.stdin.encoding, "replace")
