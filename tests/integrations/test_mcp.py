import json
import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, ClientSession, StdioServerParameters, stdio_client

import async_tools as at
from async_tools.events import CallEmitted
from async_tools.mcp import tools
from async_tools.testing import ScriptedModel, call

from ..clock import skipping
from ..examples import examples, run_examples
from ..support import bodies, data, execute, of_kind, statuses, yes
from . import mcp_server

pytestmark = pytest.mark.slow

PNG = {"type": "image", "mimeType": "image/png", "data": "aGk="}
IMAGE_PART = {"type": "input_image", "image_url": "data:image/png;base64,aGk="}


def command(mode):
    return StdioServerParameters(command=sys.executable, args=[mcp_server.__file__, mode])


@asynccontextmanager
async def connect(mode="plain"):
    async with stdio_client(command(mode)) as streams, ClientSession(*streams) as session:
        await session.initialize()
        yield session


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def session():
    async with connect() as session:
        yield session


def names(declared):
    return [schema["name"] for schema in at.Executor(declared).schemas]


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


async def test_all_pages_are_listed_under_names_that_the_api_takes(session):
    executor = at.Executor(await tools(session, prefix="x_"))
    assert len(executor.schemas) == len(mcp_server.TOOLS)
    assert executor.schemas[0]["description"] == "Add two numbers."
    assert not any(schema["strict"] for schema in executor.schemas)
    assert all("properties" in schema["parameters"] for schema in executor.schemas)
    renamed = [executor.schemas[index]["name"] for index in (1, 4, 5)]
    assert renamed[0] == "x_files_echo"
    model = ScriptedModel([[call(name) for name in renamed], "done"])
    result = await at.Runner(model.client(), executor, model="m").run("go", approve=yes)
    assert [each["name"] for each in data(result)] == [
        "files.echo",
        mcp_server.LONG + "a",
        mcp_server.LONG + "b",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["approval_required", "approval_required"]),
        ({"trust_read_only_hint": True}, ["ok", "approval_required"]),
        ({"reads": ["open"]}, ["approval_required", "ok"]),
        ({"options": {"open": {"approval": False}}}, ["approval_required", "ok"]),
        ({"reads": ["add"], "authorize": lambda ctx, _: ctx.user == "ada"}, ["forbidden"] * 2),
    ],
)
async def test_a_tool_is_a_write_unless_the_caller_says_otherwise(session, options, expected):
    answered = await execute(await tools(session, **options), [call("add", a=1), call("open")])
    assert statuses(answered) == expected


async def test_arguments_are_checked_here_and_may_have_any_name(session):
    odd = {"from": 1, "user-id": 2, "self": 3, "名": 4}
    calls = [
        call("add", a="2", b=None),
        call("files_echo", **odd),
        call("open", anything=1),
        call("add", a=True),
        call("add", a=1, c=1),
        call("open", anything="x"),
    ]
    answered = await execute(await tools(session), calls, approve=yes)
    assert statuses(answered) == ["ok"] * 3 + ["invalid_arguments"] * 3
    total, echoed, opened = data(answered)[:3]
    assert (total, echoed["arguments"], opened["arguments"]) == ({"sum": 2}, odd, {"anything": 1})


async def test_reads_overlap_on_the_server(session):
    answered = await execute(await tools(session, reads=["meet"]), [call("meet") for _ in range(3)])
    assert statuses(answered) == ["ok"] * 3


async def test_a_timeout_reaches_the_server(session):
    declared = await tools(session, reads=["hang", "await_cancellation"], timeout=100)
    events = []
    async with skipping(100, once=lambda: of_kind(events, CallEmitted)):
        answered = await execute(declared, [call("hang")], on_event=events.append)
    assert statuses(answered) == ["timeout"]
    assert statuses(await execute(declared, [call("await_cancellation")])) == ["ok"]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": []}, None),
        ({"content": [text("a"), text("乙")]}, "a\n乙"),
        ({"content": [text('{"n": 1}')], "structuredContent": {"n": 1}}, {"n": 1}),
        (
            {"content": [text("Stale."), text('{"n":1}')], "structuredContent": {"n": 1}},
            {"structured": {"n": 1}, "text": "Stale."},
        ),
        ({"content": [text("a")], "structuredContent": {"result": "a"}}, {"result": "a"}),
        (
            {"content": [text("a"), text("2")], "structuredContent": {"result": ["a", 2]}},
            {"result": ["a", 2]},
        ),
        ({"content": [{**PNG, "data": "?"}]}, "[Left out: the image/png content is damaged.]"),
        ({"content": [{**PNG, "data": ""}]}, "[Left out: the image/png content is damaged.]"),
        ({"content": [resource(text="hi")]}, "file:///a:\nhi"),
        (
            {"content": [{"type": "resource_link", "uri": "file:///a", "name": "a"}]},
            '{"name":"a","uri":"file:///a"}',
        ),
        (
            {"content": [{"type": "audio", "mimeType": "audio/wav", "data": "aGk="}]},
            "[Left out: audio/wav content cannot be shown.]",
        ),
    ],
)
async def test_results_become_data(session, result, expected):
    answered = await execute(await tools(session, reads=["reply"]), [call("reply", **result)])
    assert bodies(answered) == [{"ok": True, "data": expected}]


async def test_images_and_documents_become_content(session):
    calls = [
        call("reply", content=[text("a"), PNG, resource(blob="aGk=", mimeType="application/pdf")]),
        call("reply", content=[PNG], structuredContent={"n": 1}),
        call("reply", content=[{**PNG, "data": "A" * 300_000}]),
    ]
    mixed, structured, large = (await execute(await tools(session, reads=["reply"]), calls)).calls
    assert mixed.output[:2] == [{"type": "input_text", "text": "a"}, IMAGE_PART]
    assert mixed.output[2]["file_data"] == "data:application/pdf;base64,aGk="
    assert structured.output == [{"type": "input_text", "text": '{"n":1}'}, IMAGE_PART]
    assert large.status == "output_too_large"


async def test_text_stays_beside_an_image_however_that_is_spelt(session):
    image = {"type": "image", "mimeType": "Image/PNG; q=1", "data": "data:image/png;base64,aG\nk="}
    calls = [call("reply", content=[text("a"), image], structuredContent={"n": 1})]
    [answer] = (await execute(await tools(session, reads=["reply"]), calls)).calls
    assert [part.get("text", part) for part in answer.output] == ['{"n":1}', "a", IMAGE_PART]


async def test_an_errors_reason_need_not_be_a_text_block(session):
    calls = [
        call("reply", isError=True, content=[resource(text="No.")], structuredContent={"n": 1})
    ]
    [body] = bodies(await execute(await tools(session, reads=["reply"]), calls))
    assert body["error"] == '{"n":1} file:///a: No.'


async def test_schemas_that_the_api_refuses_cost_no_tool():
    """langfuse/langfuse#14770, langchain-ai/langchainjs#9804. The list ends with the cursor ""."""
    good = [call("plain", a=1), call("letters", name="Åse", file="a"), call("either", b="2")]
    calls = [*good, call("keyed", é=1), call("letters", name="A1"), call("either")]
    model = ScriptedModel([calls, "done"])
    async with connect("awkward") as session:
        runner = at.Runner(model.client(), at.Executor(await tools(session)), model="m")
        result = await runner.run("go", approve=yes)
    assert statuses(result) == ["ok"] * 4 + ["invalid_arguments"] * 2
    sent = json.dumps(model.requests[0]["tools"])
    assert "pattern" not in sent
    assert "anyOf" not in sent


async def test_a_reference_that_leads_nowhere_is_left_to_the_server():
    calls = [call("lost", gone={"a": 1}, n=1), call("lost", n="many")]
    async with connect("awkward") as session:
        answered = await execute(await tools(session), calls, approve=yes)
    assert statuses(answered) == ["ok", "invalid_arguments"]


async def test_an_error_from_a_write_promises_nothing_unless_it_is_atomic(session, caplog):
    calls = [call("reply", isError=True, content=[text("Out of stock.")])]
    refused = [{"ok": False, "error": "Out of stock.", "code": "tool_error"}]
    for option in ("reads", "atomic"):
        declared = await tools(session, **{option: ["reply"]})
        assert bodies(await execute(declared, calls, approve=yes)) == refused
    assert statuses(await execute(await tools(session), calls, approve=yes)) == ["outcome_unknown"]
    assert "Out of stock." in caplog.text


async def test_secrets_and_tracebacks_are_cut_from_an_error(session):
    leak = 'No postgresql://ada:hunter2@db\nTraceback (most recent call last):\n  File "app.py"'
    calls = [call("reply", isError=True, content=[text(leak)])]
    [body] = bodies(await execute(await tools(session, reads=["reply"]), calls))
    assert body["error"] == "No postgresql://***@db"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reads": ["ad"]}, r"reads: the server has no tool 'ad'; it has \['add', "),
        ({"reads": "add"}, r"write reads=\['add'\]"),
        ({"only": ["x"]}, "only: the server has no tool 'x'"),
        ({"atomic": ["x"]}, "atomic: the server has no tool 'x'"),
        ({"options": {"x": {}}}, "options: the server has no tool 'x'"),
        ({"options": {"add": {"key": "c"}}}, "tool 'add': key 'c' is not an argument"),
        ({"prefix": "a."}, "prefix 'a.' must be"),
    ],
)
async def test_mistakes_are_named(session, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await tools(session, **options)


async def test_colliding_names_and_broken_schemas_can_be_worked_around():
    async with connect("odd") as session:
        with pytest.raises(ValueError, match=r"'a\.b' and 'a_b' would both be 'a_b'"):
            await tools(session)
        renamed = {"a.b": {"name": "dotted"}}
        with pytest.raises(ValueError, match="tool 'broken': `parameters` is wrong"):
            await tools(session, options=renamed)
        declared = await tools(session, options=renamed, only=["a.b", "a_b"])
    assert names(declared) == ["dotted", "a_b"]


async def test_a_list_that_never_ends_is_an_error():
    async with connect("endless") as session:
        with pytest.raises(RuntimeError, match="did not end after 1000 pages"):
            await tools(session)


async def test_the_server_dies_in_mid_read():
    calls = [call("hang"), call("die"), call("open"), call("add", a=1)]
    async with connect() as session:
        declared = await tools(session, reads=["hang", "die", "add"])
        answered = await execute(declared, calls, approve=yes)
    assert statuses(answered) == [*["internal_error"] * 2, "outcome_unknown", "internal_error"]


async def test_the_server_dies_in_mid_write_and_the_run_goes_on():
    model = ScriptedModel([call("die"), call("die"), "done"])
    async with Client(command("plain")) as client:
        runner = at.Runner(model.client(), at.Executor(await tools(client)), model="m")
        result = await runner.run("go", approve=yes)
    assert (result.text, statuses(result)) == ("done", ["outcome_unknown", "skipped"])


async def test_the_example_in_the_docs(tmp_path, monkeypatch, capfd):
    server, client = examples("docs/mcp.md")
    (tmp_path / "notes.py").write_text(server)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    await run_examples(client)
    assert json.loads(capfd.readouterr().out) == {"ok": True, "data": {"result": ["Call Ada"]}}
