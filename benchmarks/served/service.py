"""One case's service under uvicorn. It says its port, and then its CPU time for each line read."""

import asyncio
import gc
import pkgutil
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import uvicorn
from openai import AsyncOpenAI, DefaultAioHttpClient, DefaultAsyncHttpxClient

from benchmarks.model import PLAIN
from benchmarks.served.apps import Setup
from benchmarks.served.cases import CASES, Case


def tell_cpu_time(server: uvicorn.Server) -> None:
    for _ in sys.stdin:
        print(time.process_time(), flush=True)
    server.should_exit = True  # The harness holds our stdin, so we end with it however it ends.


async def serve(case: Case, base_url: str, folder: Path) -> None:
    http = (DefaultAioHttpClient if case.is_tuned else DefaultAsyncHttpxClient)(**PLAIN)
    build = pkgutil.resolve_name(f"benchmarks.served.apps.{case.app}")
    async with (
        AsyncOpenAI(base_url=base_url, api_key="unused", max_retries=0, http_client=http) as client,
        build(Setup(client, case.wire, case.shape.functions(), folder)) as app,
    ):
        parser = "httptools" if case.is_tuned else "h11"
        config = uvicorn.Config(app, http=parser, ws="none", lifespan="off", log_level="warning")
        server = uvicorn.Server(config)
        # The collector stays on, but is spared the modules, of which the peers have more.
        gc.collect()
        gc.freeze()
        # asyncio sets TCP_NODELAY only on a socket that names its protocol.
        with socket.socket(proto=socket.IPPROTO_TCP) as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen(config.backlog)
            print(listener.getsockname()[1], flush=True)
            threading.Thread(target=tell_cpu_time, args=[server], daemon=True).start()
            await server.serve([listener])


def main(name: str, base_url: str) -> None:
    case = CASES[name]
    run = pkgutil.resolve_name("uvloop:run") if case.is_tuned else asyncio.run
    with tempfile.TemporaryDirectory() as folder:
        run(serve(case, base_url, Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
