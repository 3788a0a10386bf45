"""What MCP lets a server say beside a plain result: audiences, tasks, questions and progress."""

from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import pytest
from mcp import Client, ClientSession, MCPError, UrlElicitationRequiredError, types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.shared.memory import create_client_server_memory_streams
from pydantic import BaseModel

import async_tools as at
from async_tools.events import CallEmitted
from async_tools.mcp import tools
from async_tools.testing import call

from ..support import bodies, data, execute, scripted_runner, statuses, yes

# A session's handshake decides how a server asks for input: by a request of its own, in 2025-11-25,
# or by a result that wants the call again, in 2026-07-28.
every_client = pytest.mark.parametrize("way", ["client", "initialize", "discover"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def connect(server, way="initialize", **callbacks):
    """The SDK's `Client`, or a bare `ClientSession` after one of the two handshakes."""
    if way == "client":
        async with Client(server, **callbacks) as client:
            yield client
        return
    server = getattr(server, "_lowlevel_server", server)
    async with (
        create_client_server_memory_streams() as (ours, theirs),
        anyio.create_task_group() as group,
    ):
        group.start_soon(server.run, *theirs, server.create_initialization_options())
        async with ClientSession(*ours, **callbacks) as session:
            await getattr(session, way)()
            yield session
        group.cancel_scope.cancel()


def server_with(listing, answer=None):
    """A server that has a tool for each entry of `listing`, and answers with `answer(params)`."""

    async def list_tools(ctx, params):
        listed = [
            types.Tool.model_validate({"name": name, "inputSchema": {"type": "object"}, **fields})
            for name, fields in listing.items()
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(ctx, params):
        return answer(params)

    return Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


def names(declared):
    return [schema["name"] for schema in at.Executor(declared).schemas]


@every_client
@pytest.mark.filterwarnings("error::UserWarning")
async def test_a_tool_for_the_servers_own_interface_is_not_offered(way):
    marks = {
        "app": {"visibility": ["app"]},
        "nobody": {"visibility": []},
        "both": {"visibility": ["model", "app"]},
        "default": {"resourceUri": "ui://a"},
        "odd": "text",
    }
    server = server_with({name: {"_meta": {"ui": ui}} for name, ui in marks.items()})
    async with connect(server, way) as session:
        assert names(await tools(session, reads=["app"])) == ["both", "default", "odd"]
        with pytest.warns(UserWarning, match="'app' is left out: the server hides it"):
            assert names(await tools(session, only=["app", "both"])) == ["both"]


@pytest.mark.filterwarnings("error::UserWarning")
async def test_a_tool_that_runs_only_as_a_task_is_left_out_with_a_warning():
    levels = ["required", "optional", "forbidden"]
    server = server_with({level: {"execution": {"taskSupport": level}} for level in levels})
    async with connect(server) as session:
        with pytest.warns(UserWarning, match="'required' is left out: .* MCP task") as caught:
            assert names(await tools(session)) == ["optional", "forbidden"]
        assert [each.filename for each in caught] == [__file__]
        assert names(await tools(session, only=["optional"])) == ["optional"]


def text(words, *audience):
    return {"type": "text", "text": words, "annotations": {"audience": audience}}


FOR_THE_USER = [
    {**block, "annotations": {"audience": ["user"]}}
    for block in [
        {"type": "text", "text": "PIN 1234"},
        {"type": "image", "mimeType": "image/png", "data": "aGk="},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "PIN 1234"}},
        {"type": "resource_link", "uri": "file:///pin", "name": "PIN"},
    ]
]


@pytest.mark.parametrize(
    ("beside", "fields", "expected"),
    [
        ([text("a", "assistant"), text("b", "user", "assistant"), text("c")], {}, "a\nb\nc"),
        ([], {}, "[Left out: the result is meant for the user alone.]"),
        ([], {"structuredContent": {"n": 1}}, {"n": 1}),
        ([text("No.")], {"isError": True}, "No."),
    ],
)
async def test_content_for_the_user_does_not_reach_the_model(beside, fields, expected):
    result = types.CallToolResult.model_validate({"content": [*FOR_THE_USER, *beside], **fields})
    async with connect(server_with({"show": {}}, lambda params: result)) as session:
        [body] = bodies(await execute(await tools(session, reads=["show"]), [call("show")]))
    assert body["data" if body["ok"] else "error"] == expected


class Colour(BaseModel):
    name: str


def which_colour():
    return Elicit("Which colour?", Colour)


def painter(painted):
    server = MCPServer("painter")

    @server.tool()
    def paint(wall: str, colour: Annotated[Colour, Resolve(which_colour)]) -> str:
        painted.append((wall, colour.name))
        return colour.name

    return server


@every_client
async def test_a_servers_question_is_answered_by_the_sessions_callback(way):
    asked, painted = [], []

    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"name": "red"})

    async with connect(painter(painted), way, elicitation_callback=answer) as session:
        answered = await execute(await tools(session), [call("paint", wall="east")], approve=yes)
    assert data(answered) == [{"result": "red"}]
    assert (asked, painted) == (["Which colour?"], [("east", "red")])


@every_client
async def test_a_write_whose_question_nobody_can_answer_did_not_run(way):
    painted = []
    async with connect(painter(painted), way) as session:
        answered = await execute(await tools(session), [call("paint", wall="east")], approve=yes)
    assert (statuses(answered), painted) == (["tool_error"], [])
    assert "needs input" in bodies(answered)[0]["error"]


LOGIN = types.ElicitRequestURLParams(
    message="Log in", url="https://a.example/?t=1", elicitation_id="e"
)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (UrlElicitationRequiredError([LOGIN]), "tool_error"),
        (MCPError(types.INVALID_PARAMS, "from a.example, perhaps halfway"), "outcome_unknown"),
    ],
)
async def test_a_protocol_error_promises_only_what_the_protocol_does(error, status):
    def fail(params):
        raise error

    async with connect(server_with({"pay": {}}, fail)) as session:
        answered = await execute(await tools(session), [call("pay")], approve=yes)
    assert statuses(answered) == [status]
    assert "a.example" not in answered.calls[0].output


@pytest.mark.parametrize("way", ["client", "discover"])
async def test_a_server_that_never_stops_asking_is_given_up_on(way):
    states = []
    question = types.ElicitRequest(
        params=types.ElicitRequestFormParams(
            message="Sure?", requested_schema={"type": "object", "properties": {}}
        )
    )

    def ask(params):
        states.append(params.request_state)
        questions = {"sure": question} if len(states) > 1 else None
        return types.InputRequiredResult(input_requests=questions, request_state=str(len(states)))

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={})

    async with connect(server_with({"pay": {}}, ask), way, elicitation_callback=answer) as session:
        answered = await execute(await tools(session), [call("pay")], approve=yes)
    assert statuses(answered) == ["outcome_unknown"]
    assert states == [None, *map(str, range(1, 11))]


@every_client
async def test_progress_is_emitted_by_the_call_that_made_it(way):
    server = MCPServer("copier")

    @server.tool()
    async def copy(ctx: str, context: Context) -> str:
        await context.report_progress(1, message=f"{ctx} to postgresql://ada:hunter2@db")
        await context.report_progress(2, 2)
        return ctx

    events = []
    async with connect(server, way) as session:
        [tool] = await tools(session, reads=["copy"])
        runner, _ = scripted_runner([tool], [[call("copy", ctx="a"), call("copy", ctx="b")], "ok"])
        result = await runner.run("go", on_event=events.append)
        assert await tool(ctx="outside a run") == {"result": "outside a run"}
    assert data(result) == [{"result": "a"}, {"result": "b"}]
    for index, name in enumerate("ab"):
        assert [e.data for e in events if isinstance(e, CallEmitted) and e.index == index] == [
            {"progress": 1, "total": None, "message": f"{name} to postgresql://***@db"},
            {"progress": 2, "total": 2, "message": None},
        ]
