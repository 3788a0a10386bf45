"""Chat Completions in a loop of one's own, and the other kinds of tool on Chat."""

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessage
from openai.types.chat.chat_completion_chunk import ChoiceDelta

import async_tools as at
from async_tools import wires
from async_tools.testing import ScriptedModel, call, custom_call
from tests.support import data, statuses, yes

from .chat_server import ChatServer, chunk, completion, look, tool_call

CALLS = [tool_call("a", "look", '{"what": 1}'), tool_call("b", "look it up", '{"what": ')]
COMPLETION = completion("tool_calls", content="Looking.", reasoning_content="Hm.", tool_calls=CALLS)
MESSAGE = COMPLETION["choices"][0]["message"]


@pytest.mark.parametrize(
    "given",
    [
        COMPLETION,
        MESSAGE,
        ChatCompletion.construct(**COMPLETION),
        ChatCompletionMessage.construct(**MESSAGE),
    ],
    ids=lambda given: type(given).__name__,
)
async def test_execute_takes_a_completion_or_its_message(given):
    answered = await at.Executor([look]).execute(given)
    assert statuses(answered) == ["ok", "unknown_tool"]
    assert answered.messages == [
        {**MESSAGE, "tool_calls": [CALLS[0], tool_call("b", "look_it_up")]},
        *({"role": "tool", "tool_call_id": c.call_id, "content": c.output} for c in answered.calls),
    ]


async def test_a_completion_that_was_cut_short_runs_no_write():
    @at.write_tool
    async def save() -> None:
        """Save."""
        raise AssertionError

    given = completion("length", tool_calls=[tool_call("a", "save")])
    assert statuses(await at.Executor([save]).execute(given, approve=yes)) == ["cancelled"]


@pytest.mark.parametrize(
    "given",
    [
        CALLS,
        [MESSAGE],
        {"choices": []},
        {"choices": COMPLETION["choices"] * 2},
        chunk(tool_calls=CALLS),
        ChatCompletionChunk.construct(**chunk(tool_calls=CALLS)),
        ChoiceDelta.construct(role="assistant", tool_calls=CALLS),
        {"role": "user", "content": "?"},
        {"role": "assistant", "function_call": CALLS[0]["function"]},
        {"role": "assistant", "tool_calls": [{"name": "look", "args": {}}]},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "look", "input": {}}]},
    ],
)
async def test_any_other_shape_is_an_error(given):
    with pytest.raises(TypeError, match="expected"):
        await at.Executor([look]).execute(given)


@at.read_tool(format={"type": "grammar", "syntax": "regex", "definition": "SELECT .*"})
async def query(sql: str) -> str:
    """Run SQL."""
    return sql


@at.read_tool(namespace="crm", deferred=True)
async def customer(id: int) -> int:
    """Find a customer."""
    return id


@at.read_tool(callers=["programmatic"])
async def total() -> int:
    """Add it all up."""
    return 7


KINDS = at.Executor([query, customer, total])
SQL = 'SELECT "}"'


def test_every_kind_of_tool_is_a_plain_function():
    functions = [schema["function"] for schema in KINDS.chat_schemas]
    assert [set(each) for each in functions] == [
        {"name", "description", "parameters", "strict"}
    ] * 3
    assert "SELECT .*" in functions[0]["parameters"]["properties"]["input"]["description"]


@pytest.mark.parametrize("stream", [True, False])
async def test_every_kind_of_tool_runs_and_its_items_suit_responses(stream):
    calls = [custom_call("query", SQL), *[call("customer", id=3)] * 2, call("total")]
    model = ScriptedModel([calls, "done"])
    result = await at.Runner(wires.Chat(model.client()), KINDS, model="m", stream=stream).run("?")
    assert (data(result), model.requests[0]["tools"]) == ([SQL, 3, 3, 7], KINDS.chat_schemas)
    assert (result.items[1]["type"], result.items[1]["input"]) == ("custom_tool_call", SQL)
    later = at.Runner(ScriptedModel("ok").client(), KINDS, model="m")
    assert (await later.run([*result.items, {"role": "user", "content": "And?"}])).text == "ok"


async def test_every_kind_of_tool_runs_in_execute():
    calls = [tool_call("a", "query", '{"input":"SELECT 1"}'), tool_call("b", "total")]
    answered = await KINDS.execute(completion(tool_calls=calls))
    assert (data(answered), answered.messages[0]["tool_calls"]) == (["SELECT 1", 7], calls)


@pytest.mark.parametrize("arguments", ['{"input": 5}', '{"input": "SELECT', "{}"])
async def test_a_custom_call_without_its_string_is_refused_and_the_run_goes_on(arguments):
    server = ChatServer(completion(tool_calls=[tool_call("a", "query", arguments)]))
    result = await server.runner(query).run("?")
    assert (statuses(result), result.text) == (["invalid_arguments"], "done")
