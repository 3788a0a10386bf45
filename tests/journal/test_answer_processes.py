"""Questions and jobs across real processes: `kill -9` at each step, and answers that race."""

import itertools
import signal

import anyio
import pytest

import async_tools as at
from async_tools.testing import call
from tests.journal.bank import delegate
from tests.journal.world import (
    KILL_STRIDE,
    Ledger,
    die,
    exit_code,
    expire_leases,
    on_each_database,
    open_journal,
    processes,
    spawn,
    step_at_each_commit,
)
from tests.support import data, scripted_runner, statuses

pytestmark = on_each_database

JOBS = ("aside", "paused", "inner")
AFTERWARDS = ("resume", "answer", "cancel")


def ask(name: str) -> str: ...


def job_runner(journal, ledger, step=lambda: None):
    """The ledger gets each job's ticket, as its queue would. Being idempotent changes nothing."""

    @at.write_tool(approval=False, idempotent=True)
    async def job(ctx: at.Context, name: str) -> at.Later[str]:
        step()
        ledger.add(name, ctx.ticket)
        step()
        return at.Later(pause=name != "aside")

    inner, _ = scripted_runner([job], [[call("job", name="inner")], "done"])
    tools = [job, at.client_tool(ask), inner.as_tool(name="clerk", description="Does it.")]
    first = [call("job", name="aside"), call("ask", name="card"), call("job", name="paused")]
    return scripted_runner(tools, [first, [delegate()], "done"], journal=journal)[0]


async def answer_all(runner, run_id):
    result = await runner.run("hi", user="ada", run_id=run_id, chat=run_id)
    while result.pending:
        result = await runner.answer(result.pending[0].id, result.pending[0].arguments["name"])
    return result


async def die_at_step(address, ledger, run_id, fatal):
    steps = itertools.count()

    def step():
        if next(steps) == fatal:
            die()

    async with open_journal(address) as journal:
        step_at_each_commit(journal, step)
        await answer_all(job_runner(journal, ledger, step), run_id)


@pytest.mark.slow
@pytest.mark.parametrize("afterwards", AFTERWARDS)
async def test_no_job_starts_twice_and_no_answer_is_lost(address, journal, tmp_path, afterwards):
    """With `answer`, the jobs answer while the dead process still seems to hold the run."""
    stride = 1 if KILL_STRIDE == 1 else 2 * KILL_STRIDE
    first = (2 * AFTERWARDS.index(afterwards) + address.startswith("postgres")) % stride
    for fatal in itertools.count(first + 1, stride):  # Step 0 stores nothing.
        run_id, ledger = f"r{fatal}", Ledger(tmp_path / f"ledger{fatal}")
        code = await exit_code(spawn(die_at_step, address, ledger, run_id, fatal))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        runner = job_runner(journal, ledger)
        begun = [(name, ticket) for name in JOBS for ticket in ledger.keys(name)]
        for name, ticket in begun if afterwards == "answer" else ():
            await runner.answer(ticket, name)
        expire_leases(address)
        if afterwards == "cancel":
            await journal.cancel(run_id, user="ada")
        result = await answer_all(runner, run_id)
        for name, ticket in begun:
            result = await runner.answer(ticket, "second" if afterwards == "answer" else name)
        assert result == await journal.result(run_id, user="ada")

        # Only a job that was killed before it reached its queue is left for an operator.
        unknown = [u for u in await journal.unknown_outcomes() if u.run_id == run_id]
        lost = {each.arguments["name"] for each in unknown if each.name == "job"}
        started = [name for name in JOBS for _ in ledger.keys(name)]
        assert len(lost) <= 1 and not lost.intersection(started), run_id
        if afterwards == "cancel":
            assert started == [name for name, _ in begun], run_id
        else:
            assert started == [name for name in JOBS if name not in lost], run_id
            assert (result.text, data(result)[1]) == ("done", "card"), run_id
        for name, value in zip(("aside", "card", "paused"), data(result), strict=False):
            assert name == "card" or value == (name if name in started else None), run_id
        ids = [item["call_id"] for item in result.items if "call_id" in item]
        assert sorted(ids) == sorted(2 * [each.call_id for each in result.calls]), run_id
    assert fatal > 40
    assert await journal.paused() == await journal.interrupted() == []


def racing_runner(journal, ledger):
    """Four calls wait at once, and a write follows them."""

    @at.write_tool(approval=False)
    async def job():
        return at.Later(pause=False)

    @at.write_tool(approval=False)
    async def ship(ctx: at.Context):
        ledger.add(ctx.run_id, "shipped")

    calls = [call("job"), *(call("ask", name=name) for name in "abc"), call("ship")]
    return scripted_runner([job, ship, at.client_tool(ask)], [calls, "done"], journal=journal)[0]


async def answer_each(address, ledger, ids_by_run, value, start):
    async with open_journal(address) as journal:
        runner = racing_runner(journal, ledger)
        for ids in ids_by_run:
            await anyio.to_thread.run_sync(start.wait, 60)
            for id in ids:
                await runner.answer(id, value)


@pytest.mark.slow
async def test_two_processes_answer_at_once(address, journal, tmp_path):
    ledger, start = Ledger(tmp_path / "ledger"), processes.Barrier(2)
    runner = racing_runner(journal, ledger)
    runs = [await runner.run("hi", user="ada", chat=f"c{number}") for number in range(6)]
    ids = [[each.id for each in run.pending] for run in runs]
    crossed = [each[::-1] if number % 2 else each for number, each in enumerate(ids)]
    racers = [
        spawn(answer_each, address, ledger, *mine, start) for mine in [(ids, "x"), (crossed, "y")]
    ]
    assert [await exit_code(each) for each in racers] == [0, 0]
    for run in runs:
        result = await journal.result(run.run_id, user="ada")
        assert (result.status, statuses(result)) == ("completed", ["ok"] * 5)
        assert set(data(result)[:4]) <= {"x", "y"} and len(result.responses) == 2
        assert ledger.keys(run.run_id) == ["shipped"]
    assert await journal.paused() == await journal.interrupted() == []
