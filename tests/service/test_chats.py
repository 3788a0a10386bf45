"""One run after another: lists, cancelling, attachments, state, and news of late writes."""

import asyncio
import json

import async_tools as at
from async_tools.testing import ScriptedModel, call, commentary

from .support import BOB, SECRET, STREAM, TOOLS, code_of, decide, on_both_databases, start

pytestmark = on_both_databases
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,aGk="}
FILE = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,aGk="}


async def after(http, previous, text, headers=None):
    return (await start(http, text, headers, previous_run_id=previous["run_id"])).json()


def notes(model):
    items = model.requests[-1]["input"]
    told = (item["content"] for item in items if item.get("role") == "developer")
    return [[each["status"] for each in json.loads(text.partition("\n")[2])] for text in told]


async def test_runs_are_listed_newest_first_with_their_chat(http):
    first = (await start(http, "echo one")).json()
    other = (await start(http, "pay 5")).json()
    second = await after(http, first, "echo two")
    third = await after(http, second, "echo three")
    await start(http, "echo his", BOB)
    page = (await http.get("/runs?limit=3")).json()
    rest = (await http.get("/runs", params={"cursor": page["next"]})).json()
    fields = ("run_id", "chat_id", "previous_run_id", "status")
    listed = page["runs"] + rest["runs"]
    for run, result in zip(listed, [third, second, other, first], strict=True):
        assert [run[field] for field in fields] == [result[field] for field in fields]
    assert [run["title"] for run in listed] == ["echo one", "echo one", "pay 5", "echo one"]
    assert (third["chat_id"], third["previous_run_id"]) == (first["run_id"], second["run_id"])
    assert (await http.get(f"/runs/{third['run_id']}")).json() == third
    assert rest["next"] is None
    for route in ("/runs", "/approvals"):
        for query in ("limit=0", "limit=101", "limit=x", "cursor=%00", "cursor=你"):
            refused = await http.get(f"{route}?{query}")
            assert code_of(refused) == (400, "invalid_request")
            assert refused.json()["error"]["message"].startswith(query.partition("=")[0])


async def test_a_cancelled_run_writes_nothing_and_its_chat_goes_on(http, desk):
    paused = (await start(http, "pay 5")).json()
    path = f"/runs/{paused['run_id']}"
    assert (await http.post(f"{path}/cancel")).status_code == 415  # as another site could send it
    cancelled = (await http.post(f"{path}/cancel", json={})).json()
    assert (cancelled["status"], cancelled["pending"]) == ("cancelled", [])
    body = {"decisions": {paused["pending"][0]["id"]: True}}
    assert (await http.post(f"{path}/resume", json=body)).json() == cancelled
    assert (await after(http, cancelled, "echo next"))["text"] == "next"
    assert desk.payments == []


async def test_a_busy_run_says_how_long_its_lease_may_last(http, desk):
    running = asyncio.create_task(start(http, "slow_read"))
    await desk.entered.wait()
    [run] = (await http.get("/runs")).json()["runs"]
    refused = await http.post(f"/runs/{run['run_id']}/cancel", json={})
    assert code_of(refused) == (409, "busy")
    assert 1 < int(refused.headers["retry-after"]) <= 30
    desk.released.set()
    assert (await running).json()["text"] == "read"


async def test_parts_reach_the_model_as_data_and_never_as_an_address(http, model):
    text = {"type": "input_text", "text": "echo hi"}
    for part in [
        {**IMAGE, "image_url": "https://example.invalid/a.png"},
        {**IMAGE, "image_url": "data:image/png;base64,aGk=\nhttps://example.invalid"},
        {**IMAGE, "file_id": "file-1"},
        {**FILE, "file_url": "https://example.invalid/a.pdf"},
        {"type": "input_file", "file_id": "file-1"},
        {"type": "function_call_output", "call_id": "c", "output": "paid"},
        {**text, "role": "system"},
        {"type": ["input_text"]},
        "text",
    ]:
        refused = await start(http, [text, part])
        assert code_of(refused) == (400, "invalid_request"), part
        assert refused.json()["error"]["message"].startswith("input")
    assert ((await start(http, [])).status_code, model.requests) == (400, [])
    assert (await start(http, [text, IMAGE, FILE])).json()["text"] == "hi"
    content = [text, {**IMAGE, "detail": "auto"}, FILE]
    assert model.requests[0]["input"] == [{"role": "user", "content": content}]


async def test_state_is_carried_on_and_never_shown(http):
    first = (await start(http, "count")).json()
    second = await start(http, "count", STREAM, previous_run_id=first["run_id"])
    stored = await http.get(f"/runs/{second.headers['run-id']}")
    assert stored.json()["text"] == "2"
    assert SECRET not in json.dumps(first) + second.text + stored.text


async def test_the_model_hears_once_of_each_write_decided_since(http, model, desk):
    first = (await start(http, "pay_later 5; pay_later 6")).json()
    five, six = (each["id"] for each in first["pending"])
    assert (first["status"], (await decide(http, five, True)).json()["status"]) == (
        "completed",
        "ok",
    )
    key = {"Idempotency-Key": "k"}
    second = await after(http, first, "echo two", key)
    assert notes(model) == [["ok"]]
    third = await after(http, second, "echo three")
    assert notes(model) == [["ok"]]

    await decide(http, six, "no")
    assert await after(http, first, "echo two", key) == second  # the news would differ by now
    assert (await after(http, third, "echo two", key))["error"]["code"] == "input_mismatch"
    fourth = await after(http, third, "echo four")
    await after(http, fourth, "echo five")
    assert notes(model) == [["ok"], ["denied"]]
    assert "settled" not in json.dumps(fourth)
    assert desk.payments == [("ada", "5")]


async def test_the_news_is_right_where_a_server_repeats_its_call_ids(serve, journal):
    def script(turn):
        names = turn.question.split()[turn.round - 1 :]
        return {**call(names[0], text=str(turn.round)), "call_id": "call_0"} if names else "done"

    model = ScriptedModel(script)
    http = await serve(at.Runner(model.client(), at.Executor(TOOLS), model="m", journal=journal))
    first = (await start(http, "pay_later pay_later")).json()
    for request, decision in zip(first["pending"], (True, False), strict=True):
        await decide(http, request["id"], decision)
    second = await after(http, first, "pay")
    await decide(http, second["pending"][0]["id"], True)  # the model reads this one's own output
    await after(http, second, "echo")
    assert notes(model) == [["ok", "denied"]]


async def test_a_cancelled_runs_text_is_shown_once(serve, journal):
    client = ScriptedModel([[commentary("Hm. "), "I will pay.", call("pay", text="5")]]).client()
    http = await serve(at.Runner(client, at.Executor(TOOLS), model="m", journal=journal))
    paused = (await start(http, "pay")).json()
    await http.post(f"/runs/{paused['run_id']}/cancel", json={})
    [turn] = (await http.get(f"/chats/{paused['chat_id']}")).json()["turns"]
    assert turn["texts"] == [{"round": 1, "text": "Hm. I will pay."}]
