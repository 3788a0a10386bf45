"""The scripted model's Chat Completions, seen through the SDK alone."""

from dataclasses import replace

import httpx2
import openai
import pytest

from async_tools.testing import ScriptedModel, broken, call, custom_call, error, reasoning, usage

USER = {"role": "user", "content": "?"}


def asking(*ids, name="f"):
    function = {"name": name, "arguments": "{}"}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "tool_calls": calls}


def answering(id, content="1"):
    return {"role": "tool", "tool_call_id": id, "content": content}


async def test_the_chunks_add_up_to_the_completion():
    script = [reasoning("Hm."), "Let me see.", call("f", a="x" * 40), custom_call("sql", "SELECT")]
    model = ScriptedModel([[*script, usage(input_tokens=3, output_tokens=4)]])
    chat, request = model.client().chat.completions, {"model": "m", "messages": [USER]}
    whole = await chat.create(**request)
    async with chat.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = await stream.get_final_completion()
    for completion in (whole, streamed):
        message = completion.choices[0].message
        assert (message.content, message.reasoning_content) == ("Let me see.", "Hm.")
        arguments = [each.function.arguments for each in message.tool_calls]
        assert arguments == [script[2]["arguments"], '{"input": "SELECT"}']
        assert completion.choices[0].finish_reason == "tool_calls"
        assert completion.usage.total_tokens == 7


async def test_a_turn_is_the_same_as_over_responses():
    turns, calls = [], [call("f", a=1), custom_call("sql", "SELECT")]
    client = ScriptedModel([calls, lambda turn: turns.append(turn) or "ok"]).client()
    output = (await client.responses.create(model="m", input=[USER])).output
    outputs = [{"type": f"{c.type}_output", "call_id": c.call_id, "output": "1"} for c in output]
    await client.responses.create(model="m", input=[USER, *output, *outputs])
    message = (await client.chat.completions.create(model="m", messages=[USER])).choices[0].message
    messages = [USER, message, *(answering(each.id) for each in message.tool_calls)]
    await client.chat.completions.create(model="m", messages=messages)
    assert "messages" in turns[1].request
    assert turns[0].items == turns[1].items
    assert replace(turns[0], request={}) == replace(turns[1], request={})


@pytest.mark.parametrize(
    ("step", "raised"),
    [
        (broken(), (httpx2.RemoteProtocolError, openai.APIConnectionError)),
        (error(), openai.APIError),
        (error(status=503), openai.InternalServerError),
    ],
)
async def test_a_stream_fails_as_scripted(step, raised):
    chat = ScriptedModel([["Half", step]]).client().chat.completions
    with pytest.raises(raised):
        async for _ in await chat.create(model="m", messages=[USER], stream=True):
            pass


@pytest.mark.parametrize(
    ("message", "messages", "fields"),
    [
        ("must be followed", [asking("a", "b"), answering("a")], {}),
        ("must be followed", [asking("a"), USER, answering("a")], {}),
        ("must answer", [asking("a"), answering("a"), answering("a")], {}),
        ("Duplicate", [asking("a", "a"), answering("a"), answering("a")], {}),
        ("needs an 'id'", [asking(""), answering("")], {}),
        ("'name' that matches", [asking("a", name="a.b"), answering("a")], {}),
        ("cannot hold", [asking("a"), answering("a", [{"type": "image_url"}])], {}),
        ("expected a string", [{"role": "assistant"}], {}),
        ("max_output_tokens", [], {"max_output_tokens": 5}),
        ("only allowed with", [], {"tool_choice": "none"}),
        ("Invalid tool", [], {"tools": [{"type": "function", "name": "f"}]}),
    ],
)
async def test_what_chat_refuses_is_a_400(message, messages, fields):
    chat = ScriptedModel("ok").client().chat.completions
    with pytest.raises(openai.BadRequestError, match=message):
        await chat.create(model="m", messages=[USER, *messages], extra_body=fields)
