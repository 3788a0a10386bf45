"""The example in docs/service.md, run as the page says to."""

import asyncio
import json
import re
import shutil
import sys

import pytest

from async_tools.testing import ScriptedModel, call

from ..examples import examples
from ..support import ROOT
from .support import launched

PAGE = (ROOT / "docs" / "service.md").read_text("utf-8")
[EXAMPLE] = examples("docs/service.md")


def test_the_example_takes_under_15_lines_besides_its_tool():
    without_tool = re.sub(r"@write_tool\n.*?\n\n", "", EXAMPLE, flags=re.DOTALL)
    assert len([line for line in without_tool.splitlines() if line]) < 15


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
async def test_the_example_authenticates_streams_and_waits_for_approval(tmp_path):
    ask, approve = re.findall(r"```sh\n(curl .*?)```", PAGE, re.DOTALL)
    (tmp_path / "app.py").write_text(EXAMPLE)
    model = ScriptedModel([call("refund", order_id="A100"), lambda turn: turn.outputs[0]["data"]])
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
