"""The `worker` command, the benchmark and the example in docs/scaling.md."""

import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import async_tools as at
from async_tools.shop.tools import get_stock, reserve_stock
from async_tools.temporal import remote
from async_tools.testing import call
from async_tools_db import DEFAULT_CUSTOMER, seed
from benchmarks.workers import check, cost_of_the_journal

from ..cli import apps
from ..cli.commands import stock
from ..examples import examples, run_examples
from ..journal.conftest import postgres  # noqa: F401
from ..ports import unused_port
from ..support import ROOT, data, execute, statuses, yes

COMMAND = Path(sys.executable).with_name("async-tools")


@pytest.fixture
def shop(tmp_path):
    seed(tmp_path / "shop.db")
    return tmp_path / "shop.db"


@pytest.mark.slow
async def test_the_command_runs_the_shops_tools_until_sigterm(shop, address, client, queue):
    before = stock(shop, "BAG-001")
    flags = "--db", shop, "--temporal", address, "--task-queue", queue
    process = await asyncio.create_subprocess_exec(
        COMMAND, "worker", *flags, stderr=subprocess.PIPE
    )
    try:
        assert f"Working on task queue {queue}" in (await process.stderr.readline()).decode()
        calls = [
            call("reserve_stock", sku="BAG-001", quantity=2),
            call("get_stock", sku="BAG-001"),
            call("get_stock", sku="NONE"),
        ]
        tools = [remote(tool, client, task_queue=queue) for tool in (reserve_stock, get_stock)]
        answered = await execute(tools, calls, user=DEFAULT_CUSTOMER, approve=yes)
    finally:
        process.send_signal(signal.SIGTERM)
        await process.communicate()
    assert statuses(answered) == ["ok", "ok", "tool_error"]
    assert data(answered)[1]["in_stock"] == stock(shop, "BAG-001") == before - 2
    assert process.returncode == 0


@pytest.mark.slow
async def test_the_command_runs_an_apps_tools_with_its_deps(address, client, queue, tmp_path):
    @at.read_tool
    def where(place: str | None = None): ...

    (tmp_path / "tools.py").write_text(apps.TWO_FUNCTIONS)
    (tmp_path / "forms.py").write_text(apps.EVERY_FORM)
    flags = "--app", "forms.py:opened", "--temporal", address, "--task-queue", queue
    process = await asyncio.create_subprocess_exec(
        COMMAND, "worker", *flags, stderr=subprocess.PIPE, cwd=tmp_path
    )
    try:
        await process.stderr.readuntil(b"Working on task queue")
        tools = [remote(where, client, task_queue=queue)]
        answered = await execute(tools, [call("where", place=None)], user="ada")
    finally:
        process.send_signal(signal.SIGTERM)
        await process.communicate()
    assert data(answered) == [["ada", "a pool"]]
    assert (process.returncode, (tmp_path / "closed").exists()) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "cannot work for Temporal at 127.0.0.1:"), (["--slots", "0"], "at least 1")],
)
def test_the_command_names_a_fault_on_one_line(shop, flags, message):
    command = [COMMAND, "worker", "--db", shop, "--temporal", f"127.0.0.1:{unused_port()}", *flags]
    ended = subprocess.run(command, capture_output=True, text=True)
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 1 and message in line


@pytest.mark.slow
def test_the_command_names_an_unknown_namespace(shop, address):
    command = [COMMAND, "worker", "--db", shop, "--temporal", address, "--namespace", "nope"]
    [line] = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert line.endswith("Namespace nope is not found.")


async def test_the_example_in_the_docs(address, capsys):
    [example] = examples("docs/scaling.md")
    await run_examples(example.replace("127.0.0.1:7233", address))
    assert json.loads(capsys.readouterr().out)["data"] == "page 1 for ada, on the worker"


@pytest.mark.slow
@pytest.mark.timeout(300)  # It starts seven workers, on a machine that other tests keep busy.
def test_a_small_pass_of_the_benchmark_gets_right_answers(address):
    command = [sys.executable, "-m", "benchmarks.workers", "--quick", "--temporal", address]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert ended.returncode == 0, ended.stderr
    assert "| one remote call | median" in ended.stdout
    assert all(f"{workers} × 4 slots" in ended.stdout for workers in (1, 2, 4))


async def test_a_small_pass_of_the_journals_benchmark_gets_right_answers(postgres):  # noqa: F811
    _, (label, result) = await cost_of_the_journal(postgres, 10)
    assert "journalled" in label and "a second" in result


def test_the_benchmark_stops_at_a_wrong_answer():
    with pytest.raises(SystemExit, match="wrong answers"):
        check([at.Call("c", "double", 1, 0, output='{"ok":true,"data":1}')], 1)


@pytest.mark.parametrize(
    ("extra", "package"), [("otel", "opentelemetry"), ("mcp", "mcp"), ("temporal", "temporalio")]
)
def test_a_missing_extra_gives_its_install_command(extra, package, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((f"async_tools.{extra}", f"{package}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{extra}\]"'):
        __import__(f"async_tools.{extra}")
