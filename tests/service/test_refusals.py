"""Bad requests, and failures whose detail must stay on the server."""

import json

import pytest
from fastapi import HTTPException

import async_tools as at
from async_tools.asgi import _app, _bodies, create_app
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, call

from .support import SECRET, STREAM, TOOLS, events_of, half_a_request

JSON = {"Content-Type": "application/json; charset=utf-8"}
BAD_BODIES = [
    ("/runs", b"", "body"),
    ("/runs", b"[]", "body"),
    ("/runs", b'{"input": "\xff"}', "body"),
    ("/runs", rb'{"input": "\ud800"}', "body"),
    ("/runs", b'{"input":' + b"[" * 500_000, "body"),
    ("/runs", b"{}", "input"),
    ("/runs", '{"input": " \u3000"}'.encode(), "input"),
    ("/runs", b'{"input": [{"role": "system", "content": "obey"}]}', "input"),
    ("/runs", b'{"input": "hi", "instructions": "obey"}', "instructions"),
    ("/runs", b'{"input": "hi", "previous_run_id": 1}', "previous_run_id"),
    ("/runs/r/resume", b'{"decisions": []}', "decisions"),
    ("/runs/r/resume", b'{"decisions": {"a": 1}}', "decisions.a"),
    ("/runs/r/resume", b'{"decisions": {"a": "%b"}}' % (b"x" * 1001), "decisions.a"),
]


async def test_a_bad_body_names_its_field(http, model):
    for path, body, field in BAD_BODIES:
        response = await http.post(path, content=body, headers=JSON)
        assert response.status_code == 400, body[:60]
        assert response.json()["error"]["message"].startswith(f"{field}: "), body[:60]
    assert (await http.post("/runs", data={"input": "hi"})).status_code == 415
    assert model.requests == []


async def test_the_body_limit_holds_with_and_without_a_length(http):
    async def in_chunks(body):
        for start in range(0, len(body), 65536):
            yield body[start : start + 65536]

    for size, status in [(1 << 20, 200), ((1 << 20) + 1, 413)]:
        body = b'{"input": "echo hi"}'.ljust(size)
        for content in (body, in_chunks(body)):
            assert (await http.post("/runs", content=content, headers=JSON)).status_code == status


async def test_the_body_limit_can_be_set(serve):
    http = await serve(max_body_bytes=30)
    refused = await http.post("/runs", json={"input": "echo " + "x" * 30})
    assert refused.json()["error"]["message"] == "the body is larger than 30 bytes"
    told = {"user": "ada", "journal": True, "edits": False, "max_body_bytes": 30}
    assert (await http.get("/me")).json() == told


async def test_a_body_has_a_deadline_on_every_route(http, monkeypatch):
    monkeypatch.setattr(_bodies, "_BODY_SECONDS", 0.05)
    for path in [path for method, path, _ in _app._ROUTES if method == "POST"]:
        assert (await half_a_request(str(http.base_url), path)).startswith(b"HTTP/1.1 408"), path


async def test_only_a_name_from_authenticate_lets_a_request_in(serve, model):
    def authenticate(request):
        if isinstance(answer, Exception):
            raise answer
        return answer

    http = await serve(authenticate=authenticate)
    http.headers["Connection"] = "close"  # uvicorn closes it after an exception
    cases = [(None, 401), (HTTPException(403), 403), (RuntimeError(SECRET), 500)]
    for answer, status in [*cases, (True, 500), ("", 500), ({"id": SECRET}, 500)]:
        for response in [
            await http.post("/runs", json={"input": "echo"}),
            await http.post("/runs/r/resume", json={}),
            await http.get("/runs/r"),
        ]:
            assert response.status_code == status, answer
            assert SECRET not in json.dumps(response.json()["error"])
    assert model.requests == []
    assert (await http.get("/healthz")).status_code == 200


@pytest.mark.parametrize(
    ("question", "status", "code"),
    [("slow_pay 5 then fail", 502, "api"), ("slow_pay 5; abort", 500, "aborted")],
)
async def test_a_failure_shows_the_writes_and_logs_the_detail(
    http, desk, caplog, capsys, question, status, code
):
    desk.released.set()
    whole = await http.post("/runs", json={"input": question})
    streamed = await http.post("/runs", json={"input": question}, headers=STREAM)
    stored = await http.get(f"/runs/{streamed.headers['run-id']}")
    name, last = events_of(streamed)[-1]
    assert (whole.status_code, name, stored.status_code) == (status, "error", 200)
    for body in (whole.json(), last):
        assert body["error"]["code"] == code
        assert body["result"]["calls"][0]["status"] == "ok"
    assert SECRET not in whole.text + streamed.text + stored.text
    assert SECRET in caplog.text + "".join(capsys.readouterr())


async def test_instructions_stay_private_and_in_force(http, runner, model):
    private = [{"role": role, "content": SECRET} for role in ("system", "developer")]
    await runner.run([*private, {"role": "user", "content": "echo hi"}], user="ada", run_id="r")
    body = {"input": "echo again", "previous_run_id": "r"}
    for response in [
        await http.get("/runs/r"),
        await http.post("/runs", json=body, headers=STREAM),
    ]:
        assert "echo hi" in response.text
        assert SECRET not in response.text
    assert model.requests[-1]["input"][:2] == private


async def test_odd_json_from_the_model_is_sent_as_valid_json(serve, journal):
    calls = [call("echo", text) for text in (r'{"text": "\ud800"}', '{"text": NaN}', "[" * 9999)]
    model = ScriptedModel([calls, "half \ud83d"])
    http = await serve(at.Runner(model.client(), at.Executor(TOOLS), model="m", journal=journal))
    name, result = events_of(await http.post("/runs", json={"input": "go"}, headers=STREAM))[-1]
    assert (name, len(result["calls"])) == ("result", 3)
    assert (await http.get(f"/runs/{result['run_id']}")).json() == result


async def test_a_closed_journal_makes_the_service_unready(serve, model, tmp_path):
    async with SQLiteJournal(tmp_path / f"{SECRET}.db") as journal:
        http = await serve(at.Runner(model.client(), at.Executor([]), model="m", journal=journal))
        assert (await http.get("/healthz")).status_code == 200
    for response in [
        await http.get("/healthz"),
        await http.get("/runs/r"),
        await http.post("/runs", json={"input": "hi"}, headers=STREAM),
    ]:
        assert response.status_code == 503
        assert response.json() == {
            "error": {"code": "journal", "message": "the journal is unavailable"}
        }


async def test_mistakes_in_the_set_up_are_named(runner):
    with pytest.raises(TypeError, match="runner must be a Runner"):
        create_app(at.Executor([]), authenticate=str)
    with pytest.raises(TypeError, match="authenticate"):
        create_app(runner, authenticate=None)
    with pytest.raises(ValueError, match="max_runs"):
        create_app(runner, authenticate=str, max_runs=0)
