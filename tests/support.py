"""Helpers shared by the library's tests."""

import json
from pathlib import Path

import anyio
import httpx2
import openai
import pytest

import async_tools as at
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
