"""Calls that wait, and writes that are retried, on a Temporal worker and in traces."""

import itertools

import pytest
from opentelemetry.trace import StatusCode
from pydantic import Field

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.temporal import remote, worker
from async_tools.testing import ScriptedModel, call

from ..journal.office import Office, ask, export
from ..journal.world import approve_all, code_of
from ..support import data, scripted_runner, statuses
from .test_temporal import activities

ROWS = {"rows": 3}


@pytest.fixture
async def journal(tmp_path):
    async with SQLiteJournal(tmp_path / "journal.db") as opened:
        yield opened


@pytest.mark.parametrize("pause", [True, False])
async def test_a_remote_write_returns_later(client, queue, journal, pause):
    office, seen = Office(None), []

    async def hook(ctx, call, proceed):
        seen.append(await proceed())
        return seen[-1]

    job = at.write_tool(office.export, approval=False, idempotent=True)
    executor = at.Executor([remote(job, client, task_queue=queue)], around_call=hook)
    model = ScriptedModel([[export(pause=pause, timeout=900)], "done"])
    runner = at.Runner(model.client(), executor, model="m", journal=journal)
    async with worker(client, [job], task_queue=queue):
        result = await runner.run("hi", user="ada")
    assert result.status == ("paused" if pause else "completed")
    assert [each.id for each in result.pending] == office.tickets
    assert await code_of(runner.answer(*office.tickets, "unfit")) == "invalid_decision"
    assert data(await runner.answer(*office.tickets, ROWS)) == [ROWS]
    assert [(seen[0].pause, seen[0].timeout), seen[1]] == [(pause, 900), ROWS]
    [activity] = await activities(client, queue, 1)
    assert (await activity.describe()).retry_policy.maximum_attempts == 1


async def test_a_client_tool_cannot_be_remote(client, queue):
    with pytest.raises(TypeError, match="no body"):
        remote(at.client_tool(Office(None).ask), client, task_queue=queue)


@pytest.mark.parametrize("by_a_hook", [False, True])
async def test_a_remote_write_is_retried_with_its_key_and_the_values_shown(
    client, queue, journal, by_a_hook
):
    ticks, attempts = itertools.count(), []

    @at.write_tool(idempotent=True)
    async def pay(ctx: at.Context, when: int = Field(default_factory=lambda: next(ticks))):
        attempts.append((ctx.idempotency_key, when))
        if len(attempts) == 1:
            raise ConnectionError

    async def twice(ctx, call, proceed):
        try:
            return await proceed()
        except Exception:
            return await proceed()

    tools, model = [remote(pay, client, task_queue=queue)], ScriptedModel([[call("pay")], "done"])
    executor = at.Executor(tools, around_call=twice if by_a_hook else None)
    runner = at.Runner(model.client(), executor, model="m", journal=journal)
    async with worker(client, [pay], task_queue=queue):
        paused = await runner.run("hi", user="ada")
        result = await runner.resume(paused.run_id, approve_all(paused), user="ada")
        if not by_a_hook:
            [unknown] = await journal.unknown_outcomes()
            result = await runner.retry(unknown.id)
    assert statuses(result) == ["ok"]
    assert attempts == [(attempts[0][0], paused.pending[0].arguments["when"])] * 2


@pytest.mark.parametrize(("pause", "first"), [(True, "pending"), (False, "answer_later")])
async def test_a_job_has_a_span_for_its_start_and_one_for_its_answer(spans, journal, pause, first):
    office = Office(None)
    runner, _ = scripted_runner(
        office.tools(), [[ask(), export(pause=pause)], "done"], journal=journal
    )
    spans.watch(runner._executor, capture_content=True)
    result = await runner.run("hi", user="ada")
    for value in ("4242", ROWS):
        result = await runner.answer(result.pending[0].id, value)
    assert spans.values("execute_tool ask", "async_tools.call.status") == ["ok"]
    assert spans.values("execute_tool export", "async_tools.call.status") == [first, "ok"]
    assert all(span.status.status_code != StatusCode.ERROR for span in spans.ended)
    assert "rows" in spans.text() and office.tickets[0] not in spans.text()
