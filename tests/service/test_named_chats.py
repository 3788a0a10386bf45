"""`chat_id` and the routes of chats: nothing is lost, doubled or stuck between two runs."""

import asyncio
import json

import pytest

import async_tools as at
from async_tools.testing import ScriptedModel, call, error

from ..journal.world import database
from .support import (
    BOB,
    SECRET,
    TOOLS,
    code_of,
    decide,
    on_both_databases,
    script,
    start,
    with_a_clerk,
)

pytestmark = on_both_databases


async def say(http, text, chat_id="c", headers=None):
    return (await start(http, text, headers, chat_id=chat_id)).json()


async def questions(http, chat_id="c"):
    return [turn["question"] for turn in (await http.get(f"/chats/{chat_id}")).json()["turns"]]


@pytest.fixture
def serve_with(serve, journal):
    def serve_with(script=script, tools=TOOLS, **options):
        serve_with.model = ScriptedModel(script)
        client = serve_with.model.client()
        return serve(at.Runner(client, at.Executor(tools), model="m", journal=journal, **options))

    return serve_with


async def test_a_chat_shows_each_turn_with_what_it_added(http, journal):
    first = await say(http, "count; pay_later 5")
    await decide(http, first["pending"][0]["id"], True)
    await journal.tell("c", "Your parcel has left.", user="ada")
    second = await say(http, "pay 6")
    await say(http, "echo other", "other")
    response = await http.get("/chats/c")
    chat = response.json()
    assert (chat["title"], chat["status"], chat["waiting"]) == ("count; pay_later 5", "paused", 1)
    one, two = chat["turns"]
    assert (one["question"], two["question"]) == ("count; pay_later 5", "pay 6")
    assert one["items"] + two["items"] == second["items"]
    assert {key: two[key] for key in second if key != "items"}.items() <= second.items()
    assert (one["approvals"][0]["status"], one["approvals"][0]["late"]) == ("ok", True)
    assert chat["usage"]["total_tokens"] == sum(t["usage"]["total_tokens"] for t in (one, two))
    assert SECRET not in response.text and "settled" not in response.text

    page = (await http.get("/chats?limit=1")).json()
    rest = (await http.get("/chats", params={"cursor": page["next"]})).json()
    listed = [(each["chat_id"], each["waiting"]) for each in page["chats"] + rest["chats"]]
    assert (listed, rest["next"]) == ([("other", 0), ("c", 1)], None)
    assert code_of(await http.get("/chats?cursor=!")) == (400, "invalid_request")


async def test_text_keeps_its_round_when_the_chat_is_told_something(serve_with, journal):
    async def tell(ctx, round):
        if round.number == 1:
            await journal.tell("c", "One more thing.", user="ada", key="once")

    def script(turn):
        return ["Looking.", call("echo", text="hi")] if turn.question == "go" else "Noted."

    http = await serve_with(script, before_round=tell)
    await say(http, "go")
    [turn] = (await http.get("/chats/c")).json()["turns"]
    texts = [{"round": 1, "text": "Looking."}, {"round": 2, "text": "Noted."}]
    assert (turn["question"], turn["texts"]) == ("go", texts)
    assert turn["told"] == [{"round": 2, "role": "user", "content": "One more thing."}]


@pytest.mark.parametrize("typed", [{}, {"type": "message"}], ids=["plain", "typed"])
async def test_what_a_chat_is_told_is_shown_once_and_at_once(http, journal, typed):
    message = {"role": "assistant", "content": "Your parcel has left.", **typed}
    await say(http, "echo one")
    await journal.tell("c", [{"role": "developer", "content": SECRET}, message], user="ada")
    waiting = await http.get("/chats/c")
    assert (waiting.json()["told"], waiting.json()["turns"][0]["told"]) == ([message], [])
    await say(http, "echo two")
    taken = await http.get("/chats/c")
    turn = taken.json()["turns"][1]
    assert (taken.json()["told"], turn["told"]) == ([], [{"round": 0, **message}])
    assert (turn["question"], turn["texts"]) == ("echo two", [{"round": 2, "text": "two"}])
    assert SECRET not in waiting.text + taken.text


async def test_a_chat_is_deleted_unless_it_is_running(http, desk, journal):
    await say(http, "pay_later 5")
    running = asyncio.create_task(say(http, "slow_read"))
    await desk.entered.wait()
    assert code_of(await http.delete("/chats/c")) == (409, "busy")
    desk.released.set()
    await running
    assert (await http.delete("/chats/c")).status_code == 204
    for method in ("GET", "DELETE"):
        assert code_of(await http.request(method, "/chats/c")) == (404, "unknown_chat")
    assert (await journal.approvals(), (await http.get("/runs")).json()["runs"]) == ([], [])


async def test_each_user_and_each_app_has_its_own_chat_of_one_name(serve, model):
    apps = [await serve(run_prefix=prefix) for prefix in ("eu-", "us-", "")]
    askers = [(http, None) for http in apps] + [(apps[0], BOB)]
    for n, (http, headers) in enumerate(askers):
        assert (await say(http, f"echo {n}", "支持 17", headers))["chat_id"] == "支持 17"
        assert len(model.requests[-1]["input"]) == 3
    for n, http in enumerate(apps):
        assert await questions(http, "支持 17") == [f"echo {n}"]
        assert [each["chat_id"] for each in (await http.get("/chats")).json()["chats"]] == [
            "支持 17"
        ]

    unnamed = (await start(apps[0], "echo first")).json()["chat_id"]
    await say(apps[0], "echo second", unnamed)
    assert await questions(apps[0], unnamed) == ["echo first", "echo second"]
    for method in ("GET", "DELETE"):
        for id in (unnamed, "eu-%2F支持 17"):
            assert (await apps[2].request(method, f"/chats/{id}")).status_code == 404
    assert (await say(apps[2], "echo in", unnamed))["error"]["code"] == "unknown_chat"
    for http in apps[1:]:  # The chat has the id of its first run.
        assert code_of(await http.get(f"/runs/{unnamed}/events")) == (404, "unknown_run")
        assert code_of(await http.post(f"/runs/{unnamed}/stop", json={})) == (404, "unknown_run")


async def test_a_bad_chat_id_is_named(http, serve, model):
    for id in ("eu-/c", "", " ", "..", "a\nb", "x" * 129, 7):
        refused = await start(http, "echo hi", chat_id=id)
        assert code_of(refused) == (400, "invalid_request"), id
        assert refused.json()["error"]["message"].startswith("chat_id")
    assert (await start(http, "echo hi", chat_id="c", previous_run_id="r")).status_code == 400
    plain = await serve(at.Runner(model.client(), at.Executor(TOOLS), model="m"))
    assert code_of(await start(plain, "echo hi", chat_id="c")) == (400, "no_journal")
    assert model.requests == []


async def test_going_on_from_an_earlier_run_hides_no_turn(http):
    first = await say(http, "echo one")
    await say(http, "echo two")
    fork = (await start(http, "echo three", previous_run_id=first["run_id"])).json()
    assert await questions(http) == ["echo one", "echo two"]
    assert await questions(http, fork["chat_id"]) == ["echo three"]
    assert (await http.get(f"/chats/{fork['chat_id']}")).json()["earlier"] == first["items"]


async def test_of_two_messages_to_two_replicas_one_is_busy(http, replica, desk):
    sent = [asyncio.create_task(say(each, "slow_pay 5")) for each in (http, await replica())]
    [refused], [begun] = await asyncio.wait(sent, return_when=asyncio.FIRST_COMPLETED)
    desk.released.set()
    assert (refused.result()["error"]["code"], (await begun)["text"]) == ("busy", "paid")
    assert (await questions(http), len(desk.payments)) == (["slow_pay 5"], 1)


async def test_a_message_that_was_stopped_or_refused_is_never_sent_again(serve_with):
    def no_passwords(ctx, round):
        if "password" in str(round.input[-1].get("content")):
            round.stop("No passwords.")

    def refuse_photos(turn):
        return error("invalid_image", status=400) if "photo" in str(turn.items) else "ok"

    http = await serve_with(refuse_photos, before_round=no_passwords)
    assert (await say(http, "My password is hunter2"))["status"] == "stopped"
    assert (await say(http, "a broken photo"))["error"]["code"] == "api"
    assert (await say(http, "ok, sorry"))["text"] == "ok"
    assert "hunter2" not in json.dumps(serve_with.model.requests)
    assert len(await questions(http)) == 3


async def test_a_write_that_waits_is_the_chats(serve_with, desk):
    @at.write_tool(pause=False)
    async def credit(ctx: at.Context, text: str) -> str:
        """Set the count, once approved."""
        ctx.state["count"] = int(text)
        return "credited"

    http = await serve_with(tools=[*TOOLS, credit])
    first = await say(http, "credit 40")
    assert (await say(http, "credit 40; count"))["text"] == "skipped, 1"
    await decide(http, first["pending"][0]["id"], True)
    assert (await say(http, "count"))["text"] == "41"


async def test_a_write_still_waits_after_its_model_fails(http, desk):
    assert (await say(http, "pay_later then fail"))["error"]["code"] == "api"
    assert (await say(http, "echo next"))["text"] == "next"
    [waiting] = (await http.get("/approvals")).json()["approvals"]
    assert (await decide(http, waiting["id"], True)).json()["status"] == "ok"


async def test_a_late_abort_leaves_the_answer(serve_with):
    @at.write_tool(pause=False)
    async def give_up(text: str) -> str:
        """Abort, once approved."""
        raise at.Abort(SECRET)

    http = await serve_with(tools=[give_up])
    first = await say(http, "give_up")
    assert SECRET not in (await decide(http, first["pending"][0]["id"], True)).text
    [turn] = (await http.get("/chats/c")).json()["turns"]
    assert (turn["status"], turn["text"]) == ("completed", first["text"])


@pytest.mark.parametrize("by", ["chat_id", "previous_run_id"])
async def test_a_chat_goes_on_once_its_request_has_lapsed(http, address, desk, by):
    paused = await say(http, "pay 5")
    going_on = {by: paused["chat_id" if by == "chat_id" else "run_id"]}
    refused = await start(http, "echo next", **going_on)
    assert (code_of(refused), refused.json()["run_id"]) == ((409, "unfinished"), paused["run_id"])
    with database(address) as stored:
        stored.execute("UPDATE async_tools_requests SET expires_at = requested_at")
    assert (await start(http, "echo next", **going_on)).json()["text"] == "next"
    [request] = (await http.get("/chats/c")).json()["turns"][0]["approvals"]
    assert (request["lapsed"], request["by"], desk.payments) == (True, None, [])


async def test_pruning_leaves_a_chat_whole(http, journal):
    for text in ("pay_later 5", "echo two", "echo three"):
        await say(http, text)
    await journal.prune(0)
    await say(http, "echo four")
    assert await questions(http) == ["pay_later 5", "echo two", "echo three", "echo four"]


async def test_a_sub_agents_write_pauses_only_a_run_without_a_chat_id(serve, journal):
    http = await serve(with_a_clerk(journal))
    assert (await start(http, "clerk pay_later 5")).json()["status"] == "paused"
    run = await say(http, "clerk pay_later 5")
    assert (run["status"], run["pending"][0]["name"]) == ("completed", "pay_later")
    await decide(http, run["pending"][0]["id"], True)
    [turn] = (await http.get("/chats/c")).json()["turns"]
    assert (turn["approvals"][0]["status"], turn["pending"]) == ("ok", [])
