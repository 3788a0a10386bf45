"""What no client sees: another's runs, and the application's own affairs."""

import asyncio
import json
from collections import ChainMap
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

import async_tools as at
from async_tools.asgi import _app, _service
from async_tools.testing import ScriptedModel, call, error, reasoning

from .support import (
    BOB,
    DETACHED,
    SECRET,
    STREAM,
    TOOLS,
    code_of,
    events_of,
    on_both_databases,
    start,
    with_a_clerk,
)


def attempts(run_id, id, chat="c"):
    return {
        "POST /runs/{run_id}/stop": (f"/runs/{run_id}/stop", {}),
        "GET /runs/{run_id}/events": (f"/runs/{run_id}/events", None),
        "GET /chats": ("/chats", None),
        "GET /chats/{id}": (f"/chats/{chat}", None),
        "DELETE /chats/{id}": (f"/chats/{chat}", None),
        "GET /ai-sdk/{id:path}/stream": (f"/ai-sdk/{chat}/stream", None),
        "GET /approvals/{id}": (f"/approvals/{id}", None),
        "POST /runs": ("/runs", {"input": "echo hi", "previous_run_id": run_id}),
        "GET /runs/{run_id}": (f"/runs/{run_id}", None),
        "POST /runs/{run_id}/resume": (f"/runs/{run_id}/resume", {"decisions": {id: True}}),
        "POST /runs/{run_id}/cancel": (f"/runs/{run_id}/cancel", {}),
        "POST /approvals/{id}": (f"/approvals/{id}", {"decision": True}),
        "GET /runs": ("/runs", None),
        "GET /approvals": ("/approvals", None),
    }


def test_every_route_is_tried():
    in_test_threads, hold_no_run = {"POST /ai-sdk", "POST /ag-ui"}, {"GET /me", "GET /healthz"}
    routes = {f"{method} {path}" for method, path, _ in _app._ROUTES}
    assert routes == attempts("r", "a").keys() | in_test_threads | hold_no_run


@pytest.mark.parametrize("chat_id", [None, "support"])
@pytest.mark.parametrize("question", ["pay 5", "pay_later 5", "pay_later 5; slow_pay 6"])
@on_both_databases
async def test_anothers_run_and_chat_are_as_if_they_were_not_there(serve, desk, question, chat_id):
    http = await serve(run_prefix="eu-")
    elsewhere = await serve(run_prefix="us-", may_decide=lambda user, owner, pending: True)
    strict = await serve(run_prefix="eu-", may_decide=lambda user, owner, pending: user == owner)
    asking = asyncio.create_task(start(http, question, DETACHED, chat_id=chat_id))
    await (desk.entered.wait() if "slow_pay" in question else asking)
    [listed] = (await http.get("/runs")).json()["runs"]
    run = (await http.get(f"/runs/{listed['run_id']}")).json()
    real = attempts(run["run_id"], run["pending"][0]["id"], run["chat_id"])
    absent = attempts("eu-none", "none", "none")
    for client, headers in [(http, BOB), (strict, BOB), (elsewhere, None)]:
        for route in real:
            got, expected = [
                await client.request(route.split()[0], path, json=body, headers=headers)
                for path, body in (real[route], absent[route])
            ]
            assert (got.status_code, got.text) == (expected.status_code, expected.text), route
            assert got.status_code in (204, 404) or not any(got.json().values()), route
    assert ((await http.get(f"/runs/{run['run_id']}")).json(), desk.payments) == (run, [])
    desk.released.set()
    assert (await asking).json()["status"] != "cancelled"


async def test_every_route_but_the_probe_needs_a_user(serve):
    http = await serve(authenticate=lambda request: None)
    for method, path, _ in _app._ROUTES:
        response = await http.request(method, path, json={})
        assert response.status_code == (200 if path == "/healthz" else 401), path


async def everything_shown(http, question="go"):
    streamed = await start(http, question, STREAM)
    runs = await http.get("/runs")
    stored = await http.get(f"/runs/{runs.json()['runs'][0]['run_id']}")
    message = {"id": "m", "role": "user", "content": question}
    message["parts"] = [{"type": "text", "text": question}]
    body = {"id": "a", "threadId": "b", "runId": "r", "messages": [message]}
    others = [await http.post(path, json=body) for path in ("/ai-sdk", "/ag-ui")]
    chat = f"/chats/{runs.json()['runs'][0]['chat_id']}"
    others += [runs, await http.get(chat), await http.get(f"{stored.url.path}/events")]
    return streamed, [each.text for each in (streamed, stored, *others)]


@pytest.fixture
def serve_script(serve, journal):
    async def serve_script(script, tools=TOOLS, app=(), **options):
        client = ScriptedModel(script).client()
        runner = at.Runner(client, at.Executor(tools), model="m", journal=journal, **options)
        return await serve(runner, **dict(app))

    return serve_script


@pytest.mark.parametrize("shown", [False, True])
async def test_reasoning_is_shown_only_on_request(serve_script, shown):
    thought = {**reasoning("pondering"), "encrypted_content": SECRET}
    signed = {**call("echo", text="hi"), "chat": {"signature": SECRET}}
    http = await serve_script([[thought, signed], "done"], app={"show_reasoning": shown})
    _, texts = await everything_shown(http)
    assert ["pondering" in text for text in texts[:4]] == [shown] * 4
    assert ["pondering" in text for text in texts[5:]] == [shown] * 2
    assert SECRET not in "".join(texts)


async def test_what_a_tool_emits_is_shown_as_a_return_value_is(serve_script, caplog):
    @dataclass
    class Progress:
        done: int

    class Account(BaseModel):
        token: SecretStr

    @at.read_tool
    async def report(ctx: at.Context) -> str:
        """Emit all sorts."""
        ctx.emit(
            {"on": date(2026, 1, 2), "price": Decimal("1.50"), "odd": [float("nan"), "\ud800"]}
        )
        ctx.state["secret"] = SECRET
        for data in [[Progress(1)], Account(token=SECRET), RuntimeError(SECRET), ctx]:
            ctx.emit(data)
        return "done"

    streamed, texts = await everything_shown(await serve_script([call("report"), "ok"], [report]))
    emitted = [data["data"] for name, data in events_of(streamed) if name == "call_emitted"]
    plain = {"on": "2026-01-02", "price": "1.50", "odd": [None, "\\ud800"]}
    assert emitted == [plain, [{"done": 1}], {"token": "**********"}]
    assert SECRET not in "".join(texts)
    assert "RuntimeError, which has no JSON form" in caplog.text


async def test_a_sub_agents_events_stay_on_the_server(serve, journal):
    streamed, texts = await everything_shown(await serve(with_a_clerk(journal)), "clerk count")
    assert events_of(streamed)[-1][1]["text"] == "The clerk says: 1"
    assert not any(word in "".join(texts) for word in (SECRET, "emitted"))


async def test_why_a_response_was_discarded_stays_on_the_server(serve_script):
    def script(turn):
        return ["Half", error(message=SECRET, retry_after=0)] if turn.attempt % 2 else "Whole"

    streamed, texts = await everything_shown(await serve_script(script, retries=1))
    [discarded] = [data for name, data in events_of(streamed) if name == "round_discarded"]
    assert discarded.keys() == {"round", "elapsed_ms"}
    assert SECRET not in "".join(texts)


PARTS = [{"type": "input_text", "text": "a receipt"}]


@pytest.mark.parametrize(
    ("value", "shown"),
    [(at.Content(PARTS), PARTS), (ChainMap({"a": 1}), {"a": 1}), (["\ud800"], ["\\ud800"])],
    ids=["content", "mapping", "surrogate"],
)
async def test_a_final_tools_value_is_shown_as_the_model_would_get_it(serve_script, value, shown):
    @at.write_tool(final=True, approval=False)
    async def finish():
        """End the run."""
        return value

    http = await serve_script([call("finish")], [finish])
    result = (await start(http, "go")).json()
    assert (result["status"], result["output"]) == ("completed", shown)
    assert (await http.get(f"/runs/{result['run_id']}")).json() == result
    assert at.Result(status="completed", output=value).to_dict()["output"] == shown


async def test_a_stream_that_fails_at_its_end_says_so(http, monkeypatch):
    http.headers["Connection"] = "close"  # uvicorn closes it after an exception

    def broken(*arguments):
        raise RuntimeError(SECRET)

    monkeypatch.setattr(_service, "public_result", broken)
    streamed, texts = await everything_shown(http, "echo hi")
    name, data = events_of(streamed)[-1]
    assert (name, data["error"]["code"]) == ("error", "internal")
    assert ('"type":"error"' in texts[2], "RUN_ERROR" in texts[3]) == (True, True)
    assert SECRET not in "".join(texts)


def fail(ctx, round):
    raise RuntimeError(SECRET)


def spoil_the_state(ctx, round):
    ctx.state[SECRET] = object()


@pytest.mark.parametrize(("hook", "code"), [(fail, "hook"), (spoil_the_state, "state")])
async def test_a_hooks_failure_has_a_code_and_no_detail(serve_script, hook, code):
    response, texts = await everything_shown(await serve_script(["hi"], before_round=hook))
    assert code_of(response) == (500, code)
    assert SECRET not in "".join(texts)


async def test_a_missing_secret_is_not_named(serve_script, desk):
    script = [call("pay", text="5"), "ok"]
    first = await serve_script(script, request={"metadata": {"hunter2": SecretStr(SECRET)}})
    paused = (await start(first, "go")).json()
    body = {"decisions": {paused["pending"][0]["id"]: True}}
    refused = await (await serve_script(script)).post(f"/runs/{paused['run_id']}/resume", json=body)
    assert (code_of(refused), desk.payments) == ((500, "missing_secret"), [])
    assert "hunter2" not in json.dumps(paused) + refused.text


async def test_a_stop_is_an_ending_with_its_reason(serve_script):
    http = await serve_script(["hi"], before_round=lambda ctx, round: round.stop("off topic"))
    result = (await start(http, "go")).json()
    assert (result["status"], result["reason"]) == ("stopped", "off topic")
    assert (await start(http, "go", previous_run_id=result["run_id"])).status_code == 200
