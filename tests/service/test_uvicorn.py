"""What the service assumes of uvicorn's internals. If this fails, mend `asgi/_uvicorn.py`."""

import subprocess
import sys

import pytest

# In a process of its own, because it raises signals.
PROGRAM = """
import asyncio, signal, socket
import uvicorn
from async_tools.asgi._uvicorn import poll_later, server_is_stopping

async def serve_until(stop):
    async def app(scope, receive, send):
        seen = [server_is_stopping()]
        signal.raise_signal(stop)
        looked = asyncio.Event()
        poll_later(looked.set)
        await asyncio.wait_for(looked.wait(), 20)
        print(stop.name, *seen, server_is_stopping())
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    signal.signal(stop, signal.SIG_IGN)  # uvicorn raises the signal again once it has stopped
    listener = socket.create_server(("127.0.0.1", 0))
    with socket.create_connection(listener.getsockname()) as client:
        client.sendall(b"GET / HTTP/1.1\\r\\nHost: test\\r\\n\\r\\n")
        config = uvicorn.Config(app, lifespan="off", log_level="error")
        await uvicorn.Server(config).serve([listener])

for stop in (signal.SIGTERM, signal.SIGINT):
    asyncio.run(serve_until(stop))
print("afterwards", server_is_stopping(), poll_later(print))
"""


@pytest.mark.slow
def test_a_request_in_flight_sees_that_uvicorn_was_told_to_stop():
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=90
    )
    expected = ["SIGTERM False True", "SIGINT False True", "afterwards False None"]
    assert ran.stdout.splitlines() == expected, ran.stderr
