"""A real WebSocket server on loopback, with a scripted model and faults on demand."""

import asyncio
import itertools
import json
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx2
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

import async_tools as at
from async_tools import wires
from async_tools.testing import call
from tests.support import Steps, client_for, done, message, written


def outputs_in(history):
    return [json.loads(item["output"]) for item in history if "output" in item]


def look_pay_answer(history):
    """Three rounds, all of which repeat the user's text, so that a stray event shows."""
    who, outputs = history[0]["content"], outputs_in(history)
    if len(outputs) < 2:
        return [call(("look", "pay")[len(outputs)], who=who)]
    return [message(" ".join([who, *(output["data"] for output in outputs)]))]


def events_of(response_id, items):
    events = [{"type": "response.created", "response": {"id": response_id}}]
    for index, item in enumerate(items):
        if item["type"] == "function_call":
            events += written(index, item)
        elif item["type"] == "message":
            text = item["content"][0]["text"]
            events.append({"type": "response.output_text.delta", "delta": text})
        events.append(done(index, item))
    response = {"id": response_id, "output": items}
    return [*events, {"type": "response.completed", "response": response}]


def error_frame(code, status=400, **fields):
    error = {"type": "invalid_request_error", "code": code, "message": code, **fields}
    return {"type": "error", "status": status, "error": error}


@dataclass
class Turn:
    """A request, with the events that answer it. A `fault` may change those."""

    number: int
    request: dict
    history: list
    events: list
    connection: object


class Server:
    """Like the API, a lane answers in order, and remembers only its latest response.

    Among a turn's events, text is sent as it is, and a function is awaited.
    """

    def __init__(self, script=look_pay_answer, fault=None, refusal=None, echo=True):
        self.script, self.fault, self.refusal, self.echo = script, fault, refusal, echo
        self.turns, self.over_http, self.upgrades, self.stored = [], [], [], {}
        self.open = self.most_open = 0
        self._ids = (f"resp_{number}" for number in itertools.count(1))

    @property
    def sent(self):
        """How many items each request on a socket had."""
        return [len(turn.request["input"]) for turn in self.turns]

    @asynccontextmanager
    async def client(self, ssl=None, **options):
        listening = serve(
            self._converse, "127.0.0.1", 0, process_request=self._upgrade, max_size=None, ssl=ssl
        )
        async with listening as server:
            url = f"ws{'s' * bool(ssl)}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            yield client_for(self.answer_http).with_options(websocket_base_url=url, **options)

    def answer_http(self, request):
        self.over_http.append(body := json.loads(request.content))
        events = events_of(next(self._ids), self.script(body["input"]))
        return httpx2.Response(200, stream=Steps(events))

    def _upgrade(self, connection, request):
        self.upgrades.append(request)
        return connection.respond(*self.refusal) if self.refusal else None

    async def _converse(self, connection):
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        locks, cache, tasks = defaultdict(asyncio.Lock), {}, []
        with suppress(ConnectionClosed):
            async for frame in connection:
                assert isinstance(frame, str)
                request = json.loads(frame)
                lock = locks[request.get("stream_id")]
                tasks.append(asyncio.create_task(self._answer(connection, request, lock, cache)))
        self.open -= 1
        for task in tasks:
            task.cancel()
        for task in tasks:
            with suppress(asyncio.CancelledError, ConnectionClosed):
                await task

    async def _answer(self, connection, request, lock, cache):
        assert request["type"] == "response.create" and "stream" not in request
        lane, previous = request.get("stream_id"), request.get("previous_response_id")
        async with lock:
            known = {None: [], **self.stored, **cache.pop(lane, {})}
            history = [*known.get(previous, ()), *request["input"]]
            if previous in known:
                response_id, items = next(self._ids), self.script(history)
                events, cache[lane] = events_of(response_id, items), {response_id: history + items}
            else:
                events = [error_frame("previous_response_not_found")]
            self.turns.append(
                turn := Turn(len(self.turns) + 1, request, history, events, connection)
            )
            if self.fault:
                self.fault(turn)
            address = {"stream_id": lane} if lane and self.echo else {}
            for event in turn.events:
                if isinstance(event, dict):
                    if event["type"] == "error":
                        cache.pop(lane, None)
                    await connection.send(json.dumps({**address, **event}))
                else:
                    await (event() if callable(event) else connection.send(event))


def on_turn(number, change):
    """A fault that replaces one turn's events."""

    def fault(turn):
        if turn.number == number:
            turn.events = change(turn)

    return fault


class Shop:
    def __init__(self):
        self.paid = []

    async def look(self, who: str):
        return f"saw-{who}"

    async def pay(self, who: str):
        self.paid.append(who)
        return f"paid-{who}"

    def runner(self, wire, limits=None, **options):
        executor = at.Executor([at.read_tool(self.look), at.write_tool(self.pay)], limits=limits)
        return at.Runner(wire, executor, model="m", **options)


def answer_for(who):
    return f"{who} saw-{who} paid-{who}"


@asynccontextmanager
async def connected(server, client=None, **options):
    """A wire to the server. Leaving it must leave no socket and no task."""
    before = asyncio.all_tasks()
    async with server.client(**client or {}) as client:
        async with wires.WebSocket(client, **options) as wire:
            yield wire
        async with asyncio.timeout(10):
            while server.open:
                await asyncio.sleep(0.001)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() <= before
