"""Clients that leave, and clients that stop reading."""

import asyncio
import json

import httpx2
import pytest
from fastapi import FastAPI
from openai import AsyncOpenAI

import async_tools as at
from async_tools.asgi import _sse

from .support import STREAM, until

either_way = pytest.mark.parametrize("headers", [{}, STREAM], ids=["json", "stream"])


def behind_middleware(app):
    outer = FastAPI()
    outer.middleware("http")(lambda request, call_next: call_next(request))
    outer.mount("/", app)
    return outer


async def leave_midway(http, desk, text, headers):
    request = asyncio.create_task(http.post("/runs", json={"input": text}, headers=headers))
    await desk.entered.wait()
    request.cancel()
    await asyncio.wait([request])


@either_way
@pytest.mark.parametrize("wrap", [lambda app: app, behind_middleware], ids=["alone", "mounted"])
async def test_leaving_cancels_a_read_and_a_retry_carries_on(serve, desk, caplog, headers, wrap):
    http, key = await serve(wrap=wrap, max_runs=1), {"Idempotency-Key": "k"}
    await leave_midway(http, desk, "slow_read", headers | key)
    await asyncio.wait_for(desk.cancelled.wait(), 10)
    desk.released.set()

    async def retried():
        return (
            (await http.post("/runs", json={"input": "slow_read"}, headers=key)).json().get("text")
        )

    assert await until(retried) == "read"
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@either_way
async def test_a_started_write_finishes_and_is_recorded(serve, desk, journal, model, headers):
    noticed = asyncio.Event()

    def watch(app):
        async def watched(scope, receive, send):
            async def receiving():
                message = await receive()
                if message["type"] == "http.disconnect":
                    noticed.set()
                return message

            await app(scope, receiving, send)

        return watched

    http = await serve(wrap=watch)
    await leave_midway(http, desk, "slow_pay 5", headers)
    await noticed.wait()
    [run_id] = [run["run_id"] for run in (await http.get("/runs")).json()["runs"]]
    desk.released.set()

    async def interrupted():
        run = (await http.get(f"/runs/{run_id}")).json()
        return run["status"] == "interrupted" and run

    assert [call["status"] for call in (await until(interrupted))["calls"]] == ["ok"]
    assert len(model.requests) == 1
    chat = await http.post("/runs", json={"input": "echo", "previous_run_id": run_id})
    assert chat.status_code == 409
    assert (await http.post(f"/runs/{run_id}/resume", json={})).json()["text"] == "paid"
    assert desk.payments == [("ada", "5")]


class LongAnswer(httpx2.AsyncByteStream):
    """A model's stream of 128 MiB of text, made as it is read."""

    def __init__(self, desk, *, held):
        self.desk, self.held, self.sent, self.closed = desk, held, 0, asyncio.Event()

    def __aiter__(self):
        return self

    async def __anext__(self):
        await (self.desk.hold() if self.held else asyncio.sleep(0))
        if self.sent == 128 << 20:
            raise StopAsyncIteration
        self.sent += 65536
        event = {"type": "response.output_text.delta", "output_index": 0, "delta": "x" * 65536}
        return f"data: {json.dumps(event)}\n\n".encode()

    async def aclose(self):
        self.closed.set()

    def runner(self):
        reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=self)
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda request: reply))
        client = AsyncOpenAI(api_key="k", base_url="http://scripted.invalid", http_client=http)
        return at.Runner(client, at.Executor([]), model="scripted")


@either_way
async def test_leaving_closes_the_models_stream(serve, desk, headers):
    answer = LongAnswer(desk, held=True)
    await leave_midway(await serve(answer.runner()), desk, "hi", headers)
    await asyncio.wait_for(answer.closed.wait(), 10)
    assert desk.cancelled.is_set()


async def test_a_stalled_reader_holds_the_model_back_and_is_dropped(
    serve, desk, monkeypatch, caplog
):
    monkeypatch.setattr(_sse, "_STALL_SECONDS", 0.1)
    answer = LongAnswer(desk, held=False)
    http = await serve(answer.runner())
    async with http.stream("POST", "/runs", json={"input": "hi"}, headers=STREAM):
        await asyncio.wait_for(answer.closed.wait(), 20)
    assert 0 < answer.sent < 32 << 20  # what the kernel's socket buffers hold, and little more
    assert "reader_dropped" in caplog.text
