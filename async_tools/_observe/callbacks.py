"""Call the application's callbacks, none of which may break a run."""

import inspect
from collections.abc import Callable
from typing import Any

import anyio.lowlevel

from .log import Log


async def call_back(log: Log, role: str, callback: Callable[..., object], *args: Any) -> object:
    """What the callback returned, or None if it failed."""
    try:
        answer = callback(*args)
        while answer is not None and inspect.isawaitable(answer):
            answer = await answer
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        await anyio.lowlevel.checkpoint_if_cancelled()  # ours, rather than the callback's own
        log.failure(f"{role}_failed", error)
        return None
    return answer
