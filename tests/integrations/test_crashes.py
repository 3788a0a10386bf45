"""Real processes, stopped with `kill -9`."""

import asyncio
from collections import Counter

import pytest

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.temporal import remote, worker
from async_tools.testing import call

from ..clock import until
from ..journal.world import expire_leases
from ..support import data, execute, statuses
from .workers import TOOLS, store, storing_runner

pytestmark = pytest.mark.slow


async def kill_one_of_two(fleet, client, queue, calls):
    """Eight calls fill the four slots of each worker. Returns the round and the lost labels."""
    victim, survivor = fleet.start("worker"), fleet.start("worker")
    tools = [remote(tool, client, task_queue=queue, heartbeat_timeout=3) for tool in TOOLS]
    running = asyncio.create_task(execute(tools, calls, at.Limits(timeout=60)))
    await until(lambda: len(fleet.attempts()) == 8)
    victim.kill()
    victim.join()
    fleet.let_calls_end()
    answered = await running
    assert [output["call_id"] for output in answered.outputs] == [c["call_id"] for c in calls]
    assert set(data(answered)) <= {survivor.pid, None}
    lost = {label for label, pid, _ in fleet.attempts() if pid == victim.pid}
    assert len(lost) == 4
    return answered, lost


async def test_reads_move_to_the_other_worker_and_the_response_goes_on(fleet, client, queue):
    calls = [*(call("look", label=f"r{n}") for n in range(8)), call("charge", label="w")]
    answered, lost = await kill_one_of_two(fleet, client, queue, calls)
    assert statuses(answered) == ["ok"] * 9
    tries = Counter(label for label, _, _ in fleet.attempts())
    assert {label for label, count in tries.items() if count > 1} == lost


async def test_no_write_is_doubled(fleet, client, queue):
    calls = [*(call("charge", label=f"c{n}") for n in range(8)), call("look", label="r")]
    answered, lost = await kill_one_of_two(fleet, client, queue, calls)
    assert Counter(label for label, _, _ in fleet.attempts()).most_common(1)[0][1] == 1
    for each in answered.calls:
        assert each.status == ("outcome_unknown" if each.arguments["label"] in lost else "ok")


async def test_idempotent_writes_move_with_their_keys(fleet, client, queue):
    calls = [call("store", label=f"s{n}") for n in range(8)]
    answered, _ = await kill_one_of_two(fleet, client, queue, calls)
    assert statuses(answered) == ["ok"] * 8
    assert len(fleet.attempts()) == 12
    assert len({(label, key) for label, _, key in fleet.attempts()}) == 8


@pytest.mark.parametrize("earlier", ["running", "completed", "failed"])
async def test_a_resumed_write_attaches_to_its_earlier_attempt(
    fleet, client, queue, tmp_path, earlier, monkeypatch
):
    async with worker(client, [store], task_queue=queue, deps=tmp_path):
        replica = fleet.start("replica")
        await until(fleet.attempts)
        replica.kill()
        replica.join()
        expire_leases(str(tmp_path / "journal.db"))
        [(_, _, key)] = fleet.attempts()
        activity = client.get_activity_handle(f"store-{key}")
        if earlier == "failed":
            await activity.terminate()
        if earlier != "running":
            fleet.let_calls_end()
        if earlier == "completed":
            await activity.result()
        start = type(client).start_activity

        async def start_then_let_it_end(*arguments, **options):
            handle = await start(*arguments, **options)
            fleet.let_calls_end()
            return handle

        monkeypatch.setattr(type(client), "start_activity", start_then_let_it_end)
        async with SQLiteJournal(tmp_path / "journal.db") as journal:
            result = await storing_runner(client, queue, journal).resume("r", user="ada")
    assert (result.text, statuses(result)) == ("done", ["ok"])
    assert [each for _, _, each in fleet.attempts()] == [key] * (2 if earlier == "failed" else 1)
