"""Real processes on one journal: racing, killed and frozen."""

import itertools
import os
import random
import signal
import threading
import time

import anyio
import pytest

import async_tools as at
from tests.journal.world import (
    Ledger,
    approve_all,
    database,
    die,
    exit_code,
    expire_leases,
    open_journal,
    payment_runner,
    processes,
    spawn,
    step_at_each_commit,
    when_free,
)
from tests.support import statuses

KILLS = int(os.environ.get("ASYNC_TOOLS_TEST_KILLS", "20"))
LEASE = 0.5
"""For the random kills, where leases run out by themselves. Losing one early only means a retry."""


async def click_ten_times(address, ledger, decisions, start, outcomes):
    async def click():
        try:
            outcomes.put((await runner.resume("r1", decisions, user="ada")).status)
        except at.RunError as error:
            outcomes.put(error.code)

    async with open_journal(address) as journal:
        runner = payment_runner(journal, ledger)
        start.wait(60)
        async with anyio.create_task_group() as group:
            for _ in range(10):
                group.start_soon(click)


async def test_fifty_resumes_from_five_processes_make_one_write(address, journal, tmp_path):
    ledger, start, outcomes = Ledger(tmp_path / "ledger"), processes.Barrier(5), processes.Queue()
    paused = await payment_runner(journal, ledger).run("hi", user="ada", run_id="r1")
    arguments = address, ledger, approve_all(paused), start, outcomes
    for process in [spawn(click_ten_times, *arguments) for _ in range(5)]:
        assert await exit_code(process) == 0
    seen = {outcomes.get(timeout=10) for _ in range(50)}
    assert {"completed"} <= seen <= {"completed", "busy"}
    assert len(ledger.keys("pay")) == len(ledger.keys("ship")) == 1


async def open_with_the_others(address, start):
    start.wait(60)
    async with open_journal(address) as journal:
        assert await journal.paused() == []


async def test_processes_that_start_together_migrate_once(address):
    start = processes.Barrier(6)
    for process in [spawn(open_with_the_others, address, start) for _ in range(6)]:
        assert await exit_code(process) == 0
    with database(address) as connection:
        formats = connection.execute("SELECT * FROM async_tools_journal").fetchall()
    assert formats == [(1,), (2,), (3,)]


async def to_the_end(runner, run_id, **options):
    """What a client does, and does again after a crash: ask, and approve what is pending."""
    result = await runner.run("hi", user="ada", run_id=run_id, **options)
    if result.pending:
        result = await runner.resume(run_id, approve_all(result), user="ada", **options)
    return result


async def die_at_step(address, ledger, run_id, fatal):
    """A step is each event, each side of a tool's effect, and each side of a commit."""
    steps = itertools.count()

    def count():
        if next(steps) == fatal:
            die()

    async def step(*_):
        count()

    async with open_journal(address) as journal:
        step_at_each_commit(journal, count)
        runner = payment_runner(journal, ledger, step)
        await to_the_end(runner, run_id, on_event=step)


async def die_at_random(address, ledger, run_id, fraction):
    async with open_journal(address, lease=LEASE) as journal:
        # A rehearsal measures how long a run takes here, so that the kill falls within one.
        rehearsal = payment_runner(journal, Ledger(os.devnull))
        for attempt in range(2):
            began = time.perf_counter()
            await when_free(lambda n=attempt: to_the_end(rehearsal, f"{run_id} rehearsal {n}"))
        threading.Timer(fraction * (time.perf_counter() - began), die).start()
        await when_free(lambda: to_the_end(payment_runner(journal, ledger), run_id))
        await anyio.sleep_forever()


async def recover_and_check(address, ledgers):
    """Returns how each run's unrepeatable write came out: its status and its effects."""
    outcomes = set()
    async with open_journal(address) as journal:
        for run_id, ledger in ledgers.items():
            runner = payment_runner(journal, ledger)
            result = await when_free(lambda r=runner, id=run_id: to_the_end(r, id))
            look, pay, ship, look_again = statuses(result)
            assert (result.text, look, ship, look_again) == ("done", "ok", "ok", "ok")
            assert len(set(ledger.keys("ship"))) == 1
            outcomes.add((pay, len(ledger.keys("pay"))))
            listed = [u for u in await journal.unknown_outcomes() if u.run_id == run_id]
            assert len(listed) == (pay == "outcome_unknown")
            assert all(ledger.keys("pay") in ([], [each.idempotency_key]) for each in listed)
    if not address.startswith("postgres"):
        with database(address) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return outcomes


HONEST = {("ok", 1), ("outcome_unknown", 0), ("outcome_unknown", 1)}


@pytest.mark.slow
async def test_killed_at_every_step(address, tmp_path):
    ledgers = {}
    for fatal in itertools.count():
        ledgers[f"r{fatal}"] = ledger = Ledger(tmp_path / f"ledger{fatal}")
        code = await exit_code(spawn(die_at_step, address, ledger, f"r{fatal}", fatal))
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert fatal > 30
    expire_leases(address)
    assert await recover_and_check(address, ledgers) == HONEST
    assert max(len(ledger.keys("ship")) for ledger in ledgers.values()) == 2


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_killed_at_random_moments(address, tmp_path):
    moments, ledgers = random.Random(4), {}
    for n in range(KILLS):
        ledgers[f"r{n}"] = ledger = Ledger(tmp_path / f"ledger{n}")
        process = spawn(die_at_random, address, ledger, f"r{n}", moments.random())
        assert await exit_code(process) == -signal.SIGKILL
    assert await recover_and_check(address, ledgers) <= HONEST


async def stall_before_the_first_write(address, ledger, decisions, stalled, go_on, outcomes):
    def stall(event):
        if isinstance(event, at.events.CallStarted) and event.name == "pay":
            stalled.set()
            go_on.wait(60)  # blocks the event loop, and with it the lease's renewal

    async with open_journal(address, lease=1000) as journal:
        try:
            await payment_runner(journal, ledger).resume(
                "r1", decisions, user="ada", on_event=stall
            )
        except at.RunError as error:
            outcomes.put(error.code)


@pytest.mark.parametrize("taken_over", [True, False])
async def test_a_stalled_process_starts_no_write(address, journal, tmp_path, taken_over):
    ledger, outcomes = Ledger(tmp_path / "ledger"), processes.Queue()
    stalled, go_on, runner = processes.Event(), processes.Event(), payment_runner(journal, ledger)
    decisions = approve_all(await runner.run("hi", user="ada", run_id="r1"))
    process = spawn(
        stall_before_the_first_write, address, ledger, decisions, stalled, go_on, outcomes
    )
    assert await anyio.to_thread.run_sync(stalled.wait, 60)
    expire_leases(address)
    assert (await journal.result("r1", user="ada")).status != "running"
    if taken_over:
        await runner.resume("r1", {}, user="ada")
    go_on.set()
    assert (await exit_code(process), outcomes.get(timeout=10)) == (0, "lease_lost")
    assert len(ledger.keys("pay")) == taken_over
    assert statuses(await runner.resume("r1", {}, user="ada")) == ["ok"] * 4
    assert len(ledger.keys("pay")) == 1
