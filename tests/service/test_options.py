"""`options_for`: what the application chooses for a run, and what of it a resume takes."""

import pytest
from fastapi import HTTPException
from pydantic import BaseModel, SecretStr

import async_tools as at
from async_tools.asgi import create_app
from async_tools.testing import ScriptedModel, call

from .support import BOSS, SECRET, TOOLS, code_of, decide, only_the_boss, start
from .test_threads import ag_ui, ai_sdk


async def test_it_applies_on_every_route(serve, model):
    async def options_for(request, user):
        return {"request": {"model": f"for-{user}"}, "tools": ["echo"]}

    http = await serve(options_for=options_for)
    await start(http, "echo hi")
    await http.post("/ai-sdk", json=ai_sdk("echo hi", "m1", (), False))
    await http.post("/ag-ui", json=ag_ui("echo hi", "m2", (), False))
    chosen = [(each["model"], len(each["tools"])) for each in model.requests]
    assert chosen == [("for-ada", 1)] * 6


async def test_its_state_only_begins_a_chat(serve, model):
    options = {"state": {"count": 40}}
    http = await serve(options_for=lambda request, user: options)
    texts = [(await start(http, "count", chat_id=id)).json()["text"] for id in "aab"]
    assert texts == ["41", "42", "41"]
    no_journal = at.Runner(model.client(), at.Executor(TOOLS), model="m")
    http = await serve(no_journal, options_for=lambda request, user: options)
    assert (await start(http, "count")).json()["text"] == "41"
    assert options == {"state": {"count": 40}}


async def test_a_resume_takes_only_the_output_and_the_secrets(serve, journal, desk):
    class Receipt(BaseModel):
        paid: int

    def options_for(request, user):
        asked.append(user)
        fields = {"model": f"model-{len(asked)}", "metadata": {"key": SecretStr(SECRET)}}
        later = {"tools": [], "limits": at.Limits(max_tokens=1)} if len(asked) > 1 else {}
        return {"request": fields, "output": Receipt, **later}

    model, asked = ScriptedModel([call("pay", text="5"), '{"paid": "5"}']), []
    runner = at.Runner(model.client(), at.Executor(TOOLS), model="m", journal=journal)
    http = await serve(runner, options_for=options_for, may_decide=only_the_boss)
    paused = (await start(http, "go", {"Idempotency-Key": "k"})).json()
    assert (await start(http, "go", {"Idempotency-Key": "k"})).json() == paused
    assert (await decide(http, paused["pending"][0]["id"], True, BOSS)).json()["status"] == "ok"
    done = await http.get(f"/runs/{paused['run_id']}")
    assert (done.json()["output"], asked) == ({"paid": 5}, ["ada"] * 3)
    sent = [(each["model"], each["metadata"]["key"]) for each in model.requests]
    assert (sent, SECRET in done.text) == ([("model-1", SECRET)] * 2, False)


async def test_it_can_refuse_and_its_mistakes_are_logged(serve, runner, model, caplog):
    def options_for(request, user):
        if isinstance(answer, Exception):
            raise answer
        return answer

    http = await serve(options_for=options_for)
    answer = HTTPException(402, "your budget is used up")
    assert code_of(await start(http, "echo hi")) == (402, "http")
    for answer, logged in [(None, "must return a dict"), ({"user": "bob"}, "gave 'user'")]:  # noqa: B007
        assert code_of(await start(http, "echo hi")) == (500, "internal")
        assert logged in caplog.text
    assert ((await http.get("/runs")).json()["runs"], model.requests) == ([], [])
    with pytest.raises(TypeError, match="options_for"):
        create_app(runner, authenticate=lambda request: "ada", options_for={})
