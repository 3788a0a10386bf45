"""A real WebSocket server on loopback, with a scripted model and faults on demand."""

import asyncio
import itertools
import json
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from unittest.mock import patch

import httpx2
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

import async_tools as at
from async_tools import wires
from async_tools._wires.websocket.dial import dial
from async_tools.testing import call
from tests.support import Steps, client_for, done, message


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
            kind, text, blank = "function_call_arguments", item["arguments"], {"arguments": ""}
        else:
            kind, text, blank = "output_text", item["content"][0]["text"], {"content": []}
        where = {"output_index": index, "item_id": item.get("id")}
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item | blank},
            {"type": f"response.{kind}.delta", "delta": text, **where},
            done(index, item),
        ]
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

    @property
    def who(self):
        """The user, or None if the request goes on from a response that the lane has lost."""
        return self.history[0].get("content")

    @property
    def lane(self):
        return self.connection, self.request.get("stream_id")


class Server:
    """Like the API, a lane answers in order, and remembers only its latest response.

    Among a turn's events, text is sent as it is, and a function is awaited. `refusal` is the status
    and text for every upgrade. One whose key has "bad" in it is always refused.
    """

    def __init__(self, script=look_pay_answer, fault=None, refusal=None, echo=True, max_size=None):
        self.script, self.fault, self.refusal, self.echo = script, fault, refusal, echo
        self.turns, self.over_http, self.upgrades, self.stored = [], [], [], {}
        self.max_size, self.connections, self.http_keys = max_size, [], []
        self.open = self.most_open = 0
        self._ids = (f"resp_{number}" for number in itertools.count(1))

    @property
    def sent(self):
        """How many items each request on a socket had."""
        return [len(turn.request["input"]) for turn in self.turns]

    @asynccontextmanager
    async def client(self, ssl=None, **options):
        settings = {"max_size": self.max_size, "ssl": ssl, "ping_interval": None}
        listening = serve(self._converse, "127.0.0.1", 0, process_request=self._upgrade, **settings)
        async with listening as server:
            url = f"ws{'s' * bool(ssl)}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            yield client_for(self.answer_http).with_options(websocket_base_url=url, **options)

    def answer_http(self, request):
        self.over_http.append(body := json.loads(request.content))
        self.http_keys.append(request.headers.get("authorization"))
        if "bad" in request.headers.get("authorization", ""):
            return httpx2.Response(401, json={"error": {"message": "Incorrect API key"}})
        events = events_of(next(self._ids), self.script(body["input"]))
        return httpx2.Response(200, stream=Steps(events))

    def _upgrade(self, connection, request):
        self.upgrades.append(request)
        if "bad" in request.headers.get("authorization", ""):
            return connection.respond(401, "Incorrect API key")
        return connection.respond(*self.refusal) if self.refusal else None

    async def _converse(self, connection):
        self.connections.append(connection)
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
                response_id = next(self._ids)
                items = [
                    {"id": f"{response_id}_{index}", **item}
                    for index, item in enumerate(self.script(history))
                ]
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


def key_of(turn):
    return turn.connection.request.headers["authorization"].removeprefix("Bearer ")


class Hold:
    """A step among a turn's events, at which the server waits until it is told to go on."""

    def __init__(self):
        self.reached, self.go = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.go.wait()


class Clock:
    """The event loop's time, which passes only when a test says so."""

    def __init__(self, now):
        self.now, self.dials = now, 0

    async def dial(self, *arguments):
        """A handshake goes at the system's pace, so `run` lets no time pass during one."""
        self.dials += 1
        try:
            return await dial(*arguments)
        finally:
            self.dials -= 1

    async def skip(self, seconds):
        """Let the time pass a second at a time, so that each timer can set the next."""
        for _ in range(seconds):
            self.now += 1
            await asyncio.sleep(0)

    async def run(self, awaitable, step):
        """Wait for it, while `step` seconds pass at each turn of the loop."""
        task = asyncio.ensure_future(awaitable)
        while not task.done():
            self.now += 0 if self.dials else step
            await asyncio.sleep(0)
        return task.result()


@contextmanager
def stopped_clock():
    loop = asyncio.get_running_loop()
    clock = Clock(loop.time())
    with (
        patch.object(loop, "time", lambda: clock.now),
        patch("async_tools._wires.websocket.pool.dial", clock.dial),
    ):
        yield clock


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
        for connection in server.connections:
            await connection.wait_closed()
        for task in asyncio.all_tasks() - before:
            if "_accept_connection" in repr(task.get_coro()):  # the server's, in a TLS handshake
                await task
    await asyncio.sleep(0)
    assert asyncio.all_tasks() <= before
