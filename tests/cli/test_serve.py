"""`async-tools serve`. Nothing here listens anywhere but on loopback."""

import asyncio
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from async_tools.asgi import create_app
from async_tools.cli import main
from async_tools.cli.errors import CommandError
from async_tools.cli.serve import _listen, check_host
from async_tools.cli.web.tokens import Tokens
from async_tools.shop.scripted import shop_script
from async_tools.testing import ScriptedModel
from async_tools_db import seed

from ..service.support import COMMAND, STREAM, client_for, launched, serving
from ..support import scripted_runner
from . import apps
from .commands import stock

TOKEN_A, TOKEN_B = "a" * 20, "b" * 20 + "=="
CROSS_SITE = [
    {"Origin": "https://elsewhere.example"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    {"Host": "rebound.example", "Origin": "http://rebound.example"},
    {"Host": "127.0.0.1.rebound.example"},
]


@pytest.mark.slow
async def test_the_demo_refuses_other_sites_and_drains_on_ctrl_c(tmp_path):
    command = [COMMAND, "serve", "--demo", "--port", "０", "--host", " LocalHost"]
    async with launched(*command, TMPDIR=str(tmp_path)) as (process, url), client_for(url) as http:
        for headers in CROSS_SITE:
            response = await http.post("/runs", json={"input": "hi"}, headers=headers)
            assert response.status_code == 403, headers
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document", "Host": "[::1]:80"}
        page = await http.get("/", headers=link)
        assert page.status_code == 200
        assert "default-src 'none'" in page.headers["content-security-policy"]
        notice = (await http.get("/about")).json()["notice"]
        assert "scripted" in notice and "Added delays" in notice
        sign_in = (await process.stderr.readline()).decode().strip()
        token = sign_in.removeprefix(f"To decide as manager, open {url}/#token=")
        me = await http.get("/me", headers={"Authorization": f"Bearer {token}"})
        assert me.json()["user"] == "manager"

        body, ours = {"input": "Stock of BOOK-001?"}, STREAM | {"Origin": url}
        async with http.stream("POST", "/runs", json=body, headers=ours) as response:
            process.send_signal(signal.SIGINT)
            assert b'"text":"BOOK-001 has 12 in stock."' in await response.aread()
        assert await process.wait() == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
async def test_tokens_choose_the_customer_on_an_endpoint(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"# customers\nSample-A = {TOKEN_A}\r\n\nsample-b={TOKEN_B}\n")
    command = [COMMAND, "serve", "--port", "0", "--tokens", tokens, "--journal", tmp_path / "runs"]
    async with (
        ScriptedModel(shop_script).serve() as endpoint,
        launched(*command, OPENAI_API_KEY="scripted", OPENAI_BASE_URL=endpoint) as (process, url),
        client_for(url, Host="shop.example") as http,
    ):

        async def ask(authorization):
            headers = {"Authorization": authorization}
            return await http.post("/runs", json={"input": "Check ORD-1002"}, headers=headers)

        assert (await ask(f"Bearer {TOKEN_A}")).json()["calls"][0]["status"] == "ok"
        assert (await ask(f"bearer  {TOKEN_B}")).json()["calls"][0]["status"] == "tool_error"
        for wrong in ["", "Bearer", f"Basic {TOKEN_A}", f"Bearer {TOKEN_A}a", b"Bearer \xff"]:
            assert (await ask(wrong)).status_code == 401
        process.terminate()
        assert TOKEN_A.encode() not in (await process.communicate())[1]
        assert process.returncode == 0
    assert (tmp_path / "runs.shop").exists()


@pytest.mark.slow
async def test_a_run_stays_with_its_shop_whichever_command_continues_it(cli, model, tmp_path):
    journal, home, other = (tmp_path / name for name in ("runs.db", "home.db", "other.db"))
    seed(home)
    seed(other)
    serve = [COMMAND, "serve", "--demo", "--no-delay", "--port", "0", "--journal", journal, "--db"]
    async with launched(*serve, home) as (_, url), client_for(url) as http:
        paused = (await http.post("/runs", json={"input": "Reserve 2 BOOK-001"})).json()
    run_id, approval = paused["run_id"], {"decisions": {paused["pending"][0]["id"]: True}}
    async with launched(*serve, other) as (_, url), client_for(url) as http:
        assert (await http.post(f"/runs/{run_id}/resume", json=approval)).status_code == 404
        assert (await http.get(f"/runs/{run_id}")).status_code == 404
        chat = {"input": "hi", "previous_run_id": run_id}
        assert (await http.post("/runs", json=chat)).status_code == 404
        assert (await http.get("/healthz")).status_code == 200
    assert (
        await cli("resume", run_id, "--journal", journal, "--db", home, "--yes")
    ).returncode == 0
    assert (stock(home, "BOOK-001"), stock(other, "BOOK-001")) == (10, 12)


@pytest.mark.slow
async def test_a_file_of_two_functions_is_served(app_files):
    command = [COMMAND, "serve", "--app", "tools.py", "--demo", "--no-delay", "--port", "0"]
    async with launched(*command, "--wire", "websocket") as (_, url), client_for(url) as http:

        async def ask(question):
            return (await http.post("/runs", json={"input": question})).json()

        assert (await http.get("/")).status_code == 200
        assert 'add {"a": …, "b": …}' in (await ask("Can you add?"))["text"]
        answer = await ask('Add {"a": 1, "b": 2}, add {"a": oops}')
        assert [call["status"] for call in answer["calls"]] == ["ok", "invalid_arguments"]
        assert answer["text"].startswith("add returned 3\n")
        paused = await ask('note {"text": "add {}", "times": 1}')
        approval = {"decisions": {paused["pending"][0]["id"]: True}}
        await http.post(f"/runs/{paused['run_id']}/resume", json=approval)
    assert Path("notes.txt").read_text() == "add {}"


async def exported(http, run_id):
    async with asyncio.timeout(30):
        while True:
            [call] = (await http.get(f"/runs/{run_id}")).json()["calls"]
            if call["status"] != "answer_later":
                return call["output"]
            await asyncio.sleep(0.05)


@pytest.mark.slow
async def test_an_export_answers_its_ticket_even_after_a_crash(tmp_path):
    command = [COMMAND, "serve", "--demo", "--port", "0", "--journal", tmp_path / "runs.db"]
    async with launched(*command) as (process, url), client_for(url) as http:
        lost = (await http.post("/runs", json={"input": "Export my shipped orders"})).json()
        process.kill()
        await process.wait()
    assert (lost["status"], lost["calls"][0]["status"]) == ("completed", "answer_later")
    async with launched(*command, "--no-delay") as (_, url), client_for(url) as http:
        assert "ORD-1001,2025-03-01,shipped" in await exported(http, lost["run_id"])
        news = {"input": "Any news?", "previous_run_id": lost["run_id"]}
        async with asyncio.timeout(30):  # The exporter holds the run for a moment longer.
            while (heard := await http.post("/runs", json=news)).status_code == 409:
                await asyncio.sleep(0.05)
        assert heard.json()["text"].startswith("Your export is ready. Orders in it: 2.")
        fresh = (await http.post("/runs", json={"input": "Export my orders"})).json()
        assert '"orders":8' in await exported(http, fresh["run_id"])


@pytest.mark.slow
async def test_a_runner_is_served_with_its_instructions_and_hooks(app_files):
    Path("agent.py").write_text(apps.RUNNER)
    command = [COMMAND, "serve", "--app", "agent.py:runner", "--port", "0"]
    async with launched(*command, OPENAI_API_KEY="") as (_, url), client_for(url) as http:
        assert "The model is mine." in (await http.get("/about")).json()["notice"]
        answer = (await http.post("/runs", json={"input": "hi"})).json()
        assert answer["text"] == "mine: Be brief. Hooked."
        assert (await http.get(f"/runs/{answer['run_id']}")).status_code == 200


async def test_the_demo_replaces_a_runners_model_and_keeps_its_hooks(cli, app_files, monkeypatch):
    async def ask_once(site, listener, on_ready):
        async with serving(site) as url, client_for(url) as http:
            print((await http.post("/runs", json={"input": "hi"})).json()["text"])

    monkeypatch.setattr("async_tools.cli.web.server.serve", ask_once)
    Path("agent.py").write_text(apps.RUNNER.replace('+= " Hooked."', '+= str(print("Hooked."))'))
    done = await cli("serve", "--app", "agent.py:runner", "--demo", "--no-delay", "--port", "0")
    assert done.stdout.startswith("Hooked.\nI am a scripted model")


@pytest.mark.parametrize("flags", [[], ["--decider", "boss"]])
async def test_tokens_with_no_decider_get_a_warning(cli, monkeypatch, flags):
    async def return_at_once(site, listener, on_ready): ...

    monkeypatch.setattr("async_tools.cli.web.server.serve", return_at_once)
    entries = f"sample-a={TOKEN_A}" + (f",boss={TOKEN_B}" if flags else "")
    monkeypatch.setenv("ASYNC_TOOLS_TOKENS", entries)
    done = await cli("serve", "--demo", "--port", "0", *flags)
    assert (done.returncode, "nobody can approve a refund" in done.stderr) == (0, not flags)


async def test_a_run_prefix_must_fit_a_url():
    runner, _ = scripted_runner([], [])
    with pytest.raises(ValueError, match="run_prefix"):
        create_app(runner, authenticate=lambda request: "ada", run_prefix="a/b")


def test_only_loopback_goes_without_tokens():
    for host in ["127.0.0.1", "127.8.8.8", "::1", "localhost"]:
        check_host(host, None)
    for host in ["0.0.0.0", "::", "0", "192.0.2.1", "localhost.example"]:
        check_host(host, Tokens(f"sample-a={TOKEN_A}"))
        with pytest.raises(CommandError, match="needs bearer tokens"):
            check_host(host, None)


@pytest.mark.parametrize(
    ("arguments", "tokens", "message"),
    [
        (["--demo", "--host", "192.0.2.1"], None, "needs bearer tokens"),
        (["--demo"], " ", "no USER=TOKEN entry"),
        (["--demo"], "sample-a=short", "entry 1 is not"),
        (["--demo"], TOKEN_A, "entry 1 is not"),
        (["--demo"], f"sample-a={TOKEN_A},sample-b={TOKEN_A}", "entry 2 repeats"),
        (["--demo"], f"{TOKEN_A}={TOKEN_B}", "no customer for token entry 1"),
        (["--demo", "--tokens", f"sample-a={TOKEN_A}"], None, "cannot read the --tokens file"),
        (["--demo", "--user", "nobody"], None, "no customer 'nobody'"),
        (["--demo", "--decider", "boss"], f"sample-a={TOKEN_A}", "--decider boss has no token"),
        (["--demo", "--decider", "a=b"], None, "name cannot hold"),
        ([], None, "OPENAI_API_KEY is not set"),
    ],
)
def test_a_bad_start_ends_with_one_line(refusal, monkeypatch, arguments, tokens, message):
    if tokens:
        monkeypatch.setenv("ASYNC_TOOLS_TOKENS", tokens)
    line = refusal("--port", "0", *arguments)
    assert message in line
    assert TOKEN_A not in line


def test_a_connection_sends_small_writes_at_once():
    with _listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_taken_port_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"cannot listen on 127.0.0.1 port {port}" in refusal("--demo", "--port", port)


@pytest.fixture
def refusal(monkeypatch, capsys):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("ASYNC_TOOLS_TOKENS", raising=False)
    monkeypatch.setattr("structlog.configure", lambda **settings: None)  # it is process-wide

    def run(*arguments):
        assert main(["serve", *arguments]) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.slow
def test_a_missing_extra_is_named():
    code = """
import sys
from pathlib import Path
sys.modules["starlette"] = None
try:
    import async_tools.asgi
except ImportError as error:
    print(error)
from async_tools.cli import main
sys.exit(main(["serve", "--demo", "--port", "0"]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert 'pip install ".[serve]"' in line
    assert 'pip install ".[serve]"' in done.stdout
