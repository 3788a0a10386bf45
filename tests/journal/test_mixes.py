"""Random scripts, hooks, broken responses, sub-agents and cancellation, with a journal or none."""

import itertools
import json
from contextlib import nullcontext

import anyio
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import async_tools as at
from async_tools.events import RunEnded
from async_tools.testing import broken, call, error
from tests.journal.scenes import World
from tests.journal.world import open_journal
from tests.support import Stage, running_tasks

TOOLS = ["read", "read", "batch", "batch", "write", "write", "keyed", "late", "last", "nope"]
TOOLS += ["scout", "scout", "shared", "tally", "ask", "ask", "job", "job", "job", "late_job"]
READS = ("read", "batch", "scout", "shared", "tally")
FATES = ["", "", "", "free", "free", "deny", "forbid", "edit", "fail", "crash"]
JOBS = ["", "aside", "early", "aside early"]
HOOKS = ["", "", "", "skip", "repeat", "raise", "hang", "abandon"]
plain_calls = st.tuples(*map(st.sampled_from, (TOOLS, FATES, HOOKS, JOBS)))
sub_agents = st.lists(plain_calls, min_size=1, max_size=3)
rounds = st.fixed_dictionaries(
    {
        "calls": st.lists(plain_calls | plain_calls | sub_agents, min_size=1, max_size=4),
        "mishaps": st.lists(st.sampled_from([broken(), error()]), max_size=2),
        "included": st.lists(st.sampled_from(["read", "scout", "shared"]), max_size=2),
    }
)
mixes = st.fixed_dictionaries(
    {
        "rounds": st.lists(rounds, min_size=1, max_size=2),
        "wire": st.sampled_from(["http", "http whole", "chat", "chat whole", "websocket"]),
        "paced": st.booleans(),
        "ahead": st.booleans(),
        "live": st.booleans(),
        "chat": st.booleans(),
        "cancel_after": st.none() | st.integers(0, 25),
    }
)
run_ids = (f"run {number}" for number in itertools.count())


async def misbehave(ctx, call, proceed):
    name = call.arguments.get("name", "")
    if "skip" in name:
        return None
    if "abandon" in name:
        async with anyio.create_task_group() as group:
            group.start_soon(proceed)
            await anyio.sleep(0)
            group.cancel_scope.cancel()
        return None
    value = await proceed()
    if "repeat" in name:
        value = await proceed()
    if "hang" in name:
        await anyio.sleep_forever()
    return 1 / 0 if "raise" in name else value


def build(world, mix):
    numbers = itertools.count()
    # A hook that hangs ends with its call's timeout, so those calls go to tools with a short one.
    read, _, write = world.tools[:3]
    world.tools += [
        at.read_tool(read, name="brief_read", timeout=0.01),
        at.write_tool(write, name="brief_write", timeout=0.01, **world.rules),
    ]
    agents = []

    def item(spec):
        if isinstance(spec, list):
            name, script = f"agent{len(agents)}", [[item(each) for each in spec], "done"]
            inner = world.stage.runner(world.tools, script, around_call=misbehave)
            agents.append(inner.as_tool(name=name, description="Helps."))
            return call(name, input=name)
        tool, fate, hook, job = spec
        if hook == "hang":
            tool = "brief_read" if tool in READS else "brief_write"
        return call(tool, name=f"{fate} {hook} {job} {next(numbers)}")

    replies = [[item(spec) for spec in each["calls"]] for each in mix["rounds"]]

    def script(turn):
        if turn.round > len(replies):
            return "done"
        mishaps = mix["rounds"][turn.round - 1]["mishaps"] if turn.model != spare else []
        return replies[turn.round - 1] + mishaps[turn.attempt - 1 :][:1]

    async def look_ahead(ctx, round):
        for each in mix["rounds"][round.number - 1 :][:1]:
            await round.include(*[(tool, {"name": "included"}) for tool in each["included"]])
        for each in itertools.chain(*replies[round.number - 1 :]):
            if each["name"] in READS:
                ctx.prefetch(each["name"], **json.loads(each["arguments"]))

    spare = world.stage.model(script)
    hooks = {"around_call": misbehave, "before_round": look_ahead if mix["ahead"] else None}
    return world.runner(script, agents, retries=1, fallback=[spare], **hooks)


async def play(mix, address=None):
    before = running_tasks()
    async with open_journal(address) if address else nullcontext() as journal:
        await play_with(mix, journal)
    assert running_tasks() <= before


async def play_with(mix, journal):
    run_id, heard = next(run_ids), []

    def listen(event):
        heard.append(event)
        if len(heard) - 1 == mix["cancel_after"]:
            scope.cancel()

    async with Stage(mix["wire"], per_call=1e-9 * mix["paced"]) as stage:
        world = World(stage, journal)
        runner, world.is_a_chat = build(world, mix), mix["chat"]
        with anyio.CancelScope() as scope:
            await world.drive(runner, run_id, live=mix["live"] or not journal, listen=listen)
        assert isinstance(heard[-1], RunEnded)
        result = await world.drive(runner, run_id) if journal else heard[-1].result
        await world.check_next_turn(result)
    world.check(result)
    assert result.status == "completed" or (scope.cancel_called and not journal)


@pytest.mark.slow
@pytest.mark.parametrize("address", ["sqlite", "postgres"], indirect=True)
@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # each example takes too long to shrink
)
@given(mixes)
def test_any_mix_with_a_journal(address, monkeypatch, mix):
    monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)
    anyio.run(play, mix, address)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # each example takes too long to shrink
)
@given(mixes)
def test_any_mix_without_one(backend, monkeypatch, mix):
    if backend == "trio":
        mix["wire"] = mix["wire"].replace("websocket", "http")
    monkeypatch.setattr("async_tools._engine.models._FIRST_DELAY", 0)
    anyio.run(play, mix, None, backend=backend)
