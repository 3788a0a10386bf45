"""Cancel a journalled run at each await in turn, retry or end it, and check the three guarantees.

Each test takes every nth await, and the tests of one scene take different ones. With
`ASYNC_TOOLS_TEST_SWEEP=1` every test takes them all.
"""

import asyncio
import itertools
import os
from collections import Counter
from contextvars import ContextVar
from functools import partial

import anyio
import pytest

import async_tools as at
from async_tools._engine.run import Clock
from tests.journal.bank import credit, refund
from tests.journal.scenes import SCENES, World, agents, answers, decisions
from tests.journal.talk import Talk, news, said
from tests.journal.world import on_each_database, open_journal
from tests.support import Stage, running_tasks, yes

WAYS = ("Task.cancel", "cancel scope", "run_timeout")
CASES = list(itertools.product(("sqlite", "postgres"), ("http", "chat", "websocket")))
STRIDE = int(os.environ.get("ASYNC_TOOLS_TEST_SWEEP", len(WAYS) * len(CASES)))
PACED = {"per_call": 1e-9, "delta_size": 99}  # each call comes alone, so that reads start early

SPARSER = {answers: 5} if STRIDE > 3 else {}
"""A long scene takes only every so many of those awaits, unless a close sweep is asked for."""

in_the_run = ContextVar("in_the_run", default=False)


class Trap:
    """Counts the steps that the run's tasks take, and springs before one of them."""

    def __init__(self, monkeypatch):
        self.countdown, self.spring, self.clock = -1, None, None
        step, make_clock = asyncio.Handle._run, Clock.__init__

        def counted(handle):
            is_step = isinstance(getattr(handle._callback, "__self__", None), asyncio.Task)
            if is_step and handle._context.get(in_the_run):
                self.countdown -= 1
                if self.countdown == 0:
                    self.spring()
            step(handle)

        def noted(clock, seconds, outer):
            make_clock(clock, seconds, outer)
            self.clock = self.clock if outer else clock

        monkeypatch.setattr(asyncio.Handle, "_run", counted)
        monkeypatch.setattr(Clock, "__init__", noted)
        monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)

    async def interrupt(self, work, way, step, also=lambda: None):
        """Returns whether `work` had that many steps. With no `way`, there is only `also`."""

        async def run():
            in_the_run.set(True)
            with scope:
                await work()

        scope, self.clock = anyio.CancelScope(), None
        task = asyncio.create_task(run())
        springs = task.cancel, scope.cancel, lambda: self.clock and self.clock.scope.cancel()
        spring = springs[WAYS.index(way)] if way else lambda: None
        self.countdown, self.spring = step, lambda: (spring(), also())
        await asyncio.wait([task])
        sprang, self.countdown = self.countdown <= 0, -1
        assert task.cancelled() or task.result() is None
        return sprang


@pytest.mark.slow
@pytest.mark.timeout(120 if STRIDE > 3 else 0)
@pytest.mark.parametrize(("address", "wire"), CASES, indirect=["address"])
@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
async def test_a_retry_finishes_what_any_cancellation_left(scene, address, wire, monkeypatch):
    trap, before = Trap(monkeypatch), running_tasks()
    case = CASES.index(("postgres" if address.startswith("postgres") else "sqlite", wire))
    async with open_journal(address) as journal, Stage(wire, **PACED) as stage:
        for number, way in enumerate(WAYS, case * len(WAYS)):
            gap = SPARSER.get(scene, 1)
            for turn, step in enumerate(itertools.count(1 + number % STRIDE * gap, STRIDE * gap)):
                world, run_id = World(stage, journal), f"{way} at step {step}"
                runner, live = scene(world), (number + turn) % 4 == 3

                async def work(world=world, runner=runner, run_id=run_id, live=live):
                    listen = (lambda event: anyio.sleep(0)) if live else None
                    return await world.drive(runner, run_id, live=live, listen=listen)

                sprang = await trap.interrupt(work, way, step)
                result = await work()
                world.check(result)
                await world.check_next_turn(result)
                if result.status != "timeout" or way != "run_timeout":  # that one is final
                    assert result.status == "completed", run_id
                    assert set(world.began) == set(SCENES[scene].split()), run_id
                if not sprang and not live:
                    break
        assert await journal.interrupted() == await journal.paused() == []
    assert running_tasks() <= before


async def cancel_when_free(world, run_id):
    """Returns the writes that had begun by then, or None if the run was not yet stored."""
    while True:
        try:
            await world.journal.cancel(run_id, user="ada")
            return world.began.copy()
        except at.RunError as error:
            if error.code == "unknown_run":
                return None
            assert error.code == "busy"
        await anyio.sleep(0)


@pytest.mark.slow
@pytest.mark.timeout(120 if STRIDE > 3 else 0)
@on_each_database
@pytest.mark.parametrize("scene", [decisions, agents, answers], ids=lambda scene: scene.__name__)
async def test_cancel_races_the_decisions_from_any_await(scene, journal, monkeypatch):
    """The client goes on deciding, or is cut off at that moment and tries again afterwards."""
    trap, all_writes, wins = Trap(monkeypatch), Counter(SCENES[scene].split()), 0
    async with Stage("http", **PACED) as stage:
        for first, way in [(1, None), (1 + STRIDE // 2, "Task.cancel")]:
            for step in itertools.count(first, STRIDE * SPARSER.get(scene, 1)):
                world, run_id, racing = World(stage, journal), f"{way} at step {step}", []
                work = partial(world.drive, scene(world), run_id)

                def race(world=world, run_id=run_id, racing=racing):
                    racing.append(asyncio.create_task(cancel_when_free(world, run_id)))

                if not await trap.interrupt(work, way, step, race):
                    break
                began = await racing[0]
                world.check(result := await work())
                assert world.began == (all_writes if began is None else began), run_id
                assert result == await journal.result(run_id, user="ada")
                for approval in await journal.approvals(run_id=run_id):
                    is_in_force = bool(approval.approved) and not approval.withdrawn
                    assert is_in_force == (approval.arguments["name"] in world.began), run_id
                wins += world.began != all_writes
    assert wins
    assert await journal.interrupted() == await journal.paused() == []


async def converse(talk, chat):
    """Three turns, a note and two decisions. All of it is safe to repeat from the top."""

    def say(text, *script, **options):
        return talk.say(text, *script, chat=chat, run_id=f"{chat} {text}", **options)

    await say("one", [credit("A"), credit("B")], "asked")
    await talk.journal.tell(chat, "note", user="ada", key="note")
    first, second = await talk.journal.approvals(run_id=f"{chat} one")
    await talk.runner().resume(first.run_id, {first.id: True}, user="ada")
    await say("two", [credit("B"), refund("C")], "paid", approve=yes)
    await talk.runner().resume(first.run_id, {second.id: False}, user="ada")
    await say("three")


@pytest.mark.slow
@pytest.mark.timeout(120 if STRIDE > 3 else 0)
@on_each_database
@pytest.mark.parametrize("client", ["retries", "moves on"])
async def test_a_chat_goes_on_from_any_cancellation(journal, client, monkeypatch):
    trap, retries = Trap(monkeypatch), client == "retries"
    for step in itertools.count(1 + retries * STRIDE // 2, STRIDE):
        talk, chat = Talk(journal), f"step {step}"
        if not await trap.interrupt(partial(converse, talk, chat), WAYS[step % 2], step):
            break
        if retries:
            await converse(talk, chat)
        last = await talk.say("last", chat=chat)
        calls = [each for run in (await talk.chat(chat)).runs for each in run.calls]
        paid = [each.arguments["order"] for each in calls if each.status == "ok"]
        assert talk.paid == [(order, 50) for order in paid], chat
        assert last.state.get("paid", 0) == 50 * len(paid), chat
        texts, heard = said(last.items)[:-1], news(last.items)
        assert texts == ["one", "note", "two", "three"][: 4 if retries else len(texts)], chat
        assert heard == [("A", "ok"), ("B", "denied")][: 2 if retries else len(heard)], chat
        assert ("A" in paid) == bool(heard) and (paid == ["A", "C"] or not retries), chat
    assert step > 100
