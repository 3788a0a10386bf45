"""What `ask` shows of a run's events."""

from pathlib import Path

import pytest

from async_tools import Result, events
from async_tools.cli.report import Report
from async_tools.testing import call

APP = """
import async_tools as at

@at.read_tool
def scan(ctx: at.Context) -> str:
    ctx.emit("half\\x1b[2J\\nway")
    ctx.emit({"rows": ["row"] * 1000})
    return "scanned"

@at.read_tool(final=True)
def answer(text: str) -> str:
    return text

thrifty = at.Executor([scan], limits=at.Limits(max_tokens=1))
"""


@pytest.fixture
def app(app_files):
    Path("app.py").write_text(APP)


async def test_progress_is_a_short_line_on_stderr(cli, model, app):
    model.reply = lambda turn: call("scan") if turn.round == 1 else "Done."
    done = await cli("ask", "hi", "--app", "app.py", "--log-level", "error")
    started, text, table = done.stderr.splitlines()
    assert (started, text, done.stdout) == ("→ scan()", "  scan: half\\u001b[2J way", "Done.\n")
    assert table.startswith('  scan: {"rows":["row"') and len(table) < 250


async def test_a_final_tools_value_is_the_answer(cli, model, app):
    model.reply = lambda turn: ["Let me see.", call("answer", text="42")]
    assert (await cli("ask", "hi", "--app", "app.py")).stdout == "Let me see.\n42\n"


async def test_a_spent_budget_is_named(cli, model, app):
    model.reply = lambda turn: call("scan")
    done = await cli("ask", "hi", "--app", "app.py:thrifty")
    assert done.returncode == 1
    assert "the run ended as token_limit" in done.stderr.splitlines()[-1]


def test_a_discarded_response_is_set_apart(capsys):
    report = Report(as_json=False)
    report.on_event(events.TextDelta(1, "The ans"))
    report.on_event(events.RoundDiscarded(1, "the stream broke"))
    report.on_event(events.TextDelta(1, "The answer."))
    report.result(Result(status="completed", text="The answer."))
    shown = capsys.readouterr()
    assert shown.out == "The ans\nThe answer.\n"
    assert "discarded: the stream broke" in shown.err
