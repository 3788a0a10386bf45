"""The benchmark's rows run, and its rules save what the docs say on the real chats."""

import inspect
from functools import partial

import pytest

from benchmarks import __main__ as command
from benchmarks.ahead import chats, peers, rules
from tests.support import needs_shared


@pytest.mark.slow
@needs_shared("chats")
def test_the_rules_more_than_halve_the_wait_in_real_chats(on_virtual_clock):
    found = on_virtual_clock(partial(chats.replay_all, chats.load(), 0.3, 0.2))
    assert found["with the rules"]["wait ÷ without"] <= 0.45
    assert found["with the rules"]["reads ÷ without"] <= 1.6
    lines = inspect.getsource(rules).split("import async_tools as at")[1].splitlines()
    assert sum(bool(line.strip()) for line in lines) <= 20


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_rows_with_peers_run(anyio_backend):
    chain = await peers.chain(["sdk-runner"], 0.001, turns=1)
    assert chain["SDK runner"]["÷ best peer"] == 1
    crowd = await peers.crowd(["sdk-runner"], 10, 0.01)
    assert crowd["async-tools, shared"]["queries"] < crowd["SDK runner"]["queries"] == 40


@pytest.mark.slow
def test_the_command_prints_a_row(tmp_path, capsys):
    command.main(["--ahead", "include", "--quick", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "| with `include` | 1 |" in printed and "| without | 2 |" in printed
