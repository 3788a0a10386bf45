"""`demo`, `seed`, `--help`, and the commands that the docs show."""

import asyncio
import re
import shlex
import signal
import sys
from importlib.metadata import version
from xml.etree import ElementTree

import pytest

from async_tools import events
from async_tools.cli import COMMANDS
from async_tools.cli.terminal import make_console
from async_tools.cli.timeline import Timeline
from async_tools.shop.scenes import SCENES
from async_tools.shop.scripted import shop_script

from ..examples import examples
from ..support import ROOT
from .commands import on_terminal, shell, stock

MANUAL = (ROOT / "docs" / "cli.md").read_text("utf-8")


async def run_in_order(commands, run):
    shown, run_id = "", ""
    for command in commands.splitlines():
        done = await run(command.replace("RUN_ID", run_id))
        assert done.returncode == (3 if "/dev/null" in command else 0), done
        shown += done.stdout
        if hint := re.search(r"async-tools resume (\S+)", done.stderr):
            run_id = hint[1]
    return shown


@pytest.mark.slow
async def test_the_commands_in_the_manual(cli, model, app_files, tmp_path):
    async def here(command):  # it has no terminal anyway
        name, *arguments = shlex.split(command.removesuffix("< /dev/null"))
        assert name == "async-tools"
        return await cli(*arguments)

    def reply(turn):
        is_own_app = "instructions" not in turn.request and turn.round > 1
        return f"There are {turn.outputs[0]['data']}." if is_own_app else shop_script(turn)

    model.reply = reply
    (tmp_path / "docs" / "images").mkdir(parents=True)
    (tmp_path / "tools.py").write_text(*examples("docs/cli.md"))
    demo, tools, ask, resume, show, seed = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    picture = re.search(r"`(COLUMNS=.*?)`", MANUAL)[1]
    await run_in_order(seed, shell)
    shown = await asyncio.gather(
        run_in_order(demo, shell),
        run_in_order(picture, shell),
        run_in_order(tools + ask + resume + show, here),
    )
    assert "set_stock (write, needs approval)" in shown[2]
    assert "There are 12." in shown[2]
    for expected in ["model is scripted", "Added delays", "script says yes", "BOOK-001 has 14"]:
        assert expected in shown[0]
    assert "waits for a manager's approval" in shown[0] and "Refunded ¥150.00" in shown[0]
    assert all(scene.title in shown[0] for scene in SCENES.values())
    assert shown[0].count(" prefetched") == 1
    assert int(re.search(r"100 chats at once, 200 calls, (\d+) database", shown[0])[1]) < 100
    assert "The script says ORD-1002" in shown[0] and "Your export is ready" in shown[0]
    assert "库存 12 件" in shown[2]
    assert "approved by sample-a" in shown[2]
    assert (stock("shop.db", "BOOK-001"), stock("runs.db.shop", "BOOK-001")) == (10, 14)
    svg = ElementTree.parse("docs/images/timeline.svg").getroot()
    assert "get_order" in "".join(svg.itertext())
    assert "https://" not in "".join(svg.itertext())


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"worker"}))
async def test_the_manual_has_every_flag(cli, command):
    flags = set(re.findall(r"--[a-z-]+", (await cli(command, "--help")).stdout)) - {"--help"}
    section = MANUAL.split(f"\n## {command}\n")[1].split("\n## ")[0]
    assert flags
    assert {flag for flag in flags if flag not in section} == set()


async def test_help_loads_no_command(environment):
    program = f"""
import contextlib, sys
before = set(sys.modules)
from async_tools.cli import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
print(*sys.modules.keys() - before, file=sys.stderr)
"""
    done = await shell(shlex.join([sys.executable, "-c", program]))
    assert all(f"usage: async-tools {command}" in done.stdout for command in COMMANDS)
    imported = set(done.stderr.split())
    assert "argparse" in imported
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {
        "async_tools"
    }
    assert not imported & {"asyncio", "importlib.metadata", "async_tools.shop.tools"}


async def test_the_version(cli):
    assert (await cli("--version")).stdout == f"{version('async-tools')}\n"


@pytest.mark.slow
async def test_the_demo_asks_on_a_terminal_and_takes_no_for_an_answer(environment):
    async with on_terminal("demo", "approval", "--no-delay") as terminal:
        await terminal.expect("[y/N]")
        terminal.type("n\n")
        assert await terminal.exit_status() == 0
    assert "denied" in terminal.screen
    assert "BOOK-001 has 12" in terminal.screen


def test_bars_are_drawn_where_the_events_happened(monkeypatch):
    timeline, console = Timeline(), make_console()
    for moment, event in [
        (0.0, events.RoundStarted(1)),
        (0.2, events.CallStarted(1, 0, "c", "slow", {"id": "[b]\x1b"})),
        (0.5, events.ResponseEnded(1)),
        (0.5, events.CallEnded(1, 1, "c", "refused", "denied", "", 0)),
        (1.0, events.CallEnded(1, 0, "c", "slow", "ok", "", 800)),
    ]:
        monkeypatch.setattr(timeline, "_now", lambda moment=moment: moment)
        timeline.on_event(event)
    console.width = 36
    with console.capture() as capture:
        timeline.draw(console, 1.0)
    rows = re.sub(r"\x1b\[[\d;]*m", "", capture.get()).splitlines()
    assert [(row[:14].strip(), row[15:25], row[25:].strip()) for row in rows[:3]] == [
        ("model, round 1", "▒▒▒▒▒     ", "500 ms"),
        ("slow [b]\\u001b", "  ■■■■■■■■", "800 ms"),
        ("refused", "     ×    ", "denied"),
    ]


def test_a_prefetched_call_is_drawn_from_when_its_read_began(monkeypatch):
    timeline, console = Timeline(), make_console()
    for moment, event in [
        (0.0, events.RoundStarted(1)),
        (0.8, events.ResponseEnded(1)),
        (0.8, events.CallStarted(1, 0, "c", "quote", {})),
        (0.8, events.CallEnded(1, 0, "c", "quote", "ok", "", 300, prefetched=True, ahead_ms=600)),
    ]:
        monkeypatch.setattr(timeline, "_now", lambda moment=moment: moment)
        timeline.on_event(event)
    console.width = 36
    with console.capture() as capture:
        timeline.draw(console, 1.0)
    row = re.sub(r"\x1b\[[\d;]*m", "", capture.get()).splitlines()[1]
    assert (row[15:25], row[25:].strip()) == ("  □□□     ", "prefetched")


async def test_seed_refuses_to_overwrite(environment, shop_path):
    before = shop_path.read_bytes()
    done = await shell("async-tools seed shop.db")
    assert done.returncode == 1
    assert done.stderr == "async-tools: shop.db already exists, and seeding never overwrites\n"
    assert shop_path.read_bytes() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_seed_shows_progress_and_leaves_nothing_when_stopped(environment, tmp_path, stop):
    async with on_terminal("seed", "big.db", "--orders", "10,000,000") as terminal:
        await terminal.expect("0000/10000000")
        terminal.process.send_signal(stop)
        assert await terminal.exit_status() == 130
    assert list(tmp_path.iterdir()) == []
