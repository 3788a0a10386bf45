"""The examples in the service's pages, run as they say to."""

import asyncio
import json
import re
import shutil
import sqlite3
import sys
from contextlib import AsyncExitStack, closing
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from async_tools.testing import ScriptedModel, call, usage

from ..examples import examples, run_examples
from ..support import ROOT
from .support import CLIENTS, client_for, decide, launched, needs_clients, serving, start, until

PAGE = (ROOT / "docs" / "service.md").read_text("utf-8")
EXAMPLE, WITH_A_MANAGER, WITH_BUDGETS = examples("docs/service.md")
REFUND = [call("refund", order_id="A100"), lambda turn: turn.outputs[0]["data"]]


def test_the_example_takes_under_15_lines_besides_its_tool():
    without_tool = re.sub(r"@write_tool\n.*?\n\n", "", EXAMPLE, flags=re.DOTALL)
    assert len([line for line in without_tool.splitlines() if line]) < 15


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
async def test_the_example_authenticates_streams_and_waits_for_approval(tmp_path):
    ask, approve = re.findall(r"```sh\n(curl .*?)```", PAGE, re.DOTALL)
    (tmp_path / "app.py").write_text(EXAMPLE)
    model = ScriptedModel(REFUND)
    command = [sys.executable, "-m", "uvicorn", "app:app", "--port", "0"]
    settings = {"OPENAI_API_KEY": "scripted", "TOKEN": "right"}

    async def run(line, token):
        line = f"TOKEN={token}; no_proxy=127.0.0.1 " + line.replace("http://127.0.0.1:8000", url)
        shell = await asyncio.create_subprocess_shell(line, stdout=asyncio.subprocess.PIPE)
        return (await shell.communicate())[0].decode()

    async with (
        model.serve() as endpoint,
        launched(*command, cwd=tmp_path, OPENAI_BASE_URL=endpoint, **settings) as (_, url),
    ):
        assert json.loads(await run(ask, "wrong"))["error"]["code"] == "unauthorized"
        stream = await run(ask, "right")
        assert stream.startswith("event: round_started\n")
        paused = json.loads(stream.rpartition("event: result\ndata: ")[2])
        approve = approve.replace("RUN_ID", paused["run_id"])
        approve = approve.replace("PENDING_ID", paused["pending"][0]["id"])
        assert json.loads(await run(approve, "right"))["text"] == "refunded A100"


def test_the_service_with_a_manager_takes_under_30_lines():
    assert len(WITH_A_MANAGER.splitlines()) < 30


async def test_the_parts_on_the_http_page_are_taken(http, model):
    [parts] = blocks("http", "json")
    assert (await start(http, json.loads(parts))).status_code == 200
    assert model.requests[0]["input"][0]["content"] == json.loads(parts)


def blocks(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def bearer(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def refunds():
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE IF NOT EXISTS refunds (customer, order_id)")
        return shop.execute("SELECT * FROM refunds").fetchall()


@pytest.fixture
async def serve_example(tmp_path, monkeypatch):
    """Serves an example that imports `modules`, and gives a client that is signed in as `user`."""
    monkeypatch.chdir(tmp_path)
    async with AsyncExitStack() as stack:

        async def serve_example(source, model, user, **modules):
            for name, module in modules.items():
                monkeypatch.setitem(sys.modules, name, module)
            monkeypatch.setenv("OPENAI_BASE_URL", await stack.enter_async_context(model.serve()))
            monkeypatch.setenv("OPENAI_API_KEY", "scripted")
            app = (await run_examples(source))["app"]
            await stack.enter_async_context(app.router.lifespan_context(app))
            url = await stack.enter_async_context(serving(app))
            client = client_for(f"{url}/assistant", authorization=f"Bearer {user}")
            return await stack.enter_async_context(client)

        yield serve_example


@pytest.fixture
async def shop(serve_example):
    """The example with a manager, and a client that is signed in as her."""
    assert refunds() == []
    return await serve_example(WITH_A_MANAGER, ScriptedModel(REFUND), "grace", accounts=Accounts())


async def test_a_manager_approves_a_customers_refund_and_not_her_own(shop):
    customer = {"authorization": "Bearer ada"}
    for headers in (customer, None):
        id = (await start(shop, "Refund A100", headers)).json()["pending"][0]["id"]
        assert (await decide(shop, id, True, headers)).status_code == 403
    [waiting] = (await shop.get("/approvals")).json()["approvals"]
    assert (await decide(shop, waiting["id"], True)).json()["status"] == "ok"
    assert refunds() == [("ada", "A100")]


class Accounts:
    """Stands for the reader's `accounts.py`. A token costs a cent."""

    MANAGERS = ("grace",)
    authenticate = staticmethod(bearer)

    def __init__(self):
        self.told, self.charges = {}, {}

    async def model(self, user):
        return "large" if user == "ada" else "small"

    async def dollars_left(self, user):
        return 3 - sum(tokens for who, _, tokens in self.charges.values() if who == user) / 100

    async def tell_managers(self, id, user, pending):
        self.told[id] = user, pending

    async def charge_once(self, key, user, model, tokens):
        self.charges[key] = user, model, tokens["total_tokens"]


async def test_the_service_with_budgets_takes_under_40_lines(serve_example):
    def script(turn):
        is_asked = turn.round == 1 and "Refund" in turn.question
        return [REFUND[0] if is_asked else "Done.", usage(input_tokens=90, output_tokens=10)]

    def has(records, count):
        return until(lambda: asyncio.sleep(0, len(records) == count))

    assert len(WITH_BUDGETS.splitlines()) < 40
    accounts, model = Accounts(), ScriptedModel(script)
    tools = SimpleNamespace(refund=(await run_examples(EXAMPLE))["refund"])
    http = await serve_example(WITH_BUDGETS, model, "ada", accounts=accounts, tools=tools)
    await start(http, "Refund A100", chat_id="c")
    await has(accounts.told, 1)
    [(user, pending)] = accounts.told.values()
    decided = await decide(http, pending.id, True, {"authorization": "Bearer grace"})
    assert (user, decided.json()["status"]) == ("ada", "ok")
    await start(http, "Thanks", chat_id="c")
    assert "refunded A100" in json.dumps(model.requests[-1])
    await start(http, "Hello", {"authorization": "Bearer bob"}, chat_id="c")
    await has(accounts.charges, 3)
    refused = (await start(http, "More", chat_id="c")).json()
    assert (refused["status"], refused["reason"]) == ("stopped", "Your budget is used up.")
    charged = [("ada", "large", 100), ("ada", "large", 200), ("bob", "small", 100)]
    assert sorted(accounts.charges.values()) == charged


async def run_in_node(source, url, *actions, meanwhile=None):
    """What is on screen, or printed, in the end."""
    source = source.replace('"/assistant', f'"{url.join("/assistant")}')
    pipe = asyncio.subprocess.PIPE
    node = await asyncio.create_subprocess_exec(
        "node", "example.js", source, *actions, cwd=CLIENTS, stdin=pipe, stdout=pipe
    )
    if meanwhile:
        await node.stdout.readline()
        await meanwhile()
    printed, _ = await node.communicate(b"\n")
    assert node.returncode == 0
    return printed.decode()


@pytest.mark.slow
@needs_clients
async def test_the_use_chat_client_waits_for_the_manager(shop):
    async def approve():
        [waiting] = (await shop.get("/approvals")).json()["approvals"]
        await decide(shop, waiting["id"], True)

    [source] = blocks("front-ends", "jsx")
    waiting = await run_in_node(source, shop.base_url, "say Refund A100", "see Check")
    assert "Send" not in waiting
    [request] = (await shop.get("/approvals")).json()["approvals"]
    await decide(shop, request["id"], False)
    actions = ["say Refund A100", "see Check", "wait", "press Check", "see refunded A100"]
    screen = await run_in_node(source, shop.base_url, *actions, meanwhile=approve)
    assert (screen.count("refunded A100"), refunds()) == (1, [("ada", "A100")])
    assert not re.search("Approve|Check", screen)


@pytest.mark.slow
@needs_clients
async def test_both_clients_decide_where_their_user_may(serve, desk):
    def mounted(app):
        return Starlette(routes=[Mount("/assistant", app)])

    url = (await serve(authenticate=bearer, wrap=mounted)).base_url
    [component], [script] = blocks("front-ends", "jsx"), blocks("front-ends", "js")
    actions = ["say pay 5", "press Approve", "see paid", "say pay 6", "press Deny", "see denied"]
    await run_in_node(component, url, *actions)
    assert await run_in_node(script.replace("Refund A100", "pay 7"), url) == "paid\n"
    assert desk.payments == [("ada", "5"), ("ada", "7")]
