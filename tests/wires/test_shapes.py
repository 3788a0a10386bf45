"""A response with a value of the wrong type is read, or is the API's fault. It is never ours."""

import copy
import json

import httpx2
import pytest

import async_tools as at
from async_tools import wires
from tests.support import client_for, done, message, yes

from .chat_server import chunk, completion, look, tool_call

COUNTS = {"input_tokens": 3, "input_tokens_details": {"cached_tokens": 1}}
FORMS = ["responses", "responses streamed", "chat", "chat streamed"]


async def run(form, *answers):
    """Each answer is a response or a completion. After the last, the model says "done"."""
    is_chat, answers = "chat" in form, list(answers)

    def respond(request):
        last = completion(content="done") if is_chat else {"output": [message("done")]}
        answer = answers.pop(0) if answers else last
        if "streamed" not in form:
            return httpx2.Response(200, text=json.dumps(answer))
        events = chunks_of(answer) if is_chat else events_of(answer)
        return httpx2.Response(200, text="".join(f"data: {json.dumps(e)}\n\n" for e in events))

    client = client_for(respond)
    executor = at.Executor(
        [look, at.write_tool(lambda: None, name="save")], limits=at.Limits(max_tokens=10**9)
    )
    wire = wires.Chat(client) if is_chat else client
    runner = at.Runner(wire, executor, model="m", stream="streamed" in form)
    return await runner.run("?", approve=yes, on_event=lambda event: None)


def events_of(response):
    output = response["output"] if isinstance(response["output"], list) else []
    items = [done(index, item) for index, item in enumerate(output)]
    return [*items, {"type": "response.completed", "response": response}]


def chunks_of(answer):
    text = json.dumps(answer).replace('"message":', '"delta":')
    return [chunk(role="assistant"), json.loads(text)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "usage",
    [
        *("n/a", [1], 5),
        {"input_tokens": {"a": 1}, "prompt_tokens": {"a": 1}},
        {"input_tokens_details": 1, "prompt_tokens_details": 1},
        {"input_tokens": float("nan"), "prompt_tokens": "3", "output_tokens": True},
        {"input_tokens": -5, "prompt_tokens": -5},
    ],
    ids=str,
)
async def test_usage_that_cannot_be_counted_costs_no_answer(usage, form):
    if "chat" in form:
        counts = {"prompt_tokens": 3, "prompt_tokens_details": {"cached_tokens": 1}}
        first, last = completion(tool_calls=[tool_call("a", "look")]), completion(content="Hi")
    else:
        call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
        counts, first, last = COUNTS, {"output": [call]}, {"output": [message("Hi")]}
    result = await run(form, {**first, "usage": counts}, {**last, "usage": usage})
    assert result.text == "Hi" and result.usage.items() >= COUNTS.items()


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize(
    "content",
    [
        "12",
        12,
        ["12"],
        {"type": "output_text", "text": "12"},
        [{"type": "output_text", "text": 12}],
    ],
    ids=str,
)
async def test_a_message_whose_meaning_is_plain_is_read_and_kept_well_formed(content, form):
    result = await run(form, {"output": [{**message(""), "content": content}]})
    [part] = result.items[-1]["content"]
    assert (result.text, part["type"], part["text"]) == ("12", "output_text", "12")


RESPONSE = {
    "id": "resp_1",
    "model": "m",
    "status": "completed",
    "incomplete_details": {"reason": None},
    "usage": COUNTS,
    "output": [
        {"type": "reasoning", "id": "rs", "summary": [{"text": "Hm."}], "content": []},
        {**message("Hi"), "id": "msg", "phase": "commentary", "status": "completed"},
        {"type": "web_search_call", "call_id": "w", "execution": "server"},
        {
            "type": "function_call",
            "call_id": "a",
            "name": "look",
            "arguments": "{}",
            "caller": None,
        },
        {
            "type": "function_call",
            "call_id": "b",
            "name": "save",
            "namespace": None,
            "status": None,
        },
    ],
}
COMPLETION = {
    **completion(
        "tool_calls",
        content=[{"type": "text", "text": "Hi"}],
        refusal=None,
        reasoning_content="Hm.",
        reasoning_details=[{"type": "reasoning.text", "text": "Hm."}],
        tool_calls=[tool_call("a", "look", index=0), tool_call("b", "save", extra_content={})],
    ),
    "model": "m",
    "usage": {"prompt_tokens": 3, "prompt_tokens_details": {"cached_tokens": 1}},
}


def spoiled(value, junk):
    """Every copy of `value` that has `junk` in the place of one thing within it."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        for replacement in (junk, *spoiled(value[key], junk)):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("junk", [None, 5, "x", [1], {"a": [1]}], ids=str)
async def test_no_wrong_type_anywhere_is_an_internal_error(junk, form):
    for answer in spoiled(COMPLETION if "chat" in form else RESPONSE, junk):
        try:
            result = await run(form, answer)
        except at.RunError as error:
            assert error.code == "api", answer
        else:
            assert isinstance(result.text, str) and isinstance(result.reason, str | None), answer
