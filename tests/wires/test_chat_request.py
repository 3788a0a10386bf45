"""What a Chat server is sent."""

import functools
import re

import openai
import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools import wires
from async_tools._wires.chat import wire as chat

from .chat_server import END, ChatServer, chunk, completion, fragment, look, tool_call

ANY, OPENAI = "http://scripted.invalid/v1", "https://api.openai.com/v1"
DEEPSEEK, MISTRAL = "https://api.deepseek.com", "https://api.mistral.ai/v1"
GEMINI, OLLAMA = "https://generativelanguage.googleapis.com/v1beta/openai", "http://gpu:11434/v1"
AZURE, OPENROUTER = "https://a.openai.azure.com/openai/v1", "https://openrouter.ai/api/v1"
LOOK, NAMED = (
    {"type": "function", "name": "look"},
    {"type": "function", "function": {"name": "look"}},
)
ALLOWED = {"type": "allowed_tools", "mode": "required", "tools": [LOOK]}
USER = {"role": "user", "content": "?"}
PNG = "data:image/png;base64,AAAA"


@at.read_tool
async def other() -> None:
    """Another tool."""


def answered(call_id):
    call = {"type": "function_call", "call_id": call_id, "name": "look", "arguments": "{}"}
    return [call, {"type": "function_call_output", "call_id": call_id, "output": "1"}]


async def sent(input="?", url=ANY, tools=(look, other), model="m", **request):
    server = ChatServer(url=url)
    await server.runner(*tools, model=model).run(input, request=request)
    return server.requests[0]


async def test_fields_are_translated_and_unknown_ones_pass_through():
    body = await sent(
        tools=(),
        instructions="Be brief.",
        max_output_tokens=5,
        reasoning={"effort": "low", "summary": "auto", "exclude": True},
        text={"verbosity": "low", "format": {"type": "json_object"}},
        store=False,
        truncation="disabled",
        parallel_tool_calls=True,
        tool_choice="auto",
        top_k=3,
    )
    assert body == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, USER],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_completion_tokens": 5,
        "reasoning_effort": "low",
        "reasoning": {"exclude": True},
        "verbosity": "low",
        "response_format": {"type": "json_object"},
        "top_k": 3,
    }


async def test_a_typed_answer():
    class Stock(BaseModel):
        left: int

    server = ChatServer(completion(content='{"left": 12}'))
    result = await server.runner(stream=False).run("?", output=Stock)
    form = server.requests[0]["response_format"]
    assert (result.output, form["type"]) == (Stock(left=12), "json_schema")
    assert (form["json_schema"]["name"], form["json_schema"]["strict"]) == ("Stock", True)


@pytest.mark.parametrize(
    ("url", "choice", "expected", "names"),
    [
        (OPENAI, LOOK, NAMED, ["look", "other"]),
        (ANY, LOOK, NAMED, ["look"]),
        (ANY, NAMED, NAMED, ["look"]),
        (ANY, ALLOWED, "required", ["look"]),
        (
            OPENAI,
            ALLOWED,
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}},
            ["look", "other"],
        ),
        (ANY, "none", "none", ["look", "other"]),
        (OLLAMA, "none", None, []),
    ],
)
async def test_a_choice_of_tool(url, choice, expected, names):
    body = await sent(url=url, tool_choice=choice)
    assert body.get("tool_choice") == expected
    assert [tool["function"]["name"] for tool in body.get("tools", ())] == names


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        *(
            ({"url": url, "max_output_tokens": 5}, "max_tokens", 5)
            for url in (DEEPSEEK, MISTRAL, OLLAMA, OPENROUTER)
        ),
        *(
            ({"url": url, "model": model, "max_output_tokens": 5}, "max_tokens", 5)
            for url in (AZURE, ANY)
            for model in ("Ministral-3B", "mistral-large-3")
        ),
        ({"url": AZURE, "model": "Ministral-3B"}, "stream_options", None),
        ({"url": AZURE, "model": "prod", "max_output_tokens": 5}, "max_completion_tokens", 5),
        *(
            ({"url": OPENAI, "model": model}, "reasoning_effort", "none")
            for model in ("gpt-6-sol", "gpt-6-luna", "gpt-6.1-terra")
        ),
        ({"url": OPENAI, "model": "gpt-6-astra", "tools": ()}, "reasoning_effort", None),
        ({"url": OPENROUTER, "model": "openai/gpt-6-astra"}, "reasoning_effort", None),
        ({"url": MISTRAL}, "stream_options", None),
        ({"url": OPENAI, "model": "gpt-5.6-mini"}, "reasoning_effort", "none"),
        ({"url": OPENAI, "model": "gpt-5.6", "tools": ()}, "reasoning_effort", None),
        ({"url": OPENAI, "model": "gpt-5.4"}, "reasoning_effort", None),
        ({"url": OPENAI, "model": "gpt-35-turbo"}, "reasoning_effort", None),
        ({"url": DEEPSEEK, "tool_choice": "required"}, "thinking", {"type": "disabled"}),
        ({"url": DEEPSEEK}, "thinking", None),
    ],
)
async def test_a_field_that_one_server_needs(options, field, value):
    assert (await sent(**options)).get(field) == value


@pytest.mark.parametrize(
    ("named", "options"),
    [
        ("'previous_response_id'", {"previous_response_id": "resp_1"}),
        ("'conversation'", {"conversation": "conv_1"}),
        ("'context_management'", {"context_management": [{"type": "compaction"}]}),
        ("'truncation'", {"truncation": "auto"}),
        ("'include'", {"include": ["message.output_text.logprobs"]}),
        ("'n'", {"n": 2}),
        ("'messages'", {"messages": [USER]}),
        ("'web_search'", {"tools": [{"type": "web_search"}]}),
        ("'web_search'", {"tool_choice": {"type": "web_search"}}),
        ("'absent'", {"tool_choice": {"type": "function", "name": "absent"}}),
        ("'reasoning.effort'", {"url": OPENAI, "model": "gpt-5.4", "reasoning": {"effort": "low"}}),
        ("thinking", {"url": DEEPSEEK, "tool_choice": LOOK, "thinking": {"type": "enabled"}}),
        ("'item_reference'", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("'compaction'", {"input": [USER, {"type": "compaction", "encrypted_content": "x"}]}),
        ("'file_id'", {"input": [{**USER, "content": [{"type": "input_image", "file_id": "f"}]}]}),
        ("its call is not before it", {"input": [USER, answered("a")[1]]}),
    ],
)
async def test_what_chat_cannot_do_is_refused_by_name_before_any_request(named, options):
    request = dict(options)
    server, input = ChatServer(url=request.pop("url", ANY)), request.pop("input", "?")
    with pytest.raises((ValueError, at.RunError), match=named):
        await server.runner(look).run(input, request=request)
    assert server.requests == []


@pytest.mark.parametrize("url", [OPENAI, AZURE])
@pytest.mark.parametrize("model", ["6-astra", "6.1-sol", "6.2-sol", "6.2-astra", "6.3-astra-2026"])
async def test_a_model_that_always_reasons_takes_its_tools_on_responses(model, url):
    server = ChatServer(url=url)
    with pytest.raises(at.RunError, match=f"tools on gpt-{model}.*use the Responses API"):
        await server.runner(look, model=f"gpt-{model}").run("?")
    assert server.requests == []


async def test_a_history_from_responses_becomes_messages():
    (first, one), (second, two) = answered("a"), answered("a")
    text = {"type": "message", "role": "assistant", "content": [{"text": "Looking."}]}
    parts = [{"type": "input_text", "text": "?"}, {"type": "input_image", "image_url": PNG}]
    body = await sent(
        [
            {"role": "developer", "content": "Be brief."},
            {"type": "message", "role": "user", "content": parts},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret"},
            {"type": "web_search_call", "id": "ws_1"},
            *(first, text, second, one, USER, {**two, "output": "2"}),
            {"type": "compaction", "encrypted_content": "x"},
        ]
    )
    system, user, assistant, *rest = body["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    assert user["content"][1] == {"type": "image_url", "image_url": {"url": PNG}}
    assert (assistant["content"], len(assistant), len(assistant["tool_calls"])) == (
        "Looking.",
        3,
        2,
    )
    assert [message["content"] for message in rest] == ["1", "2", "OK.", "?"]


@pytest.mark.parametrize("options", [{"url": MISTRAL}, {"model": "mistralai/Devstral-Small"}])
async def test_mistral_gets_its_own_ids_and_no_user_after_a_tool(options):
    messages = (await sent([USER, *answered("call_1"), USER], **options))["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", messages[2]["tool_call_id"])


async def test_another_models_call_is_made_acceptable():
    async def replayed(url):
        return (await sent([USER, *answered("x" * 50)], url))["messages"][1]

    assert (await replayed(DEEPSEEK))["reasoning_content"] == ""
    assert (await replayed(GEMINI))["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
    assert len((await replayed(OPENAI))["tool_calls"][0]["id"]) <= 40
    assert (await replayed(ANY))["tool_calls"] == [tool_call("x" * 50, "look")]


async def test_a_tools_images_follow_all_the_tool_messages():
    @at.read_tool
    async def draw() -> at.Content:
        """Draw."""
        return at.Content(
            [
                {"type": "input_text", "text": "A chart."},
                {"type": "input_image", "image_url": PNG},
                {"type": "input_file", "file_url": "https://files.invalid/a.pdf"},
            ]
        )

    server = ChatServer(completion(tool_calls=[tool_call("a", "draw"), tool_call("b", "look")]))
    await server.runner(draw, look).run("?")
    _, _, drawn, looked, _, files = server.messages
    assert re.match(r"A chart\.\n\(Left out: .*file_url.*\n.*attached below", drawn["content"])
    assert (looked["role"], files["role"]) == ("tool", "user")
    assert files["content"] == [
        {"type": "text", "text": "From the tool call a:"},
        {"type": "image_url", "image_url": {"url": PNG}},
    ]


async def test_reasoning_in_pieces_goes_back_whole():
    def detail(**fields):
        return chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}])

    def thinking(text):
        return chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": text}]}])

    call, sealed = (
        fragment("look", "{}", index=0, id="a"),
        {"type": "reasoning.encrypted", "data": "z"},
    )
    server = ChatServer(
        [
            *(detail(text="Let ", signature=""), detail(text="me."), detail(signature="s")),
            *(chunk(reasoning_details=[sealed, sealed]), call, END),
        ],
        [thinking("Let "), thinking("me."), chunk(content="Well."), call, END],
    )
    await server.runner(look).run("?")
    joined = {"type": "reasoning.text", "index": 0, "text": "Let me.", "signature": "s"}
    assert server.messages[1]["reasoning_details"] == [joined, sealed, sealed]
    assert server.messages[3]["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Let me."}]},
        {"type": "text", "text": "Well."},
    ]


async def test_each_item_is_translated_once_and_not_again_by_the_sdk(monkeypatch):
    monkeypatch.setattr("async_tools._wires.sdk.Endpoint.create", None)
    counts, translate = [], chat.request_messages

    def counting(items, *args, **options):
        counts.append(len(items))
        return translate(items, *args, **options)

    monkeypatch.setattr(chat, "request_messages", counting)
    server = ChatServer(*[completion(tool_calls=[tool_call("a", "look")])] * 4)
    await server.runner(look).run("?")
    assert (sum(counts), len(server.messages)) == (9, 9)


async def test_azure_routes_by_deployment():
    server = ChatServer()
    client = openai.AsyncAzureOpenAI(
        api_key="k", azure_endpoint="https://a.invalid", api_version="1", http_client=server.http
    )
    assert (await at.Runner(wires.Chat(client), at.Executor([]), model="d").run("?")).text == "done"
    assert server.urls[0].path == "/openai/deployments/d/chat/completions"
    assert server.messages == [USER]


async def test_instrumentation_sees_each_request(monkeypatch):
    completions, seen = openai.resources.chat.AsyncCompletions, []

    @functools.wraps(create := completions.create)
    async def traced(self, **options):
        seen.append(list(options["messages"]))
        return await create(self, **options)

    monkeypatch.setattr(completions, "create", traced)
    server = ChatServer([fragment("look", "{}", index=0, id="a"), END])
    assert (await server.runner(look).run("?")).text == "done"
    assert seen == [request["messages"] for request in server.requests]


async def test_allowed_tools_in_chats_own_spelling_forces_only_the_first_round():
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "look"}}]}
    server = ChatServer(completion(tool_calls=[tool_call("a", "look")]))
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    await server.runner(look).run("?", request={"tool_choice": choice})
    assert [request["tool_choice"] for request in server.requests] == ["required", "auto"]
