"""`deps_for`: open for just one run, and closed however that ends."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest
from fastapi import HTTPException

from async_tools.asgi import _traffic, create_app

from .support import BOSS, SECRET, STREAM, code_of, decide, only_the_boss, start


@pytest.fixture
def story():
    return []


@pytest.fixture
def session(desk, story):
    async def session(request, user):
        story.append(("open", request.headers["user"], user))
        async with anyio.create_task_group():  # as a pool or a client may hold
            yield desk
            await asyncio.sleep(0.01)  # a cancelled task would stop here
        story.append("closed")

    return session


async def test_each_form_is_taken(serve, desk, session, story):
    async def awaited(request, user):
        return desk

    desk.released.set()
    closing = [session, asynccontextmanager(session), lambda request, user: session(request, user)]
    for deps_for in [lambda request, user: desk, awaited, *closing]:
        assert (await start(await serve(deps_for=deps_for), "slow_pay 5")).json()["text"] == "paid"
    assert story == [("open", "ada", "ada"), "closed"] * 3


async def test_a_deciders_request_opens_the_owners_deps(serve, session, story):
    http = await serve(deps_for=session, may_decide=only_the_boss)
    id = (await start(http, "pay 5")).json()["pending"][0]["id"]
    for refused in [await decide(http, id, True), await http.post("/runs", json={})]:
        assert refused.is_client_error
    await decide(http, id, True, BOSS)
    assert story == [("open", "ada", "ada"), "closed", ("open", "boss", "ada"), "closed"]


async def test_a_failed_run_does_not_roll_back_its_writes(serve, session, story, desk):
    desk.released.set()
    assert (await start(await serve(deps_for=session), "slow_pay 5; abort")).status_code == 500
    assert story[-1] == "closed"


@pytest.mark.parametrize("headers", [{}, STREAM], ids=["json", "stream"])
async def test_a_disconnect_closes_them_whole(serve, session, story, desk, headers):
    request = asyncio.create_task(start(await serve(deps_for=session), "slow_read", headers))
    await desk.entered.wait()
    request.cancel()
    async with asyncio.timeout(10):
        while story[-1] != "closed":
            await asyncio.sleep(0.01)
    assert desk.cancelled.is_set()


@pytest.mark.parametrize("headers", [{}, STREAM], ids=["json", "stream"])
async def test_a_failure_to_open_is_a_status_without_detail(serve, model, caplog, headers):
    def deps_for(request, user):
        raise errors.pop()

    errors = [RuntimeError(SECRET), HTTPException(402, "pay first")]
    http = await serve(deps_for=deps_for, max_runs=1)
    assert code_of(await start(http, "echo hi", headers)) == (402, "http")
    failed = await start(http, "echo hi", headers)
    assert (code_of(failed), model.requests) == ((500, "internal"), [])
    assert SECRET not in failed.text


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_failure_to_close_keeps_the_result_in_view(serve, desk, monkeypatch, hangs):
    monkeypatch.setattr(_traffic, "_CLOSING_SECONDS", 0.05)

    async def deps_for(request, user):
        yield desk
        if hangs:
            await desk.hold()
        raise RuntimeError(SECRET)

    failed = await start(await serve(deps_for=deps_for), "echo hi")
    assert (code_of(failed), failed.json()["result"]["text"]) == ((500, "internal"), "hi")
    assert SECRET not in failed.text


async def test_mistakes_are_named(runner):
    for options, words in [
        ({"deps": 1, "deps_for": lambda request, user: 1}, "not both"),
        ({"deps_for": lambda request: 1}, r"deps_for must be a function of \(request, user\)"),
        ({"may_decide": True}, "may_decide must be a function"),
        ({"show_reasoning": "no"}, "show_reasoning"),
        ({"max_body_bytes": 0}, "max_body_bytes"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            create_app(runner, authenticate=str, **options)
