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

from ..support import ROOT
from .commands import on_terminal, shell, stock

MANUAL = (ROOT / "docs" / "cli.md").read_text("utf-8")


async def run_in_order(commands):
    shown, run_id = "", ""
    for command in commands.splitlines():
        done = await shell(command.replace("RUN_ID", run_id))
        assert done.returncode == (3 if "/dev/null" in command else 0), done
        shown += done.stdout
        if hint := re.search(r"async-tools resume (\S+)", done.stderr):
            run_id = hint[1]
    return shown


async def test_the_commands_in_the_manual(model, tmp_path):
    (tmp_path / "docs" / "images").mkdir(parents=True)
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    demo, picture, seed, ask, resume = blocks
    shown = await asyncio.gather(*map(run_in_order, [demo, picture, seed + ask, resume]))
    for expected in ["model is scripted", "Added delays", "script says yes", "BOOK-001 has 14"]:
        assert expected in shown[0]
    assert all(scene.title in shown[0] for scene in SCENES.values())
    assert "库存 12 件" in shown[2]
    assert (stock("shop.db", "BOOK-001"), stock("runs.db.shop", "BOOK-001")) == (10, 14)
    svg = ElementTree.parse("docs/images/timeline.svg").getroot()
    assert "get_order" in "".join(svg.itertext())
    assert "https://" not in "".join(svg.itertext())


@pytest.mark.parametrize("command", ["demo", "seed", "ask", "resume"])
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
