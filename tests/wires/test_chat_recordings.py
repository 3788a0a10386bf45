"""Real Chat traffic, replayed through `Runner`, and what we send back compared with what worked."""

import json
import re

import pytest

import async_tools as at
from tests.support import SHARED, needs_shared, statuses

from .chat_server import ChatServer

pytestmark = needs_shared("recordings")
FOLDER = SHARED / "recordings" / "wires"

# The run's status, each call's, and the input and output tokens.
EXPECTED = {
    "azure-filter-stream": ("completed", [], 15, 78),
    "deepseek-reasoning-stream": ("completed", ["ok"], 875, 238),
    "deepseek-truncated-stream": ("incomplete", ["ok", "invalid_arguments"], 434, 56),
    "gemini-empty-id": ("completed", ["ok"], 101, 108),
    "groq-null-args-stream": ("completed", ["ok", "ok"], 768, 56),
    "llamacpp-parallel-stream": ("completed", ["ok", "ok"], 637, 197),
    "mistral-parallel": ("completed", ["ok", "ok"], 528, 88),
    "ollama-parallel": ("completed", ["ok", "ok"], 838, 589),
    "openai-parallel-stream": ("completed", ["ok", "ok"], 278, 70),
    "openrouter-reasoning-details-stream": ("completed", ["ok", "ok"], 404, 59),
    "xai-parallel-stream": ("completed", ["ok", "ok"], 1284, 413),
}
FAILS = "groq-tool-use-failed-stream"
URLS = {
    "deepseek": "https://api.deepseek.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "mistral": "https://api.mistral.ai/v1",
    "ollama": "http://localhost:11434/v1",
    "openai": "https://api.openai.com/v1",
}


def replay(name):
    exchanges = json.loads((FOLDER / f"chat-{name}.json").read_text("utf-8"))["exchanges"]
    answers = [each.get("events") or each["response"] for each in exchanges]
    url = URLS.get(name.partition("-")[0], "http://scripted.invalid/v1")
    server, first, ran = ChatServer(*answers, url=url), exchanges[0]["request"] or {}, []

    def tool(function):
        async def run(**arguments):
            ran.append(function["name"])

        return at.read_tool(run, name=function["name"], parameters=function["parameters"])

    tools = [tool(each["function"]) for each in first.get("tools", ())]
    runner = server.runner(*tools, model=first.get("model", "m"), stream="events" in exchanges[0])
    return runner, server, exchanges, ran


def said(exchange):
    if "response" in exchange:
        return exchange["response"]["choices"][0]["message"]["content"]
    choices = [choice for each in exchange["events"] for choice in each["choices"]]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def test_every_recording_has_an_expectation():
    assert {path.stem for path in FOLDER.glob("chat-*")} == {
        f"chat-{n}" for n in (*EXPECTED, FAILS)
    }


@pytest.mark.parametrize("name", EXPECTED)
async def test_a_recording_has_the_right_outcome(name):
    runner, server, exchanges, ran = replay(name)
    result = await runner.run("?")
    used = result.usage["input_tokens"], result.usage["output_tokens"]
    assert (result.status, statuses(result), *used) == EXPECTED[name]
    assert result.reason == ("max_output_tokens" if result.status == "incomplete" else None)
    assert result.text == said(exchanges[-1])
    assert sorted(ran) == sorted(call.name for call in result.calls if call.status == "ok")
    assert len(server.requests) == len(exchanges)


@pytest.mark.parametrize("name", [n for n, row in EXPECTED.items() if set(row[1]) == {"ok"}])
async def test_we_send_back_what_the_server_was_seen_to_accept(name):
    runner, server, exchanges, _ = replay(name)
    await runner.run("?")
    _, ours, *outputs = server.messages
    [theirs] = (m for m in exchanges[1]["request"]["messages"] if m["role"] == "assistant")
    ids = [call["id"] for call in ours["tool_calls"]]
    assert [output["tool_call_id"] for output in outputs] == ids
    for call, recorded in zip(ours["tool_calls"], theirs["tool_calls"], strict=True):
        assert call["function"]["name"] == recorded["function"]["name"]
        arguments = json.loads(recorded["function"]["arguments"]) or {}
        assert json.loads(call["function"]["arguments"]) == arguments
        assert call["id"] == recorded["id"] or name == "gemini-empty-id"
    extra = {k: v for k, v in theirs.items() if k not in ("role", "content", "tool_calls")}
    if name == "ollama-parallel":  # that client also sent a field that the server never gave
        del extra["reasoning_content"]
    if name == "gemini-empty-id":  # and this one dropped the signature
        given = exchanges[0]["response"]["choices"][0]["message"]
        extra = {field: given[field] for field in ("extra_content", "thought_signature")}
        assert re.fullmatch(r"call_\w{24}", ids[0])
    assert ours == {"role": "assistant", "content": None, "tool_calls": ours["tool_calls"], **extra}


async def test_a_call_that_groq_refuses_is_an_error_with_its_code():
    runner, server, _, ran = replay(FAILS)
    server.client.max_retries = 2
    with pytest.raises(at.RunError, match="Tool call validation failed") as caught:
        await runner.run("?")
    assert (caught.value.__cause__.code, len(server.requests), ran) == ("tool_use_failed", 1, [])
