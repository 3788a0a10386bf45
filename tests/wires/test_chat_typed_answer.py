"""`output=` beside tools, on servers where `response_format` would take the tools away."""

import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools.events import TextDelta
from tests.clock import until
from tests.support import data, of_kind

from .chat_server import END, ChatServer, chunk, completion, fragment, look, tool_call
from .test_chat_request import ANY, DEEPSEEK, GEMINI, OLLAMA, OPENAI

ANSWER = '{"left": 12}'
GROQ = "https://api.groq.com/openai/v1"


class Stock(BaseModel):
    left: int


def costing(answer, tokens):
    details = {"cached_tokens": 1}
    return {**answer, "usage": {"prompt_tokens": tokens, "prompt_tokens_details": details}}


def offers(server):
    return [sorted(each.keys() & {"tools", "response_format"}) for each in server.requests]


class Constrained(ChatServer):
    """As vLLM and Ollama do, it writes nothing but JSON when it is given a format."""

    def respond(self, request):
        if b'"response_format"' in request.content:
            self.answers.insert(0, completion(content='{"left": 0}'))
        return super().respond(request)


@pytest.mark.parametrize("url", [ANY, OLLAMA, GROQ, GEMINI, DEEPSEEK])
async def test_the_tool_is_called_and_the_answer_is_typed(url):
    calls = [tool_call("a", "look", '{"what": 12}')]
    server = Constrained(completion(tool_calls=calls), completion(content=ANSWER), url=url)
    result = await server.runner(look).run("?", output=Stock, request={"instructions": "Be brief."})
    assert (data(result), result.output, offers(server)) == ([12], Stock(left=12), [["tools"]] * 2)
    instructions = server.messages[0]["content"]
    assert instructions.startswith("Be brief.\n\n") and '"required":["left"]' in instructions


async def test_openai_is_sent_both():
    server = ChatServer(completion(content=ANSWER), url=OPENAI)
    await server.runner(look).run("?", output=Stock)
    assert (offers(server), len(server.messages)) == ([["response_format", "tools"]], 1)


@pytest.mark.parametrize(
    "first", ["There are 12.", f"```json\n{ANSWER}\n```", '{"type": "object"}', ""]
)
async def test_an_answer_in_another_form_is_asked_for_again_with_the_format(first):
    server = ChatServer(
        costing(completion(content=first), 3), costing(completion(content=ANSWER), 4)
    )
    events = []
    result = await server.runner(look, stream=False).run("?", output=Stock, on_event=events.append)
    assert (result.output, offers(server)) == (Stock(left=12), [["tools"], ["response_format"]])
    assert [each.text for each in of_kind(events, TextDelta)] == [ANSWER]
    assert (result.usage["input_tokens"], result.usage["input_tokens_details"]) == (
        7,
        {"cached_tokens": 2},
    )
    assert len(result.items) == 2


async def test_a_listener_hears_commentary_and_json_but_no_answer_that_is_dropped():
    server = ChatServer(
        [chunk(content="Let me "), chunk(content="look."), fragment("look", "{}", id="a"), END],
        [chunk(content="It is "), chunk(content="{12}"), chunk("stop")],
        [chunk(content='{"left"'), chunk(content=": 12}"), chunk("stop")],
    )
    events = []
    await server.runner(look).run("?", output=Stock, on_event=events.append)
    assert "".join(each.text for each in of_kind(events, TextDelta)) == f"Let me look.{ANSWER}"


async def test_json_streams_as_it_is_written_and_is_then_not_taken_back():
    heard = []

    async def has_heard_the_start():
        await until(lambda: of_kind(heard, TextDelta))  # The rest of the answer waits for this.
        assert "".join(each.text for each in of_kind(heard, TextDelta)) == ' {"right"'

    steps = [chunk(content=" "), chunk(content='{"right"'), has_heard_the_start]
    server = ChatServer([*steps, chunk("stop", content=": 1}")])
    result = await server.runner(look).run("?", output=Stock, on_event=heard.append)
    assert (result.status, len(server.requests)) == ("invalid_output", 1)


@pytest.mark.parametrize(
    ("answer", "status"),
    [(completion(refusal="No."), "refused"), (completion("length", content="Well"), "incomplete")],
)
async def test_a_refusal_or_a_cut_answer_is_not_asked_for_again(answer, status):
    server = ChatServer(answer)
    result = await server.runner(look).run("?", output=Stock)
    assert (result.status, len(server.requests)) == (status, 1)


async def test_the_first_requests_usage_counts_if_the_second_fails():
    server = ChatServer(costing(completion(content="12"), 3), {"error": {"message": "Down."}})
    with pytest.raises(at.RunError, match="Down") as raised:
        await server.runner(look).run("?", output=Stock)
    assert raised.value.result.usage["input_tokens"] == 3


async def test_a_round_that_must_answer_gets_the_format_alone():
    server = ChatServer(completion(content=ANSWER))
    await server.runner(look).run("?", output=Stock, request={"tool_choice": "none"})
    assert offers(server) == [["response_format"]]


async def test_deepseek_is_told_the_schema_and_asked_for_any_json():
    server = ChatServer(completion(content=ANSWER), url=DEEPSEEK)
    assert (await server.runner().run("?", output=Stock)).output == Stock(left=12)
    assert server.requests[0]["response_format"] == {"type": "json_object"}
    assert '"required":["left"]' in server.messages[0]["content"]


async def test_an_answer_is_sent_back_in_an_order_that_strict_templates_accept():
    calls = [tool_call("a", "look", '{"what": 12}')]
    answers = completion(content='{"left": "some"}'), completion(content=ANSWER)
    server = ChatServer(completion(tool_calls=calls), *answers)  # It checks each request's order.
    result = await server.runner(look, output_retries=1).run("?", output=Stock)
    assert (result.output, offers(server)) == (Stock(left=12), [["tools"]] * 3)
    assert [each["role"] for each in server.messages[-3:]] == ["tool", "assistant", "user"]
    assert server.messages[-1]["content"].startswith("<system>\nYour last answer does not fit")
