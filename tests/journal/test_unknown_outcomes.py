"""What an operator does about a write of unknown outcome: `resolve` and `retry`."""

import anyio
import pytest

import async_tools as at
from async_tools.testing import call
from tests.journal.bank import delegate
from tests.journal.office import Office, ask, export
from tests.journal.world import (
    approve_all,
    code_of,
    die,
    exit_code,
    expire_leases,
    on_each_database,
    open_journal,
    spawn,
)
from tests.support import Stage, bodies, data, statuses, yes

pytestmark = on_each_database


def send(to="Bob"):
    return call("send", to=to)


class Post(Office):
    """Each attempt of `send` meets the next of the `fates`, and the first of them is a fault."""

    def __init__(self, stage, journal):
        super().__init__(stage, journal)
        self.fates, self.sent = [ConnectionError()], []
        self.options = {"idempotent": True, "approval": False}

    async def send(self, ctx: at.Context, to: str):
        self.sent.append((to, ctx.idempotency_key))
        fate = self.fates.pop(0) if self.fates else "receipt 31337"
        if isinstance(fate, Exception):
            raise fate
        return await fate() if callable(fate) else fate

    def tools(self):
        return [*super().tools(), at.write_tool(self.send, **self.options)]

    async def unknown(self):
        return [each.id for each in await self.journal.unknown_outcomes()]

    async def result(self):
        return await self.journal.result("r", user="ada")


@pytest.fixture
async def post(journal):
    async with Stage("http") as stage:
        yield Post(stage, journal)


@pytest.mark.parametrize(("happened", "status"), [(True, "ok"), (False, "tool_error")])
@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_resolve_takes_it_off_the_list_and_tells_the_chat(
    post, happened, status, in_an_agent
):
    runner, journal = post.runner([send()], "done"), post.journal
    first = runner
    if in_an_agent:
        first = post.runner([delegate()], "done", tools=[post.agent([send()], "done")])
    await post.run(first, chat="c")
    [id] = await post.unknown()
    assert statuses(await runner.run("again", user="ada", chat="c")) == ["skipped"]
    await journal.resolve(id, happened=happened, by="olga")
    await journal.resolve(id, happened=not happened, by="oleg")
    await first.retry(id)
    assert in_an_agent or statuses(await post.result()) == [status]
    assert (await post.unknown(), await journal.interrupted(), len(post.sent)) == ([], [], 1)
    assert statuses(await runner.run("once more", user="ada", chat="c")) == ["ok"]
    assert post.told().count("n operator has") == post.told().count(f'"status":"{status}"') == 1
    assert await journal.prune(0) == 3


async def test_a_run_may_repeat_a_write_once_it_is_resolved(post):
    runner = post.runner([send()], [ask()], [send()], "done")
    [pending] = (await post.run(runner)).pending
    await post.journal.resolve(*await post.unknown(), happened=False, by="olga")
    assert (await post.result()).pending == [pending]
    assert statuses(await post.answer(runner, pending.id, "go")) == ["tool_error", "ok", "ok"]


async def test_a_job_that_was_resolved_takes_no_answer(post):
    runner = post.runner([export()], "done")
    await post.run(runner)
    await post.cancel()
    [id] = await post.unknown()
    assert await code_of(runner.retry(id)) == "invalid_decision"
    await post.journal.resolve(id, happened=False, by="olga")
    assert statuses(await post.answer(runner, *post.tickets, {"rows": 3})) == ["tool_error"]


async def test_only_the_id_of_a_write_is_taken(post):
    runner = post.runner([send(), export()], "done")
    [pending] = (await post.run(runner)).pending
    [id] = await post.unknown()
    for wrong in ("nope", "\0", pending.id):
        attempt = post.journal.resolve(wrong, happened=True, by="olga")
        assert await code_of(attempt) == await code_of(runner.retry(wrong)) == "unknown_approval"
    assert await code_of(runner.answer(id, "sent")) == "unknown_approval"
    with pytest.raises(TypeError, match="True or False"):
        await post.journal.resolve(id, happened="no", by="olga")
    assert await post.unknown() == [id]


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_a_retry_has_the_same_key_and_only_a_success_counts(stage, journal, in_an_agent):
    post = Post(stage, journal)
    post.fates += [at.ToolError("no"), ConnectionError()]
    runner = post.runner([send()], "done")
    if in_an_agent:
        runner = post.runner([delegate()], "done", tools=[post.agent([send()], "done")])
    await post.run(runner, chat="c")
    [id], requests = await post.unknown(), len(stage.turns)
    for left in ([id], [id], [], []):
        result = await post.check(await runner.retry(id, by="olga"))
        assert (await post.unknown(), result.text) == (left, "done")
        assert in_an_agent or statuses(result) == ["outcome_unknown" if left else "ok"]
    assert (post.sent, len(stage.turns)) == ([("Bob", id)] * 4, requests)
    await post.runner("fine").run("news?", user="ada", chat="c")
    assert post.told().count("31337") == post.told().count('"name":"send"') == 1


async def test_a_retry_runs_what_was_approved_if_it_is_still_permitted(post):
    rights = ["ada"]
    post.options |= {"approval": True, "authorize": lambda ctx, arguments: ctx.user in ctx.deps}
    runner = post.runner([send()], "done")
    [request] = (await post.run(runner, deps=rights)).pending
    await post.resume(runner, {request.id: at.Edit({"to": "Eve"})}, deps=rights)
    [id] = await post.unknown()
    assert statuses(await runner.retry(id, deps=[])) == ["outcome_unknown"]
    result = await post.check(await runner.retry(id, deps=rights))
    assert (statuses(result), post.sent) == (["ok"], [("Eve", id)] * 2)
    assert bodies(result)[0]["arguments_changed_by_approver"] == {"to": "Eve"}
    assert len(await post.journal.approvals()) == 1


@pytest.mark.parametrize("then_and_now", [(False, False), (False, True), (True, False)])
async def test_only_a_write_that_was_and_is_idempotent_is_retried(post, then_and_now):
    runners = []
    for post.options["idempotent"] in then_and_now:
        runners.append(post.runner([send()], "done"))
    await post.run(runners[0])
    assert await code_of(runners[1].retry(*await post.unknown())) == "invalid_decision"
    assert (len(post.sent), await post.journal.interrupted()) == (1, [])


async def test_a_write_that_returned_later_is_never_retried(post):
    post.fates.append(at.Later())
    runner = post.runner([send()], "done")
    await post.run(runner)
    [id] = await post.unknown()
    [job] = (await post.check(await runner.retry(id))).pending
    assert await code_of(runner.retry(id)) == "invalid_decision"
    await post.cancel()
    assert await code_of(runner.retry(id)) == "invalid_decision"
    assert (data(await post.answer(runner, job.id, "sent")), len(post.sent)) == (["sent"], 2)


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_a_retry_in_a_paused_round_is_all_that_the_model_hears(post, in_an_agent):
    script = [send(), ask()], "done"
    runner = post.runner(*script)
    if in_an_agent:
        runner = post.runner([delegate()], "done", tools=[post.agent(*script)])
    [pending] = (await post.run(runner, chat="c")).pending
    assert (await post.check(await runner.retry(*await post.unknown()))).pending == [pending]
    await post.answer(runner, pending.id, "yes")
    outputs = post.stage.turns[1 + in_an_agent].outputs
    assert [each["data"] for each in outputs] == ["receipt 31337", "yes"]


async def test_a_write_under_way_is_busy(post):
    async def meddle():
        [(_, id)] = set(post.sent)
        codes.append(await code_of(runner.retry(id)))
        codes.append(await code_of(post.journal.resolve(id, happened=False, by="olga")))

    runner, codes = post.runner([send()], "done"), []
    post.fates.append(meddle)
    await post.run(runner)
    assert statuses(await runner.retry(*await post.unknown())) == ["ok"]
    assert (codes, len(post.sent)) == (["busy"] * 2, 2)


async def test_a_retry_that_is_cancelled_leaves_the_write_in_doubt(post):
    async def cancel(ctx, arguments):
        if post.sent:
            scope.cancel()
            await anyio.sleep_forever()
        return True

    post.options["authorize"] = cancel
    runner = post.runner([send()], [ask()], [send()], "done")
    [pending] = (await post.run(runner)).pending
    with anyio.CancelScope() as scope:
        await runner.retry(*await post.unknown())
    result = await post.answer(runner, pending.id, "go")
    assert statuses(result) == ["outcome_unknown", "ok", "skipped"]


async def die_in_send(address, id=None):
    async def fatal():
        die()

    async with open_journal(address) as journal, Stage("http") as stage:
        post = Post(stage, journal)
        post.fates = [fatal]
        runner = post.runner([send()], "done")
        await (runner.retry(id) if id else post.run(runner))


@pytest.mark.slow
@pytest.mark.parametrize("in_a_retry", [False, True])
@pytest.mark.parametrize("then", ["resolve", "retry", "resume"])
async def test_a_write_whose_process_was_killed(post, address, in_a_retry, then):
    runner = post.runner([send()], "done")
    if in_a_retry:
        await post.run(runner)
    assert await exit_code(spawn(die_in_send, address, *await post.unknown())) == -9
    expire_leases(address)
    [id], post.fates, post.sent = await post.unknown(), [], []
    if then == "resolve":
        await post.journal.resolve(id, happened=True, by="olga")
    result = await (runner.retry(id) if then == "retry" else post.resume(runner))
    assert (result.text, statuses(result)) == ("done", ["ok"])
    assert post.sent == ([] if then == "resolve" else [("Bob", id)])
    assert await post.unknown() == await post.journal.interrupted() == []


async def test_a_hook_repeats_a_write_under_one_approval_and_key(post):
    async def twice(ctx, call, proceed):
        try:
            return await proceed()
        except ConnectionError:
            return await proceed()

    post.options["approval"] = True
    runner = post.runner([send()], "done", around_call=twice)
    assert statuses(await post.resume(runner, approve_all(await post.run(runner)))) == ["ok"]
    assert (len(post.sent), len(set(post.sent)), await post.unknown()) == (2, 1, [])
    post.fates = [ConnectionError(), at.ToolError("no")]
    assert statuses(await post.run(runner, run_id="2", approve=yes)) == ["outcome_unknown"]
    assert await post.unknown() == [post.sent[-1][1]]
