"""Calls that wait for a value: the owner answers a client tool, and nobody answers a job."""

import json

import jsonschema
import pytest

from .support import (
    BOB,
    BOSS,
    STREAM,
    code_of,
    decide,
    on_both_databases,
    resume,
    start,
    with_a_clerk,
)

pytestmark = on_both_databases
CARDS = [{"digits": 4242}]


@pytest.fixture(params=["own", "a sub-agent's"])
async def ask(request, serve, runner, journal):
    """`ask.http` lets anyone decide, which must not let anyone answer."""
    is_own = request.param == "own"
    http = await serve(
        runner if is_own else with_a_clerk(journal), may_decide=lambda user, owner, pending: True
    )

    async def ask(text, headers=None):
        return await start(http, text if is_own else f"clerk {text}", headers, chat_id="c")

    ask.http = http
    return ask


async def test_the_owner_answers_a_client_tool_as_its_schema_says(ask):
    http, run = ask.http, (await ask("pick one")).json()
    [pending] = run["pending"]
    assert (pending["kind"], pending["may_decide"], run["approvals"]) == ("client", True, [])
    assert (pending["description"], pending["round"]) == ("Ask which cards to use.", 1)
    assert pending["expires_at"].endswith("Z")
    form = jsonschema.Draft202012Validator(pending["answer_schema"])
    assert (form.is_valid(CARDS), form.is_valid([{"digits": "x"}])) == (True, False)

    for wrong in (True, "no", {"arguments": {}}, {"withdraw": True}, {"answer": [{"digits": "x"}]}):
        refused = await resume(http, run, {pending["id"]: wrong})
        assert code_of(refused) == (422, "invalid_decision"), wrong
    assert "digits" in refused.json()["error"]["message"]
    answer = {pending["id"]: {"answer": CARDS}}
    assert code_of(await resume(http, run, answer, BOB)) == (404, "unknown_run")
    assert code_of(await decide(http, pending["id"], True, BOSS)) == (404, "unknown_request")
    assert (await http.get("/approvals", headers=BOSS)).json()["approvals"] == []
    assert (await http.get(f"/runs/{run['run_id']}")).json() == run

    done = (await resume(http, run, answer)).json()
    assert done["text"].endswith(str(CARDS))
    assert (await resume(http, run, {pending["id"]: {"answer": []}})).json() == done


async def test_a_client_tool_can_fail(ask):
    run = (await ask("pick one")).json()
    done = await resume(ask.http, run, {run["pending"][0]["id"]: {"error": "declined"}})
    assert done.json()["text"].endswith("tool_error")


async def test_an_answer_is_no_yes_and_fits_only_its_own_run(ask, desk):
    http, other = ask.http, (await start(ask.http, "pick one", BOB)).json()
    run = (await ask("pay 5")).json()
    refused = await resume(http, run, {run["pending"][0]["id"]: {"answer": True}})
    assert (code_of(refused), desk.payments) == ((422, "invalid_decision"), [])
    refused = await resume(http, run, {other["pending"][0]["id"]: {"answer": CARDS}})
    assert code_of(refused) == (400, "unknown_approval")


@pytest.mark.parametrize("question", ["job now", "job aside"])
async def test_no_client_is_sent_a_jobs_ticket_or_can_use_it(ask, desk, journal, question):
    http, streamed = ask.http, await ask(question, STREAM)
    [ticket], path = desk.tickets, f"/runs/{streamed.headers['run-id']}"
    run = (await http.get(path)).json()
    [pending] = run["pending"]
    assert (pending["id"], pending["kind"], pending["may_decide"]) == (None, "later", False)
    assert (pending["name"], pending["late"]) == ("job", question == "job aside")

    seen = [streamed, await resume(http, run, {})]
    for decision in ({"answer": "forged"}, {"error": "forged"}, {"withdraw": True}, True, False):
        seen.append(await resume(http, run, {ticket: decision}))
        assert code_of(seen[-1]) == (400, "unknown_approval")
    seen += [await decide(http, ticket, True), await http.get(f"/approvals/{ticket}")]
    assert [each.status_code for each in seen[-2:]] == [404, 404]
    assert code_of(await http.delete("/chats/c")) == (409, "unfinished")
    assert (await journal.pending(ticket)).kind == "later"

    for each in (f"{path}/events", "/runs", "/chats", "/chats/c", "/approvals"):
        seen.append((await http.get(each)).raise_for_status())
    seen += [await ask("echo next"), await http.post(f"{path}/stop", json={})]
    assert ticket not in json.dumps([run, [each.text for each in seen]])
