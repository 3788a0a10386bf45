"""Whatever stands in a history, each server gets messages in an order that it accepts.

`ChatServer` refuses what the strictest chat templates refuse, so a run that completes was accepted.
"""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import async_tools as at
from async_tools import wires
from async_tools.testing import ScriptedModel, call
from tests.support import message

from .chat_server import ChatServer, chunk, completion, look, tool_call
from .test_chat_request import ANY, AZURE, DEEPSEEK, GEMINI, OPENAI, OPENROUTER, PNG, answered
from .test_http import request_for

NOTE = "<system>\nPaid.\n</system>"
NEWS = {"role": "developer", "content": "Paid."}
IMAGE = {"type": "input_image", "image_url": PNG}


def user(content):
    return {"role": "user", "content": content}


async def sent(items, url=ANY, model="m", **request):
    server = ChatServer(url=url)
    await server.runner(look, model=model).run(items, request=request)
    return server.messages


async def said(items, **options):
    return [(each["role"], each["content"]) for each in await sent(items, **options)]


async def test_the_instructions_and_opening_messages_are_one_system_message():
    items = [NEWS, {"role": "system", "content": "Be kind."}, user("?")]
    assert await said(items, instructions="Be brief.") == [
        ("system", "Be brief.\n\nPaid.\n\nBe kind."),
        ("user", "?"),
    ]


async def test_news_between_turns_joins_the_users_next_message():
    items = [user("Pay"), message("Asked."), NEWS, user("And?")]
    assert (await said(items))[2:] == [("user", f"{NOTE}\n\nAnd?")]


async def test_news_after_a_rounds_outputs_is_a_turn_of_its_own():
    items = [user("Pay"), *answered("a"), NEWS]
    assert (await said(items))[2:] == [("tool", "1"), ("assistant", "OK."), ("user", NOTE)]


async def test_two_user_messages_in_a_row_are_one():
    assert await said([user("One"), user("Two")]) == [("user", "One\n\nTwo")]
    [(_, parts)] = await said([user("One"), user([IMAGE])])
    assert [part["type"] for part in parts] == ["text", "image_url"]


@pytest.mark.parametrize("url", [OPENAI, AZURE])
async def test_openai_gets_the_history_as_it_is(url):
    items = [user("One"), user("Two"), *answered("a"), NEWS]
    roles = [role for role, _ in await said(items, url=url)]
    assert roles == ["user", "user", "assistant", "tool", "developer"]


@pytest.mark.parametrize("model", ["Ministral-3B", "DeepSeek-V4", "Llama-4-Scout", "Phi-4"])
async def test_another_makers_model_on_azure_does_not(model):
    assert await said([user("?"), NEWS], url=AZURE, model=model) == [("user", f"?\n\n{NOTE}")]


async def test_calls_that_the_model_did_not_write_get_what_each_server_demands():
    items = [user("?"), *answered("aaaaaaaa1"), *answered("aaaaaaaa2"), NEWS]

    async def assistants(url, model="m"):
        return [each for each in await sent(items, url, model) if each["role"] == "assistant"]

    # Llama 3's template takes only one call in a message.
    assert [each.get("tool_calls") for each in await assistants(ANY, "mistral-small")] == [
        [tool_call("aaaaaaaa1", "look")], [tool_call("aaaaaaaa2", "look")], None,
    ]  # fmt: skip
    assert [each["reasoning_content"] for each in await assistants(DEEPSEEK)] == [""] * 3
    stand_in = "skip_thought_signature_validator"
    for each in (await assistants(GEMINI))[:2]:
        assert each["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": stand_in}}
    for each in (await assistants(OPENROUTER, "google/gemini-3-pro"))[:2]:
        [detail] = each["reasoning_details"]
        assert (detail["id"], detail["data"]) == (each["tool_calls"][0]["id"], stand_in)
    assert "reasoning_details" not in (await assistants(OPENROUTER, "qwen/qwen3"))[0]


DRAWN = [answered("b")[0], {**answered("b")[1], "output": [IMAGE]}]
PIECES = [
    [user("?")],
    [user([IMAGE])],
    [NEWS],
    answered("a"),
    DRAWN,
    [message("Hm.")],
    [message("")],
]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.booleans())
def test_any_history_is_accepted(pieces, has_instructions):
    # After its own text, the model is only ever asked again with something new to answer.
    pieces = [[*piece, NEWS] if piece == [message("Hm.")] else piece for piece in pieces]
    items = [user("?"), *(item for piece in pieces for item in piece)]
    server = ChatServer(completion(tool_calls=[tool_call("c", "look")]))
    request = {"instructions": "Be brief."} if has_instructions else {}
    result = anyio.run(lambda: server.runner(look).run(items, request=request))
    assert result.text == "done"


@pytest.mark.parametrize(
    "reply", [[chunk("stop")], completion(tool_calls=[tool_call("a", "look")])]
)
async def test_news_that_joins_a_history_between_requests_is_accepted(reply):
    server, items = ChatServer(reply), [user("?")]
    with wires.Chat(server.client)._for_run() as ask:
        for _ in range(2):
            got = await ask(request_for({"model": "m", "input": items}))
            items += [*got.items, *(answered("a")[1:] if got.items else ()), NEWS]
    assert [each["content"] for each in server.messages[-2:]] == ["OK.", NOTE]


async def test_a_script_does_not_take_news_for_a_question():
    model = ScriptedModel([call("look"), lambda turn: f"{turn.question} {turn.items[-1]}"])
    items = [NEWS, user("Hi"), message("Hello."), NEWS, NEWS, user("Pay"), *answered("a"), NEWS]
    result = await at.Runner(wires.Chat(model.client()), at.Executor([look]), model="m").run(items)
    assert result.text == f"Pay {NEWS}"
