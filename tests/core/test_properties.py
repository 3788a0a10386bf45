"""Random mixes of reads, batches, writes, faults and cancellation."""

import asyncio
import itertools
import json
import math

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import async_tools as at
from async_tools.events import CallEnded, OutputDelta, RoundStarted
from async_tools.testing import call
from tests.support import of_kind, running_tasks, scripted_runner

WRITES = ("write", "keyed")
FAULTS = {"tool_error": at.ToolError, "crash": ValueError, "own_cancel": asyncio.CancelledError}
specs = st.fixed_dictionaries(
    {
        "tool": st.sampled_from(
            ["read", "read", "batch", "batch", "write", "keyed", "keyed", "nope"]
        ),
        "id": st.sampled_from("ab"),
        "steps": st.integers(0, 4),
        "fault": st.sampled_from([""] * 12 + [*FAULTS, "abort", "invalid", "denied"]),
    }
)
scenarios = st.fixed_dictionaries(
    {
        "calls": st.lists(specs, min_size=1, max_size=9),
        "stream": st.booleans(),
        "concurrency": st.integers(1, 4),
        "cancel_after": st.none() | st.integers(0, 60),
        "misfits": st.none() | st.integers(0, 3),  # None: the run has no `output`
        "output_retries": st.integers(0, 2),
    }
)


class World:
    """Tools that note, on a counter, when each call began and ended."""

    def __init__(self, calls):
        self.calls, self.clock = calls, itertools.count()
        self.began, self.ended, self.finished = {}, {}, set()
        self.in_flight = self.peak = 0

    async def work(self, ns):
        assert not self.began.keys() & set(ns)
        self.began.update(dict.fromkeys(ns, next(self.clock)))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            for _ in range(self.calls[ns[0]]["steps"]):
                await anyio.sleep(0)
            self.finished.update(ns)
            if fault := {**FAULTS, "abort": at.Abort}.get(self.calls[ns[0]]["fault"]):
                raise fault("on purpose")
            return ns
        finally:
            self.in_flight -= 1
            self.ended.update(dict.fromkeys(ns, next(self.clock)))

    def tools(self):
        async def one(n: int, id: str):
            return (await self.work([n]))[0]

        async def batch(n: list[int], id: list[str]):
            return await self.work(n)

        return [
            at.read_tool(one, name="read", max_concurrency=2),
            at.batch_tool(batch, max_batch=3),
            at.write_tool(one, name="write"),
            at.write_tool(one, name="keyed", key="id"),
        ]


async def play(scenario, world, events):
    items = [
        call(spec["tool"], n="?" if spec["fault"] == "invalid" else n, id=spec["id"])
        for n, spec in enumerate(world.calls)
    ]
    limits = at.Limits(max_concurrency=scenario["concurrency"])
    options = {"limits": limits, "stream": scenario["stream"], "pace": {"per_call": 1e-9}}
    answers = ['{"value": ["no", 2]}'] * (scenario["misfits"] or 0) + ['{"value": [1, 2]}']
    output = None if scenario["misfits"] is None else list[int]
    options["output_retries"] = scenario["output_retries"]
    runner, _ = scripted_runner(world.tools(), [items, *answers], **options)

    async def listen(event):
        events.append(event)
        await anyio.sleep(0)

    async def run():
        def approve(ctx, call):
            return world.calls[call.index]["fault"] != "denied"

        try:
            await runner.run("hi", approve=approve, on_event=listen, output=output)
        except at.RunError as error:
            assert error.code == "aborted"

    await runner.run("so that the client's one-off set-up is behind it", tools=[])
    before = running_tasks()
    async with anyio.create_task_group() as group:
        group.start_soon(run)
        if scenario["cancel_after"] is not None:
            for _ in range(scenario["cancel_after"]):
                await anyio.sleep(0)
            group.cancel_scope.cancel()
    assert running_tasks() <= before
    return items


@pytest.mark.parametrize("backend", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(scenarios)
def test_any_mix(backend, scenario):
    calls, events = scenario["calls"], []
    world = World(calls)
    items = anyio.run(play, scenario, world, events, backend=backend)
    result = events[-1].result

    replayed = [item["call_id"] for item in result.items if item.get("type") == "function_call"]
    outputs = [item for item in result.items if item.get("type") == "function_call_output"]
    assert [output["call_id"] for output in outputs] == replayed
    assert replayed in ([], [item["call_id"] for item in items])
    for n, output in enumerate(outputs):
        assert json.loads(output["output"]).get("data", n) == n
    ended = sorted(event.index for event in events if isinstance(event, CallEnded))
    assert ended == sorted(each.index for each in result.calls)
    notes = [item for item in result.items if item.get("role") == "developer"]
    assert len(notes) <= min(scenario["misfits"] or 0, scenario["output_retries"])
    assert scenario["misfits"] is not None or not of_kind(events, OutputDelta)
    if scenario["cancel_after"] is None and all(spec["fault"] != "abort" for spec in calls):
        misfits, retries = scenario["misfits"] or 0, scenario["output_retries"]
        status = "completed" if misfits <= retries else "invalid_output"
        assert (result.status, len(outputs)) == (status, len(calls))
        assert len(of_kind(events, RoundStarted)) == 2 + min(misfits, retries)
        if scenario["misfits"] is not None:
            last = [1, 2] if status == "completed" else ["no", 2]
            assert of_kind(events, OutputDelta)[-1].value == last
        for spec, each in zip(calls, result.calls, strict=True):
            if spec["tool"] in ("read", "write") and not spec["fault"]:
                assert each.status == "ok"

    assert world.in_flight == 0 and world.peak <= scenario["concurrency"]
    for n in world.began:
        assert calls[n]["fault"] != "invalid"
        if calls[n]["tool"] in WRITES:
            assert n in world.finished and calls[n]["fault"] != "denied"
            assert result.calls[n].status in ("ok", "tool_error", "outcome_unknown")
    for first, second in itertools.combinations(sorted(world.began), 2):
        a, b = calls[first], calls[second]
        may_overlap = a["tool"] == b["tool"] == "keyed" and a["id"] != b["id"]
        if (a["tool"] in WRITES or b["tool"] in WRITES) and not may_overlap:
            assert world.ended.get(first, math.inf) < world.began[second]
        if a["tool"] == b["tool"] == "keyed" and a["id"] == b["id"]:
            assert result.calls[first].status == "ok"
