"""A Chat server that says exactly what a test gives it."""

import json

import httpx2
import openai

import async_tools as at
from async_tools import wires
from async_tools.testing._chat_request import chat_faults

DONE = b"data: [DONE]\n\n"


def chunk(finish_reason=None, **delta):
    return {"id": "c1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def fragment(name=None, arguments="", **more):
    return chunk(tool_calls=[{**more, "function": {"name": name, "arguments": arguments}}])


def tool_call(id, name, arguments="{}", **more):
    return {
        "id": id,
        "type": "function",
        "function": {"name": name, "arguments": arguments},
        **more,
    }


def completion(finish_reason="stop", **message):
    message = {"role": "assistant", **message}
    return {"id": "c1", "choices": [{"message": message, "finish_reason": finish_reason}]}


END = chunk("tool_calls")


class Body(httpx2.AsyncByteStream):
    """Sends chunks (dicts) and bytes, and in between awaits functions."""

    def __init__(self, steps):
        self.steps = iter(steps)

    def __aiter__(self):
        return self

    async def __anext__(self):
        for step in self.steps:
            if not callable(step):
                return step if isinstance(step, bytes) else f"data: {json.dumps(step)}\n\n".encode()
            await step()
        raise StopAsyncIteration


def template_faults(messages):
    """The rules of the strictest chat templates, which only OpenAI's own models do without."""
    roles = [message["role"] for message in messages]
    if "developer" in roles or "system" in roles[1:]:  # Qwen 3.5
        yield "System message must be at the beginning."
    turns = [
        m["role"] for m in messages if m["role"] in ("user", "assistant") and "tool_calls" not in m
    ]
    if any((role == "user") != (n % 2 == 0) for n, role in enumerate(turns)):  # Mistral, Gemma 3
        yield "Conversation roles must alternate."


class ChatServer:
    """Each answer is a completion or a list of steps. After the last, it says "done"."""

    def __init__(self, *answers, url="http://scripted.invalid/v1"):
        self.answers, self.requests, self.urls = list(answers), [], []
        # No request leaves the process, whatever the URL.
        self.http = httpx2.AsyncClient(transport=httpx2.MockTransport(self.respond))
        self.client = openai.AsyncOpenAI(
            api_key="test-key-123", base_url=url, http_client=self.http, max_retries=0
        )

    def respond(self, request):
        self.requests.append(body := json.loads(request.content))
        self.urls.append(request.url)
        for fault in chat_faults({k: v for k, v in body.items() if k != "reasoning"}):
            if "'thinking'" not in fault:  # Mistral's own kind of part
                return httpx2.Response(400, json={"error": {"message": fault}})
        if request.url.host not in ("api.openai.com", "a.openai.azure.com"):
            for fault in template_faults(body["messages"]):
                return httpx2.Response(400, json={"error": {"message": fault}})
        answer = self.answers.pop(0) if self.answers else completion(content="done")
        if isinstance(answer, dict):
            return httpx2.Response(200, json=answer)
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=Body([*answer, DONE]))

    def runner(self, *tools, model="m", limits=None, **options):
        executor = at.Executor(tools, limits=limits)
        return at.Runner(wires.Chat(self.client), executor, model=model, **options)

    @property
    def messages(self):
        return self.requests[-1]["messages"]


@at.read_tool(strict=False)
async def look(what: object = None) -> object:
    """Gives back what it is given."""
    return what
