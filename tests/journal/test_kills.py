"""`kill -9` in edits, writes that wait, sub-agents and `cancel`."""

import itertools
import signal
from functools import partial

import anyio
import pytest

import async_tools as at
from tests.journal.bank import Bank, credit, delegate, refund
from tests.journal.world import (
    KILL_STRIDE,
    Ledger,
    approve_all,
    die,
    exit_code,
    expire_leases,
    nothing,
    on_each_database,
    open_journal,
    processes,
    spawn,
    step_at_each_commit,
)
from tests.support import statuses

pytestmark = on_each_database


class LedgerBank(Bank):
    def __init__(self, journal, ledger, step=lambda: None):
        super().__init__(journal)
        self.ledger, self.step = ledger, step
        clerk = self.agent([refund("inner")], "clerk done")
        script = [credit("late"), refund("paused")], [delegate()], "done"
        self.main = self.runner(*script, tools=[clerk])

    async def pay(self, order: str, amount: int):
        self.step()
        self.ledger.add(order, amount)
        self.step()

    async def to_the_end(self, run_id):
        """Edits each request, and the one that waits last, when the run has ended."""
        result = await self.main.run("hi", user="ada", run_id=run_id)
        while result.pending:
            decision = {result.pending[0].id: at.Edit({"amount": 20})}
            result = await self.main.resume(run_id, decision, user="ada")
        return result

    def effects(self):
        return [self.ledger.keys(order) for order in ("late", "paused", "inner")]


async def die_at_step(address, ledger, run_id, fatal, cancelling=False, start=None):
    steps = itertools.count()

    def step():
        if next(steps) == fatal:
            die()

    async with open_journal(address) as journal:
        step_at_each_commit(journal, step)
        if start:
            start.wait(60)
        if cancelling:
            await journal.cancel(run_id, user="ada")
        else:
            await LedgerBank(journal, ledger, step).to_the_end(run_id)


async def was_killed(address, *arguments, meanwhile=nothing):
    process = spawn(die_at_step, address, *arguments)
    await meanwhile()
    code = await exit_code(process)
    assert code in (0, -signal.SIGKILL)
    expire_leases(address)
    return code != 0


@pytest.mark.slow
@pytest.mark.parametrize("afterwards", ["resume", "cancel"])
async def test_no_write_doubles_and_none_runs_once_withdrawn(
    address, journal, tmp_path, afterwards
):
    first = (2 + (afterwards == "cancel") + address.startswith("postgres")) % KILL_STRIDE
    for fatal in itertools.count(first or KILL_STRIDE, KILL_STRIDE):  # step 0 stores nothing
        run_id, ledger = f"r{fatal}", Ledger(tmp_path / f"ledger{fatal}")
        if not await was_killed(address, ledger, run_id, fatal):
            break
        bank = LedgerBank(journal, ledger)
        before = bank.effects()
        if afterwards == "cancel":
            await journal.cancel(run_id, user="ada")
            everything = {each.id: True for each in await journal.approvals(run_id=run_id)}
            await bank.main.resume(run_id, everything, user="ada")
        result = await bank.to_the_end(run_id)
        assert result == await journal.result(run_id, user="ada")

        unknown = [u for u in await journal.unknown_outcomes() if u.run_id == run_id]
        agents = [each for each in unknown if "input" in each.arguments]
        assert bool(agents) == (statuses(result)[2:] == ["outcome_unknown"])
        unknown = [each for each in unknown if each not in agents]
        assert all(each.arguments["amount"] == 20 for each in unknown)
        in_doubt = {each.arguments["order"] for each in unknown}
        if afterwards == "cancel":
            assert bank.effects() == before
            more = [*result.items, {"role": "user", "content": "and now?"}]
            assert (await bank.runner("fine").run(more, user="ada")).text == "fine"
        else:
            assert (result.text, len(result.calls)) == ("done", 3)
        for order, status in zip(("late", "paused", "inner"), statuses(result), strict=False):
            effects = ledger.keys(order)
            if order in in_doubt:
                assert effects in ([], [20]) and (status == "outcome_unknown" or order == "inner")
            elif status == "cancelled":
                assert (afterwards, effects) == ("cancel", [])
            else:
                assert effects == [20] and (status == "ok" or order == "inner")
    assert fatal > 35
    assert await journal.paused() == await journal.interrupted() == []


@pytest.mark.parametrize("has_committed", [False, True])
async def test_a_cancel_that_is_killed_happens_wholly_or_not_at_all(
    address, journal, tmp_path, has_committed
):
    bank = LedgerBank(journal, Ledger(tmp_path / "ledger"))
    paused = await bank.run(bank.main)
    assert await was_killed(address, None, "r", int(has_committed), True)
    result = await bank.resume(bank.main, approve_all(paused))
    assert statuses(result)[:2] == ["cancelled" if has_committed else "ok"] * 2
    assert bank.effects()[:2] == [[] if has_committed else [50]] * 2


async def test_cancel_races_a_decision_whose_process_is_killed(address, journal, tmp_path):
    """Steps 5 to 13 span the decision's commit, the write's intent, its effect and its outcome."""

    async def cancel(run_id, start, lag):
        await anyio.to_thread.run_sync(start.wait, 60)
        await anyio.sleep(lag)
        try:
            await journal.cancel(run_id, user="ada")
        except at.RunError as error:
            assert error.code == "busy"
        else:
            when_cancelled.append(bank.effects())

    for turn, fatal in enumerate(range(5 + address.startswith("postgres"), 14, KILL_STRIDE)):
        run_id, start, when_cancelled = f"r{fatal}", processes.Barrier(2), []
        bank = LedgerBank(journal, Ledger(tmp_path / f"ledger{fatal}"))
        paused = await bank.run(bank.main, run_id=run_id)
        race = partial(cancel, run_id, start, 0.03 * (turn % 3))
        await was_killed(address, bank.ledger, run_id, fatal, False, start, meanwhile=race)
        await journal.cancel(run_id, user="ada")
        when_cancelled.append(bank.effects())
        result = await bank.main.resume(run_id, approve_all(paused), user="ada")
        late, effects, inner = bank.effects()
        assert (result.status, late, inner) == ("cancelled", [], [])
        assert when_cancelled[0] == bank.effects()
        allowed = {"cancelled": [[]], "outcome_unknown": [[], [20]], "ok": [[20]]}
        assert effects in allowed[statuses(result)[1]]


def narrowable(bank):
    return bank.runner([refund()], "done")


async def die_once_it_is_taken_over(address, decisions):
    async with open_journal(address) as journal:
        runner = narrowable(Bank(journal))
        anew = {"request": {"instructions": "New."}, "limits": at.Limits(max_rounds=1)}
        options = {"user": "ada", "tools": ["look"], "on_event": lambda event: die(), **anew}
        if decisions:
            await runner.resume("r", decisions, **options)
        else:
            await runner.run("hi", run_id="r", **options)


@pytest.mark.parametrize("by_a_retry", [False, True])
async def test_what_a_resume_forbids_is_stored_with_its_decisions(address, journal, by_a_retry):
    bank = Bank(journal)
    runner = narrowable(bank)
    decisions = approve_all(await bank.run(runner))
    process = spawn(die_once_it_is_taken_over, address, {} if by_a_retry else decisions)
    assert await exit_code(process) == -signal.SIGKILL
    expire_leases(address)
    result = await bank.resume(runner, decisions)
    assert (bank.paid, statuses(result)[0], result.status) == ([], "unknown_tool", "round_limit")
    assert bank.model.requests[-1]["instructions"] == "New."
