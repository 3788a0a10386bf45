"""Cancel a journalled run at each await in turn, retry it, and check the three guarantees.

Each test takes every nth await, and the tests of one scene take different ones. With
`ASYNC_TOOLS_TEST_SWEEP=1` every test takes them all.
"""

import asyncio
import itertools
import os
from contextvars import ContextVar

import anyio
import pytest

import async_tools as at
from tests.journal.scenes import SCENES, World
from tests.journal.world import open_journal
from tests.support import Stage, running_tasks

WAYS = ("Task.cancel", "cancel scope", "run_timeout")
CASES = list(itertools.product(("sqlite", "postgres"), ("http", "chat", "websocket")))
STRIDE = int(os.environ.get("ASYNC_TOOLS_TEST_SWEEP", len(WAYS) * len(CASES)))
PACED = {"per_call": 1e-9, "delta_size": 99}  # each call comes alone, so that reads start early
LIMITS = at.Limits(run_timeout=4321)

in_the_run = ContextVar("in_the_run", default=False)


class Trap:
    """Counts the steps that the run's tasks take, and springs before one of them."""

    def __init__(self, monkeypatch):
        self.countdown, self.spring, self.clock = -1, None, None
        step, move_on_after = asyncio.Handle._run, anyio.move_on_after

        def counted(handle):
            is_step = isinstance(getattr(handle._callback, "__self__", None), asyncio.Task)
            if is_step and handle._context.get(in_the_run):
                self.countdown -= 1
                if self.countdown == 0:
                    self.spring()
            step(handle)

        def noted(delay, **options):
            scope = move_on_after(delay, **options)
            self.clock = scope if delay == LIMITS.run_timeout else self.clock
            return scope

        monkeypatch.setattr(asyncio.Handle, "_run", counted)
        monkeypatch.setattr(anyio, "move_on_after", noted)
        monkeypatch.setattr("async_tools._run.models._FIRST_DELAY", 0)

    async def interrupt(self, work, way, step):
        """Returns whether `work` had that many steps."""

        async def run():
            in_the_run.set(True)
            with scope:
                await work()

        scope, self.clock = anyio.CancelScope(), None
        task = asyncio.create_task(run())
        springs = task.cancel, scope.cancel, lambda: self.clock and self.clock.cancel()
        self.countdown, self.spring = step, springs[WAYS.index(way)]
        await asyncio.wait([task])
        sprang, self.countdown = self.countdown <= 0, -1
        assert task.cancelled() or task.result() is None
        return sprang


@pytest.mark.timeout(120 if STRIDE > 3 else 0)
@pytest.mark.parametrize(("address", "wire"), CASES, indirect=["address"])
@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
async def test_a_retry_finishes_what_any_cancellation_left(scene, address, wire, monkeypatch):
    trap, before = Trap(monkeypatch), running_tasks()
    case = CASES.index(("postgres" if address.startswith("postgres") else "sqlite", wire))
    async with open_journal(address) as journal, Stage(wire, **PACED) as stage:
        for number, way in enumerate(WAYS, case * len(WAYS)):
            for turn, step in enumerate(itertools.count(1 + number % STRIDE, STRIDE)):
                world, run_id = World(stage, journal, LIMITS), f"{way} at step {step}"
                runner, live = scene(world), (number + turn) % 4 == 3

                async def work(world=world, runner=runner, run_id=run_id, live=live):
                    listen = (lambda event: anyio.sleep(0)) if live else None
                    return await world.drive(runner, run_id, live=live, listen=listen)

                sprang = await trap.interrupt(work, way, step)
                result = await work()
                world.check(result)
                if result.status != "timeout" or way != "run_timeout":  # that one is final
                    assert result.status == "completed", run_id
                    assert set(world.began) == set(SCENES[scene].split()), run_id
                if not sprang and not live:
                    break
        assert await journal.interrupted() == await journal.paused() == []
    assert running_tasks() <= before
