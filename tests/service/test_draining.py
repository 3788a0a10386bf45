import asyncio
import signal
import sys

import pytest

from async_tools.asgi import _traffic
from async_tools.journal import SQLiteJournal

from ..support import ROOT
from .support import DETACHED, STREAM, client_for, events_of, half_a_request, launched


@pytest.mark.slow
async def test_sigterm_lets_runs_finish_then_cancels_all_but_started_writes(tmp_path):
    command = [sys.executable, "-m", "uvicorn", "tests.service.draining_app:app", "--port", "0"]
    command += ["--loop", "asyncio"]  # uvloop's clock cannot be skipped ahead.
    path = tmp_path / "journal.db"
    async with (
        launched(*command, cwd=ROOT, JOURNAL=str(path)) as (process, url),
        client_for(url) as http,
    ):
        asks = [("until_unready", {}), ("until_unready", STREAM), ("stuck", {})]
        requests = [
            asyncio.create_task(http.post("/api/runs", json={"input": text}, headers=headers))
            for text, headers in [*asks, ("late_write", STREAM)]
        ]
        left = asyncio.create_task(
            http.post("/api/runs", json={"input": "late_write"}, headers=DETACHED)
        )
        never_ending = asyncio.gather(
            half_a_request(url, "/api/runs"),
            half_a_request(url, "/api/runs", user="stuck"),
            http.post("/api/runs", json={"input": "hi"}, headers={"user": "no-deps"}),
        )
        for _ in range(8):
            await process.stderr.readuntil(b"started")
        left.cancel()
        process.terminate()
        whole, streamed = await asyncio.gather(*requests[:2])
        process.send_signal(signal.SIGUSR1)
        stuck, written = await asyncio.gather(*requests[2:])
        half_sent, unauthenticated, without_deps = await never_ending
        assert b"Traceback" not in (await process.communicate())[1]

    for answer in (half_sent, unauthenticated, without_deps.content):
        assert b'"code":"shutting_down"' in answer
    assert whole.json()["text"] == events_of(streamed)[-1][1]["text"] == "shutting_down"
    assert (stuck.status_code, stuck.json()["error"]["code"]) == (503, "shutting_down")
    assert events_of(written)[-1][1]["error"]["code"] == "shutting_down"
    async with SQLiteJournal(path) as journal:
        ids = [each.run_id for each in await journal.interrupted()]
        runs = {id: await journal.result(id, user="ada") for id in ids}
    writes = [each for run in runs.values() for each in run.calls if each.name == "late_write"]
    assert written.headers["run-id"] in runs
    assert [each.status for each in writes] == ["ok", "ok"]  # The detached run's is recorded too.


async def test_the_log_says_once_why_the_server_has_not_exited(monkeypatch, caplog):
    monkeypatch.setattr(_traffic, "server_is_stopping", lambda: True)
    traffic = _traffic.Traffic(max_runs=1, drain_timeout=25)
    for _ in range(2):
        with traffic.until_drained():
            pass
    assert caplog.text.count("draining seconds=25") == 1
