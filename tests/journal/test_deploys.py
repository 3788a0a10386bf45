"""Old and new code side by side on one journal, as in a rolling deploy or a rollback."""

import itertools

import anyio
import pytest
from pydantic import BaseModel, Field

import async_tools as at
from async_tools.events import CallStarted
from async_tools.testing import call
from tests.journal.bank import delegate
from tests.journal.world import (
    approve_all,
    code_of,
    everything_in,
    on_each_database,
    open_journal,
)
from tests.support import data, scripted_runner, statuses

pytestmark = on_each_database

ticks = itertools.count()
NOW = Field(default_factory=lambda: next(ticks))
"""A default such as the time, which is never the same twice."""


class Card(BaseModel):
    digits: str
    seen: int = NOW


class NamedCard(Card):
    name: str = "main"


def old(order: str, card: Card, amount: int = 50, when: int = NOW): ...
def added(order: str, card: Card, amount: int = 50, when: int = NOW, notify: bool = True): ...
def field_added(order: str, card: NamedCard, amount: int = 50, when: int = NOW): ...
def new_default(order: str, card: Card, amount: int = 5000, when: int = NOW): ...
def widened(order: str, card: Card, amount: float = 50, when: int = NOW): ...
def required(order: str, card: Card, why: str, amount: int = 50, when: int = NOW): ...
def renamed(order_id: str, card: Card, amount: int = 50, when: int = NOW): ...
def default_renamed(order: str, card: Card, cents: int = 5000, when: int = NOW): ...
def retyped(order: int, card: Card, amount: int = 50, when: int = NOW): ...
def narrowed(order: str, card: Card, amount: int = Field(10, le=10), when: int = NOW): ...
def dropped(order: str, card: Card, when: int = NOW): ...


REMOVED, A_READ, A_CLIENT_TOOL = "removed", "a read", "a client tool"
COMPATIBLE = [old, added, field_added, new_default, widened]
INCOMPATIBLE = [required, renamed, default_renamed, retyped, narrowed, dropped]
INCOMPATIBLE += [REMOVED, A_READ, A_CLIENT_TOOL]
PLACES = ["pauses", "goes on", "in an agent"]


def name(version):
    return getattr(version, "__name__", version)


class Replicas:
    """Each runner has one version of `refund`, and they all note what they ran here."""

    def __init__(self, journal, place):
        self.journal, self.place, self.ran = journal, place, []

    def runner(self, version):
        async def refund(**arguments):
            self.ran.append(arguments | {"card": arguments["card"].model_dump()})

        refund.__wrapped__ = version if callable(version) else old
        declare = {A_READ: at.read_tool, A_CLIENT_TOOL: at.client_tool}.get(version)
        tool = declare(refund) if declare else at.write_tool(refund, pause=self.place != "goes on")
        tools = [] if version == REMOVED else [tool]
        script = [[call("refund", order="1002", card={"digits": "4242"})], "done"]
        if self.place == "in an agent":
            tools = [scripted_runner(tools, script)[0].as_tool(name="clerk", description="Pays.")]
            script = [[delegate()], "done"]
        return scripted_runner(tools, script, journal=self.journal)[0]

    async def ask(self, version=old, run_id="r"):
        [request] = (await self.runner(version).run("hi", user="ada", run_id=run_id)).pending
        return request

    def resume(self, version, decisions=None, run_id="r", **options):
        return self.runner(version).resume(run_id, decisions, user="ada", **options)


@pytest.mark.parametrize("place", PLACES)
async def test_a_yes_runs_what_was_shown_with_the_defaults_of_what_is_new(journal, place):
    for version in COMPATIBLE:
        replicas, run_id = Replicas(journal, place), name(version)
        request = await replicas.ask(old, run_id)
        result = await replicas.resume(version, {request.id: True}, run_id)
        card = request.arguments["card"] | {"name": "main"}
        new = {added: {"notify": True}, field_added: {"card": card}}.get(version, {})
        assert (statuses(result), replicas.ran) == (["ok"], [request.arguments | new]), run_id


@pytest.mark.parametrize("place", PLACES)
async def test_code_that_cannot_run_what_was_shown_changes_nothing(journal, address, place):
    replicas = Replicas(journal, place)
    request = await replicas.ask()
    before = everything_in(address)
    async with open_journal(address) as other:
        newer = Replicas(other, place)
        for version, yes in itertools.product(INCOMPATIBLE, [True, at.Edit({"amount": 5})]):
            code = await code_of(newer.resume(version, {request.id: yes}))
            assert (code, everything_in(address)) == ("incompatible", before), name(version)
    assert statuses(await replicas.resume(old, {request.id: True})) == ["ok"]
    assert (replicas.ran, newer.ran) == ([request.arguments], [])


@pytest.mark.parametrize("place", PLACES)
async def test_a_request_outlives_any_resume_that_does_not_decide_it(journal, place):
    replicas = Replicas(journal, place)
    request = await replicas.ask()
    for version in INCOMPATIBLE:
        assert (await replicas.resume(version)).pending == [request], name(version)
    await replicas.resume(old, {request.id: True})
    assert replicas.ran == [request.arguments]


@pytest.mark.parametrize("place", PLACES)
async def test_a_yes_that_was_recorded_still_stands(journal, place):
    def crash(event):
        if isinstance(getattr(event, "data", event), CallStarted):
            scope.cancel()

    replicas = Replicas(journal, place)
    request = await replicas.ask()
    with anyio.CancelScope() as scope:
        await replicas.resume(old, {request.id: at.Edit({"amount": 20})}, on_event=crash)
    assert replicas.ran == []
    for version in INCOMPATIBLE:
        retry = replicas.runner(version).run("hi", user="ada", run_id="r")
        assert await code_of(replicas.resume(version)) == await code_of(retry) == "incompatible"
    await replicas.resume(added)
    assert replicas.ran == [request.arguments | {"amount": 20, "notify": True}]


async def test_after_a_rollback_a_yes_waits_for_the_code_that_asked(journal):
    replicas = Replicas(journal, "pauses")
    request = await replicas.ask(added)
    assert await code_of(replicas.resume(old, {request.id: True})) == "incompatible"
    await replicas.resume(added, {request.id: True})
    assert replicas.ran == [request.arguments]


@pytest.mark.parametrize("place", PLACES)
async def test_any_code_can_say_no_or_drop_the_tool(journal, place):
    replicas = Replicas(journal, place)
    for version in INCOMPATIBLE:
        no, drop = f"no by {name(version)}", f"dropped by {name(version)}"
        result = await replicas.resume(version, {(await replicas.ask(old, no)).id: "too much"}, no)
        assert (result.text, result.pending) == ("done", []), no
        request = await replicas.ask(old, drop)
        result = await replicas.resume(version, {request.id: True}, drop, tools=[])
        assert (statuses(result), result.pending) == (["unknown_tool"], []), drop
    assert replicas.ran == await journal.paused() == await journal.interrupted() == []


@pytest.mark.parametrize("kind", ["client", "later"])
async def test_an_answer_needs_its_tool_but_not_the_same_parameters(journal, kind):
    def runner(function):
        declare = at.client_tool if kind == "client" else at.write_tool
        tools = [declare(function, name="tool")] if function else []
        return scripted_runner(tools, [[call("tool", month="May")], "done"], journal=journal)[0]

    def before(month: str):
        return at.Later()

    def after(period: str): ...

    paused = await runner(before).run("hi", user="ada", approve=lambda ctx, call: True)
    [pending] = paused.pending
    assert await code_of(runner(None).answer(pending.id, 3)) == "incompatible"
    for function in (None, after):
        assert (await runner(function).resume(paused.run_id, user="ada")).pending == [pending]
    assert data(await runner(after).answer(pending.id, 3)) == [3]


async def test_a_holder_that_lacks_the_tool_leaves_its_answer_for_one_that_has_it(journal):
    @at.write_tool(approval=False)
    async def job():
        return at.Later(pause=False)

    @at.write_tool
    async def wait():
        await full.answer(paused.pending[1].id, 3)

    script = [[call("job")], [call("wait")], "done"]
    full, _ = scripted_runner([job, wait], script, journal=journal)
    lacking, _ = scripted_runner([wait], script, journal=journal)
    paused = await full.run("hi", user="ada", run_id="r")
    result = await lacking.resume("r", {paused.pending[0].id: True}, user="ada")
    assert (statuses(result), await journal.unknown_outcomes()) == (["answer_later", "ok"], [])
    assert [each.reason[:10] for each in await journal.interrupted()] == ["work_left:"]
    assert data(await full.resume("r", user="ada"))[0] == 3


async def test_nor_does_it_spend_an_answer_that_comes_as_it_pauses(journal):
    def ask() -> int: ...

    async def wait():
        await full.answer(question.id, 3)

    tools = [at.write_tool(wait, pause=False), at.client_tool(ask)]
    full, _ = scripted_runner(tools, [[call("wait")], [call("ask")], "done"], journal=journal)
    lacking, _ = scripted_runner(tools[:1], [], journal=journal)
    question, request = (await full.run("hi", user="ada", run_id="r")).pending
    assert (await lacking.resume("r", {request.id: True}, user="ada")).status == "paused"
    assert data(await full.resume("r", user="ada")) == [None, 3]


async def test_a_retry_needs_code_that_can_run_what_was_begun(journal):
    def runner(function):
        tools = [at.write_tool(function, name="pay", idempotent=True)] if function else []
        return scripted_runner(tools, [[call("pay")], "done"], journal=journal)[0]

    def before(when: int = NOW):
        raise ConnectionError

    def unlike(time: int = NOW): ...

    def after(when: int = NOW, notify: bool = True):
        return when

    paused = await runner(before).run("hi", user="ada")
    await runner(before).resume(paused.run_id, approve_all(paused), user="ada")
    [unknown] = await journal.unknown_outcomes()
    for function in (None, unlike):
        assert await code_of(runner(function).retry(unknown.id)) == "incompatible"
    assert data(await runner(after).retry(unknown.id)) == [paused.pending[0].arguments["when"]]
