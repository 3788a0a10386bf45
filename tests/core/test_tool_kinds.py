"""Deferred tools, namespaces, custom tools and programmatic calls."""

import json
from typing import Annotated

import pytest
from pydantic import Field

import async_tools as at
from async_tools import wires
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, call, custom_call
from tests.core.test_recordings import Replay, items_of
from tests.support import (
    bodies,
    client_for,
    completed,
    data,
    done,
    execute,
    needs_shared,
    scripted_runner,
    statuses,
    streaming_runner,
    written,
    yes,
)

CRM = ("crm", "Customers.")
PROGRAM = {"type": "program", "caller_id": "call_program"}
DATE = {"type": "grammar", "syntax": "regex", "definition": r"\d{4}|today"}


async def echo(text: Annotated[str, Field(max_length=20)]):
    return text


def tool(name, declare=at.read_tool, **options):
    return declare(echo, name=name, **options)


def outline(tools):
    return [
        {each["name"]: outline(each["tools"])}
        if "tools" in each
        else each.get("name", each["type"])
        for each in tools
    ]


TOOLS = [
    tool("find", namespace="crm", deferred=True),
    tool("plain"),
    tool("note", namespace=CRM, format="text", deferred=True),
    tool("count", callers=["programmatic"]),
]


def test_the_schemas_are_in_the_apis_own_form():
    schemas = at.Executor(TOOLS).schemas
    hosted = ["tool_search", "programmatic_tool_calling"]
    assert outline(schemas) == [{"crm": ["find", "note"]}, "plain", "count", *hosted]
    assert (schemas[0]["type"], schemas[0]["description"]) == ("namespace", "Customers.")
    assert schemas[0]["tools"][1] == {
        "type": "custom",
        "name": "note",
        "description": "",
        "format": {"type": "text"},
        "defer_loading": True,
    }
    assert schemas[2]["allowed_callers"] == ["programmatic"]
    assert outline(at.Executor([tool("t", callers=["direct"])]).schemas) == ["t"]


async def test_a_request_has_what_its_own_tools_need_once():
    def narrow(ctx, round):
        if round.number == 2:
            round.tools = ["find"]

    runner, model = scripted_runner(TOOLS, [call("plain", text="a"), "done"], before_round=narrow)
    search = {"type": "tool_search", "execution": "server"}
    await runner.run("hi", request={"tools": [search]}, tools=["find", "note", "plain"])
    await runner.run("hi", tools=["plain", "find"])
    assert [outline(each["tools"]) for each in model.requests[:3]] == [
        [{"crm": ["find", "note"]}, "plain", "tool_search"],
        [{"crm": ["find"]}, "tool_search"],
        ["plain", {"crm": ["find"]}, "tool_search"],
    ]
    assert model.requests[0]["tools"][-1] == search


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"deferred": "yes"}, "deferred must be True or False"),
        ({"namespace": "a.b"}, "namespace 'a.b' does not"),
        ({"namespace": {"name": "a"}}, "a pair of a name and a description"),
        ({"callers": "direct"}, "callers is a list"),
        ({"callers": []}, "callers is a list"),
        ({"callers": ["program"]}, "callers is a list"),
        ({"format": "json"}, 'format is "text"'),
        ({"format": {**DATE, "syntax": "ebnf"}}, 'format is "text"'),
        ({"format": {**DATE, "definition": " "}}, 'format is "text"'),
        ({"format": {**DATE, "definition": "a)(b"}}, "cannot be compiled"),
        ({"format": "text", "parameters": {}}, "has no `parameters`"),
    ],
)
def test_a_mistake_in_an_option_is_named(options, words):
    with pytest.raises((TypeError, ValueError), match=f"tool 't': .*{words}"):
        tool("t", **options)


def test_a_custom_tool_takes_one_string():
    def number(n: int): ...

    def two(a: str, b: str): ...

    for function in (number, two, lambda: None):
        with pytest.raises(TypeError, match="exactly one parameter, a str"):
            at.read_tool(function, name="t", format="text")


async def test_a_calls_namespace_must_be_its_tools():
    spaces = [("find", "crm"), ("find", None), ("find", "hr"), ("find", "find"), ("plain", "crm")]
    calls = [{**call(name, text="a"), "namespace": space} for name, space in spaces]
    answered = await execute(TOOLS, calls)
    assert statuses(answered) == ["ok", "ok", *["unknown_tool"] * 3]


@pytest.mark.parametrize(
    ("callers", "expected"),
    [
        (None, ["ok", "ok", "ok"]),
        (["direct"], ["ok", "ok", "forbidden"]),
        (["programmatic"], ["forbidden", "forbidden", "ok"]),
        (["programmatic", "direct"], ["ok", "ok", "ok"]),
    ],
)
async def test_callers_are_enforced(callers, expected):
    who = [None, {"type": "direct"}, PROGRAM]
    calls = [{**call("t", text="a"), "caller": each} for each in who]
    answered = await execute([tool("t", at.write_tool, callers=callers)], calls, approve=yes)
    assert statuses(answered) == expected
    assert answered.outputs[2]["caller"] == PROGRAM


@pytest.mark.parametrize(
    ("change", "status"),
    [({"namespace": "hr"}, "unknown_tool"), ({"caller": PROGRAM}, "forbidden")],
)
async def test_an_early_read_does_not_answer_a_call_that_ends_as_another(change, status):
    item = {**call("t", text="a"), "namespace": "crm", "call_id": "c"}
    steps = [*written(0, item), done(0, {**item, **change}), completed()]
    runner, _, _ = streaming_runner([tool("t", namespace=CRM, callers=["direct"])], steps)
    assert statuses(await runner.run("hi")) == [status]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_custom_call_is_checked_and_answered_like_any_other(stream):
    @at.batch_tool(format=DATE)
    async def year(when: list[str]):
        return when

    texts = [("say", '{"a": 1}'), ("say", ""), ("year", "2026"), ("say", "x" * 21)]
    texts += [("year", "2026!"), ("say", "é" * 30)]
    script = [[*(custom_call(*each) for each in texts), call("plain", text="p")], "done"]
    tools = [tool("say", format="text"), year, tool("plain")]
    limits = at.Limits(max_argument_bytes=50)
    runner, model = scripted_runner(tools, script, stream=stream, limits=limits)
    result = await runner.run("hi")
    assert statuses(result) == [*["ok"] * 3, *["invalid_arguments"] * 3, "ok"]
    assert (result.status, data(result)[:3]) == ("completed", ['{"a": 1}', "", "2026"])
    assert result.calls[2].arguments == {"when": "2026"}
    assert "50 bytes" in bodies(result)[5]["error"]
    sent = model.requests[1]["input"]
    assert [(item["name"], item["input"]) for item in sent[1:7]] == texts
    assert not any("arguments" in item for item in sent[1:7])
    assert [item["type"] for item in sent[8:]] == [
        *["custom_tool_call_output"] * 6,
        "function_call_output",
    ]


async def test_on_chat_each_kind_is_a_plain_function():
    calls = [call("find", text="a"), call("note", input="b"), call("count", text="c")]
    model = ScriptedModel([calls, "done"])
    result = await at.Runner(wires.Chat(model.client()), at.Executor(TOOLS), model="m").run("hi")
    assert (result.status, data(result)) == ("completed", ["a", "b", "c"])


async def test_a_programs_write_can_be_edited():
    write = tool("t", at.write_tool, callers=["programmatic"], format="text")
    calls = [{**custom_call("t", "a"), "caller": PROGRAM}]
    answered = await execute([write], calls, approve=lambda ctx, call: at.Edit({"text": "b"}))
    assert (data(answered), answered.items[0]["input"]) == (["b"], "a")


async def test_a_cut_off_custom_call_does_not_run():
    cut = {**custom_call("note", "a"), "status": "incomplete"}
    assert statuses(await execute(TOOLS, [cut])) == ["invalid_arguments"]


@pytest.mark.parametrize("name", ["theirs", "plain", "note"])
async def test_any_other_custom_call_is_left_to_the_caller(name):
    runner, _ = scripted_runner(TOOLS, [custom_call(name, "a")])
    result = await runner.run("hi", tools=["plain"])
    assert (result.status, result.calls) == ("incomplete", [])
    assert "custom_tool_call" in result.reason


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_custom_write_waits_in_the_journal_and_runs_once(tmp_path, anyio_backend):
    applied = []

    @at.write_tool(format="text", namespace=CRM, deferred=True)
    async def patch(diff: str):
        applied.append(diff)

    script = [custom_call("patch", "+a\n"), "done"]
    async with SQLiteJournal(tmp_path / "runs.db") as journal:
        runner, model = scripted_runner([patch], script, journal=journal)
        paused = await runner.run("hi", run_id="r", user="ada")
        assert ([each.arguments for each in paused.pending], applied) == ([{"diff": "+a\n"}], [])
        for _ in range(2):
            result = await runner.resume("r", {paused.pending[0].id: True}, user="ada")
    assert (result.status, statuses(result), applied) == ("completed", ["ok"], ["+a\n"])
    assert model.requests[1]["tools"] == model.requests[0]["tools"]
    assert model.requests[1]["input"][-1]["type"] == "custom_tool_call_output"


def declared(schema, namespace=None):
    """The tools behind a recorded request's, declared with the decorators' options."""
    if schema["type"] == "namespace":
        space = schema["name"], schema["description"]
        return [each for member in schema["tools"] for each in declared(member, space)]
    if "name" not in schema:
        return []

    def text(text: str):
        return text

    options = {
        "name": schema["name"],
        "description": schema["description"],
        "namespace": namespace,
        "deferred": schema.get("defer_loading", False),
        "callers": schema.get("allowed_callers"),
    }
    if schema["type"] == "custom":
        return [at.read_tool(text, format=schema.get("format", "text"), **options)]
    return [at.read_tool(lambda **given: given, parameters=schema["parameters"], **options)]


def comparable(schema):
    """Without the fields that we never send, or that say only what is the default."""
    if isinstance(schema, list):
        return sorted(map(comparable, schema), key=lambda each: json.dumps(each, sort_keys=True))
    if not isinstance(schema, dict):
        return schema
    kept = {k: v for k, v in schema.items() if k not in ("async", "output_schema", "$schema")}
    return {key: comparable(each) for key, each in kept.items() if (key, each) != TEXT_FORMAT}


TEXT_FORMAT = "format", {"type": "text"}


@needs_shared("recordings")
@pytest.mark.parametrize(
    ("name", "rounds"),
    [
        ("wires/openai-async-custom-late-output", [1]),
        ("wires/openai-async-parallel-mixed", [1, 1]),
        ("wires/openai-custom-tool-stream", [1, 2]),
        ("wires/openai-namespace-stream", [1]),
        ("openai-programmatic-stream", [1, 2]),
        ("openai-tool-search-namespace", [1]),
    ],
)
async def test_recording(name, rounds):
    replay = Replay(name)
    first = replay.exchanges[0]
    recorded = (first["request"] or first["events"][0]["response"])["tools"]
    executor = at.Executor([each for schema in recorded for each in declared(schema)])
    runner = at.Runner(client_for(replay.respond), executor, model="m", stream="events" in first)
    result = await runner.run("hi")
    assert (result.status, set(statuses(result))) == ("completed", {"ok"})
    assert [each.round for each in result.calls] == rounds
    assert len(replay.requests) == rounds[-1] + 1

    history, answers = replay.requests[0]["input"], iter(result.calls)
    for exchange, request in zip(replay.exchanges, replay.requests[1:], strict=False):
        items = items_of(exchange)
        history = history + items
        for item in (
            each for each in items if each["type"] in ("function_call", "custom_tool_call")
        ):
            output = next(answers).output
            given = item["input"] if "input" in item else json.loads(item["arguments"])
            assert json.loads(output)["data"] == given
            same = {key: item[key] for key in ("call_id", "caller") if key in item}
            history.append({"type": f"{item['type']}_output", **same, "output": output})
        assert request["input"] == history
        assert comparable(request["tools"]) == comparable(recorded)
