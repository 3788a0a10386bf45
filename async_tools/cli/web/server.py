import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

# Longer than the service's 25 s of draining plus a write's 30 s, so it only ends stuck connections.
_LAST_RESORT_SECONDS = 60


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
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has stopped, which would skip the caller's clean-up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    on_ready()
    await server.serve([listener])
