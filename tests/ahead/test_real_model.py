"""`round.include` with a real model. It takes minutes on a CPU, so it is opt-in."""

import os
import re

import pytest
from openai import AsyncOpenAI

import async_tools as at
from async_tools import wires

URL = os.environ.get("ASYNC_TOOLS_TEST_MODEL_URL")
QUESTION = "Please tell me the status of order ORD-1002 and the stock of product BOOK-001."


@at.read_tool
async def get_order_status(order_id: str) -> dict[str, str]:
    """Get the status of an order."""
    return {"order_id": order_id, "status": "held at customs"}


@at.read_tool
async def get_stock(sku: str) -> dict[str, object]:
    """Get the stock level of one product SKU."""
    return {"sku": sku, "in_stock": 473}


async def look_first(ctx, round):
    if round.number == 1:
        order, stock = {"order_id": "ORD-1002"}, {"sku": "BOOK-001"}
        await round.include(("get_order_status", order), ("get_stock", stock))


@pytest.mark.skipif(not URL, reason="set ASYNC_TOOLS_TEST_MODEL_URL to a real model's server")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_the_model_answers_from_included_reads_in_one_request(api, anyio_backend):
    async with AsyncOpenAI(base_url=URL, api_key="local") as client:
        runner = at.Runner(
            wires.Chat(client) if api == "chat" else client,
            at.Executor([get_order_status, get_stock]),
            model=os.environ.get("MODEL_NAME", "smollm2"),
            request={"temperature": 0, "max_output_tokens": 100},
            before_round=look_first,
        )
        result = await runner.run(QUESTION)
    print(f"\n{api}: {len(result.responses)} request(s): {result.text}")
    assert len(result.responses) == 1
    assert "customs" in result.text and re.search(r"\b473\b", result.text)
