"""Real traffic with compaction, reasoning summaries and sockets, replayed on both transports."""

import json
from contextlib import asynccontextmanager

import httpx2
import openai
import pytest

import async_tools as at
from tests.core.test_recordings import items_of
from tests.support import ROOT, SHARED, Steps, client_for, data, message, needs_shared, statuses
from tests.wires.server import Server, connected

pytestmark = needs_shared("recordings")


def exchanges_of(name):
    path = SHARED / "recordings" / "wires" / f"{name}.json"
    return json.loads(path.read_text("utf-8"))["exchanges"]


def response_of(exchange):
    return exchange["events"][-1]["response"] if "events" in exchange else exchange["response"]


@asynccontextmanager
async def replaying(exchanges, on):
    """Gives a wire, and the requests that it sends."""
    requests = []

    def respond(request):
        requests.append(json.loads(request.content))
        exchange = exchanges[len(requests) - 1]
        if "events" in exchange:
            return httpx2.Response(200, stream=Steps(exchange["events"]))
        return httpx2.Response(exchange["status"], json=exchange["response"])

    def replay(turn):
        requests.append(turn.request)
        exchange = exchanges[turn.number - 1]
        whole = {"type": "response.completed", "response": response_of(exchange)}
        turn.events = exchange.get("events", [whole])

    if on == "http":
        yield client_for(respond), requests
    else:
        async with connected(Server(lambda history: [message("")], replay)) as wire:
            yield wire, requests


def runner_for(wire, *names, **options):
    async def echo(**arguments):
        return arguments

    schema = {"type": "object", "additionalProperties": True}
    tools = [at.read_tool(echo, name=name, parameters=schema, strict=False) for name in names]
    return at.Runner(wire, at.Executor(tools), model="m", **options)


@pytest.mark.parametrize("on", ["http", "websocket"])
@pytest.mark.parametrize(
    ("name", "tool"),
    [("ws-function-call", "get_temperature"), ("openai-reasoning-summary-stream", "calculator")],
)
async def test_a_recorded_tool_loop(name, tool, on):
    exchanges = exchanges_of(name)
    async with replaying(exchanges, on) as (wire, requests):
        result = await runner_for(wire, tool).run("hi")
    assert (result.status, statuses(result)) == ("completed", ["ok"] * (len(exchanges) - 1))
    assert result.text == items_of(exchanges[-1])[-1]["content"][0]["text"]
    for exchange, request, call in zip(exchanges, requests[1:], result.calls, strict=False):
        items = items_of(exchange)
        output = {"type": "function_call_output", "call_id": items[-1]["call_id"]}
        if on == "http":
            assert request["input"][-len(items) - 1 :] == [
                *items,
                {**output, "output": call.output},
            ]
        else:
            assert request["previous_response_id"] == response_of(exchange)["id"]
            assert request["input"] == [{**output, "output": call.output}]


def test_every_recording_is_named_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    names = [path.stem for path in (SHARED / "recordings" / "wires").glob("*.json")]
    assert names and [name for name in names if name.removeprefix("chat-") not in tests] == []


async def test_a_recorded_custom_call_is_chained_on_a_socket():
    first, second = exchanges = exchanges_of("ws-custom-tool-chained")
    [declared] = first["request"]["tools"]

    @at.read_tool(**{option: declared[option] for option in ("name", "description", "format")})
    async def echo(text: str):
        return text

    async with replaying(exchanges, "websocket") as (wire, requests):
        result = await at.Runner(wire, at.Executor([echo]), model="m").run("hi")
    assert (result.text, data(result)) == ("CUSTOM_CASSETTE_OUTPUT_OK", ["CUSTOM_CASSETTE_OK"])
    accepted = second["request"]
    assert requests[1]["input"] == [{**accepted["input"][0], "output": result.calls[0].output}]
    for field in ("type", "tools", "previous_response_id"):
        assert requests[1][field] == accepted[field]


@pytest.mark.parametrize("on", ["http", "websocket"])
async def test_a_recorded_reasoning_summary_is_told_as_it_streams(on):
    exchanges, heard = exchanges_of("openai-reasoning-summary-stream"), []
    async with replaying(exchanges, on) as (wire, _):
        await runner_for(wire, "calculator").run("hi", on_event=heard.append)
    told = [event.text for event in heard if isinstance(event, at.events.ReasoningDelta)]
    assert (len(told), "".join(told)) == (32, items_of(exchanges[0])[0]["summary"][0]["text"])


@pytest.mark.parametrize("on", ["http", "websocket"])
async def test_an_inline_compaction_item_is_replayed(on):
    exchanges, items = exchanges_of("openai-compaction-inline"), []
    fields = {"context_management": exchanges[0]["request"]["context_management"]}
    async with replaying(exchanges, on) as (wire, requests):
        runner = runner_for(wire, request=fields, stream=False)
        for exchange in exchanges:
            result = await runner.run([*items, exchange["request"]["input"][-1]])
            answer = items_of(exchange)[0]["content"][0]["text"]
            assert (result.status, result.text) == ("completed", answer)
            items = result.items
    assert requests[3]["input"][-3:-1] == items_of(exchanges[2])
    assert requests[3]["input"][-2]["type"] == "compaction"
    assert requests[3]["context_management"] == fields["context_management"]


async def test_the_output_of_a_standalone_compaction_is_an_input():
    exchanges = exchanges_of("openai-compaction-standalone")
    async with replaying(exchanges, "http") as (client, requests):
        compacted = await client.responses.compact(**exchanges[0]["request"])
        question = exchanges[1]["request"]["input"][-1]
        result = await runner_for(client, stream=False).run([*compacted.output, question])
    assert requests[1]["input"] == [*items_of(exchanges[0]), question]
    assert result.text == items_of(exchanges[1])[0]["content"][0]["text"]


async def test_a_key_that_the_handshake_refuses_is_reported_as_over_http():
    [exchange] = exchanges_of("ws-401-handshake")
    server = Server(refusal=(401, json.dumps(exchange["response"])))
    server.answer_http = lambda request: httpx2.Response(401, json=exchange["response"])
    async with connected(server) as wire:
        with pytest.raises(at.RunError, match="Incorrect API key") as raised:
            await runner_for(wire).run("hi")
    assert isinstance(raised.value.__cause__, openai.AuthenticationError)
