"""What runs share, what a commit writes, and what `prune` frees."""

import random
from contextlib import asynccontextmanager

import anyio
import pytest

import async_tools as at
from async_tools.journal import _items
from async_tools.journal._store import CommitInDoubt
from async_tools.testing import call
from tests.journal.bank import Bank, credit, delegate, refund
from tests.journal.world import (
    approve_all,
    code_of,
    database,
    everything_in,
    expire_leases,
    open_journal,
    tables_of,
)
from tests.support import scripted_runner, statuses


def said(text):
    return {"role": "user", "content": text}


def count_what_is_sent(journal):
    """Returns a list that gains the size of every row's values."""
    sizes, transaction = [], journal._queue.transaction

    @asynccontextmanager
    async def counting(**options):
        async with transaction(**options) as sql:
            run_each = sql.run_each

            async def counted(statement, values):
                sizes.extend(len(str(each)) for each in values)
                await run_each(statement, values)

            sql.run_each = counted
            yield sql

    journal._queue.transaction = counting
    return sizes


async def test_a_chat_and_its_branches_are_stored_once_for_each_user(address, journal):
    async def look(what: str):
        return "an output"

    tools = [at.read_tool(look, description="a description")]
    script = [[call("look", what="an argument")], "an answer"]
    options = {"journal": journal, "request": {"instructions": "an instruction"}}
    first = await scripted_runner(tools, script, **options)[0].run("hi", user="ada")
    runner, _ = scripted_runner(tools, ["ok"], **options)
    for user, copies in [("ada", 1), ("bob", 2)]:
        for branch in "ab":
            second = await runner.run([*first.items, said(branch)], user=user)
            third = await runner.run([*second.items, said("more")], user=user)
            assert await journal.result(third.run_id, user=user) == third
        for text in ("an output", "an argument", "an answer", "a description", "an instruction"):
            assert everything_in(address).count(text) == copies


async def test_a_turn_a_round_and_a_write_send_only_what_is_new(journal):
    async def put(text: str): ...

    async def sent(history, rounds, writes):
        script = [[call("put", text=f"{n:1000}") for n in range(writes)]] * rounds + ["done"]
        tools, limits = [at.write_tool(put, approval=False)], at.Limits(max_rounds=99)
        runner, _ = scripted_runner(tools, script, journal=journal, limits=limits)
        sizes.clear()
        await runner.run([*history, said(f"{rounds} {writes}")], user="ada")
        return sum(sizes)

    sizes, history = count_what_is_sent(journal), [said(f"{n} " * 500) for n in range(100)]
    short = await sent([], 1, 3)
    assert await sent([], 1, 24) < 8 * short
    assert await sent([], 8, 3) < 8 * short
    assert await sent(history, 0, 0) > 100_000
    assert await sent(history, 1, 3) < 1.1 * short


def reachable(address):
    """The ids of the items that the stored runs lead to, and of all that there are."""
    with database(address) as connection:
        parents = dict(connection.execute("SELECT id, parent FROM async_tools_items").fetchall())
        ends = connection.execute("SELECT last_item, setup FROM async_tools_progress").fetchall()
    needed = set()
    for id in (end for pair in ends for end in pair):
        while id:
            needed.add(id)
            id = parents[id]
    return needed, set(parents)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_pruning_any_set_of_runs_frees_just_what_the_others_do_not_need(
    address, journal, seed
):
    chance, bank, kept, histories = random.Random(seed), Bank(journal), {}, [[]]
    clerk = bank.agent([refund()], "clerk done")
    scripts = [["ok"], [[call("look")], "ok"], *([[w()], "ok"] for w in (refund, credit, delegate))]
    runners = [bank.runner(*script, tools=[clerk]) for script in scripts]
    for n in range(24):
        user, runner = chance.choice(["ada", "ada", "bob"]), chance.choice(runners)
        input = [*chance.choice(histories), said(chance.choice("ab"))]
        result = await runner.run(input, user=user, run_id=str(n))
        if result.pending and chance.random() < 0.5:
            request = {"instructions": chance.choice("xy")}
            result = await runner.resume(str(n), approve_all(result), user=user, request=request)
        kept[user, str(n)] = result
        histories += [input] if result.status == "paused" else [input, result.items]
        if n % 6 == 5:
            doomed = chance.sample(sorted(kept), chance.randint(1, len(kept) - 1))
            with database(address) as connection:
                for name in doomed:
                    del kept[name]
                    connection.execute(
                        f"UPDATE async_tools_runs SET updated_at = 0 WHERE run_id = '{name[1]}'"
                    )
            assert await journal.prune(3600, unresolved=True) == len(doomed)
            for (user, run_id), result in kept.items():
                assert await journal.result(run_id, user=user) == result
            needed, stored = reachable(address)
            assert needed == stored
    await journal.prune(0, unresolved=True)
    assert [name for name, rows in tables_of(address).items() if rows] == ["async_tools_journal"]


@pytest.mark.parametrize("held_up", ["unstored", "free"])
async def test_a_prune_races_a_run_that_starts_on_the_same_history(address, monkeypatch, held_up):
    """One side stops between looking and committing, for as long as the other could go on."""
    original, has_looked = getattr(_items, held_up), anyio.Event()

    async def slowly(*arguments):
        found = await original(*arguments)
        has_looked.set()
        await anyio.sleep(0.15)
        return found

    async with open_journal(address) as one, open_journal(address) as other:
        bank = Bank(one)
        first = await bank.run(bank.runner([call("look")], "done"))
        monkeypatch.setattr(_items, held_up, slowly)

        async def go_on():
            await bank.run(bank.runner([refund()]), [*first.items, said("more")], run_id="next")

        async def prune():
            assert await other.prune(0) == 1

        async with anyio.create_task_group() as group:
            group.start_soon(go_on if held_up == "unstored" else prune)
            await has_looked.wait()
            group.start_soon(prune if held_up == "unstored" else go_on)
    needed, stored = reachable(address)
    assert needed == stored


@pytest.mark.slow
@pytest.mark.parametrize("landed", [True, False])
async def test_after_a_commit_in_doubt_the_next_is_right_either_way(tmp_path, landed):
    async def scenario(journal, fatal):
        transaction, commits = journal._queue.transaction, []

        @asynccontextmanager
        async def doubtful(*, write=True):
            async with transaction(write=write) as sql:
                yield sql
                commits.extend([sql] * write)
                if (is_fatal := write and len(commits) == fatal) and not landed:
                    raise CommitInDoubt("lost")
            if is_fatal:
                raise CommitInDoubt("lost")

        bank = Bank(journal)
        clerk = bank.agent([refund("C")], "clerk done")
        runner = bank.runner([credit("A"), refund("B")], [delegate()], "done", tools=[clerk])
        journal._queue.transaction, result = doubtful, None
        while result is None or result.pending:
            try:
                if result:
                    await runner.resume("r", approve_all(result), user="ada")
                result = await runner.run("hi", user="ada", run_id="r")
            except at.RunError as error:
                assert error.code == "journal"
                expire_leases(address)
        await bank.check(result)
        assert (result.text, len(set(bank.paid))) == ("done", len(bank.paid))
        assert len(bank.paid) == 3 or await journal.unknown_outcomes()
        assert set(statuses(result)) <= {"ok", "outcome_unknown"}
        journal._queue.transaction = transaction
        assert await journal.prune(0, unresolved=True) == 1
        assert reachable(address) == (set(), set())
        return len(commits)

    address = str(tmp_path / "journal.db")
    async with open_journal(address) as journal:
        for fatal in range(1, await scenario(journal, 0) + 1):
            await scenario(journal, fatal)
        assert await code_of(journal.result("r", user="ada")) == "unknown_run"
