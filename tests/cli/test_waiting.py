"""Chats, a `Runner` as the application, calls that wait for an answer, and operators."""

import asyncio
import json
import re
import shlex
import signal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

import async_tools as at
from async_tools._seams import find_tool
from async_tools.cli.answers import typed_answer
from async_tools.journal import SQLiteJournal
from async_tools.testing import call

from ..service.support import client_for
from . import apps
from .commands import on_terminal, stock
from .test_app import calling
from .test_ask import only_line
from .test_resume import JOURNAL, SHOP, WITH_A_CLERK

pytestmark = pytest.mark.slow

APP = ("--app", "waiting.py")


@pytest.fixture(autouse=True)
def files(app_files):
    Path("waiting.py").write_text(apps.WAITING)
    Path("agent.py").write_text(apps.RUNNER)


async def asked(cli, model, *calls, flags=()):
    model.reply = calling(*calls)
    return json.loads((await cli("ask", "hi", *APP, *JOURNAL, "--json", *flags)).stdout)


# ---- Chats


async def test_a_chat_goes_on_from_one_command_to_the_next(cli, model):
    async def ask(question, chat, *flags):
        return (await cli("ask", question, *JOURNAL, "--chat", chat, *flags)).stdout

    assert "There are more" in await ask("List the products", "shelf")
    assert await ask("more", "shelf", "--user", "sample-b") == "There are no more.\n"
    assert await ask("more", "other") == "There are no more.\n"
    assert len((await ask("more", " ＳＨＥＬＦ ")).splitlines()) == 6


async def test_a_chat_needs_a_journal_and_a_name(cli, model):
    assert "--chat needs a --journal" in only_line(await cli("ask", "hi", "--chat", "c"))
    assert "--chat takes" in only_line(await cli("ask", "hi", *JOURNAL, "--chat", "c" * 256))
    assert not model.requests


async def test_a_paused_chat_says_how_to_go_on(cli, model):
    chat = (*JOURNAL, "--chat", "c")
    assert (await cli("ask", "Cancel A100", *chat)).returncode == 3
    refused = await cli("ask", "Check A100", *chat)
    _, *command = shlex.split(refused.stderr.splitlines()[-2])
    assert (refused.returncode, (await cli(*command, "--yes")).returncode) == (1, 0)
    assert (await cli("ask", "Check A100", *chat)).stdout == "Order A100 is cancelled.\n"


# ---- A Runner


async def test_a_runner_keeps_its_client_instructions_and_hooks(cli, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    ask = ("ask", "hi", "--app", "agent.py:runner")
    assert (await cli(*ask)).stdout == "mine: Be brief. Hooked.\n"
    other = await cli(*ask, "--model", "other", *JOURNAL, "--chat", "c")
    assert other.stdout == "other: Be brief. Hooked.\n"
    assert "has its own wire" in only_line(await cli(*ask, "--wire", "chat"))
    assert "add (read)" in (await cli("tools", *ask[2:])).stdout


async def test_a_runner_keeps_its_journal_unless_one_is_given(cli):
    ask = ("ask", "hi", "--chat", "c", "--app")
    assert "yields (runner, deps)" in only_line(await cli(*ask, "agent.py:unopened"))
    for flags in ([], [], JOURNAL):
        assert (await cli(*ask, "agent.py:journalled", *flags)).returncode == 0
    for path, turns in (("own.db", 2), ("runs.db", 1)):
        async with SQLiteJournal(path) as journal:
            assert len((await journal.chat("c", user="local")).runs) == turns


# ---- Answers


class Card(BaseModel):
    digits: str


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (str, "10115", "10115"),
        (str, "Ａ b", "Ａ b"),
        (str, '"null"', "null"),
        (str, "null", "null"),
        (str | None, "null", None),
        (Annotated[int, Field(ge=1)], "１２", 12),
        (float, "－１.５", -1.5),
        (bool, "Yes", True),
        (bool, "否", False),
        (bool, "FALSE", False),
        (Literal["red", "blue"], "ＲＥＤ", "red"),
        (Card, '{"digits": "Ａ1"}', {"digits": "Ａ1"}),
        (Any, '{"rows": 3}', {"rows": 3}),
        (Any, "Three rows", "Three rows"),
    ],
)
async def test_an_answer_as_people_type_it(kind, text, value):
    @at.client_tool
    def question() -> kind: ...

    executor = at.Executor([question])
    typed = typed_answer(text, find_tool(executor, "question"))
    answered = await executor.execute([call("question")], answer=lambda *_: typed)
    assert repr(json.loads(answered.calls[0].output)["data"]) == repr(value)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), JOURNAL])
async def test_the_terminal_is_asked_until_the_answer_fits(model, flags):
    model.reply = calling(call("how_many", of="pens\x1b[2J"))
    async with on_terminal("ask", "hi", *APP, "--yes", *flags) as terminal:
        await terminal.expect('Answer how_many(of="pens\\u001b[2J"):')
        terminal.type("many\n")
        await terminal.expect("does not fit")
        await terminal.expect("Answer how_many")
        terminal.type(" ３ \n")
        assert await terminal.exit_status() == 0
    assert '[{"ok": true, "data": 3}]' in terminal.screen


async def test_without_a_journal_a_job_is_not_put_to_the_terminal(cli, model, monkeypatch):
    monkeypatch.setattr("async_tools.cli.ask.can_ask", lambda console: True)
    model.reply = calling(call("report", month="May"))
    done = await cli("ask", "hi", *APP)
    assert json.loads(done.stdout)[0]["code"] == "outcome_unknown"
    assert "only with --journal" in done.stderr and "Traceback" not in done.stderr


async def test_with_nobody_to_answer_the_model_is_told(cli, model):
    model.reply = calling(call("how_many", of="pens"))
    assert json.loads((await cli("ask", "hi", *APP, "--yes")).stdout)[0]["code"] == "unavailable"


@pytest.mark.parametrize(
    ("made", "waits", "text", "value"),
    [
        (call("how_many", of="pens"), "the user's answer", "３", 3),
        (call("report", month="May"), "its job's answer", "[1, 2]", [1, 2]),
    ],
)
async def test_a_waiting_call_is_listed_and_answered(cli, model, made, waits, text, value):
    paused = await asked(cli, model, made, flags=["--yes"])
    id, resume = paused["pending"][0]["id"], ("resume", *JOURNAL, *APP)
    assert re.search(f"{id}  {made['name']}.* waits for {waits}", (await cli(*resume)).stdout)
    assert (await cli(*resume, paused["run_id"], "--yes")).returncode == 3  # A yes is no answer.
    for flags, message in [
        (["--answer", id, "many"], "is refused"),
        (["--answer", "nobody", text], "no call in the journal has this id"),
        (["other-run", "--answer", id, text], "a call of another run"),
        ([paused["run_id"], "--approve", id], "takes an answer"),
    ]:
        assert message in only_line(await cli(*resume, *flags))
    done = await cli(*resume, "--answer", id.upper(), text, "--by", "grace")
    assert json.loads(done.stdout) == [{"ok": True, "data": value}]
    again = await cli(*resume, "--answer", id, "7")
    assert (again.stdout, "is not used" in again.stderr) == (done.stdout, True)
    assert "resolved by grace" in (await cli("show", paused["run_id"], *JOURNAL)).stdout


async def test_the_shop_asks_which_order_and_finishes_its_export(cli, model):
    paused = await cli("ask", "Cancel my order", *JOURNAL)
    id = re.search(r"(\w+)  ask_customer", paused.stderr)[1]
    done = await cli("resume", *JOURNAL, "--answer", id, "ord-1002", "--yes")
    assert (paused.returncode, done.returncode, stock(SHOP, "BOOK-001")) == (3, 0, 14)
    exported = await cli("ask", "Export my shipped orders", *JOURNAL)
    assert '"orders":2' in exported.stdout and "Waiting" not in exported.stderr


# ---- Unknown outcomes


@pytest.fixture
async def unknown(cli, model):
    """The ids of a run, and of its payment whose outcome is unknown."""
    result = await asked(cli, model, call("pay", amount=5), flags=["--yes", "--user", "Ada"])
    [run] = json.loads((await cli("resume", *JOURNAL, "--json")).stdout)
    assert (run["run_id"], run["status"]) == (result["run_id"], "unresolved")
    return run["run_id"], run["unknown_outcomes"][0]["id"]


async def test_a_write_is_retried_with_its_key(cli, unknown):
    retry = ("resume", *JOURNAL, *APP, "--retry", unknown[1])
    assert f"{unknown[1]}  pay(amount=5)  may or may not" in (await cli("resume", *JOURNAL)).stdout
    failed = await cli(*retry)
    assert (failed.returncode, "still unknown" in failed.stderr) == (1, True)
    Path("bank-is-up").touch()
    for _ in range(2):
        done = await cli(*retry)
        assert (done.returncode, done.stdout) == (0, 'pay(amount=5): {"ok":true,"data":"paid"}\n')
    assert Path("keys.txt").read_text().split() == [unknown[1]] * 3
    assert (await cli("resume", *JOURNAL)).stdout == "No paused runs.\n"


@pytest.mark.parametrize(
    ("word", "other", "status"), [("Ｙes", "no", "ok"), ("n", "y", "tool_error")]
)
async def test_a_write_is_resolved_with_no_key_or_tools(
    cli, unknown, monkeypatch, word, other, status
):
    monkeypatch.delenv("OPENAI_API_KEY")
    resolve = ("resume", *JOURNAL, "--resolve", unknown[1])
    assert "needs --by" in only_line(await cli(*resolve, word))
    assert "yes if the write happened" in only_line(await cli(*resolve, "maybe", "--by", "grace"))
    assert "is recorded as" in (await cli(*resolve, word, "--by", "grace")).stderr
    assert "was already recorded" in (await cli(*resolve, word, "--by", "bob")).stderr
    assert "nothing was changed" in only_line(await cli(*resolve, other, "--by", "bob"))
    [shown] = json.loads((await cli("show", unknown[0], *JOURNAL, "--json")).stdout)["calls"]
    assert (shown["status"], shown["operator"], shown["waits"]) == (status, "grace", None)
    assert len(Path("keys.txt").read_text().split()) == 1


# ---- show


async def test_show_gives_the_exception_masked_and_as_text(cli, unknown, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    Path("waiting.py").unlink()
    shown = (await cli("show", f" {unknown[0].upper()} ", *JOURNAL)).stdout
    assert shown.startswith(f"{unknown[0]}  user Ada  completed\nQuestion: hi\nRound 1  gpt-4o")
    assert re.search(r"pay\(amount=5\)  outcome_unknown\n +began \d{4}-.* UTC, took \d+ ms", shown)
    assert "exception: ConnectionError: postgresql://" in shown
    assert f"its id is {unknown[1]}" in shown and "approved by Ada" in shown
    as_json = (await cli("show", unknown[0], *JOURNAL, "--json")).stdout
    assert not re.search("hunter2|\x1b", shown + as_json)
    for flags in (["nothing"], [unknown[0], "--user", "bob"]):
        assert "there is no run" in only_line(await cli("show", *flags, *JOURNAL))
    assert "does not exist" in only_line(await cli("show", unknown[0], "--journal", "none.db"))


async def test_show_gives_a_sub_agents_calls_and_an_edit(cli, model):
    Path("office.py").write_text(WITH_A_CLERK)
    model.reply = calling(call("clerk", input="Note it."))
    app = (*JOURNAL, "--app", "office.py:listed")
    paused = json.loads((await cli("ask", "hi", *app, "--json")).stdout)
    id, show = paused["pending"][0]["id"], ("show", paused["run_id"], *JOURNAL)
    assert f"waits for approval; its id is {id}" in (await cli(*show)).stdout
    await cli("resume", paused["run_id"], *app, "--edit", id, "times=2", "--by", "grace")
    shown = (await cli(*show)).stdout
    assert '\n  clerk(input="Note it.")  ok\n' in shown
    assert '\n      note(text="a", times=2)  ok\n' in shown
    assert re.search(r'times=9\)\n.*approved by grace .*, as note\(text="a", times=2\)', shown)


# ---- Ctrl-C


@pytest.mark.slow
@pytest.mark.parametrize("command", [["ask", "hi"], ["serve", "--port", "0"]])
async def test_a_second_ctrl_c_ends_the_command_in_one_line(model, monkeypatch, tmp_path, command):
    model.reply = calling(call("stuck"))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))

    async def ask(url):
        async with client_for(url) as http:
            await http.post("/runs", json={"input": "hi"})

    async with on_terminal(*command, *APP) as terminal, asyncio.timeout(60):
        requests = []
        if "serve" in command:
            await terminal.expect("stops it")
            requests += [asyncio.create_task(ask(re.search(r"http://\S+", terminal.screen)[0]))]
        while not Path("begun").exists():
            await asyncio.sleep(0.02)
        while terminal.process.returncode is None:  # Two that come at once count as one.
            terminal.process.send_signal(signal.SIGINT)
            await asyncio.wait([asyncio.create_task(terminal.process.wait())], timeout=0.3)
        assert await terminal.exit_status() == 130
        await asyncio.gather(*requests, return_exceptions=True)
    assert "Traceback" not in terminal.screen
    assert "interrupted again" in terminal.screen.splitlines()[-1]
    assert list((tmp_path / "temporary").iterdir()) == []
