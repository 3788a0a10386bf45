"""Ctrl-C. The first one stops the command in good order, and the second ends it at once.

Stopping in order waits for writes that have begun, which can take a while. Whoever will not wait
gets what `kill -9` would give, which a journal is made to survive. Raising `KeyboardInterrupt`
instead would close databases under running tasks, and each task would print a traceback.
"""

import asyncio
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

_INTERRUPTED = 130
_LAST_WORDS = b"async-tools: interrupted again; a write that had begun may have taken effect\n"
_temporary_folders: set[str] = set()


def run(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, where a second Ctrl-C ends the process."""
    before = signal.getsignal(signal.SIGINT)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and before is signal.default_int_handler):
        return asyncio.run(work)

    async def watched() -> T:
        cancel = signal.getsignal(signal.SIGINT)  # By now it is asyncio's.
        assert callable(cancel)

        def on_first(number: int, frame: FrameType | None) -> None:
            signal.signal(signal.SIGINT, lambda *_: quit_at_once())
            cancel(number, frame)

        signal.signal(signal.SIGINT, on_first)
        return await work

    result = asyncio.run(watched())
    signal.signal(signal.SIGINT, before)
    return result


def quit_at_once() -> NoReturn:
    for folder in _temporary_folders:
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        os.write(2, _LAST_WORDS)  # A signal may have come in the middle of a `print`.
    os._exit(_INTERRUPTED)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that even `quit_at_once` removes."""
    with tempfile.TemporaryDirectory(prefix="async-tools-") as folder:
        _temporary_folders.add(folder)
        try:
            yield Path(folder)
        finally:
            _temporary_folders.discard(folder)
