"""The examples of docs/waiting.md and docs/operators.md, run as those pages say to."""

import json
import re
import sys

import anyio
import httpx2
import pytest

import async_tools as at
from async_tools.asgi import create_app
from async_tools.journal import SQLiteJournal
from async_tools.testing import call
from tests.examples import examples, run_examples
from tests.support import ROOT, scripted_runner

QUESTION, BROWSER_TOOL, JOBS = examples("docs/waiting.md")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_a_question_and_a_browser_tool():
    tool = (await run_examples(QUESTION, BROWSER_TOOL))["get_time_zone"]
    [body] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/waiting.md").read_text("utf-8"), re.S)
    script = [[call("get_time_zone")], lambda turn: turn.outputs[0]["data"]]
    async with SQLiteJournal("runs.db") as journal:
        runner, _ = scripted_runner([tool], script, journal=journal)
        transport = httpx2.ASGITransport(create_app(runner, authenticate=lambda request: "ada"))
        async with httpx2.AsyncClient(transport=transport, base_url="http://service.test") as http:
            paused = (await http.post("/runs", json={"input": "What time is it?"})).json()
            answer = json.loads(body.replace("ID", paused["pending"][0]["id"]))
            resumed = await http.post(f"/runs/{paused['run_id']}/resume", json=answer)
    assert resumed.json()["text"] == "Europe/Lisbon"


@pytest.mark.slow
async def test_a_job_is_answered_by_a_worker_that_was_killed_and_restarted(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)

    async def output_of(command):
        ran = await anyio.run_process([sys.executable, "jobs.py", command])
        return ran.stdout.decode().splitlines()

    assert await output_of("ask") == ["paused"]
    (tmp_path / "stuck.py").write_text(JOBS.replace("sleep(2)", "sleep(999)"))
    async with await anyio.open_process([sys.executable, "stuck.py", "work"]) as worker:
        assert (await worker.stdout.receive()).startswith(b"exporting")
        worker.kill()
    assert await output_of("work") == ["exporting May", "Here is May.csv"]
    async with SQLiteJournal("runs.db") as journal:
        assert await journal.paused() == await journal.unknown_outcomes() == []


async def test_the_operators_page():
    names = await run_examples(*examples("docs/operators.md"))
    assert [each.name for each in names["result"].calls] == ["refund"]

    async def hang_up():
        scope.cancel()

    async with SQLiteJournal("runs.db") as journal:
        tools = [at.write_tool(hang_up, approval=False)]
        runner, _ = scripted_runner(tools, [[call("hang_up")], "done"], journal=journal)
        with anyio.CancelScope() as scope:
            await runner.run("hi", user="ada", run_id="r")
        assert [each.run_id for each in await journal.interrupted()] == ["r"]
        await names["carry_on"](journal, runner)
        assert (await journal.result("r", user="ada")).text == "done"
