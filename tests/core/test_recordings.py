"""Real traffic from OpenAI and compatible servers, replayed through `Runner`."""

import json

import httpx2
import pytest

import async_tools as at
from tests.support import SHARED, Steps, client_for, message, needs_shared, statuses

pytestmark = needs_shared("recordings")

# The run's status, or its error's cause, and the number of calls in each round.
EXPECTED = {
    "bedrock-reused-call-id": ("completed", [1, 1]),
    "codex-parallel-empty-terminal-stream": ("completed", [2]),
    "deepseek-400-interleaved": ("BadRequestError", []),
    "llamacpp-chain-zh": ("completed", [1]),
    "llamacpp-tool-choice-none": ("completed", []),
    "llamacpp-truncated-stream": ("completed", [1]),
    "llamacpp-two-en-stream": ("completed", [2]),
    "lmstudio-no-deltas-stream": ("completed", [1]),
    "openai-400-missing-output": ("BadRequestError", []),
    "openai-400-orphan-output": ("BadRequestError", []),
    "openai-400-previous-response-not-found": ("BadRequestError", []),
    "openai-400-reasoning-without-following": ("completed", []),
    "openai-400-unsupported-file-output": ("BadRequestError", [1]),
    "openai-call-status-null": ("completed", [1]),
    "openai-client-tool-search": ("incomplete", []),
    "openai-conversation": ("completed", [1]),
    "openai-incomplete-mid-call-stream": ("incomplete", [1]),
    "openai-incomplete-reasoning-only": ("incomplete", []),
    "openai-nested-args": ("completed", [1]),
    "openai-parallel-gpt4o": ("completed", [2]),
    "openai-parallel-gpt4o-stream": ("completed", [2]),
    "openai-parallel-reasoning": ("completed", [2]),
    "openai-parallel-reasoning-stream": ("completed", [2]),
    "openai-parallel-rejected-call-stream": ("completed", [2]),
    "openai-parallel-same-tool-error": ("completed", [2]),
    "openai-parallel-zero-args": ("completed", [2]),
    "openai-phase-commentary": ("completed", [1]),
    "openai-previous-response-id": ("completed", []),
    "openai-programmatic-stream": ("completed", [1, 1]),
    "openai-refusal": ("refused", []),
    "openai-stream-error-failed": ("APIError", []),
    "openai-strict-omitted-normalised": ("completed", [1]),
    "openai-tool-choice-required": ("completed", [1]),
    "openai-tool-search-namespace": ("completed", [1]),
}
NOT_OK = {
    "llamacpp-truncated-stream": ["invalid_arguments"],
    "openai-incomplete-mid-call-stream": ["invalid_arguments"],
    "openai-parallel-rejected-call-stream": ["forbidden", "ok"],
    "openai-parallel-same-tool-error": ["tool_error", "ok"],
}


def items_of(exchange):
    if "events" in exchange:
        return [e["item"] for e in exchange["events"] if e["type"] == "response.output_item.done"]
    return exchange["response"].get("output", [])


class Replay:
    def __init__(self, name, start=0):
        recording = json.loads((SHARED / "recordings" / f"{name}.json").read_text("utf-8"))
        self.exchanges = recording["exchanges"][start:]
        self.requests, self.ran, self.error = [], [], None

    def respond(self, request):
        self.requests.append(json.loads(request.content))
        if len(self.requests) > len(self.exchanges):  # where the recording stops, a scripted end
            return httpx2.Response(200, json={"output": [message("scripted end")]})
        exchange = self.exchanges[len(self.requests) - 1]
        if "events" in exchange:
            return httpx2.Response(200, stream=Steps(exchange["events"]))
        return httpx2.Response(exchange["status"], json=exchange["response"])

    def tool(self, name):
        async def echo(**arguments):
            self.ran.append((name, arguments))
            return at.ToolError("wrong place") if "Londos" in arguments.values() else arguments

        return at.read_tool(
            echo,
            name=name,
            parameters={"type": "object", "additionalProperties": True},
            strict=False,
            authorize=lambda ctx, arguments: arguments.get("user") != "Joe",
        )

    async def run(self):
        first = self.exchanges[0]
        items = [item for exchange in self.exchanges for item in items_of(exchange)]
        names = {item["name"] for item in items if item["type"] == "function_call"}
        kept = ("tool_choice", "conversation", "previous_response_id", "store")
        request = {key: value for key, value in (first["request"] or {}).items() if key in kept}
        executor = at.Executor(map(self.tool, names))
        runner = at.Runner(client_for(self.respond), executor, model="m", stream="events" in first)
        try:
            return await runner.run("hi", request=request)
        except at.RunError as error:
            self.error = error.__cause__
            return error.result


def test_every_recording_has_an_expectation():
    assert {path.stem for path in (SHARED / "recordings").glob("*.json")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
async def test_recording(name):
    (ending, rounds), replay = EXPECTED[name], Replay(name)
    result = await replay.run()
    assert (type(replay.error).__name__ if replay.error else result.status) == ending
    assert [call.round for call in result.calls] == [
        number for number, count in enumerate(rounds, 1) for _ in range(count)
    ]
    assert statuses(result) == NOT_OK.get(name, ["ok"] * sum(rounds))
    assert len(replay.requests) == (1 if ending == "incomplete" else len(rounds) + 1)

    expected_runs, outputs = [], iter(result.calls)
    for exchange, request in zip(replay.exchanges, replay.requests[1:], strict=False):
        expected = items_of(exchange)
        calls = [item for item in expected if item["type"] == "function_call"]
        for item in calls:
            answer = next(outputs)
            caller = {"caller": item["caller"]} if item.get("caller") else {}
            output = {"type": "function_call_output", "call_id": item["call_id"], **caller}
            expected.append({**output, "output": answer.output})
            if answer.status in ("ok", "tool_error"):
                expected_runs.append((item["name"], json.loads(item["arguments"])))
            elif answer.status == "invalid_arguments":
                expected[expected.index(item)] = {**item, "arguments": "{}"}
        if "conversation" in request:
            assert request["input"] == expected[-len(calls) :]
        else:
            assert request["input"][-len(expected) :] == expected
        assert request.get("tool_choice", "auto") == "auto"
    assert sorted(map(str, replay.ran)) == sorted(map(str, expected_runs))

    if ending in ("completed", "refused"):
        answered = replay.exchanges[len(rounds) : len(rounds) + 1]
        part = (items_of(answered[0])[-1] if answered else message("scripted end"))["content"][0]
        assert result.text == (part.get("text") or part["refusal"])


async def test_reasons_and_error_codes_are_kept():
    assert (await Replay("openai-incomplete-mid-call-stream").run()).reason == "max_output_tokens"
    for name, start, code in [
        ("openai-400-previous-response-not-found", 0, "previous_response_not_found"),
        ("openai-stream-error-failed", 0, "insufficient_quota"),
        ("openai-400-reasoning-without-following", 1, None),
    ]:
        replay = Replay(name, start)
        await replay.run()
        assert replay.error.code == code


async def test_a_chain_by_id_sends_outputs_alone():
    replay = Replay("openai-previous-response-id", start=1)
    assert statuses(await replay.run()) == ["ok", "ok"]
    for exchange, request in zip(replay.exchanges, replay.requests[1:], strict=False):
        assert request["previous_response_id"] == exchange["response"]["id"]
        assert [item["type"] for item in request["input"]] == ["function_call_output"]
