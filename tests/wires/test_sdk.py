"""What `_wires/sdk.py` assumes of the OpenAI SDK. A failure here means that the SDK has changed."""

import functools
import gzip
import inspect
import json
from unittest.mock import patch

import anyio
import httpx2
import openai
import pytest

import async_tools as at
from async_tools._wires.sdk import (
    Endpoint,
    can_sign_in_to_sockets,
    fixed_credentials,
    request_headers,
)
from tests.support import client_for, message

ENDPOINTS = pytest.mark.parametrize("endpoint_of", [Endpoint.responses, Endpoint.chat])
URL = "http://scripted.invalid"


async def token():
    return "fresh-token"


CLIENTS = {
    "a callable key": lambda **o: openai.AsyncOpenAI(api_key=token, base_url=f"{URL}/v1", **o),
    "Azure": lambda **o: openai.AsyncAzureOpenAI(
        azure_endpoint=URL, azure_ad_token_provider=token, api_version="1", **o
    ),
    "an Azure deployment": lambda **o: CLIENTS["Azure"](azure_deployment="mine", **o),
}


@ENDPOINTS
@pytest.mark.parametrize("kind", CLIENTS)
async def test_posting_bytes_sends_what_create_sends(kind, endpoint_of):
    seen = []

    def respond(request):
        headers = {**request.headers, "content-length": ""}
        seen.append(
            (request.url, headers, request.extensions["timeout"], json.loads(request.content))
        )
        return httpx2.Response(200, json={})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    options = {"default_headers": {"x-app": "1"}, "default_query": {"q": "1"}, "timeout": 7}
    endpoint = endpoint_of(CLIENTS[kind](http_client=http, **options))
    history = [{"role": "user", "content": "字", "unknown": None}]
    field = "input" if endpoint.path == "/responses" else "messages"
    body = {"model": "m", "stream": False, field: history, "top_k": 3, "timeout": "the server's"}
    assert isinstance(await endpoint.post(json.dumps(body).encode()), httpx2.Response)
    await endpoint.create(json.dumps(body).encode())
    assert seen[0] == seen[1]
    assert (seen[0][1]["authorization"], seen[0][3]) == ("Bearer fresh-token", body)


@ENDPOINTS
def test_the_parameters_are_those_that_create_takes(endpoint_of):
    endpoint = endpoint_of(client_for(None))
    taken = inspect.signature(endpoint.resource.create).parameters.keys()
    options = {"extra_headers", "extra_query", "extra_body", "timeout"}
    assert set(endpoint.parameters) == taken - options


@ENDPOINTS
@pytest.mark.parametrize("kind", CLIENTS)
def test_a_plain_client_is_not_taken_for_an_instrumented_one(kind, endpoint_of):
    client = CLIENTS[kind](http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(None)))
    assert not endpoint_of(client).is_instrumented()
    assert not endpoint_of(client.with_options(timeout=1)).is_instrumented()


@ENDPOINTS
@pytest.mark.parametrize("on_the_class", [True, False])
@pytest.mark.parametrize("name", ["create", "request"])
def test_a_patch_is_noticed_whenever_it_comes(name, on_the_class, endpoint_of, monkeypatch):
    endpoint = endpoint_of(client_for(None))
    owner = endpoint.resource if name == "create" else endpoint.client
    owner = type(owner) if on_the_class else owner
    monkeypatch.setattr(owner, name, functools.wraps(getattr(owner, name))(lambda *args: None))
    assert endpoint.is_instrumented()


def runner_for(library, respond, **options):
    http = library.AsyncClient(transport=library.MockTransport(respond), **options)
    client = openai.AsyncOpenAI(api_key="k", base_url=URL, http_client=http, max_retries=0)
    executor = at.Executor([], limits=at.Limits(max_response_bytes=10_000))
    return at.Runner(client, executor, model="m"), client, http


@pytest.mark.parametrize("library", ["httpx2", "httpx"])
@pytest.mark.parametrize(
    ("padding", "said"), [(0, "No such model"), (20_000, "max_response_bytes")]
)
async def test_an_errors_body_is_read_up_to_the_limit(padding, said, library):
    library = pytest.importorskip(library)
    packed = gzip.compress(b" " * padding + b'{"error": {"message": "No such model"}}')

    def respond(request):
        headers = {"content-encoding": "gzip"}
        return library.Response(404, stream=library.ByteStream(packed), headers=headers)

    with pytest.raises(at.RunError, match=said):
        await runner_for(library, respond)[0].run("hi")


async def test_the_hook_spares_other_requests_and_is_gone_however_a_request_ends():
    seen, waiting, go_on = [], [], anyio.Event()

    async def respond(request):
        if request.method == "GET":
            return httpx2.Response(400, stream=httpx2.ByteStream(b" " * 20_000))
        waiting.append(request)
        await go_on.wait()
        return httpx2.Response(200, json={"output": [message("hi")]})

    async def own_hook(response):
        seen.append(response.status_code)

    runner, client, http = runner_for(httpx2, respond, event_hooks={"response": [own_hook]})
    assert http.event_hooks["response"] == [own_hook]
    async with anyio.create_task_group() as group:
        cancelled = group.start_soon(runner.run, "hi")
        group.start_soon(runner.run, "hi")
        while len(waiting) < 2:
            await anyio.wait_all_tasks_blocked()
        cancelled.cancel()
        with pytest.raises(openai.BadRequestError):
            await client.models.list()
        assert len(http.event_hooks["response"]) == 2
        go_on.set()
    assert (http.event_hooks["response"], seen) == ([own_hook], [400, 200])


@pytest.mark.parametrize("kind", CLIENTS)
async def test_a_socket_is_given_the_headers_that_http_sends(kind):
    seen = []

    def respond(request):
        seen.append(request.headers)
        return httpx2.Response(200, json={})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    client = CLIENTS[kind](http_client=http, project="p", default_headers={"X-Team": "t"})
    await client.responses.create(model="m", input="hi")
    headers = await request_headers(client)
    assert {"authorization", "openai-project", "x-team"} <= headers.keys()
    assert headers == {name: seen[0][name] for name in headers}
    assert (can_sign_in_to_sockets(client), fixed_credentials(client)) == (True, None)


async def test_a_plain_clients_headers_change_only_with_its_fixed_credentials():
    client = client_for(None)
    before, headers = fixed_credentials(client), await request_headers(client)
    for name, value in vars(client).copy().items():
        if isinstance(value, str | None) and not name.startswith("_"):
            with patch.object(client, name, "changed"):
                if name != "workload_identity" and fixed_credentials(client) == before:
                    assert await request_headers(client) == headers, name
