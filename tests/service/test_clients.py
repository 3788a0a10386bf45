"""The official npm clients against the running service. Their validators see every event."""

import asyncio
import json
import math
import subprocess
from datetime import datetime, timedelta
from uuid import uuid4

import pytest

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, broken, call, error, reasoning

from ..journal.world import database
from .support import (
    BOSS,
    CLIENTS,
    SECRET,
    TOOLS,
    decide,
    needs_clients,
    only_the_boss,
    with_a_clerk,
)

pytestmark = needs_clients
YES, NO = {"approved": True}, {"approved": False, "reason": "too much"}
ag_ui_only = pytest.mark.parametrize("chat_on", ["ag-ui"], indirect=True)


@pytest.fixture(scope="module")
def node():
    pipe = subprocess.PIPE
    with subprocess.Popen(["node", "drive.js"], cwd=CLIENTS, stdin=pipe, stdout=pipe) as process:
        yield process


@pytest.fixture(params=["ai-sdk", "ag-ui"])
def chat_on(request, node):
    """`chat(action, *args)` does what a user would, and gives what that user then sees."""

    def chat_on(http):
        who = {"url": str(http.base_url.join(request.param)), "user": "ada", "thread": uuid4().hex}

        async def chat(action, *args):
            node.stdin.write(json.dumps({**who, "action": action, "args": args}).encode() + b"\n")
            node.stdin.flush()
            view = json.loads(await asyncio.to_thread(node.stdout.readline))
            assert "invalid" not in view, view["invalid"]
            assert SECRET not in json.dumps(view)
            return view

        return chat

    return chat_on


async def test_a_conversation_with_an_approval_and_a_denial(http, chat_on, desk, model):
    chat = chat_on(http)
    view = await chat("send", "count; pay 5; echo 你好")
    assert (view["status"], view["emitted"], desk.payments) == ("paused", [{"count": 1}], [])
    assert view["calls"] == [["count", {"text": ""}, "1"], ["pay", {"text": "5"}, None]]
    view = await chat("answer", {view["asked"][0]: YES})
    assert (view["texts"], view["asked"], view["error"]) == (["1, paid, 你好"], [], None)
    assert [outcome for *_, outcome in view["calls"]] == ["1", "paid", "你好"]

    view = await chat("send", "pay 6; pay 7; count", "aGk=")
    view = await chat("answer", dict(zip(view["asked"], [NO, YES], strict=True)))
    assert view["texts"] == ["1, paid, 你好", "denied, paid, 2"]
    assert [outcome for *_, outcome in view["calls"][3:]] == ["failed", "paid", "2"]
    sent = json.dumps(model.requests[-1]["input"])
    assert all(each in sent for each in ["pay 5", "too much", "data:image/png;base64,aGk="])

    asked = len(model.requests)
    for action in ("refresh", "regenerate", "refresh"):
        assert await chat(action) == view
    assert (len(model.requests), desk.payments) == (asked, [("ada", "5"), ("ada", "7")])


async def test_regenerating_a_paused_run_asks_again(http, chat_on, desk):
    chat = chat_on(http)
    view = await chat("send", "echo hi; pay 5")
    assert await chat("regenerate") == view
    assert (await chat("answer", {view["asked"][0]: YES}))["texts"] == ["hi, paid"]
    assert desk.payments == [("ada", "5")]


async def test_a_user_who_may_not_decide_is_not_asked_and_catches_up(serve, chat_on, desk):
    http = await serve(may_decide=only_the_boss)
    chat = chat_on(http)
    view = await chat("send", "pay 5")
    assert (view["status"], view["asked"], view["calls"][0][2]) == ("paused", [], "waits")
    assert await chat("refresh") == view
    [waiting] = (await http.get("/approvals", headers=BOSS)).json()["approvals"]
    await decide(http, waiting["id"], True, BOSS)
    view = await chat("refresh")
    assert (view["texts"], view["calls"]) == (["paid"], [["pay", {"text": "5"}, "paid"]])
    assert desk.payments == [("ada", "5")]


async def test_one_response_with_two_deciders(serve, chat_on):
    def may_decide(user, owner, pending):
        return user == ("boss" if pending.arguments["text"] == "900" else owner)

    http = await serve(may_decide=may_decide)
    chat = chat_on(http)
    view = await chat("send", "pay 5; pay 6; pay 900")
    view = await chat("answer", dict(zip(view["asked"], [YES, NO], strict=True)))
    assert [outcome for *_, outcome in view["calls"]] == ["waits", "failed", "waits"]
    [waiting] = (await http.get("/approvals", headers=BOSS)).json()["approvals"]
    await decide(http, waiting["id"], "no", BOSS)
    view = await chat("refresh")
    assert [outcome for *_, outcome in view["calls"]] == ["paid", "failed", "failed"]
    assert view["texts"] == ["paid, denied, denied"]


async def test_a_sub_agents_write_is_asked_for_as_itself(serve, journal, chat_on, desk):
    chat = chat_on(await serve(with_a_clerk(journal)))
    view = await chat("send", "clerk count; pay 5")
    assert view["calls"][1] == ["pay", {"text": "5"}, None]
    view = await chat("answer", {view["asked"][0]: YES})
    assert [outcome for *_, outcome in view["calls"]] == ["1, paid", "paid"]
    assert (view["texts"], view["emitted"]) == (["The clerk says: 1, paid"], [])
    assert desk.payments == [("ada", "5")]


@pytest.mark.parametrize("inside", [False, True], ids=["own", "a sub-agent's"])
async def test_a_client_answers_its_tool(serve, runner, journal, chat_on, inside):
    chat = chat_on(await serve(with_a_clerk(journal) if inside else runner))
    question = "clerk " * inside + "echo hi; pick one"
    view = await chat("send", question)
    assert (view["status"], view["calls"][-1]) == ("paused", ["pick", {"text": "one"}, None])
    assert await chat("refresh") == view
    view = await chat("give", [{"digits": 4242}])
    assert (view["status"], view["calls"][-1][2]) == ("completed", [{"digits": 4242}])
    assert view["texts"][-1].endswith("hi, [{'digits': 4242}]")
    assert await chat("refresh") == view

    await chat("send", question)
    view = await chat("give", None, "The customer closed the dialog.")
    assert (view["texts"][-1].endswith("hi, tool_error"), view["error"]) == (True, None)


@ag_ui_only
@pytest.mark.parametrize("question", ["pay 5", "pick one"])
async def test_an_answer_and_a_new_message_are_both_taken(http, chat_on, desk, model, question):
    chat = chat_on(http)
    asked = (await chat("send", question))["asked"]
    await chat("type", "echo more")
    view = await (chat("answer", {asked[0]: YES}) if asked else chat("give", [{"digits": 1}]))
    assert view["texts"] == ["paid" if asked else "[{'digits': 1}]", "more"]
    assert (view["status"], view["asked"], view["error"]) == ("completed", [], None)
    # Both repeats are harmless: the same request again, and one with the message alone.
    assert await chat("answer", dict.fromkeys(asked, YES)) == await chat("refresh") == view
    assert (len(model.requests), len(desk.payments)) == (4, len(asked))


@ag_ui_only
async def test_a_new_message_waits_for_the_last_answer(serve, journal, chat_on, desk):
    def script(turn):
        pays = turn.question == "go" and turn.round < 3
        return call("pay", text=str(turn.round)) if pays else f"Did {turn.question}."

    client = ScriptedModel(script).client()
    chat = chat_on(await serve(at.Runner(client, at.Executor(TOOLS), model="m", journal=journal)))
    view = await chat("send", "go")
    await chat("type", "more")
    for _ in range(2):
        view = await chat("answer", {view["asked"][0]: YES})
    assert (view["texts"], len(desk.payments)) == (["Did go.", "Did more."], 2)


@ag_ui_only
async def test_a_chat_goes_on_though_the_request_after_a_yes_is_refused(
    serve, journal, chat_on, desk
):
    def script(turn):
        if "paid" in str(turn.items):
            return error("content_filter", status=400)
        return call("pay", text="5") if turn.question == "go" else f"Did {turn.question}."

    client = ScriptedModel(script).client()
    chat = chat_on(await serve(at.Runner(client, at.Executor(TOOLS), model="m", journal=journal)))
    decisions = {(await chat("send", "go"))["asked"][0]: YES}
    assert (await chat("answer", decisions))["error"]
    for text in ("one", "two"):  # After an error, the client sends its decision again.
        await chat("type", text)
        view = await chat("answer", decisions)
    assert (view["texts"], view["error"], desk.payments) == (["Did two."], None, [("ada", "5")])


@ag_ui_only
async def test_a_new_message_is_refused_while_another_has_to_decide(serve, chat_on, desk):
    def may_decide(user, owner, pending):
        return user == ("boss" if pending.arguments["text"] == "900" else owner)

    http = await serve(may_decide=may_decide)
    chat = chat_on(http)
    [mine] = (await chat("send", "pay 5; pay 900"))["asked"]
    await chat("type", "echo more")
    view = await chat("answer", {mine: YES})
    assert view["error"] == "this chat waits for a decision or an answer"
    [waiting] = (await http.get("/approvals", headers=BOSS)).json()["approvals"]
    await decide(http, waiting["id"], True, BOSS)
    view = await chat("answer", {mine: YES})
    assert (view["texts"], view["error"]) == (["paid, paid", "more"], None)
    assert desk.payments == [("ada", "5"), ("ada", "900")]


@pytest.mark.parametrize("chat_on", ["ai-sdk"], indirect=True)
async def test_a_message_with_a_decision_is_refused_and_nothing_is_lost(http, chat_on, desk):
    chat = chat_on(http)
    [asked] = (await chat("send", "pay 5"))["asked"]
    view = await chat("decideAndSend", {asked: YES}, "echo more")
    assert ("unfinished" in view["error"], desk.payments) == (True, [])
    assert (await chat("refresh"))["texts"] == ["paid"]
    assert (await chat("refresh"))["texts"] == ["paid", "more"]


async def test_an_answer_that_does_not_fit_leaves_the_call_waiting(http, chat_on, journal):
    chat = chat_on(http)
    await chat("send", "pick one")
    assert "invalid_decision" in (await chat("give", [{"digits": "none"}]))["error"]
    assert len(await journal.paused()) == 1
    await chat("regenerate")
    assert (await chat("give", [{"digits": 1}]))["status"] == "completed"


@pytest.mark.parametrize("question", ["job now", "job aside"])
async def test_a_job_is_shown_as_waiting_and_then_as_done(http, chat_on, runner, desk, question):
    chat = chat_on(http)
    view = await chat("send", question)
    assert (view["calls"][0][2], view["asked"], view["error"]) == ("waits", [], None)
    assert await chat("refresh") == view
    await runner.answer(desk.tickets[0], "report", deps=desk)
    assert (await chat("refresh"))["calls"][0][2] == "report"


@pytest.mark.parametrize("chat_on", ["ai-sdk"], indirect=True)
async def test_a_stream_is_resumed_after_its_connection_drops(serve, journal, chat_on, desk):
    script = [["One moment.", call("echo", text="hi"), call("slow_pay", text="5")], "All paid."]
    model, rejoined = ScriptedModel(script), asyncio.Event()

    def watch(app):
        async def watched(scope, receive, send):
            async def sending(message):
                if scope["path"].endswith("/stream"):
                    rejoined.set()
                await send(message)

            await app(scope, receive, sending)

        return watched

    runner = at.Runner(model.client(), at.Executor(TOOLS), model="m", journal=journal)
    chat = chat_on(await serve(runner, wrap=watch))
    assert (await chat("sendAndDrop", "go"))["error"] == "network error"
    await desk.entered.wait()
    resuming = asyncio.create_task(chat("resume"))
    await rejoined.wait()
    desk.released.set()
    view = await resuming
    assert (view["texts"], view["status"]) == (["One moment.", "All paid."], "completed")
    assert ([outcome for *_, outcome in view["calls"]], view["error"]) == (["hi", "paid"], None)
    assert (len(model.requests), desk.payments) == (2, [("ada", "5")])
    assert await chat("resume") == view  # There is nothing to join.


def breaks_once(turn):
    said = [reasoning(f"Thought {turn.round}."), f"Round {turn.round}."]
    said += [call("echo", text="hi")] if turn.round < 3 else []
    return [*said, broken()] if turn.round > 1 and turn.attempt == 1 else said


@pytest.mark.parametrize("retries", [1, 0], ids=["discarded", "failed"])
async def test_a_broken_response_leaves_nothing_doubled(serve, journal, chat_on, retries):
    client = ScriptedModel(breaks_once).client()
    runner = at.Runner(client, at.Executor(TOOLS), model="m", journal=journal, retries=retries)
    chat = chat_on(await serve(runner, show_reasoning=True))
    view = await chat("send", "go")
    for _ in range(0 if retries else 2):
        assert view["error"] == "the request to the model failed"
        view = await chat("refresh")
    assert view["texts"] == ["Round 1.", "Round 2.", "Round 3."]
    assert view["reasoning"] == ["Thought 1.", "Thought 2.", "Thought 3."]
    assert (view["calls"], view["error"]) == ([["echo", {"text": "hi"}, "hi"]] * 2, None)


async def test_a_final_tool_and_a_write_that_does_not_pause(serve, journal, model, chat_on):
    @at.read_tool(final=True)
    async def finish(text: str) -> str:
        """End with this."""
        return text

    executor = at.Executor([*TOOLS, finish])
    chat = chat_on(await serve(at.Runner(model.client(), executor, model="m", journal=journal)))
    view = await chat("send", "pay_later 5; finish bye")
    assert (view["texts"], view["status"], view["asked"]) == (["bye"], "completed", [])
    assert sorted(outcome for *_, outcome in view["calls"]) == ["bye", "waits"]
    assert await chat("refresh") == view


@ag_ui_only
async def test_an_interrupt_offers_edits_only_where_they_are_taken(serve, chat_on, desk):
    [plain] = (await chat_on(await serve())("send", "pay 5"))["interrupts"]
    assert plain["responseSchema"]["properties"].keys() == {"approved", "reason"}

    chat = chat_on(await serve(may_decide=lambda user, owner, pending: True))
    [asked] = (await chat("send", "pay 5"))["interrupts"]
    offered = asked["responseSchema"]["properties"]["editedArgs"]
    assert offered == {"type": "object", "required": ["text"]}
    view = await chat("answer", {asked["id"]: {**YES, "editedArgs": {"text": "4"}}})
    assert (view["outcome"], desk.payments) == ("success", [("ada", "4")])


@ag_ui_only
@pytest.mark.parametrize("timeout", [3600, 1e15, math.inf])
async def test_an_interrupt_says_when_it_lapses(serve, model, chat_on, tmp_path, timeout):
    async with SQLiteJournal(tmp_path / "timed.db", approval_timeout=timeout) as journal:
        runner = at.Runner(model.client(), at.Executor(TOOLS), model="m", journal=journal)
        [asked] = (await chat_on(await serve(runner))("send", "pay 5"))["interrupts"]
        [approval] = await journal.approvals()
    if timeout == 3600:
        wait = datetime.fromisoformat(asked["expiresAt"]) - approval.requested_at
        assert abs(wait - timedelta(hours=1)) < timedelta(milliseconds=1)
    else:
        assert "expiresAt" not in asked


@ag_ui_only
async def test_a_chat_goes_on_after_its_interrupt_has_lapsed(http, chat_on, desk, tmp_path):
    chat = chat_on(http)
    await chat("send", "pay 5")
    with database(str(tmp_path / "journal.db")) as stored:
        stored.execute("UPDATE async_tools_requests SET expires_at = requested_at")
    view = await chat("abandon")
    assert (view["error"], view["texts"], view["asked"]) == (None, ["denied"], [])
    assert ((await chat("send", "echo hi"))["texts"][-1], desk.payments) == ("hi", [])


@ag_ui_only
@pytest.mark.parametrize("action", ["regenerate", "abandon"])
async def test_a_cancelled_run_is_no_success(http, journal, chat_on, desk, action):
    chat = chat_on(http)
    assert (await chat("send", "pay 5"))["outcome"] == "interrupt"
    [run] = await journal.paused()
    assert (await http.post(f"/runs/{run.run_id}/cancel", json={})).is_success
    view = await chat(action)
    assert (view["error"], view["outcome"], view["asked"]) == (None, "cancelled", [])
    assert ((await chat("send", "echo hi"))["outcome"], desk.payments) == ("success", [])
