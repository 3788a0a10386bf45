import asyncio
import signal
import sys

import pytest

from async_tools.journal import SQLiteJournal

from ..support import ROOT
from .support import STREAM, client_for, events_of, half_a_request, launched


@pytest.mark.slow
async def test_sigterm_lets_runs_finish_then_cancels_all_but_started_writes(tmp_path):
    command = [sys.executable, "-m", "uvicorn", "tests.service.draining_app:app", "--port", "0"]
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
        never_ending = asyncio.gather(
            half_a_request(url, "/api/runs"),
            half_a_request(url, "/api/runs", user="stuck"),
            http.post("/api/runs", json={"input": "hi"}, headers={"user": "no-deps"}),
        )
        for _ in range(7):
            await process.stderr.readuntil(b"started")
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
        run = await journal.result(written.headers["run-id"], user="ada")
    assert (run.status, run.calls[0].status) == ("interrupted", "ok")
