"""Seeded random runs: prefetches change nothing that a model sees, and sharing mixes up no one."""

import itertools
import random
from collections import Counter
from contextlib import nullcontext
from functools import partial

import anyio
import pytest

import async_tools as at
from async_tools.testing import broken, call
from tests.ahead.support import turns
from tests.journal.world import open_journal
from tests.support import Stage, data, running_tasks, statuses

READS = ["read", "batch", "shared", "in_thread", "fails"]
WIRES = ["http", "http whole", "chat", "chat whole", "websocket"]


class Plan:
    """A script and what its hook does. Every read shows the writes so far, and the run's state."""

    def __init__(self, chance):
        self.chance = chance
        self.inner = self.replies(2, [])
        self.outer = self.replies(chance.randint(2, 5), ["agent"])
        self.changes_state = {number for number in range(7) if chance.random() < 0.2}
        self.breaks = {number for number in range(7) if chance.random() < 0.15}
        self.limits = at.Limits(max_concurrency=chance.choice([1, 3, 32]), max_prefetches=8)
        self.slots = chance.choice([None, 1, 2])

    def some_read(self):
        return self.chance.choice(READS), self.chance.choice("ab")

    def some_call(self, others):
        if self.chance.random() < 0.8:
            name, key = self.some_read()
            return call(name, key=key)
        name = self.chance.choice(["write", "write_state", *others])
        return call(name, input="go") if name == "agent" else call(name)

    def replies(self, count, others):
        """A read that changes the state is alone, or it would race the reads beside it."""
        return [
            [call("notes", key="a")]
            if self.chance.random() < 0.15
            else [self.some_call(others) for _ in range(self.chance.randint(1, 3))]
            for _ in range(count)
        ]


class Play:
    def __init__(self, plan, *, guesses):
        self.plan, self.guesses, self.writes = plan, guesses, 0

    def guess(self, ctx, most):
        for _ in range(self.plan.chance.randint(0, most) if self.guesses else 0):
            name, key = self.plan.some_read()
            ctx.prefetch("notes" if self.plan.chance.random() < 0.1 else name, key=key)

    def pause(self):
        return turns(self.plan.chance.choice([0, 1, 5, 60]))

    def tools(self):
        def in_thread(ctx: at.Context, key: str):
            self.guess(ctx, 1)
            return [key, self.writes, dict(ctx.state)]

        async def read(ctx: at.Context, key: str):
            value = in_thread(ctx, key)
            await self.pause()
            return value

        async def batch(ctx: at.Context, key: list[str]):
            return [await read(ctx, each) for each in key]

        async def shared(key: list[str]):
            values = [[each, self.writes] for each in key]
            await self.pause()
            return values

        async def fails(ctx: at.Context, key: str):
            value = await read(ctx, key)
            return value if self.writes % 2 else at.ToolError(str(value))

        async def notes(ctx: at.Context, key: str):
            ctx.state["notes"] = ctx.state.get("notes", 0) + 1
            return await read(ctx, key)

        async def write(ctx: at.Context):
            self.guess(ctx, 4)
            await self.pause()
            self.writes += 1

        async def write_state(ctx: at.Context):
            await write(ctx)
            ctx.state["writes"] = self.writes

        slots = self.plan.slots
        return [
            *(
                at.read_tool(each, max_concurrency=slots)
                for each in (read, in_thread, fails, notes)
            ),
            at.batch_tool(batch, max_batch=2),
            at.batch_tool(shared, shared=True, max_concurrency=slots),
            *(at.write_tool(each, approval=False) for each in (write, write_state)),
        ]

    async def before_round(self, ctx, round):
        self.guess(ctx, 8)
        await self.pause()
        if round.number in self.plan.changes_state:
            ctx.state["round"] = round.number

    def script(self, replies, turn):
        if turn.round > len(replies):
            return "done"
        breaks = turn.round in self.plan.breaks and turn.attempt == 1
        return replies[turn.round - 1] + [broken()] * breaks

    async def run(self, wire, journal=None, cancel_after=None):
        """Returns what the models were sent, and the result."""
        plan, heard = self.plan, []

        def listen(event):
            heard.append(event)
            if len(heard) == cancel_after:
                scope.cancel()

        async with Stage(wire, per_call=1e-9) as stage:
            options = {"limits": plan.limits, "before_round": self.before_round, "retries": 1}
            inner = stage.runner(self.tools(), partial(self.script, plan.inner), **options)
            tools = [*self.tools(), inner.as_tool(name="agent", description="Helps.")]
            runner = stage.runner(
                tools, partial(self.script, plan.outer), journal=journal, **options
            )
            with anyio.CancelScope() as scope:
                await runner.run("hi", user="ada", on_event=listen)
        return [(turn.items, turn.request.get("tools")) for turn in stage.turns], heard[-1].result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("anyio_backend", "is_stored"), [("asyncio", False), ("asyncio", True), ("trio", False)]
)
async def test_the_model_is_sent_what_it_is_sent_with_no_prefetch(
    is_stored, anyio_backend, tmp_path, monkeypatch
):
    monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)
    wires, totals = WIRES if anyio_backend == "asyncio" else WIRES[:-1], Counter()
    async with open_journal(str(tmp_path / "runs.db")) if is_stored else nullcontext() as journal:
        for seed, wire in zip(range(is_stored, 50, 2), itertools.cycle(wires)):
            plan = Plan(random.Random(seed))
            cancel_after = plan.chance.randint(1, 30)
            expected, plain = await Play(plan, guesses=False).run(wire, journal)
            before = running_tasks()
            sent, result = await Play(plan, guesses=True).run(wire, journal)
            assert sent == expected, seed
            assert (result.status, result.state) == ("completed", plain.state), seed
            sent, cut = await Play(plan, guesses=True).run(wire, journal, cancel_after)
            assert sent == expected[: len(sent)], seed
            assert running_tasks() <= before, seed
            totals.update(result.prefetches, cancelled=cut.status == "cancelled")
    assert totals["started"] > totals["used"] > 20 and totals["cancelled"] > 5


TENANTS = {f"user {n}": f"tenant {n % 3}" for n in range(12)}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
async def test_each_call_gets_its_own_value_from_a_query_that_began_after_it(seed):
    chance, clock, totals = random.Random(seed), itertools.count(), Counter()
    most, max_batch = chance.choice([None, 1, 3]), chance.choice([None, 4])
    in_flight, before = Counter(), running_tasks()

    async def many(ctx: at.Context, key: list[str]):
        began = next(clock)
        totals["queries"] += 1
        in_flight[ctx.deps] += 1
        try:
            assert in_flight.total() <= most if most else in_flight[ctx.deps] <= 4
            assert len(set(key)) == len(key) <= (max_batch or 99)
            await turns(chance.randint(0, 60))
        finally:
            in_flight[ctx.deps] -= 1
        return [[each, ctx.deps, began] for each in key]

    async def one(ctx: at.Context, key: str):
        return (await many(ctx, [key]))[0]

    async def sign(ctx, call, proceed):
        value = await proceed()
        value.append(ctx.user)
        return value

    options = {"name": "look", "shared": lambda ctx: TENANTS[ctx.user], "max_concurrency": most}
    is_batch, is_signed = seed % 4 != 3, seed % 2
    tool = at.batch_tool(many, max_batch=max_batch, **options) if is_batch else None
    hook = sign if is_signed else None
    executor = at.Executor([tool or at.read_tool(one, **options)], around_call=hook)

    async def ask(user, scope):
        keys, made_at = chance.choices("abcde", k=chance.randint(1, 3)), next(clock)
        with scope:
            result = await executor.execute([call("look", key=key) for key in keys], user=user)
            assert statuses(result) == ["ok"] * len(keys)
            for key, (got, tenant, began, *signed) in zip(keys, data(result), strict=True):
                assert (got, tenant, signed) == (key, TENANTS[user], [user] * is_signed)
                assert began > made_at
            totals["answered"] += len(keys)
        totals["cancelled"] += scope.cancelled_caught

    scopes = []
    async with anyio.create_task_group() as group:
        for _ in range(120):
            scopes.append(anyio.CancelScope())
            group.start_soon(ask, chance.choice(list(TENANTS)), scopes[-1])
            await turns(chance.randint(0, 2))
            if chance.random() < 0.3:
                chance.choice(scopes[-15:]).cancel()
    await turns(2)
    assert running_tasks() <= before and not in_flight.total()
    assert totals["answered"] > totals["queries"] and totals["cancelled"] > 10
