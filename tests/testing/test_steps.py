"""The script's steps, seen through the SDK alone."""

import httpx2
import openai
import pytest

from async_tools.testing import (
    ScriptedModel,
    broken,
    call,
    commentary,
    custom_call,
    error,
    reasoning,
    usage,
)

BREAK = (httpx2.RemoteProtocolError, openai.APIConnectionError)


@pytest.fixture(params=["in process", "served"])
async def client_of(request):
    """Gives the client of a model, with the script that it is called with."""
    scripts = []
    model = ScriptedModel(lambda turn: scripts[-1](turn) if callable(scripts[-1]) else scripts[-1])
    if request.param == "in process":
        yield lambda script: scripts.append(script) or model.client()
        return
    async with (
        model.serve() as url,
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
    ):
        yield lambda script: scripts.append(script) or client


async def read(client, into):
    async for event in await client.responses.create(model="m", input="?", stream=True):
        into.append(event)


def joined(events, kind):
    return "".join(event.delta for event in events if event.type == f"response.{kind}.delta")


async def test_reasoning_custom_calls_and_usage_stream(client_of):
    used = usage(input_tokens=7, output_tokens=5)
    events = []
    await read(client_of([reasoning("Let me see."), used, custom_call("sql", "SELECT 1")]), events)
    assert joined(events, "reasoning_summary_text") == "Let me see."
    assert joined(events, "custom_tool_call_input") == "SELECT 1"
    response = events[-1].response
    assert [item.type for item in response.output] == ["reasoning", "custom_tool_call"]
    assert (response.usage.input_tokens, response.usage.total_tokens) == (7, 12)


async def test_what_is_before_a_break_is_sent(client_of):
    client, events = client_of(["Half", broken(), "never"]), []
    with pytest.raises(BREAK):
        await read(client, events)
    assert joined(events, "output_text") == "Half"
    assert events[-1].type == "response.output_item.done"
    with pytest.raises(BREAK):
        await client.responses.create(model="m", input="?")


async def test_an_error_inside_a_response(client_of):
    client, events = client_of(["Half", error("server_is_overloaded", "Busy."), "never"]), []
    with pytest.raises(openai.APIError, match="Busy") as caught:
        await read(client, events)
    assert (caught.value.code, joined(events, "output_text")) == ("server_is_overloaded", "Half")
    response = await client.responses.create(model="m", input="?")
    assert (response.status, response.error.code) == ("failed", "server_is_overloaded")


async def test_an_error_with_a_status_comes_in_place_of_the_response(client_of):
    client = client_of(["never", error("rate_limit_exceeded", status=429, retry_after=1.5)])
    with pytest.raises(openai.RateLimitError) as caught:
        await read(client, [])
    assert caught.value.response.headers["retry-after"] == "1.5"
    with pytest.raises(ValueError, match="400 to 599"):
        error(status=200)


async def test_attempts_count_by_conversation_and_start_again():
    seen = []

    def script(turn):
        seen.append((turn.question, turn.attempt, turn.model))
        return [error(), [], "ok"][turn.attempt - 1]

    client = ScriptedModel(script).client()
    for question, model in ["am", "bm", "an", "an", "am"]:
        await client.responses.create(model=model, input=question)
    assert seen == [("a", 1, "m"), ("b", 1, "m"), ("a", 2, "n"), ("a", 3, "n"), ("a", 1, "m")]


async def test_commentary_alone_is_a_round_and_before_a_call_is_not():
    script = [commentary("One moment."), [commentary("Looking."), call("f")], "Done."]
    client, items = ScriptedModel(script).client(), [{"role": "user", "content": "?"}]
    for _ in script:
        response = await client.responses.create(model="m", input=items)
        items += [item.to_dict() for item in response.output]
        if "call_id" in items[-1]:
            answer = {"type": "function_call_output", "output": "1"}
            items.append({**answer, "call_id": items[-1]["call_id"]})
    assert response.output_text == "Done."
