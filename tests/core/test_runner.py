import json

import httpx2
import openai
import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools.testing import ScriptedModel, call
from tests.support import client_for, message, scripted_runner, statuses


@at.read_tool
async def look(n: int = 0):
    return n


TWO_ROUNDS = [[call("look", n=1), call("look", n=2)], [call("look", n=3)], "done"]


def kinds(request):
    return [item.get("type", "user") for item in request["input"]]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_conversation_over_http(stream):
    model = ScriptedModel(
        [TWO_ROUNDS[0], lambda turn: f"共 {sum(o['data'] for o in turn.outputs)}"]
    )
    async with model.serve() as url, openai.AsyncOpenAI(base_url=url, api_key="x") as client:
        runner = at.Runner(client, at.Executor([look]), model="m", stream=stream)
        result = await runner.run("多少？", run_id="label")
        again = await runner.run([*result.items, {"role": "user", "content": "again"}])
    assert (result.status, result.text, result.run_id) == ("completed", "共 3", "label")
    assert kinds(model.requests[1]) == [
        "user",
        *["function_call"] * 2,
        *["function_call_output"] * 2,
    ]
    assert (
        result.usage["total_tokens"] == result.usage["input_tokens"] + result.usage["output_tokens"]
    )
    assert json.loads(json.dumps(result.to_dict()))["items"] == result.items
    assert again.items[:6] == result.items


async def test_a_loop_of_your_own_replays_exactly_the_keys_received():
    """openai/openai-python#3008"""
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    unknown = {"type": "from_the_future", "call_id": "c", "async": True}
    model, executor = (
        ScriptedModel([[reasoning, unknown, call("look")], "done"]),
        at.Executor([look]),
    )
    items = [{"role": "user", "content": "hi"}]
    for _ in range(2):
        response = await model.client().responses.create(
            model="m", tools=executor.schemas, input=items
        )
        items += (await executor.execute(response)).items
    assert response.output_text == "done"
    assert model.requests[1]["input"][1:3] == [reasoning, unknown]
    assert set(items[3]) == {"type", "id", "call_id", "name", "arguments", "status"}


@pytest.mark.parametrize("obeys", [True, False])
async def test_after_the_last_round_the_model_must_answer(obeys):
    def script(turn):
        told = turn.request.get("tool_choice") == "none"
        return "so far" if told and obeys else [call("look")]

    runner, model = scripted_runner([look], script, limits=at.Limits(max_rounds=2))
    result = await runner.run("hi")
    assert [request.get("tool_choice") for request in model.requests] == [None, None, "none"]
    assert (result.status, result.text) == ("round_limit", "so far" if obeys else "")
    assert statuses(result) == ["ok", "ok"] + ["cancelled"] * (not obeys)


ALLOWED = {"type": "allowed_tools", "tools": [{"type": "function", "name": "look"}]}


@pytest.mark.parametrize(
    ("forced", "later"),
    [
        ("required", "auto"),
        ({"type": "function", "name": "look"}, "auto"),
        ({**ALLOWED, "mode": "required"}, {**ALLOWED, "mode": "auto"}),
    ],
)
async def test_a_forced_choice_lasts_one_round(forced, later):
    runner, model = scripted_runner([look], TWO_ROUNDS, request={"tool_choice": forced})
    await runner.run("hi")
    assert [request["tool_choice"] for request in model.requests] == [forced, later, later]


async def test_a_runs_request_overrides_the_runners_and_hosted_tools_pass_through():
    shared = {"instructions": "Be brief.", "temperature": 1, "tools": [{"type": "web_search"}]}
    searched = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    runner, model = scripted_runner([look], [[searched, call("look")], "done"], request=shared)
    assert (await runner.run("hi", request={"temperature": 0})).status == "completed"
    for request in model.requests:
        assert (request["instructions"], request["temperature"]) == ("Be brief.", 0)
        assert [tool["type"] for tool in request["tools"]] == ["function", "web_search"]
    assert model.requests[1]["input"][1] == searched


@pytest.mark.parametrize("state", ["previous_response_id", "conversation"])
async def test_with_server_side_state_only_what_is_new_is_sent(state):
    runner, model = scripted_runner([look], TWO_ROUNDS, request={"instructions": "Be brief."})
    known = "conv_1" if state == "conversation" else (await runner.run("first")).response_id
    result = await runner.run("hi", request={state: known})
    first, second, third = model.requests[-3:]
    output = "function_call_output"
    assert [kinds(first), kinds(second), kinds(third)] == [["user"], [output] * 2, [output]]
    assert len({first[state], second[state], third[state]}) == (1 if state == "conversation" else 3)
    assert third["instructions"] and third["tools"]
    assert (result.status, len(result.items)) == ("completed", 8)


async def test_unstored_reasoning_is_asked_for_and_replayed():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"}
    runner, model = scripted_runner([look], [[reasoning, call("look")], "done"])
    earlier = await runner.run("first")
    request = {"store": False, "include": ["x"], "previous_response_id": earlier.response_id}
    assert (await runner.run("hi", request=request)).status == "completed"
    assert model.requests[-1]["include"] == ["x", "reasoning.encrypted_content"]
    assert model.requests[-1]["input"][1] == reasoning


async def test_mistakes_in_a_request_are_refused_before_it_is_sent():
    runner, model = scripted_runner([look], ["done"])
    for state in ("previous_response_id", "conversation"):
        with pytest.raises(ValueError, match="shared by every user"):
            scripted_runner([], [], request={state: "x"})
    for options, words in [
        ({"request": {"previous_response_id": "a", "conversation": "b"}}, "not both"),
        ({"request": {"input": "x"}}, "pass it to run"),
        ({"request": {"stream": False}}, "pass it to Runner"),
        ({"tools": ["missing"]}, "no tool 'missing'"),
        ({"tools": "look"}, "list of names"),
        ({"output": dict}, "strict mode"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            await runner.run("hi", **options)
    with pytest.raises(at.RunError, match="journal"):
        await runner.resume("id", {})
    assert model.requests == []


async def test_a_run_may_call_only_the_tools_it_was_offered():
    other = at.read_tool(look, name="other")
    runner, model = scripted_runner([look, other], [[call("look"), call("other")], "done"])
    result = await runner.run("hi", tools=["other"])
    assert [tool["name"] for tool in model.requests[0]["tools"]] == ["other"]
    assert statuses(result) == ["unknown_tool", "ok"]
    assert result.calls[0].output.count("look") == 1
    assert statuses(await runner.run("hi", tools=[])) == ["unknown_tool"] * 2


class Quote(BaseModel):
    price: float
    currency: str = "CNY"


REFUSAL = {**message(""), "content": [{"type": "refusal", "refusal": "I can't."}]}


@pytest.mark.parametrize(
    ("answer", "status", "output"),
    [
        ('{"price": 12, "currency": null}', "completed", Quote(price=12)),
        ('{"price": true}', "invalid_output", None),
        ("{}", "invalid_output", None),
        ("Twelve.", "invalid_output", None),
        (REFUSAL, "refused", None),
    ],
)
async def test_a_typed_answer(answer, status, output):
    runner, model = scripted_runner([look], [[call("look")], answer])
    result = await runner.run("hi", output=Quote, request={"text": {"verbosity": "low"}})
    assert (result.status, result.output) == (status, output)
    assert bool(result.reason) == (status == "invalid_output")
    text = model.requests[1]["text"]
    assert (text["verbosity"], text["format"]["name"]) == ("low", "Quote")


@pytest.mark.parametrize("kind", ["custom_tool_call", "shell_call", "mcp_approval_request"])
async def test_an_item_for_the_client_ends_the_run(kind):
    runner, _ = scripted_runner([look], [[call("look"), {"type": kind, "call_id": "c"}]])
    result = await runner.run("hi")
    assert (result.status, statuses(result)) == ("incomplete", ["ok"])
    assert kind in result.reason


async def test_a_hosted_shell_call_does_not():
    hosted = [{"type": kind, "call_id": "c"} for kind in ("shell_call", "shell_call_output")]
    runner, _ = scripted_runner([], [[*hosted, "done"]])
    assert (await runner.run("hi")).status == "completed"


async def test_azures_client():
    model, seen = ScriptedModel(TWO_ROUNDS), []

    async def note(request):
        seen.append(
            (request.url.path, request.url.params["api-version"], request.headers["api-key"])
        )

    async with model.serve() as url:
        client = openai.AsyncAzureOpenAI(
            azure_endpoint=url.removesuffix("/v1"),
            api_key="azure-key",
            api_version="preview",
            http_client=httpx2.AsyncClient(event_hooks={"request": [note]}),
        )
        async with client:
            result = await at.Runner(client, at.Executor([look]), model="deployment").run("hi")
    assert result.text == "done"
    assert seen == [("/openai/responses", "preview", "azure-key")] * 3


async def test_the_clients_retries_apply():
    replies = [
        httpx2.Response(503, headers={"retry-after-ms": "1"}),
        httpx2.Response(200, json={"output": [message("done")]}),
    ]
    client = client_for(lambda request: replies.pop(0)).with_options(max_retries=1)
    assert (await at.Runner(client, at.Executor([]), model="m").run("hi \ud800")).text == "done"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("body", [{"text": "<html>"}, {"json": {"choices": []}}, {"json": [1]}])
async def test_an_answer_that_is_no_response_is_an_error(stream, body):
    client = client_for(lambda request: httpx2.Response(200, **body))
    with pytest.raises(at.RunError) as raised:
        await at.Runner(client, at.Executor([]), model="m", stream=stream).run("hi")
    assert raised.value.code == "api"


LOOSE = {"type": "function", "name": "t", "strict": True, "parameters": {"type": "object"}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input": [call("t")]}, "No tool output found"),
        (
            {"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]},
            "No tool call",
        ),
        ({"input": [{"type": "reasoning", "id": "rs_1"}]}, "following item"),
        ({"tools": [LOOSE]}, "additionalProperties"),
        ({"tools": [{**LOOSE, "name": "a.b"}]}, "Invalid tool name"),
        ({"previous_response_id": "resp_gone"}, "not found"),
    ],
)
async def test_the_scripted_model_refuses_what_the_api_refuses(fields, words):
    with pytest.raises(openai.BadRequestError, match=words):
        await ScriptedModel(["hi"]).client().responses.create(model="m", extra_body=fields)


async def test_a_response_cut_short_while_reasoning_can_be_continued():
    cut = {"type": "reasoning", "id": "rs_1", "summary": [], "status": "incomplete"}
    runner, _ = scripted_runner([], lambda turn: cut if turn.question == "hi" else "done")
    result = await runner.run("hi")
    assert result.status == "incomplete"
    assert (await runner.run([*result.items, {"role": "user", "content": "go on"}])).text == "done"


async def test_sdk_objects_gain_no_keys():
    runner, model = scripted_runner([], ['{"price": 1}'])
    request = {"reasoning": openai.types.Reasoning(effort="low"), "top_p": openai.omit}
    await runner.run("hi", request=request)
    assert model.requests[0]["reasoning"] == {"effort": "low"}
    assert "top_p" not in model.requests[0]
    parsed = await model.client().responses.parse(model="m", input="hi", text_format=Quote)
    [item] = (await at.Executor([]).execute(parsed)).items
    assert item["content"][0].keys() == {"type", "text", "annotations"}


async def test_created_by_is_not_sent_from_the_callers_own_input(stage):
    """The output of `responses.compact` has it, and so may a history that was stored long ago."""
    history = [
        {"role": "user", "content": "Hi", "created_by": "ada"},
        {"role": "assistant", "content": "Hello", "created_by": "model"},
        {"role": "user", "content": "And?"},
    ]
    assert (await stage.runner([], ["done"]).run(history)).text == "done"
    assert "created_by" not in str(stage.turns[0].request)
