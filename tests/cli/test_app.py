"""`--app`, and `async-tools tools`."""

import json
import shlex
from pathlib import Path

import pytest

from async_tools.shop.tools import TOOLS
from async_tools.testing import call
from tests.ports import unused_port

from . import apps
from .test_ask import only_line

pytestmark = pytest.mark.usefixtures("app_files")


def calling(*calls):
    return lambda turn: list(calls) if turn.round == 1 else json.dumps(turn.outputs)


@pytest.mark.parametrize(
    ("app", "names"),
    [
        ("tools.py", "add note"),
        (" ./tools.py ", "add note"),
        ("tools", "add note"),
        ("tools.py:add", "add"),
        ("forms.py", "add note where"),
        ("forms.py:listed", "where add"),
        ("forms:executor", "where"),
        ("forms:opened", "where note"),
    ],
)
async def test_every_way_to_name_tools(cli, app, names):
    done = await cli("tools", "--app", app, "--json")
    assert [schema["name"] for schema in json.loads(done.stdout)] == names.split()


@pytest.mark.parametrize("name", ["json.py", "My Tools.PY", "a:b/工具.py"])
async def test_a_file_may_have_any_name(cli, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(apps.TWO_FUNCTIONS, "utf-8-sig", newline="\r\n")
    assert "add (read)" in (await cli("tools", "--app", name)).stdout
    assert __import__("json") is json


async def test_tools_shows_what_the_model_is_told(cli):
    lines = (await cli("tools", "--app", "tools.py")).stdout.splitlines()
    assert lines[:3] == ["add (read)", "  Add two numbers.", '    a: {"type": "integer"}']
    assert "note (write, needs approval)" in lines
    assert len(json.loads((await cli("tools", "--json")).stdout)) == len(TOOLS)


async def test_tools_lists_every_bad_declaration(cli):
    Path("bad.py").write_text(apps.BAD_DECLARATIONS)
    done = await cli("tools", "--app", "bad.py")
    loose, keyed, last = done.stderr.splitlines()
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "good (read)")
    assert loose.startswith("bad.py:7: tool 'loose'")
    assert keyed.startswith("bad.py:10: tool 'keyed'")
    assert last == "async-tools: 2 of the declarations failed"
    assert "(bad.py, line 7)" in only_line(await cli("ask", "hi", "--app", "bad.py"))


@pytest.mark.parametrize("command", [["tools"], ["ask", "hi"], ["serve", "--demo"], ["worker"]])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "app.py does not exist"),
        ("def f(): ...", "app.py has no tools"),
        ("def f(:", "cannot import app.py: SyntaxError"),
        ("\nimport absent", "No module named 'absent' (app.py, line 2)"),
        ("import os\nos.environ['NOT_SET']", "KeyError: 'NOT_SET' (app.py, line 2)"),
        ("raise SystemExit(0)", "cannot import app.py: SystemExit"),
        ("raise ValueError('a\\nb\\x1b')", "ValueError: a b\\u001b"),
    ],
)
async def test_an_unusable_file_is_one_line(cli, command, source, message):
    if source:
        Path("app.py").write_text(source)
    assert message in only_line(await cli(*command, "--app", "app.py"))


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ("absent", "No module named 'absent'"),
        (".", "is not a .py file"),
        ("forms:absent", "forms has nothing named absent"),
        ("forms:empty", "has no tools"),
        ("forms:mixed", "'print' is not a tool"),
        ("forms:number", "is not a list of tools"),
        ("forms:coroutine", "is not a list of tools"),
        ("forms:no_deps", "must yield (executor, deps)"),
        ("forms:down", "ConnectionError: postgresql://app:***@db/shop is down"),
    ],
)
async def test_an_unusable_name_is_one_line(cli, app, message):
    done = await cli("ask", "hi", "--app", app)
    done.stderr = done.stderr.removeprefix("loading\n")
    assert message in only_line(done)


async def test_the_shop_and_an_app_exclude_each_other(cli):
    assert (await cli("ask", "hi", "--app", "tools.py", "--db", "shop.db")).returncode == 2
    assert (await cli("worker")).returncode == 2


@pytest.mark.parametrize("name", ["executor", "hooked"])
async def test_a_worker_warns_of_hooks_that_it_does_not_run(cli, name):
    pytest.importorskip("temporalio")
    done = await cli("worker", "--app", f"forms:{name}", "--temporal", f"127.0.0.1:{unused_port()}")
    assert ("runs no around_call hooks" in done.stderr) == (name == "hooked")
    assert "cannot work for Temporal" in done.stderr


async def test_a_tool_gets_its_deps_and_the_user_as_typed(cli, model):
    model.reply = calling(call("where", place=None))
    done = await cli("ask", "hi", "--app", "forms.py:opened", "--user", " Ada ")
    assert json.loads(done.stdout) == [{"ok": True, "data": ["Ada", "a pool"]}]
    assert "instructions" not in model.requests[0]
    assert Path("closed").exists()


async def test_an_app_is_closed_as_usual_when_the_run_fails(cli, model):
    model.reply = lambda turn: 1 / 0
    done = await cli("ask", "hi", "--app", "forms.py:opened")
    assert done.returncode == 1
    assert "answered 400" in done.stderr.splitlines()[-1]
    assert Path("closed").exists()


async def test_a_run_is_resumed_only_by_an_app_that_has_its_write(cli, model, tmp_path):
    model.reply = calling(call("note", text="a", times=2))
    flags = ("--journal", "runs.db", "--app", "tools.py", "--user", "Ada")
    asked = await cli("ask", "hi", *flags)
    _, *command = shlex.split(asked.stderr.splitlines()[-1])
    assert (asked.returncode, command[2:]) == (3, list(flags))
    for other in [[], ["--app", "tools.py:add"]]:
        assert "--app" in only_line(await cli(*command[:4], *other, "--yes"))
    assert not Path("notes.txt").exists()
    assert (await cli(*command[:6], "--yes")).returncode == 0  # it finds the owner
    assert Path("notes.txt").read_text() == "aa"
    assert list(tmp_path.glob("*.shop")) == []
