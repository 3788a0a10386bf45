"""One question about an order and a product, with `round.include` and without."""

import asyncio
import re
import time
from typing import Any

import async_tools as at
from async_tools.testing import ScriptedModel, Turn, call
from benchmarks.script import Json

QUESTION = "Please tell me the status of order ORD-1002 and the stock of product BOOK-001."
ANSWER = "ORD-1002 is processing, and there are 12 of BOOK-001."


def script(turn: Turn) -> Any:
    """It asks for the facts unless it has them."""
    if not turn.outputs:
        return [call("get_order_status", order_id="ORD-1002"), call("get_stock", sku="BOOK-001")]
    status, stock = (output["data"] for output in turn.outputs)
    return f"ORD-1002 is {status}, and there are {stock} of BOOK-001."


async def look_first(ctx: at.Context[None], round: at.NextRound) -> None:
    if round.number == 1:
        said = round.input[-1]["content"]
        await round.include(
            *[("get_order_status", {"order_id": id}) for id in re.findall(r"ORD-\d+", said)],
            *[("get_stock", {"sku": sku}) for sku in re.findall(r"BOOK-\d+", said)],
        )


async def one_question(response_seconds: float, read_seconds: float) -> Json:
    @at.read_tool
    async def get_order_status(order_id: str) -> str:
        """The status of an order."""
        await asyncio.sleep(read_seconds)
        return {"ORD-1002": "processing"}[order_id]

    @at.read_tool
    async def get_stock(sku: str) -> int:
        """The stock of a product."""
        await asyncio.sleep(read_seconds)
        return {"BOOK-001": 12}[sku]

    found, executor = {}, at.Executor([get_order_status, get_stock])
    for name, hook in [("with `include`", look_first), ("without", None)]:
        model = ScriptedModel(script, first_token=response_seconds)
        async with model.client() as client:
            runner = at.Runner(client, executor, model="scripted", before_round=hook)
            await runner.run(QUESTION)  # warm-up
            before, began = len(model.requests), time.perf_counter()
            result: at.Result[Any] = await runner.run(QUESTION)
            ms = (time.perf_counter() - began) * 1000
        if result.text != ANSWER:
            raise RuntimeError(f"{name}, the answer was {result.text!r}")
        found[name] = {"requests to the model": len(model.requests) - before, "ms": ms}
    return found
