"""Two processes use the same chats at once, at random, and are killed at random.

After each step, the journal is compared with a model of what its clients have seen. A seed fixes
the choices, though not which process wins a race. `ASYNC_TOOLS_TEST_CHAT_SEEDS` tries more seeds.
"""

import asyncio
import os
import random
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

import async_tools as at
from tests.journal.replica import Diary, Replica
from tests.journal.talk import records_of_news, said
from tests.journal.world import database, expire_leases, on_each_database, open_journal

SEEDS = range(1, 1 + int(os.environ.get("ASYNC_TOOLS_TEST_CHAT_SEEDS", "1")))
STEPS = 80
MESSAGES = ["hello", "gift", "refund", "credit+refund", "bad", "secret", *["credit"] * 4]
ACTIONS = {"say": 10, "decide": 6, "tell": 3, "stop": 3, "retry": 2, "forget": 0.4, "prune": 0.3}
UNENDED = ("running", "interrupted", "paused")
ERRORS = {
    "say": {"busy", "unfinished", "api", "completed", "paused", "stopped", "cancelled"},
    "tell": {None},
    "decide": {None, "busy", "api", "unknown_run"},
    "stop": {None, "unknown_run"},
    "forget": {None, "busy", "unfinished"},
    "prune": {None},
}


class Action(NamedTuple):
    name: str
    chat: str
    arguments: tuple = ()

    def may_delete(self, chat):
        return self.name == "prune" or (self.name == "forget" and self.chat == chat)


class ChatModel:
    """What is known of one chat, since it was last deleted."""

    def __init__(self):
        self.runs = []
        self.answered = []
        """The messages that the model has responded to. The history always begins with them."""
        self.told = set()

    @property
    def is_paused(self):
        return bool(self.runs) and self.runs[-1].status == "paused"


class Model:
    def __init__(self, journal, seed):
        self.journal, self.chance = journal, random.Random(seed)
        self.chats = {"a": ChatModel(), "b": ChatModel()}
        self.questions, self.yeses, self.facts = {}, set(), set()

    # ---- What to do next

    def choose(self, other=None):
        """`other` is what the other process will do meanwhile."""
        chance = self.chance
        name = chance.choices(list(ACTIONS), list(ACTIONS.values()))[0]
        chat = other.chat if other and chance.random() < 0.7 else chance.choice("ab")
        runs, tag = self.chats[chat].runs, f"r{len(self.questions)}"
        waiting = [run for run in runs if run.pending or run.status == "interrupted"]
        if name == "decide" and waiting:
            run = chance.choice(waiting)
            decisions = {each.id: chance.random() < 0.7 for each in run.pending}
            self.yeses |= {(p.name, p.arguments["tag"]) for p in run.pending if decisions[p.id]}
            return Action(name, chat, (run.run_id, decisions))
        if name == "stop" and other and other.name in ("say", "decide"):
            return Action(name, other.chat, (other.arguments[other.name == "say"],))
        if name == "stop" and runs:
            return Action(name, chat, (chance.choice(runs).run_id,))
        if name == "retry" and runs and other and not other.may_delete(chat):
            run_id = chance.choice(runs[-2:]).run_id
            return Action("say", chat, (self.questions[run_id], run_id))
        if name in ("forget", "prune"):
            return Action(name, chat, (chance.random() < 0.5,) if name == "forget" else ())
        if name == "tell":
            return Action(name, chat, (f"note - {chance.randrange(20)}",))
        return self.message(chat, f"{chance.choice(MESSAGES)} {chance.choice('ABCD')} {tag}")

    def message(self, chat, text):
        run_id = f"r{len(self.questions)}"
        self.questions[run_id] = text
        return Action("say", chat, (text, run_id))

    # ---- What must hold afterwards

    async def check(self, done):
        """`done` has each action of the step, with its outcome."""
        for action, outcome in done:
            assert outcome in ERRORS[action.name] | {"died"}, (action, outcome)
        for name in self.chats:
            try:
                chat = await self.journal.chat(name, user="ada")
            except at.RunError as error:
                assert error.code == "unknown_chat"
                chat = None
            self.check_turns(name, chat, done)
            if chat:
                self.check_history(self.chats[name], chat)
                self.check_writes(chat)
                self.facts |= {
                    ("run_ended", r.run_id) for r in chat.runs if r.status not in UNENDED
                }
        for approval in await self.journal.approvals():
            self.facts.add(("requested", approval.id))
            if approval.withdrawn:
                self.facts.add(("settled", approval.id))

    def check_turns(self, name, chat, done):
        """A chat gains the turns that were accepted, and loses all or none."""
        known, run_ids = self.chats[name], [run.run_id for run in chat.runs] if chat else []
        before = [run.run_id for run in known.runs]
        own = [(action, outcome) for action, outcome in done if action.chat == name]
        may_be_deleted = any(action.may_delete(name) for action, _ in done)
        is_alone = len(own) == 1 and not may_be_deleted
        for action, outcome in own:
            if action.name == "say" and action.arguments[1] not in before and outcome != "died":
                is_refused = outcome in ("busy", "unfinished")
                assert (action.arguments[1] in run_ids) != is_refused or may_be_deleted
                if is_alone:
                    assert (outcome == "unfinished", outcome == "busy") == (known.is_paused, False)
            elif action.name == "tell" and outcome is None:
                known.told.add(action.arguments[0])
            elif action.name == "forget" and outcome is None:
                assert not set(before) & set(run_ids)
        if may_be_deleted and not set(before) & set(run_ids):
            known = self.chats[name] = ChatModel()
        else:
            assert run_ids[: len(before)] == before, "a turn was lost"
        if may_be_deleted:  # A note may have gone with a chat that had nothing else.
            known.told &= set(said(chat.items)) if chat else set()
        assert chat or not known.told
        known.runs = chat.runs if chat else []

    def check_history(self, known, chat):
        history = said(chat.items)
        assert len(set(history)) == len(history), "a message is there twice"
        assert history[: len(known.answered)] == known.answered, "the chat forked"
        answers = [n for n, item in enumerate(chat.items) if item.get("role") == "assistant"]
        known.answered = said(chat.items[: max(answers, default=0)])
        assert not any(text.startswith(("bad", "secret")) for text in known.answered)
        for run in chat.runs:
            assert self.questions[run.run_id] in said(run.items)
            assert run.status != "completed" or self.questions[run.run_id] in known.answered
        assert known.told <= {*history, *(text for run in chat.runs for text in said(run.items))}
        assert not any(run.status == "paused" for run in chat.runs[:-1])

    def check_writes(self, chat):
        outputs = [item for item in chat.items if item.get("type") == "function_call_output"]
        made = [item["call_id"] for item in chat.items if item.get("type") == "function_call"]
        assert made == [item["call_id"] for item in outputs], "one output a call"
        waited = {item["call_id"] for item in outputs if "awaiting_approval" in item["output"]}
        writes = [call for run in chat.runs for call in run.calls if call.kind == "write"]
        settled = [call for call in writes if call.status not in ("pending", "awaiting_approval")]
        heard = [(each["call_id"], each["status"]) for each in records_of_news(chat.items)]
        assert sorted(heard) == sorted(
            (c.call_id, c.status) for c in settled if c.call_id in waited
        )
        assert {call.call_id for call in writes if call.status == "ok"} <= set(chat.state)
        orders = [each.arguments["order"] for each in chat.pending]
        assert len(set(orders)) == len(orders), "a repeat waits too"

    def check_diary(self, diary):
        began, stopped, too_late, ids = Counter(), set(), set(), defaultdict(set)
        for what, *entry in diary.read():
            if what == "began":
                _, call_id, name, tag = entry
                began[call_id] += 1
                assert call_id not in too_late, "a write began after stop"
                assert name == "gift" or (name, tag) in self.yeses, "a write began without a yes"
            elif what == "about to begin":
                too_late |= {entry[1]} if entry[0] in stopped else set()
            elif what == "stopped":
                stopped.add(entry[0])
            else:
                kind, about, id = entry
                ids[kind, about].add(id)
        assert set(began.values()) == {1}, "a write doubled"
        assert self.facts <= set(ids), "a notice was lost"
        assert {len(each) for each in ids.values()} == {1}, "a notice has two ids"


async def take_step(model, replicas, actions, address, dies_at=(-1, -1)):
    attempts = zip(replicas, actions, dies_at, strict=False)
    outcomes = await asyncio.gather(
        *(replica.do(a.name, a.chat, *a.arguments, dies_at=step) for replica, a, step in attempts)
    )
    done = list(zip(actions, outcomes, strict=True))
    print(done)  # pytest shows the steps that led to a failure.
    if "died" in outcomes:
        expire_leases(address)
    await model.check(done)
    return outcomes


async def finish(model, replicas, address):
    """Each chat can go on. A bad message whose process died may still cost it one turn."""
    for name in model.chats:
        for run in model.chats[name].runs:
            noes = Action("decide", name, (run.run_id, {each.id: False for each in run.pending}))
            if run.pending:
                await take_step(model, replicas, [noes], address)
        if model.chats[name].is_paused:
            stop = Action("stop", name, (model.chats[name].runs[-1].run_id,))
            await take_step(model, replicas, [stop], address)
        for number in range(2):
            hello = model.message(name, f"hello last {number}")
            outcomes = await take_step(model, replicas, [hello], address)
        assert outcomes == ["completed"]


async def deliver_the_rest(address, diary):
    async def notify(notice):
        about = notice.pending.id if notice.pending else notice.run_id
        diary.add("notice", notice.kind, about, notice.id)

    with database(address) as connection:
        connection.execute("UPDATE async_tools_notices SET due_at = 0")  # Their claims lapse.
        async with open_journal(address, notify=notify):
            while connection.execute("SELECT 1 FROM async_tools_notices").fetchall():
                await asyncio.sleep(0.05)


@pytest.mark.slow
@on_each_database
@pytest.mark.parametrize("seed", SEEDS)
async def test_chats_hold_through_races_and_kills(journal, address, tmp_path, seed):
    model = Model(journal, f"{seed} {address.startswith('postgres')}")
    diary, chance, deaths = Diary(tmp_path / "diary"), model.chance, 0
    replicas = [Replica(address, diary) for _ in range(2)]
    try:
        for _ in range(STEPS):
            first = model.choose()
            dies_at = [chance.randint(1, 12) if chance.random() < 0.2 else -1 for _ in replicas]
            actions = [first, model.choose(first)]
            deaths += (await take_step(model, replicas, actions, address, dies_at)).count("died")
        await finish(model, replicas, address)
    finally:
        for replica in replicas:
            await replica.kill()
    await deliver_the_rest(address, diary)
    model.check_diary(diary)
    assert deaths
