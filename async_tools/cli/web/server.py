import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from ..interrupts import quit_at_once

# Longer than the service's 25 s of draining plus a write's 30 s, so it only ends stuck connections.
_LAST_RESORT_SECONDS = 60


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own would raise the signal again once it has stopped, which skips the caller's
        # clean-up. At a second Ctrl-C it would close the journal under the runs in flight.
        if self.should_exit and sig == signal.SIGINT:
            quit_at_once()
        self.should_exit = True


async def serve(app: ASGIApp, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or Ctrl-C, once the runs in flight have ended."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=_LAST_RESORT_SECONDS,
    )
    server = _Server(config)
    # uvicorn has these handlers only while it serves, and the clean-up after that needs them too.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    on_ready()
    await server.serve([listener])
