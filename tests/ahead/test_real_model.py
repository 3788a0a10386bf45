"""`round.include` with a real model. It takes minutes on a CPU, so it is opt-in."""

import os

import pytest
from openai import AsyncOpenAI

import async_tools as at
from async_tools import wires

URL = os.environ.get("ASYNC_TOOLS_TEST_MODEL_URL")
ONE = "Please tell me the status of order ORD-1002."
TWO = "Please tell me the status of order ORD-1002 and the stock of product BOOK-001."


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
        reads = [("get_order_status", {"order_id": "ORD-1002"})]
        if "BOOK-001" in round.input[0]["content"]:
            reads.append(("get_stock", {"sku": "BOOK-001"}))
        await round.include(*reads)


@pytest.mark.skipif(not URL, reason="set ASYNC_TOOLS_TEST_MODEL_URL to a real model's server")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("api", ["responses", "chat"])
@pytest.mark.parametrize(
    ("question", "facts"), [(ONE, ["customs"]), (TWO, ["customs", "473"])], ids=["one", "two"]
)
async def test_the_model_answers_from_included_reads(api, question, facts, anyio_backend):
    async with AsyncOpenAI(base_url=URL, api_key="local") as client:
        runner = at.Runner(
            wires.Chat(client) if api == "chat" else client,
            at.Executor([get_order_status, get_stock], limits=at.Limits(max_rounds=2)),
            model=os.environ.get("MODEL_NAME", "smollm2"),
            request={"temperature": 0, "max_output_tokens": 100},
            before_round=look_first,
        )
        result = await runner.run(question)
    print(f"\n{api}: {len(result.responses)} request(s): {result.text}")
    assert len(result.responses) == 1
    assert all(fact in result.text for fact in facts)
