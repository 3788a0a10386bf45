"""A run that moves between Chat and the other wires."""

import json
from contextlib import AsyncExitStack

import openai
import pytest

import async_tools as at
from async_tools import wires
from async_tools.events import ReasoningDelta
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, broken, call, error, reasoning, usage
from tests.support import statuses, yes

from .chat_server import END, ChatServer, chunk, fragment, look

SIGNED = {"google": {"thought_signature": "sig-of-the-call"}}
LONG_ID = "call_1__thought__" + "s" * 90


@pytest.fixture
def saved():
    return []


@pytest.fixture
def executor(saved):
    @at.write_tool
    async def save(what: int) -> int:
        """Save it."""
        saved.append(what)
        return what

    return at.Executor([look, save])


@pytest.fixture
async def journal(tmp_path):
    async with SQLiteJournal(tmp_path / "runs.db") as journal:
        yield journal


@pytest.mark.parametrize("first", ["http", "socket", "chat"])
@pytest.mark.parametrize("second", ["http", "socket", "chat"])
async def test_a_run_paused_on_one_wire_resumes_on_another(first, second, executor, journal, saved):
    model = ScriptedModel(
        [
            [reasoning("First thought."), "Looking.", call("look", what=1)],
            [reasoning("Second thought."), call("save", what=2)],
            lambda turn: f"{turn.outputs[0]['data']} saved",
        ]
    )
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(model.serve())
        client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key="none"))
        socket = await stack.enter_async_context(wires.WebSocket(client))
        wire = {"http": client, "socket": socket, "chat": wires.Chat(client)}
        begins, ends = (
            at.Runner(wire[name], executor, model="m", journal=journal) for name in (first, second)
        )
        paused = await begins.run("?", user="ada", request={"store": False})
        result = await ends.resume(paused.run_id, {paused.pending[0].id: True}, user="ada")
    assert (result.text, statuses(result), saved) == ("2 saved", ["ok", "ok"], [2])
    last = json.dumps(model.requests[-1])
    is_one_api = (first == "chat") == (second == "chat")
    assert (last.count("thought."), "Looking." in last) == (2 if is_one_api else 0, True)
    assert '"chat"' not in last


@pytest.mark.parametrize("patched", [False, True])
async def test_signatures_go_only_to_the_server_that_made_them(patched):
    steps = [
        chunk(reasoning="Private thought."),
        fragment("look", "{}", id=LONG_ID, extra_content=SIGNED),
    ]
    maker, stranger = ChatServer([*steps, END]), ChatServer(url="http://other.invalid/v1")
    items = json.loads(json.dumps((await maker.runner(look).run("?")).items))
    items.append({"role": "user", "content": "And?"})
    model = ScriptedModel("ok")
    client = model.client()
    if patched:
        create = client.responses.create
        client.responses.create = lambda **options: create(**options)
    for runner in (
        maker.runner(),
        stranger.runner(),
        at.Runner(client, at.Executor([]), model="m"),
    ):
        assert (await runner.run(items)).status == "completed"
    [replayed] = maker.messages[1]["tool_calls"]
    assert (replayed["id"], replayed["extra_content"]) == (LONG_ID, SIGNED)
    assert maker.messages[1]["reasoning"] == "Private thought."
    for request in (stranger.requests[0], model.requests[0]):
        assert "thought" not in json.dumps(request)


async def test_a_run_that_chat_cannot_carry_on_is_refused_before_its_write(
    executor, journal, saved
):
    client = ScriptedModel([call("save", what=2), "done"]).client()
    http, chat = (
        at.Runner(wire, executor, model="m", journal=journal)
        for wire in (client, wires.Chat(client))
    )
    paused = await http.run("?", user="ada", request={"tools": [{"type": "web_search"}]})
    with pytest.raises(at.RunError, match="'web_search'"):
        await chat.resume(paused.run_id, {paused.pending[0].id: True}, user="ada")
    assert saved == []
    assert ((await http.resume(paused.run_id, user="ada")).text, saved) == ("done", [2])


async def test_what_chat_cannot_do_is_refused_as_early_as_it_is_known(executor, journal):
    client = ScriptedModel("ok").client()
    chat, request = wires.Chat(client), {"truncation": "auto"}
    for wire, fallback in [(chat, []), (client, [(chat, "other")])]:
        with pytest.raises(ValueError, match="'truncation'"):
            at.Runner(wire, executor, model="m", request=request, fallback=fallback)
    runner = at.Runner(chat, executor, model="m", journal=journal)
    with pytest.raises(ValueError, match="'truncation'"):
        await runner.run("?", user="ada", request=request)
    assert await journal.interrupted() == []


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("mishap", [broken(), error(), error(status=503)])
@pytest.mark.parametrize("chat_first", [True, False])
async def test_a_fallback_crosses_wires(chat_first, mishap, stream, executor, saved):
    script = [
        [reasoning("Hm."), call("save", what=1), usage(input_tokens=3, output_tokens=4)],
        lambda turn: [call("save", what=2), mishap] if turn.model == "m" else "done",
    ]
    first, second, events = ScriptedModel(script), ScriptedModel(script), []
    home = wires.Chat(first.client()) if chat_first else first.client()
    away = second.client() if chat_first else wires.Chat(second.client())
    runner = at.Runner(home, executor, model="m", stream=stream, fallback=[(away, "other")])
    result = await runner.run("?", approve=yes, on_event=events.append)
    assert (result.text, saved, "Hm." in json.dumps(second.requests)) == ("done", [1], False)
    assert [each.model for each in result.responses] == ["m", "other"]
    assert result.responses[0].usage["total_tokens"] == 7
    assert [each.text for each in events if isinstance(each, ReasoningDelta)] == ["Hm."]


async def test_what_a_hook_changes_is_sent_for_that_round_alone(executor):
    def steer(ctx, round):
        if round.number == 2:
            round.input[0]["content"] = "edited"
            round.request["instructions"] = "Be brief."

    model = ScriptedModel([call("look"), call("look"), "done"])
    await at.Runner(wires.Chat(model.client()), executor, model="m", before_round=steer).run("?")
    openings = [
        [m["content"] for m in r["messages"] if m["role"] in ("system", "user")]
        for r in model.requests
    ]
    assert openings == [["?"], ["Be brief.", "edited"], ["?"]]
