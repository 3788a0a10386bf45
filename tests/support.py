"""Helpers shared by the library's tests."""

import json
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import httpx2
import openai
import pytest

import async_tools as at
from async_tools import wires
from async_tools.testing import ScriptedModel

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def needs_shared(folder):
    reason = f"../shared/{folder} is absent: it is outside data, kept beside the project"
    return pytest.mark.skipif(not (SHARED / folder).is_dir(), reason=reason)


def yes(ctx, call):
    return True


def statuses(outcome):
    return [call.status for call in outcome.calls]


def bodies(outcome):
    return [json.loads(call.output) for call in outcome.calls]


def data(outcome):
    return [body.get("data") for body in bodies(outcome)]


async def execute(tools, items, limits=None, **options):
    return await at.Executor(tools, limits=limits).execute(items, **options)


def scripted_runner(tools, script, *, limits=None, pace=None, **options):
    model = ScriptedModel(script, **(pace or {}))
    return at.Runner(model.client(), at.Executor(tools, limits=limits), model="m", **options), model


def _no_http():
    """A socket's test must not pass by way of HTTP."""
    return httpx2.AsyncClient(transport=httpx2.MockTransport(lambda request: httpx2.Response(418)))


class Stage(AsyncExitStack):
    """Scripted models on one wire: "http", "chat" or "websocket", with " whole" if not streamed."""

    def __init__(self, wire, **pace):
        super().__init__()
        self._pace = pace
        self.wire, _, whole = wire.partition(" ")
        self.stream = not whole
        self.turns = []

    async def __aenter__(self):
        self._scripts = {}
        self._model = ScriptedModel(self._play, **self._pace)
        self.client = self._model.client()
        if self.wire == "chat":
            self.client = wires.Chat(self.client)
        elif self.wire == "websocket":
            url = await self.enter_async_context(self._model.serve())
            client = openai.AsyncOpenAI(
                base_url=url, api_key="x", max_retries=0, http_client=_no_http()
            )
            self.client = await self.enter_async_context(wires.WebSocket(client))
        return self

    def _play(self, turn):
        self.turns.append(turn)
        script = self._scripts[turn.model]
        step = script if callable(script) else script[turn.round - 1]
        return step(turn) if callable(step) else step

    def model(self, script):
        """The name of a model that follows this script."""
        name = f"m{len(self._scripts)}"
        self._scripts[name] = script
        return name

    def runner(self, tools, script, *, limits=None, around_call=None, **options):
        executor = at.Executor(tools, limits=limits, around_call=around_call)
        model = self.model(script)
        return at.Runner(self.client, executor, model=model, stream=self.stream, **options)


def offered(turn):
    return [tool.get("function", tool)["name"] for tool in turn.request.get("tools", ())]


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def client_for(handler):
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(handler))
    url = "http://scripted.invalid/v1"
    return openai.AsyncOpenAI(api_key="test-key-123", base_url=url, http_client=http, max_retries=0)


def message(text):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }


def sse(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class Steps(httpx2.AsyncByteStream):
    """A response body that sends events (dicts), and in between awaits functions."""

    def __init__(self, steps):
        self.steps = iter(steps)
        self.closed = False

    def __aiter__(self):
        return self

    async def __anext__(self):
        for step in self.steps:
            if isinstance(step, dict):
                return sse(step)
            await step()
        raise StopAsyncIteration

    async def aclose(self):
        self.closed = True


def streaming_runner(tools, steps, limits=None):
    """The first response is `steps`, and any later one says "done"."""
    stream, requests = Steps(steps), []

    def handler(request):
        requests.append(json.loads(request.content))
        body = stream if len(requests) == 1 else Steps([done(0, message("done")), completed()])
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=body)

    runner = at.Runner(client_for(handler), at.Executor(tools, limits=limits), model="m")
    return runner, requests, stream


def written(index, item):
    """The events of a call up to its last delta."""
    blank = {**item, "arguments": ""}
    delta = {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": blank},
        {**delta, "output_index": index},
    ]


def done(index, item):
    return {"type": "response.output_item.done", "output_index": index, "item": item}


def completed(status="completed"):
    return {"type": f"response.{status}", "response": {"id": "resp_1", "output": []}}


def running_tasks():
    return {task.id for task in anyio.get_running_tasks()}
