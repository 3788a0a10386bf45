"""Hold many streams open on the service, drop a third midway, and see what is left behind.

The clients, the service under uvicorn and the scripted model are three processes on loopback.
Each run's tool waits at a gate, so all the streams of a wave are provably open at once. With
`--detached`, every client leaves, and the runs must finish without them.
"""

import argparse
import asyncio
import gc
import json
import logging
import math
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
import psutil
import uvicorn
from openai import AsyncOpenAI
from starlette.responses import JSONResponse

import async_tools as at
from async_tools.asgi import create_app
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, call
from benchmarks.environment import describe

WAVE_SECONDS = 120
SETTLE_SECONDS = 10
HEAP_TOLERANCE = 1.05
# An idle pooled connection could not be told from a leaked one.
NO_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=0)

Json = dict[str, Any]


@dataclass
class Gate:
    opened: asyncio.Event = field(default_factory=asyncio.Event)
    waiting: int = 0
    deps_open: int = 0


@at.read_tool
async def square(ctx: at.Context[Gate], number: int) -> int:
    """Square a number, once the gate opens."""
    ctx.deps.waiting += 1
    try:
        await ctx.deps.opened.wait()
    finally:
        ctx.deps.waiting -= 1
    return number * number


async def be_model() -> None:
    script = [
        lambda turn: call("square", number=int(turn.question)),
        lambda turn: f"The square is {turn.outputs[0]['data']}.",
    ]
    async with ScriptedModel(script, per_word=0.01).serve() as url:
        print(url, flush=True)
        await asyncio.to_thread(sys.stdin.read)  # ends with the parent, however that ends


async def be_service(model_url: str) -> None:
    logging.basicConfig(level=logging.ERROR)
    gate = Gate()

    @asynccontextmanager
    async def deps_for(request, user):
        gate.deps_open += 1
        try:
            yield gate
        finally:
            await asyncio.sleep(0)  # as closing a session does; a cancellation would stop here
            gate.deps_open -= 1

    async def show_gate(request):
        if request.method == "POST":
            gate.opened.set()
            gate.opened = asyncio.Event()
        return JSONResponse(gate.waiting)

    async def show_levels(request):
        gc.collect()
        process = psutil.Process()
        levels = {
            "tasks": len(asyncio.all_tasks()),
            "sockets": len(process.net_connections("tcp")),
            "deps": gate.deps_open,
            "heap_blocks": sys.getallocatedblocks(),
            "resident_mb": round(process.memory_info().rss / 2**20),
        }
        return JSONResponse(levels)

    http = httpx2.AsyncClient(limits=NO_POOL, timeout=WAVE_SECONDS)
    client = AsyncOpenAI(api_key="scripted", base_url=model_url, http_client=http, max_retries=0)
    executor = at.Executor([square], limits=at.Limits(timeout=WAVE_SECONDS))
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        journal = SQLiteJournal(Path(folder, "journal.db"))
        async with client, journal:
            runner = at.Runner(client, executor, model="scripted", journal=journal)
            app = create_app(runner, authenticate=lambda request: "load", deps_for=deps_for)
            app.add_route("/gate", show_gate, methods=["GET", "POST"])
            app.add_route("/deps", lambda request: JSONResponse(gate.deps_open))
            app.add_route("/levels", show_levels)
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
            serving = asyncio.create_task(server.serve([sock]))
            print(f"http://127.0.0.1:{sock.getsockname()[1]}", flush=True)
            await asyncio.to_thread(sys.stdin.read)
            server.should_exit = True
            await serving


@asynccontextmanager
async def started(role: str) -> AsyncIterator[str]:
    code = f"import asyncio, benchmarks.service_load as load; asyncio.run(load.{role})"
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stdin=pipe, stdout=pipe, cwd=Path(__file__).parents[1]
    )
    try:
        yield (await process.stdout.readline()).decode().strip()
    finally:
        process.stdin.close()
        await process.wait()


async def ask(http: httpx2.AsyncClient, number: int) -> str:
    headers = {"Accept": "text/event-stream"}
    response = await http.post("/runs", json={"input": str(number)}, headers=headers)
    last_event, _, data = response.text.strip().rpartition("\n\n")[2].partition("\ndata: ")
    is_right = (
        last_event == "event: result"
        and json.loads(data)["text"] == f"The square is {number * number}."
    )
    return "right" if is_right else f"{response.status_code} {(data or last_event)[:100]}"


async def wave(http: httpx2.AsyncClient, streams: int) -> Json:
    async def until_the_rest_wait() -> None:
        while (await http.get("/gate")).json() != sum(not each.done() for each in clients):
            await asyncio.sleep(0.05)

    began = time.perf_counter()
    async with asyncio.timeout(WAVE_SECONDS):
        clients = [asyncio.create_task(ask(http, number)) for number in range(streams)]
        await until_the_rest_wait()
        peak = (await http.get("/levels")).json()
        leaving = clients[2::3]
        for client in leaving:
            client.cancel()
        await until_the_rest_wait()  # so the leavers' reads have been cancelled
        await http.post("/gate")
        await asyncio.wait(clients)
    endings = Counter(
        "dropped"
        if each.cancelled()
        else repr(each.exception())
        if each.exception()
        else each.result()
        for each in clients
    )
    counts = {
        "right": endings.pop("right", 0),
        "dropped": endings.pop("dropped", 0),
        "failed": dict(endings),
    }
    return {**counts, "seconds": round(time.perf_counter() - began, 1), "peak": peak}


async def detached_wave(http: httpx2.AsyncClient, streams: int) -> Json:
    began = time.perf_counter()
    headers = {"Accept": "text/event-stream", "Run-Detached": "true"}
    async with asyncio.timeout(WAVE_SECONDS):
        asks = (http.post("/runs", json={"input": str(n)}, headers=headers) for n in range(streams))
        clients = [asyncio.create_task(each) for each in asks]
        while (await http.get("/gate")).json() != streams:
            await asyncio.sleep(0.05)
        peak = (await http.get("/levels")).json()
        for client in clients:
            client.cancel()
        while (await http.get("/levels")).json()["sockets"] > peak["sockets"] - streams:
            await asyncio.sleep(0.5)
        await http.post("/gate")
        while (await http.get("/deps")).json():  # `/levels` is slow enough to starve the runs.
            await asyncio.sleep(0.2)
        runs, cursor = [], ""
        while len(runs) < streams:
            page = (await http.get("/runs", params={"limit": 100, "cursor": cursor})).json()
            runs, cursor = runs + page["runs"], page["next"]
    endings = Counter(run["status"] for run in runs[:streams])
    counts = {"completed": endings.pop("completed", 0), "failed": dict(endings)}
    return {**counts, "seconds": round(time.perf_counter() - began, 1), "peak": peak}


def is_at_rest(levels: Json, rest: Json) -> bool:
    return (
        levels["tasks"] <= rest["tasks"]
        and levels["sockets"] <= rest["sockets"]
        and levels["deps"] == 0
        and levels["heap_blocks"] <= rest["heap_blocks"] * HEAP_TOLERANCE
    )


async def settled_levels(http: httpx2.AsyncClient, rest: Json) -> Json:
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        levels = (await http.get("/levels")).json()
        if is_at_rest(levels, rest) or time.monotonic() > deadline:
            return levels
        await asyncio.sleep(0.2)


async def measure(streams: int, waves: int, detached: bool = False) -> tuple[Json, list[Json]]:
    one_wave = detached_wave if detached else wave
    async with (
        started("be_model()") as model_url,
        started(f"be_service({model_url!r})") as url,
        httpx2.AsyncClient(base_url=url, limits=NO_POOL, timeout=None, trust_env=False) as http,
    ):
        unused = (await http.get("/levels")).json()
        await one_wave(http, 3)  # so that lazy imports and caches count as rest
        rest = await settled_levels(http, unused | {"heap_blocks": math.inf})
        return rest, [
            {**await one_wave(http, streams), "after": await settled_levels(http, rest)}
            for _ in range(waves)
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=500, help="at once (default: 500)")
    parser.add_argument("--waves", type=int, default=5, help="default: 5")
    parser.add_argument("--detached", action="store_true", help="runs outlive their clients")
    args = parser.parse_args()
    if not (1 <= args.streams <= 1000 and 1 <= args.waves <= 100):
        parser.error("--streams is from 1 to 1000, the service's cap, and --waves from 1 to 100")
    rest, waves = asyncio.run(measure(args.streams, args.waves, args.detached))
    print(json.dumps(describe()))
    print(f"at rest: {json.dumps(rest)}")
    for number, figures in enumerate(waves, 1):
        print(f"wave {number}: {json.dumps(figures)}")
    passed = all(not each["failed"] and is_at_rest(each["after"], rest) for each in waves)
    print("passed" if passed else "FAILED: a request failed, or a level did not return to rest")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
