"""Real servers on loopback, and a desk whose tools a test can hold and release."""

import asyncio
import json
import os
import re
import shutil
import socket
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx2
import pytest
import uvicorn
from pydantic import BaseModel

import async_tools as at
from async_tools.testing import ScriptedModel, call
from tests.clock import pass_time

COMMAND = str(Path(sys.executable).with_name("async-tools"))
STREAM = {"Accept": "text/event-stream"}
DETACHED = {"Run-Detached": "true"}
SECRET = "hunter2-internal-detail"
CLIENTS = Path(__file__).with_name("clients")

on_both_databases = pytest.mark.parametrize(
    "address", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
needs_clients = pytest.mark.skipif(
    not (shutil.which("node") and (CLIENTS / "node_modules").is_dir()),
    reason="needs Node.js, and `npm install` in tests/service/clients",
)


class Desk:
    id = "desk"

    def __init__(self):
        self.entered, self.released, self.cancelled = (asyncio.Event() for _ in range(3))
        self.payments, self.tickets = [], []

    async def hold(self):
        self.entered.set()
        try:
            await self.released.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise


@at.read_tool
async def echo(text: str) -> str:
    """Say it back."""
    return text


@at.read_tool
async def slow_read(ctx: at.Context[Desk], text: str) -> str:
    """Wait to be released."""
    await ctx.deps.hold()
    return "read"


@at.read_tool
async def abort(text: str) -> str:
    """Stop the run."""
    raise at.Abort(SECRET)


@at.write_tool
async def pay(ctx: at.Context[Desk], text: str) -> str:
    """Needs approval."""
    ctx.deps.payments.append((ctx.user, text))
    return "paid"


@at.write_tool(approval=False)
async def slow_pay(ctx: at.Context[Desk], text: str) -> str:
    """Wait to be released, then pay."""
    await ctx.deps.hold()
    ctx.deps.payments.append((ctx.user, text))
    return "paid"


@at.write_tool(pause=False)
async def pay_later(ctx: at.Context[Desk], text: str) -> str:
    """Needs approval, which the run does not wait for."""
    ctx.deps.payments.append((ctx.user, text))
    return "paid"


@at.read_tool
async def count(ctx: at.Context[Desk], text: str) -> str:
    """Count in the run's state, and report it."""
    ctx.state.update(count=ctx.state.get("count", 0) + 1, secret=SECRET)
    ctx.emit({"count": ctx.state["count"]})
    return str(ctx.state["count"])


class Card(BaseModel):
    digits: int


@at.client_tool
def pick(text: str) -> list[Card]:
    """Ask which cards to use."""


@at.write_tool(approval=False)
async def job(ctx: at.Context[Desk], text: str) -> at.Later[str]:
    """Begin a job. The run waits for it, unless it is `aside`."""
    ctx.deps.tickets.append(ctx.ticket)
    return at.Later(pause=text != "aside")


TOOLS = [echo, slow_read, abort, pay, slow_pay, pay_later, count, pick, job]
BOB, BOSS = {"user": "bob"}, {"user": "boss"}


def only_the_boss(user, owner, pending):
    return user == "boss"


def with_a_clerk(journal):
    """A runner whose one tool is a sub-agent: `clerk pay 5` has the clerk do `pay 5`."""
    inner = at.Runner(ScriptedModel(script).client(), at.Executor(TOOLS), model="scripted")
    clerk = inner.as_tool(name="clerk", description="Does the work.")
    outer = ScriptedModel(
        [
            lambda turn: call("clerk", input=turn.question.removeprefix("clerk ")),
            lambda turn: f"The clerk says: {turn.outputs[0]['data']}",
        ]
    )
    return at.Runner(outer.client(), at.Executor([clerk]), model="scripted", journal=journal)


async def start(http, text, headers=None, **fields):
    return await http.post("/runs", json={"input": text, **fields}, headers=headers)


async def decide(http, id, decision, headers=None):
    return await http.post(f"/approvals/{id}", json={"decision": decision}, headers=headers)


async def resume(http, run, decisions, headers=None):
    path = f"/runs/{run['run_id']}/resume"
    return await http.post(path, json={"decisions": decisions}, headers=headers)


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def script(turn):
    """`pay 5; echo hi` makes those two calls, and the answer lists what they gave."""
    if turn.round == 1:
        steps = (step.strip().partition(" ") for step in turn.question.split(";"))
        return [call(name, text=text) for name, _, text in steps]
    if "then fail" in turn.question:
        raise RuntimeError(SECRET)
    return ", ".join(str(output.get("data") or output["code"]) for output in turn.outputs)


def client_for(url, **headers):
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=20, trust_env=False)


async def half_a_request(url, path, user="ada"):
    """All that the server says before it hangs up."""
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(url).port)
    headers = f"Host: x\r\nUser: {user}\r\nContent-Type: application/json\r\nContent-Length: 99"
    writer.write(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
    with closing(writer):
        return await reader.read()


def events_of(response):
    found = re.findall(r"^event: (\w+)\ndata: (.*)\n\n", response.text, re.MULTILINE)
    return [(name, json.loads(data)) for name, data in found]


def text_of(response):
    """All the text in a front end's stream."""
    events = [json.loads(line) for line in re.findall(r"^data: ({.*)$", response.text, re.M)]
    kinds = ("text-delta", "TEXT_MESSAGE_CONTENT")
    return "".join(event["delta"] for event in events if event["type"] in kinds)


class Listening:
    """A stream that a test reads a little at a time."""

    def __init__(self, response):
        self.run_id, self.events = response.headers["run-id"], []
        self._lines = response.aiter_lines()

    async def until(self, wanted):
        """The data of the next event of this name."""
        async for line in self._lines:
            if line.startswith("event: "):
                name, data = line.removeprefix("event: "), await anext(self._lines)
                self.events.append((name, json.loads(data.removeprefix("data: "))))
                if name == wanted:
                    return self.events[-1][1]
        raise AssertionError(f"no {wanted} in {self.events}")


@asynccontextmanager
async def listening(http, path, body=None, headers=()):
    """Leaving the block drops the connection."""
    method, headers = "GET" if body is None else "POST", STREAM | dict(headers)
    async with http.stream(method, path, json=body, headers=headers) as response:
        yield Listening(response.raise_for_status())


async def until(check):
    async with asyncio.timeout(20):
        while not (value := await check()):
            await asyncio.sleep(0.02)
    return value


@asynccontextmanager
async def serving(app, port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        # asyncio sets this only on sockets that name their protocol. Without it, Nagle's
        # algorithm holds each response's body back for 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=5)
        server = uvicorn.Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            for _ in range(2):  # uvicorn sleeps before it sees that, and again as it stops
                await pass_time(0.1)
            await task


@asynccontextmanager
async def launched(*command, cwd=None, **environment):
    """A server's process, and the URL that it announces on stderr."""
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stderr=asyncio.subprocess.PIPE, cwd=cwd, env=os.environ | environment
    )
    try:
        said = ""
        while not (url := re.search(r"on (http://127\S+)", said)):
            line = await process.stderr.readline()
            assert line, said
            said += line.decode()
        yield process, url[1]
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()
