"""Learns that uvicorn has been told to stop. This is our only use of its internals.

There is no public way. ASGI tells an app of a shutdown only after its requests have ended, which is
too late to drain them, and uvicorn puts nothing about it in a request's scope. A signal handler of
our own would take over a setting that belongs to the application.

So we rely on two facts: while uvicorn serves, the handler of SIGTERM is a method of its `Server`,
and that object's `should_exit` turns true when it is to stop. tests/service/test_uvicorn.py fails
if either changes. Under any other server, no shutdown is ever seen.
"""

import asyncio
import signal
from collections.abc import Callable

_POLL_SECONDS = 0.5


def server_is_stopping() -> bool:
    return bool(_should_exit())


def poll_later(look: Callable[[], None]) -> asyncio.TimerHandle | None:
    """Call `look` in a while, if uvicorn is serving.

    Its flag is a plain attribute, so it has to be polled. uvicorn polls it too.
    """
    if _should_exit() is None:
        return None
    return asyncio.get_running_loop().call_later(_POLL_SECONDS, look)


def _should_exit() -> bool | None:
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", None)
