"""Runs that outlive their clients, and how they are joined and stopped."""

import asyncio

import pytest

import async_tools as at
from async_tools.asgi import _detached, _joining
from async_tools.testing import ScriptedModel, call, error

from .support import (
    BOSS,
    DETACHED,
    STREAM,
    TOOLS,
    code_of,
    decide,
    events_of,
    listening,
    on_both_databases,
    only_the_boss,
    start,
    text_of,
    until,
)

ASK = {"input": "go", "chat_id": "c"}


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(_joining, "_POLL_SECONDS", 0.01)


@pytest.fixture
def model():
    rounds = {
        "go": [["Let me look.", call("count", text="")], ["Wait.", call("slow_read", text="")]],
        "read, then pay": [[call("slow_read", text=""), call("slow_pay", text="5")]],
        "pay slowly": [["Paying.", call("slow_pay", text="5")]],
        "write": [["Starting.", call("job", text="aside")], call("slow_read", text="")],
        "ask": [["Asking.", call("pay", text="5")], call("slow_read", text="")],
    }
    rounds["fail"] = [*rounds["go"], error(status=400)]
    return ScriptedModel(lambda turn: [*rounds[turn.question], "All done."][turn.round - 1])


def story(events):
    """What a client ends up showing: each round's text, and each call's last status."""
    shown = {}
    for name, data in events:
        if name == "text_delta":
            shown[data["round"]] = shown.get(data["round"], "") + data["text"]
        elif name in ("call_started", "call_ended"):
            shown[data["name"]] = data.get("status")
    return shown


@pytest.mark.parametrize("headers", [STREAM, {}], ids=["stream", "json"])
@on_both_databases
async def test_a_detached_run_outlives_its_connection(http, desk, headers):
    asking = asyncio.create_task(http.post("/runs", json=ASK, headers=DETACHED | headers))
    await desk.entered.wait()
    asking.cancel()
    [turn] = (await http.get("/chats/c")).json()["turns"]
    async with listening(http, f"/runs/{turn['run_id']}/events") as leaves_too:
        await leaves_too.until("call_ended")
    async with listening(http, f"/runs/{turn['run_id']}/events") as joined:
        assert (await joined.until("call_emitted"))["data"] == {"count": 1}
        desk.released.set()
        assert (await joined.until("result"))["text"] == "All done."
    whole = {1: "Let me look.", "count": "ok", 2: "Wait.", "slow_read": "ok", 3: "All done."}
    assert (story(joined.events), desk.cancelled.is_set()) == (whole, False)


async def test_its_answer_is_otherwise_the_same(http, serve, model, desk):
    desk.released.set()
    plain, detached = [events_of(await start(http, "go", STREAM | each)) for each in ({}, DETACHED)]
    assert story(plain) == story(detached)
    others = [[name for name, _ in each if name != "text_delta"] for each in (plain, detached)]
    assert sorted(others[0]) == sorted(others[1])
    assert code_of(await start(http, "go", {"Run-Detached": "yes"})) == (400, "invalid_request")
    no_journal = await serve(at.Runner(model.client(), at.Executor(TOOLS), model="m"))
    assert (await start(no_journal, "go", DETACHED)).json()["text"] == "All done."


@pytest.mark.parametrize("headers", [DETACHED, {}], ids=["on another replica", "not detached"])
@on_both_databases
async def test_any_other_run_is_followed_in_the_journal(http, replica, desk, headers):
    joiner = await replica() if headers else http
    async with (
        listening(http, "/runs", {"input": "write"}, headers) as own,
        listening(joiner, f"/runs/{own.run_id}/events") as joined,
    ):
        await joined.until("call_ended")
        assert story(joined.events) == {1: "Starting.", "job": "answer_later"}
        desk.released.set()
        assert await joined.until("result") == await own.until("result")
    ended = events_of(await joiner.get(f"/runs/{own.run_id}/events"))
    assert ended[1:] == own.events[-1:]


@on_both_databases
async def test_another_replica_says_that_a_run_of_reads_is_alive_and_then_tells_it_all(
    http, replica, desk
):
    elsewhere = await replica()
    async with listening(http, "/runs", ASK, DETACHED) as own:
        await desk.entered.wait()
        async with (
            listening(elsewhere, f"/runs/{own.run_id}/events") as joined,
            elsewhere.stream("GET", "/ai-sdk/c/stream") as front_end,
        ):
            assert (await joined.until("joined"))["run_id"] == own.run_id
            desk.released.set()
            assert await joined.until("result") == await own.until("result")
            await front_end.aread()
    assert story(joined.events) == story(own.events)
    assert text_of(front_end) == "Let me look.Wait.All done."


@on_both_databases
async def test_another_replica_shows_a_write_that_is_under_way(http, replica, desk):
    async with listening(http, "/runs", {"input": "pay slowly"}, DETACHED) as own:
        await desk.entered.wait()
        async with listening(await replica(), f"/runs/{own.run_id}/events") as joined:
            await joined.until("call_started")
            assert story(joined.events) == {1: "Paying.", "slow_pay": None}
            desk.released.set()
            await joined.until("result")
    assert story(joined.events) == {1: "Paying.", "slow_pay": "ok", 2: "All done."}


@on_both_databases
async def test_an_owner_joins_the_run_that_a_decider_carries_on(serve, desk):
    http = await serve(may_decide=only_the_boss)
    paused = (await start(http, "ask")).json()
    deciding = asyncio.create_task(decide(http, paused["pending"][0]["id"], True, BOSS))
    await desk.entered.wait()
    async with listening(http, f"/runs/{paused['run_id']}/events") as joined:
        await joined.until("call_ended")
        desk.released.set()
        await joined.until("result")
    assert story(joined.events) == {1: "Asking.", "pay": "ok", "slow_read": "ok", 3: "All done."}
    assert "All done" not in (await deciding).text


@on_both_databases
async def test_a_repeat_is_busy_and_a_failure_reaches_whoever_joins(http, desk):
    headers = DETACHED | {"Idempotency-Key": "k"}
    async with listening(http, "/runs", {"input": "fail"}, headers) as own:
        await desk.entered.wait()
    repeat = await start(http, "fail", headers)
    assert (code_of(repeat), repeat.json()["run_id"]) == ((409, "busy"), own.run_id)
    async with listening(http, f"/runs/{own.run_id}/events") as joined:
        await joined.until("call_emitted")
        desk.released.set()
        assert (await joined.until("error"))["error"]["code"] == "api"


@pytest.mark.parametrize("is_elsewhere", [False, True])
@on_both_databases
async def test_no_write_begins_after_a_stop(http, replica, desk, is_elsewhere):
    stopper = await replica() if is_elsewhere else http
    async with listening(http, "/runs", ASK | {"input": "read, then pay"}, DETACHED) as own:
        await desk.entered.wait()
        assert (await stopper.post(f"/runs/{own.run_id}/stop", json={})).is_success
        desk.released.set()
        assert (await own.until("result"))["status"] == "cancelled"
    assert desk.payments == []
    assert (await http.post("/runs", json=ASK)).json()["text"] == "All done."


async def test_detached_runs_and_those_who_join_count_against_max_runs(serve, desk):
    http = await serve(max_runs=1)
    async with listening(http, "/runs", ASK, DETACHED) as own:
        await desk.entered.wait()
    assert code_of(await start(http, "go", DETACHED)) == (503, "overloaded")
    async with listening(http, f"/runs/{own.run_id}/events"):
        assert code_of(await http.get(f"/runs/{own.run_id}/events")) == (503, "overloaded")
    desk.released.set()

    async def is_taken():
        return (await start(http, "go")).is_success

    await until(is_taken)


async def test_what_is_kept_for_those_who_join_does_not_grow_with_the_events():
    broadcast, told = _detached.Broadcast([]), []
    for _ in range(3000):
        broadcast.publish("text_delta", {"round": 1, "text": "a"})
    for n in range(3000):
        broadcast.publish("call_emitted", {"round": 1, "data": n})
    broadcast.end({})

    async def listener(name, data):
        told.append(data.get("text") or data["data"])

    await broadcast.follow(broadcast.subscribe(from_the_start=True), listener)
    assert told == ["a" * 3000, *range(2000, 3000)]


async def test_an_answer_that_grows_is_kept_once():
    broadcast = _detached.Broadcast([])
    for n in range(100):
        broadcast.publish("text_delta", {"round": 1, "text": "a"})
        broadcast.publish("output_delta", {"round": 1, "value": n})
    kept = broadcast.subscribe(from_the_start=True).events()
    assert [data["value"] for name, data in kept if name == "output_delta"] == [99]
    assert story(kept) == {1: "a" * 100}
