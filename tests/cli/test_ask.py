"""`async-tools ask`, against a scripted model over HTTP."""

import asyncio
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from subprocess import DEVNULL, PIPE

import pytest

from async_tools.shop.scripted import shop_script
from async_tools.testing import call

from .commands import KEY, on_terminal, shell, stock

pytestmark = pytest.mark.slow

HOSTILE = "\x1b]0;title\x07\x9b2J\r[bold red]x[/] [/oops] :smile: \u202e"
SPELLED_OUT = "[bold red]x[/] [/oops] :smile: \\u202e"


def rounds(result):
    return [(call["round"], call["name"]) for call in result["calls"]]


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
async def test_two_calls_in_one_round(cli, model, flags):
    done = await cli("ask", "请告诉我订单 ORD-1002 的状态，以及商品 BOOK-001 的库存。", *flags)
    assert done.returncode == 0
    assert (
        done.stdout
        == "订单 ORD-1002 的状态是处理中。\n商品 BOOK-001（异步编程入门书）库存 12 件。\n"
    )
    assert '→ get_stock(sku="BOOK-001")' in done.stderr
    assert "tool=get_stock" in done.stderr
    assert [bool(request.get("stream")) for request in model.requests] == [not flags] * 2


async def test_a_chain_in_two_rounds(cli, model):
    result = json.loads(
        (await cli("ask", "查询订单 A100 的运费，并说明计算依据。", "--json")).stdout
    )
    assert rounds(result) == [(1, "get_order"), (2, "quote_shipping")]
    assert "12.00 元" in result["text"]


@pytest.mark.parametrize(
    ("wire", "field"), [(" WebSocket", "previous_response_id"), ("chat", "messages")]
)
async def test_a_chain_on_another_wire(cli, model, wire, field):
    done = await cli("ask", "Shipping for A100?", "--wire", wire)
    assert "Order A100 comes to ¥219.00" in done.stdout
    assert "costs ¥12.00" in done.stdout
    assert model.requests[-1][field]


@pytest.mark.parametrize("wire", ["websocket", "chat"])
async def test_no_server_on_another_wire(cli, wire):
    done = await cli("ask", "hi", "--wire", wire, "--log-level", "error")
    assert "cannot reach http://127.0.0.1:" in only_line(done)


async def test_a_greeting_runs_no_tool(cli, model):
    result = json.loads((await cli("ask", "你好", "--json")).stdout)
    assert (result["status"], result["calls"]) == ("completed", [])
    assert result["text"].startswith("你好")


async def test_settings_reach_the_request(cli, model, monkeypatch):
    await cli("ask", "hi")
    monkeypatch.setenv("MODEL_NAME", "from-environment")
    await cli("ask", "hi", "--temperature", "０")
    await cli("ask", "hi", "--model", "from-flag")
    assert [(request["model"], request.get("temperature")) for request in model.requests] == [
        ("gpt-4o-mini", None),
        ("from-environment", 0),
        ("from-flag", None),
    ]


async def test_the_user_as_people_type_it(cli, model):
    done = await cli("ask", "ORD-2001 and ORD-1001?", "--user", " Ｓample－B ")
    assert "ORD-2001 is processing" in done.stdout
    assert "ORD-1001 was not found" in done.stdout


async def test_a_write_without_a_terminal_needs_yes(cli, model, shop_path):
    refused = await cli("ask", "Reserve 2 BOOK-001", "--db", shop_path)
    assert "--yes" in refused.stderr
    assert stock(shop_path, "BOOK-001") == 12
    await cli("ask", "Reserve 2 BOOK-001", "--db", shop_path, "--yes")
    assert stock(shop_path, "BOOK-001") == 10


async def test_a_terminal_is_asked_about_each_write(model, shop_path):
    question = "Reserve 1 BOOK-001, 5 BOOK-002 and 3 TEA-002, then cancel a100"
    model.reply = lambda turn: shop_script(turn) if turn.round == 1 else HOSTILE
    async with on_terminal("ask", question, "--db", shop_path) as terminal:
        for shown, answer in [
            ('reserve_stock(sku="BOOK-001", quantity=1)', " Ｙ \n"),
            ('reserve_stock(sku="BOOK-002", quantity=5)', "\n"),
            ('reserve_stock(sku="TEA-002", quantity=3)', "\x04"),
            ('cancel_order(order_id="A100")', "no\n"),
        ]:
            await terminal.expect(f"Run {shown}? [y/N]")
            terminal.type(answer)
        assert await terminal.exit_status() == 0
    left = [stock(shop_path, sku) for sku in ("BOOK-001", "BOOK-002", "TEA-002", "BOOK-003")]
    assert left == [11, 5, 3, 23]
    assert SPELLED_OUT in terminal.screen
    assert "\x1b]" not in terminal.screen


async def test_ctrl_c_at_the_question_writes_nothing(model, shop_path):
    async with on_terminal("ask", "Reserve 1 BOOK-001", "--db", shop_path) as terminal:
        await terminal.expect("[y/N]")
        terminal.process.send_signal(signal.SIGINT)
        assert await terminal.exit_status() == 130
    assert terminal.screen.splitlines()[-1] == "async-tools: interrupted"
    assert "Traceback" not in terminal.screen
    assert stock(shop_path, "BOOK-001") == 12


async def test_ctrl_c_while_the_model_thinks(environment, monkeypatch, tmp_path):
    connections = asyncio.Queue()
    server = await asyncio.start_server(lambda _, w: connections.put_nowait(w), "127.0.0.1", 0)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    async with server:
        process = await asyncio.create_subprocess_exec(
            "async-tools", "ask", "hi", stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        connection = await connections.get()
        process.send_signal(signal.SIGINT)
        assert await process.communicate() == (b"", b"async-tools: interrupted\n")
        connection.close()
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_text_stays_text(cli, model, flags):
    calls = [
        call("search_products", query=HOSTILE),
        call("get_stock", sku=HOSTILE[:20]),
        call(HOSTILE),
    ]
    model.reply = lambda turn: calls if turn.round == 1 else HOSTILE
    done = await cli("ask", HOSTILE, "--log-level", "DEBUG", *flags)
    assert SPELLED_OUT in done.stdout
    assert SPELLED_OUT in done.stderr
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    if flags:
        assert json.loads(done.stdout)["text"] == HOSTILE


async def test_a_closed_pipe_is_not_an_error(model):
    model.reply = lambda turn: "A long answer.\n" * 20
    assert (await shell("async-tools ask hi | true")).stderr == ""


def only_line(done):
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert KEY not in done.stdout + done.stderr
    return line


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OPENAI_API_KEY", " ", "OPENAI_API_KEY is not set"),
        ("OPENAI_API_KEY", f"{KEY}\n{KEY}", "holds a character"),
        ("OPENAI_BASE_URL", "127.0.0.1:8080", "must be a URL"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:port/v1", "must be a URL"),
        ("MODEL_NAME", "any", "cannot reach http://127.0.0.1:"),
    ],
)
async def test_a_bad_endpoint_is_one_line(cli, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    assert message in only_line(await cli("ask", "hi"))


@pytest.mark.parametrize(("status", "message"), [(401, "refused the key"), (404, "404: Bad ***")])
async def test_an_error_that_quotes_the_key_does_not_show_it(cli, monkeypatch, status, message):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"message": f"Bad\n{KEY}"}}).encode())

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        threading.Thread(target=server.handle_request, daemon=True).start()
        done = await cli("ask", "hi", "--json")
    assert message in only_line(done)
    assert json.loads(done.stdout)["status"] == "failed"


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--db", "none.db"], "none.db does not exist"), (["--user", "x"], "no customer 'x'")],
)
async def test_a_bad_shop_is_one_line(cli, model, flags, message):
    assert message in only_line(await cli("ask", "hi", *flags))
    assert model.requests == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([" "], "empty"), (["hi", "--temperature", "nan"], "0 to 2"), (["hi", "--db", ""], "empty")],
)
async def test_wrong_arguments(cli, arguments, message):
    done = await cli("ask", *arguments)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
