"""The rows with peers: a chain of reads, and a crowd on a small back end.

They use the suite's server, which checks every output. It streams, over HTTP unless a row says not.
"""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import async_tools as at
from async_tools import wires
from benchmarks.contenders import CONTENDERS, LANES, Converse, Setup
from benchmarks.model import connect, scripted_model
from benchmarks.race import frozen_heap, run_checked
from benchmarks.script import MODEL, QUESTION, Call, Json, Script
from benchmarks.tools import Tools, stock_row

CONNECTIONS = 4
LOOK_UPS = 4


@asynccontextmanager
async def ours(
    url: str,
    tools: list[Any],
    *,
    on_sockets: bool = False,
    on_aiohttp: bool = False,
    **options: Any,
) -> AsyncIterator[Converse]:
    async def converse() -> str:
        return (await runner.run(QUESTION, user="ada")).text

    async with (
        connect(url, on_aiohttp=on_aiohttp) as client,
        wires.WebSocket(client, lanes=LANES) if on_sockets else nullcontext(client) as wire,
    ):
        # In the crowd, a call may queue for the back end for longer than the default timeout.
        executor = at.Executor(tools, limits=at.Limits(timeout=120))
        runner = at.Runner(wire, executor, model=MODEL, **options)
        yield converse


@asynccontextmanager
async def peer(
    name: str, url: str, tools: Tools, script: Script, conversations: int = 1
) -> AsyncIterator[Converse]:
    async with (
        connect(url) as client,
        CONTENDERS[name].build(Setup(client, tools, script, conversations)) as converse,
    ):
        yield converse


async def timed(name: str, converse: Converse, conversations: int = 1, delay: float = 0) -> float:
    await asyncio.sleep(delay)
    began = time.perf_counter()
    await run_checked(name, converse, conversations)
    return (time.perf_counter() - began) * 1000


class Orders:
    """Each read needs the output of the one before."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    async def get_customer(self) -> Json:
        """The customer who is signed in."""
        await asyncio.sleep(self.seconds)
        return {"last_order": "A100"}

    async def get_order(self, order_id: str) -> Json:
        """An order."""
        await asyncio.sleep(self.seconds)
        return {"parcel": f"P-{order_id}"}

    async def track(self, parcel: str) -> Json:
        """Where a parcel is."""
        await asyncio.sleep(self.seconds)
        return {"parcel": parcel, "at": "Hangzhou"}

    def prefetching(self) -> list[Any]:
        async def get_customer(ctx: at.Context[None]) -> Json:
            customer = await self.get_customer()
            ctx.prefetch("get_order", order_id=customer["last_order"])
            return customer

        async def get_order(ctx: at.Context[None], order_id: str) -> Json:
            order = await self.get_order(order_id)
            ctx.prefetch("track", parcel=order["parcel"])
            return order

        return [at.read_tool(get_customer), at.read_tool(get_order), at.read_tool(self.track)]


def guess_the_first(ctx: at.Context[None], round: at.NextRound) -> None:
    if round.number == 1:
        ctx.prefetch("get_customer")


async def chain(rivals: list[str], seconds: float, turns: int) -> Json:
    orders = Orders(seconds)
    calls = [
        Call("get_customer", {}, {"last_order": "A100"}),
        Call("get_order", {"order_id": "A100"}, {"parcel": "P-A100"}),
        Call("track", {"parcel": "P-A100"}, {"parcel": "P-A100", "at": "Hangzhou"}),
    ]
    script = Script([[call] for call in calls], stream=True, first_token_seconds=seconds)
    plain = Tools([orders.get_customer, orders.get_order, orders.track])
    with scripted_model() as model:
        url = model.serve(script)
        builders = {
            "async-tools, tools and a hook prefetch": ours(
                url, orders.prefetching(), before_round=guess_the_first
            ),
            "async-tools, only tools prefetch": ours(url, orders.prefetching()),
            "async-tools, no prefetch": ours(url, [at.read_tool(f) for f in plain.functions]),
            **{CONTENDERS[name].label: peer(name, url, plain, script) for name in rivals},
        }
        async with AsyncExitStack() as stack:
            runs = {name: await stack.enter_async_context(each) for name, each in builders.items()}

            async def turn() -> list[float]:
                """They wait together, and start apart so that their work seldom meets."""
                starts = enumerate(runs.items())
                gap = seconds / len(runs)
                return await asyncio.gather(*(timed(*run, delay=n * gap) for n, run in starts))

            await turn()  # warm-up
            with frozen_heap():
                samples = [await turn() for _ in range(turns)]
    times = dict(zip(runs, map(statistics.median, zip(*samples, strict=True)), strict=True))
    alone = (len(calls) + 1) * seconds * 1000
    best = min(times[CONTENDERS[name].label] for name in rivals)
    return {
        name: {"median ms": ms, "÷ the model alone": ms / alone, "÷ best peer": ms / best}
        for name, ms in times.items()
    }


class BackEnd:
    """A query holds one of the connections for a fixed time, however many rows it asks for."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.queries = seconds, 0
        self._connections = asyncio.Semaphore(CONNECTIONS)

    async def get_stocks(self, sku: list[str]) -> list[Json]:
        """The stock of one product."""
        self.queries += 1
        async with self._connections:
            await asyncio.sleep(self.seconds)
        return [stock_row(int(each.removeprefix("SKU-"))) for each in sku]

    async def get_stock(self, sku: str) -> Json:
        """The stock of one product."""
        return (await self.get_stocks([sku]))[0]


async def crowd(rivals: list[str], conversations: int, seconds: float) -> Json:
    """The contenders take turns, since so many conversations keep a core busy."""
    wanted = [stock_row(n) for n in range(LOOK_UPS)]
    script = Script([[Call("get_stock", {"sku": row["sku"]}, row)] for row in wanted], stream=True)
    back_end, found = BackEnd(seconds), {}
    with scripted_model() as model:
        url, plain = model.serve(script), Tools([back_end.get_stock])
        batch: Any = at.batch_tool(name="get_stock")
        shared: Any = at.batch_tool(name="get_stock", shared=True)
        ways: dict[str, Json] = {"": {}, ", WebSocket": {"on_sockets": True}}
        if find_spec("aiohttp"):
            ways[", aiohttp"] = {"on_aiohttp": True}
        builders = {
            **{
                f"async-tools, shared{way}": ours(url, [shared(back_end.get_stocks)], **options)
                for way, options in ways.items()
            },
            "async-tools, not shared": ours(url, [batch(back_end.get_stocks)]),
            **{CONTENDERS[n].label: peer(n, url, plain, script, conversations) for n in rivals},
        }
        for name, builder in builders.items():
            async with builder as converse:
                await timed(name, converse)  # warm-up
                with frozen_heap():
                    back_end.queries, began = 0, time.process_time()
                    ms = await timed(name, converse, conversations)
                    found[name] = ms, (time.process_time() - began) * 1000, back_end.queries
    best = min(found[CONTENDERS[name].label][0] for name in rivals)
    return {
        name: {"ms": ms, "÷ best peer": ms / best, "CPU ms": cpu_ms, "queries": queries}
        for name, (ms, cpu_ms, queries) in found.items()
    }
