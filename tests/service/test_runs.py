"""The routes, when all goes well and when a run is in the wrong state."""

import asyncio

import async_tools as at

from .support import BOB, STREAM, TOOLS, events_of, start


async def test_a_run_is_answered_and_stored_for_its_user_alone(http):
    result = (await start(http, "echo 你好")).json()
    assert (result["status"], result["text"]) == ("completed", "你好")
    assert (await http.get(f"/runs/{result['run_id']}")).json() == result
    foreign = await http.get(f"/runs/{result['run_id']}", headers=BOB)
    assert foreign.status_code == 404
    assert foreign.json() == (await http.get("/runs/nothing%00")).json()


async def test_events_arrive_while_the_run_goes_on(http, desk):
    names = []
    async with http.stream("POST", "/runs", json={"input": "slow_read"}, headers=STREAM) as reply:
        async for line in reply.aiter_lines():
            if line.startswith("event: "):
                names.append(line.removeprefix("event: "))
            if line == "event: call_started":
                stored = await http.get(f"/runs/{reply.headers['run-id']}")
                assert stored.json()["status"] == "running"
                desk.released.set()
    assert (names[0], names[-1]) == ("round_started", "result")
    assert names.index("call_started") < names.index("call_ended") < names.index("text_delta")


async def test_text_cannot_forge_an_event(http):
    text = "a\n\nevent: error\rdata: {}\u2028b\x85c"
    response = await start(http, f"echo {text}", STREAM)
    events = events_of(response)
    assert "".join(data["text"] for name, data in events if name == "text_delta") == text
    assert len(response.text.splitlines()) == 3 * len(events)


async def test_an_approved_write_happens_once_and_only_for_its_owner(http, desk):
    paused = (await start(http, "pay 5")).json()
    path = f"/runs/{paused['run_id']}/resume"
    body = {"decisions": {paused["pending"][0]["id"]: True}}
    assert (await http.post(path, json=body, headers=BOB | STREAM)).status_code == 404
    unknown = await http.post(path, json={"decisions": {"other": True}})
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (400, "unknown_approval")
    assert desk.payments == []
    events = events_of(await http.post(path, json=body, headers=STREAM))
    assert events[0][0] == "call_started"
    assert (await http.post(path, json=body)).json() == events[-1][1]
    assert desk.payments == [("ada", "5")]


async def test_a_reason_refuses_the_write(http, desk):
    paused = (await start(http, "pay 5")).json()
    body = {"decisions": {paused["pending"][0]["id"]: "too much"}}
    result = (await http.post(f"/runs/{paused['run_id']}/resume", json=body)).json()
    assert "too much" in result["calls"][0]["output"]
    assert desk.payments == []


async def test_a_busy_run_is_a_409(http, desk):
    key = {"Idempotency-Key": "k"}
    async with http.stream(
        "POST", "/runs", json={"input": "slow_read"}, headers=STREAM | key
    ) as running:
        run_id = running.headers["run-id"]
        for response in [
            await http.post(f"/runs/{run_id}/resume", json={}, headers=STREAM),
            await start(http, "slow_read", key),
            await start(http, "echo next", previous_run_id=run_id),
        ]:
            assert response.status_code == 409


async def test_an_idempotency_key_belongs_to_one_user_and_one_body(http, desk):
    desk.released.set()
    key = {"Idempotency-Key": "order/1"}
    first = (await start(http, "slow_pay 5", key)).json()
    assert events_of(await start(http, "slow_pay 5", key | STREAM)) == [("result", first)]
    assert (await start(http, "slow_pay 6", key)).status_code == 422
    assert (await start(http, "slow_pay 6", key | BOB)).json()["run_id"] != first["run_id"]
    assert desk.payments == [("ada", "5"), ("bob", "6")]
    assert (await start(http, "echo", {"Idempotency-Key": "k" * 256})).status_code == 400


async def test_previous_run_id_continues_a_finished_run_of_ones_own(http, model):
    first = (await start(http, "echo one")).json()
    await start(http, "echo two", previous_run_id=f" {first['run_id']} ")
    assert model.requests[-1]["input"][: len(first["items"])] == first["items"]
    assert (await start(http, "echo", BOB, previous_run_id=first["run_id"])).status_code == 404
    paused = (await start(http, "pay 5")).json()
    refused = await start(http, "echo", previous_run_id=paused["run_id"])
    assert refused.status_code == 409
    assert refused.json()["error"]["message"] == "previous_run_id: that run is still paused"


async def test_without_a_journal(serve, model):
    http = await serve(at.Runner(model.client(), at.Executor(TOOLS), model="scripted"))
    result = (await start(http, "pay 5")).json()
    assert result["text"] == "approval_required"
    assert (await http.get(f"/runs/{result['run_id']}")).status_code == 404
    assert (await http.get("/healthz")).status_code == 200
    for response in [
        await start(http, "echo", {"Idempotency-Key": "k"}),
        await start(http, "echo", previous_run_id="r"),
        await http.post("/runs/r/resume", json={}),
    ]:
        assert (response.status_code, response.json()["error"]["code"]) == (400, "no_journal")


async def test_runs_past_the_cap_are_refused_until_one_ends(serve, desk):
    http = await serve(max_runs=1)
    first = asyncio.create_task(start(http, "slow_read"))
    await desk.entered.wait()
    for headers in (None, STREAM):
        refused = await start(http, "echo hi", headers)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    desk.released.set()
    assert (await first).status_code == 200
    assert (await start(http, "echo hi")).status_code == 200
