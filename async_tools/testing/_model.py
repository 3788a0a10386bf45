import json
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import anyio
import httpx2
from openai import AsyncOpenAI

from .._base.json import Json
from ._events import Pace, events_of
from ._http import serve
from ._rules import faults
from ._script import Script, new_id, play, read_turn

_REMEMBERED = 100


class ScriptedModel:
    """Says what a script tells it to, and refuses the requests that the real API refuses.

    The script is a list of replies, one for each round, or a function of a `Turn`. A reply is a
    text, an item such as `call(...)`, a list of those, or a function of a `Turn` that returns one.
    The delays are in seconds. With `done_last`, no item is reported done until all are written.
    """

    def __init__(
        self,
        script: Script,
        *,
        first_token: float = 0,
        per_call: float = 0,
        per_word: float = 0,
        delta_size: int = 16,
        done_last: bool = False,
    ) -> None:
        self._script = [script] if isinstance(script, str) else script
        self._pace = Pace(first_token, per_call, per_word, delta_size, done_last)
        # Bounded, because a demo server runs for as long as it is left to.
        self._requests: deque[Json] = deque(maxlen=_REMEMBERED)
        self._histories: dict[str, list[Json]] = {}

    @property
    def requests(self) -> list[Json]:
        """The bodies of the last 100 requests."""
        return list(self._requests)

    def client(self) -> AsyncOpenAI:
        """A real client whose transport ends here, in this process."""
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        url = "http://scripted.invalid/v1"
        return AsyncOpenAI(api_key="scripted", base_url=url, http_client=http, max_retries=0)

    @asynccontextmanager
    async def serve(self, port: int = 0) -> AsyncIterator[str]:
        """Serve over HTTP on loopback. Gives the `base_url`."""
        async with serve(self._handle, port) as origin:
            yield f"{origin}/v1"

    async def _handle(self, http_request: httpx2.Request) -> httpx2.Response:
        if http_request.method != "POST" or not http_request.url.path.endswith("/responses"):
            return _error(404, "The scripted model answers POST /responses alone.")
        request = json.loads(http_request.content)
        self._requests.append(request)
        previous, conversation = request.get("previous_response_id"), request.get("conversation")
        if previous and previous not in self._histories:
            message = f"Previous response with id {previous!r} not found."
            return _error(400, message, "previous_response_not_found")
        conversation = conversation["id"] if isinstance(conversation, dict) else conversation
        new = request.get("input", [])
        new = [{"role": "user", "content": new}] if isinstance(new, str) else new
        history = [*self._histories.get(previous or conversation, ()), *new]
        for fault in faults(request, history):
            return _error(400, fault)
        try:
            output = play(self._script, read_turn(request, history))
        except Exception as error:
            return _error(400, f"The script failed: {error!r}")
        response = _response(request, output, len(http_request.content))
        if request.get("store") is not False:
            self._remember(conversation or response["id"], [*history, *output])
        events = events_of(response, self._pace)
        if request.get("stream"):
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, stream=_EventStream(events))
        await anyio.sleep(sum(delay for delay, _ in events))
        headers = {"content-type": "application/json"}
        return httpx2.Response(200, headers=headers, content=json.dumps(response))

    def _remember(self, key: str, history: list[Json]) -> None:
        self._histories.pop(key, None)
        self._histories[key] = history
        if len(self._histories) > _REMEMBERED:
            del self._histories[next(iter(self._histories))]


class _EventStream(httpx2.AsyncByteStream):
    """Events with no delay between them go out as one chunk. Not a generator: none to close."""

    def __init__(self, events: Iterator[tuple[float, Json]]) -> None:
        self._events = enumerate(events)
        self._next = next(self._events, None)

    def __aiter__(self) -> "_EventStream":
        return self

    async def __anext__(self) -> bytes:
        lines: list[str] = []
        while self._next:
            number, (delay, event) = self._next
            if delay and lines:
                break
            if not lines:
                await anyio.sleep(delay)
            data = json.dumps({**event, "sequence_number": number})
            lines.append(f"event: {event['type']}\ndata: {data}\n\n")
            self._next = next(self._events, None)
        if not lines:
            raise StopAsyncIteration
        return "".join(lines).encode()


def _response(request: Json, output: list[Json], request_bytes: int) -> Json:
    cut_short = any(item.get("status") == "incomplete" for item in output)
    used, made = request_bytes // 4, len(json.dumps(output)) // 4  # four bytes to a token
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "incomplete" if cut_short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": request.get("tool_choice", "auto"),
        "tools": request.get("tools", []),
        "usage": {"input_tokens": used, "output_tokens": made, "total_tokens": used + made},
    }


def _error(status: int, message: str, code: str | None = None) -> httpx2.Response:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return httpx2.Response(status, json={"error": error})
