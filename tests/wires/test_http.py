"""The HTTP wire: what it sends, how it names a failure, and where it stops reading."""

import asyncio
import functools
import gzip
import itertools
import json
from contextlib import asynccontextmanager

import anyio
import httpx2
import openai
import pytest
from openai.types.responses import ResponseOutputText

import async_tools as at
from async_tools._wires import encoder, exchange
from async_tools._wires.responses.wire import Http
from async_tools._wires.sdk import Endpoint
from async_tools._wires.wire import Request, WireError
from tests.support import Steps, client_for, completed, done, message, sse, streaming_runner, yes
from tests.wires.server import Server, Shop, answer_for


@pytest.fixture(params=["plain", "instrumented"])
def either_path(request, monkeypatch):
    """An instrumented client is read through the SDK's typed layer, and must behave the same."""
    if request.param == "instrumented":
        monkeypatch.setattr(Endpoint, "is_instrumented", lambda self: True)


@pytest.fixture
def no_grace(monkeypatch):
    for name in ("_GRACE", "_TRACER_GRACE"):
        monkeypatch.setattr(exchange, name, 0)


def request_for(body, stream=True, **callbacks):
    ignore = {"on_call": print, "on_text": print, "on_reasoning": print, "flush": None}
    options = {"writes": (), "custom": (), **ignore, **callbacks}
    return Request(body=body, stream=stream, limits=at.Limits(), **options)


async def ask(respond, **options):
    with Http(client_for(respond))._for_run() as asking:
        return await asking(request_for({"model": "m", "input": []}, **options))


async def failure_of(respond):
    with pytest.raises(WireError) as raised:
        await ask(respond)
    return raised.value


def streaming(*steps):
    return lambda request: httpx2.Response(200, stream=Steps(steps))


PASSING, ELSEWHERE, FINAL = (True, True), (False, True), (False, False)


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        ({"code": "server_error"}, PASSING),
        ({"code": "server_is_overloaded"}, PASSING),
        ({"code": None, "type": "service_unavailable"}, PASSING),
        ({"code": "rate_limit_exceeded", "type": "invalid_request_error"}, PASSING),
        ({"code": 502}, PASSING),
        ({"code": "insufficient_quota", "status": 429}, ELSEWHERE),
        ({"type": "usage_limit_reached"}, ELSEWHERE),
        ({"code": "project_spend_limit_exceeded"}, ELSEWHERE),
        ({"code": "unheard_of"}, ELSEWHERE),
        ({"code": "context_length_exceeded"}, FINAL),
        ({"code": "invalid_prompt"}, FINAL),
        ({"code": "image_too_large"}, FINAL),
        ({"code": "cyber_policy"}, FINAL),
        ({"code": "tool_use_failed", "status_code": 400}, FINAL),
    ],
    ids=str,
)
@pytest.mark.usefixtures("either_path")
async def test_an_error_inside_a_response_is_classified(error, verdict):
    failed = {"error": error, "usage": {"total_tokens": 7}}
    for event in ({"type": "error", "error": error}, {**completed("failed"), "response": failed}):
        failure = await failure_of(streaming(event))
        assert (failure.retry, failure.elsewhere, failure.begun) == (*verdict, True)
        assert (type(failure.__cause__), failure.__cause__.body) == (openai.APIError, error)
    assert failure.usage == {"total_tokens": 7}


@pytest.mark.parametrize(
    ("error", "delay"),
    [
        ({"message": "Please try again in 1.5s."}, 1.5),
        ({"message": "Please try again in 20ms."}, 0.02),
        ({"message": "Please try again in 1m30s."}, 90),
        ({"message": "Please retry after 3 seconds."}, 3),
        ({"headers": {"Retry-After": "2"}, "message": "Try again in 9s."}, 2),
        ({"headers": {"retry-after": "2", "retry-after-ms": 250}}, 0.25),
        ({"headers": {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}}, 0),
        ({"headers": {"retry-after": "nan"}}, None),
        ({"headers": "soon"}, None),
    ],
    ids=str,
)
async def test_the_servers_own_delay_is_found(error, delay):
    assert (await failure_of(streaming({"type": "error", "error": error}))).delay == delay


@pytest.mark.parametrize("status", [400, 401, 404, 408, 409, 429, 500, 503])
@pytest.mark.usefixtures("either_path")
async def test_an_http_error_is_left_to_the_sdks_retries(status):
    failure = await failure_of(lambda _: httpx2.Response(status, headers={"retry-after": "4"}))
    assert (failure.retry, failure.begun, failure.delay) == (False, False, 4)
    assert (failure.elsewhere, failure.__cause__.status_code) == (status > 404, status)


@pytest.mark.parametrize("kind", [httpx2.ConnectError, httpx2.ReadTimeout, httpx2.ReadError])
@pytest.mark.usefixtures("either_path")
async def test_a_transport_error_is_retried_only_inside_the_body(kind):
    async def fail(*_):
        raise kind("")

    before, inside = await failure_of(fail), await failure_of(streaming(fail))
    assert (before.retry, before.elsewhere) == ELSEWHERE
    assert before.begun == (kind is not httpx2.ConnectError)
    assert (inside.retry, inside.elsewhere, type(inside.__cause__)) == (*PASSING, kind)


@pytest.mark.parametrize("body", [b"", b'data: {"type": \n\n', b"data: [DONE]\n\n"])
@pytest.mark.usefixtures("either_path")
async def test_a_stream_that_is_cut_or_garbled_is_a_passing_fault(body):
    assert (await failure_of(lambda _: httpx2.Response(200, content=body))).retry


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}", b"[" * 100_000], ids=lambda b: b[:6])
async def test_an_answer_that_is_no_response_says_so(body):
    headers = {"content-type": "application/json"}
    failure = await failure_of(lambda _: httpx2.Response(200, content=body, headers=headers))
    assert "not a response" in str(failure) and not failure.retry


async def test_what_surrounds_the_events_is_ignored():
    body = b"data: ping\n\ndata: null\n\n" + sse(done(0, message("hi"))) + sse(completed())
    body += sse(done(1, message("late"))) + b"data: {\n\n" + sse({"type": "error"})
    assert (await ask(lambda _: httpx2.Response(200, content=body))).text() == "hi"


@pytest.mark.usefixtures("either_path")
async def test_reasoning_is_told_as_it_streams_or_all_at_once():
    summary, content = [{"text": "So "}], [{"text": "be it"}]
    item = {"type": "reasoning", "summary": summary, "content": content}
    deltas = [
        {"type": "response.reasoning_summary_text.delta", "delta": "So "},
        {"type": "response.reasoning_text.delta", "delta": "be it"},
    ]
    heard = []
    await ask(streaming(*deltas, done(0, item), completed()), on_reasoning=heard.append)
    whole = httpx2.Response(200, json={"output": [item]})
    await ask(lambda _: whole, stream=False, on_reasoning=heard.append)
    assert heard == ["So ", "be it", "So be it"]


async def reset():
    raise ConnectionResetError


@pytest.mark.parametrize("afterwards", [anyio.sleep_forever, reset])
@pytest.mark.usefixtures("either_path", "no_grace")
async def test_the_run_goes_on_whatever_the_transport_does_after_the_end(afterwards):
    runner, _, stream = streaming_runner([], [done(0, message("hi")), completed(), afterwards])
    assert ((await runner.run("hi")).text, stream.closed) == ("hi", True)


@asynccontextmanager
async def chunked_server(connections):
    """Sends the end of each body in a packet of its own, after the last event."""

    async def converse(reader, writer):
        connections.append(writer)
        body = sse(done(0, message("hi"))) + sse(completed())
        while await reader.read(1):
            await reader.readuntil(b"]}")
            writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            writer.write(b"%x\r\n%s\r\n" % (len(body), body))
            await anyio.wait_all_tasks_blocked()
            writer.write(b"0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(converse, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.usefixtures("either_path")
async def test_a_clean_connection_is_reused(monkeypatch):
    for name in ("_GRACE", "_TRACER_GRACE"):
        monkeypatch.setattr(exchange, name, 60)
    connections = []
    async with chunked_server(connections) as url:
        async with openai.AsyncOpenAI(api_key="k", base_url=url) as client:
            runner = at.Runner(client, at.Executor([]), model="m")
            assert [(await runner.run("hi")).text for _ in range(3)] == ["hi"] * 3
        await connections[0].wait_closed()
    assert len(connections) == 1


class Endless(httpx2.AsyncByteStream):
    def __init__(self, chunk):
        self.chunk, self.count, self.closed = chunk, 0, False

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.count += 1
        return self.chunk

    async def aclose(self):
        self.closed = True


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("chunk", [b"x" * 1000, b": ping\n\n" * 125], ids=["line", "comments"])
@pytest.mark.usefixtures("either_path")
async def test_a_body_past_the_limit_is_dropped_at_once(status, chunk, stream):
    body = Endless(chunk)
    client = client_for(lambda _: httpx2.Response(status, stream=body)).with_options(max_retries=2)
    executor = at.Executor([], limits=at.Limits(max_response_bytes=10_000))
    with pytest.raises(at.RunError, match="max_response_bytes, which is 10,000"):
        await at.Runner(client, executor, model="m", stream=stream).run("hi")
    assert (body.count, body.closed) == (11, True)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.usefixtures("either_path")
async def test_the_limit_counts_what_is_unpacked_and_spares_the_clients_other_requests(status):
    def respond(request):
        packed = httpx2.ByteStream(gzip.compress(b" " * 20_000 + b"{}"))
        return httpx2.Response(status, stream=packed, headers={"content-encoding": "gzip"})

    client = client_for(respond)
    executor = at.Executor([], limits=at.Limits(max_response_bytes=10_000))
    with pytest.raises(at.RunError, match="max_response_bytes"):
        await at.Runner(client, executor, model="m").run("hi")
    if status == 400:
        with pytest.raises(openai.BadRequestError):
            await client.models.list()


async def test_an_sdk_object_in_an_item_is_sent_as_create_would_send_it():
    seen = []

    def respond(request):
        seen.append(json.loads(request.content))
        return httpx2.Response(200, json={"output": [message("hi")]})

    client, part = (
        client_for(respond),
        ResponseOutputText(type="output_text", text="字", annotations=[]),
    )
    items = [{"role": "assistant", "content": [part], "phase": None}]
    await at.Runner(client, at.Executor([]), model="m", stream=False).run(items)
    await client.responses.create(model="m", stream=False, extra_body={"input": items})
    assert seen[0] == seen[1]


@pytest.mark.parametrize("wraps", [True, False])
async def test_instrumentation_that_patches_create_sees_every_request(wraps, monkeypatch):
    resource, seen = openai.resources.responses.AsyncResponses, []
    create = resource.create

    async def traced(self, **options):
        seen.append(options["model"])
        return await create(self, **options)

    monkeypatch.setattr(resource, "create", functools.wraps(create)(traced) if wraps else traced)
    result = await Shop().runner(client_for(Server().answer_http)).run("ada", approve=yes)
    assert (result.text, seen) == (answer_for("ada"), ["m"] * 3)


async def test_each_item_is_encoded_once(monkeypatch):
    lists, encode = [], encoder.encode

    def counting(value):
        lists.append(value if isinstance(value, list) else [])
        return encode(value)

    monkeypatch.setattr(encoder, "encode", counting)
    server = Server()
    result = await Shop().runner(client_for(server.answer_http)).run("ada", approve=yes)
    assert list(itertools.chain(*lists)) == server.over_http[-1]["input"] == result.items[:-1]


def test_the_encoder_notices_any_change_to_the_past():
    history, a, b = encoder.Encoder(), {"n": 1}, {"n": 2}

    def take(items):
        kept = history.take(items)
        assert json.loads(history.body({"model": "m", "input": None}))["input"] == items
        return kept

    assert [take([a]), take([a, b]), take([b]), take([]), take([a]), take([a, b])] == [
        0, 1, 0, 0, 0, 1,
    ]  # fmt: skip
    a["n"] = 3
    assert take([a, b, b]) == 0


@pytest.mark.parametrize(
    "base_url",
    ["http://m.test", "http://m.test/", "http://a:b@m.test:81/v 1/é", "http://m.test/v1//#part"],
)
async def test_a_request_is_addressed_and_timed_as_the_sdk_would(base_url):
    seen = []

    def handler(request):
        headers = {k: v for k, v in request.headers.items() if k != "content-length"}
        seen.append((request.url, headers, request.extensions["timeout"]))
        return httpx2.Response(200, json={"output": [message("hi")]})

    client = openai.AsyncOpenAI(
        api_key="key",
        base_url=base_url,
        timeout=7,
        default_query={"tenant": "x"},
        default_headers={"x-team": "y"},
        http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(handler)),
    )
    await at.Runner(client, at.Executor([]), model="m", stream=False).run("hi")
    await client.responses.create(model="m", input="hi")
    assert seen[0] == seen[1]
