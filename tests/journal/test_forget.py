"""`forget` and `prune` delete a chat whole, and leave none of its text."""

import asyncio

import pytest

import async_tools as at
from async_tools._seams import Turn
from async_tools.journal._leases import Leases
from async_tools.testing import call, error
from tests.journal.bank import credit, delegate, refund
from tests.journal.talk import Gate, Talk, news, said
from tests.journal.world import code_of, database, on_each_database, tables_of, traces_in
from tests.support import yes

pytestmark = on_each_database


@pytest.fixture
def talk(journal):
    return Talk(journal)


def filled_tables(address):
    return {name for name, rows in tables_of(address).items() if rows} - {"async_tools_journal"}


async def put_everywhere(talk, word, chat):
    """In messages, arguments, outputs, state, instructions, a verdict, mail and a sub-agent."""
    options = {"chat": chat, "state": {word: word}, "request": {"instructions": word}}
    clerk = talk.agent([credit(f"{word} inside")], word)
    await talk.say(word * 2000, [delegate()], word, tools=[clerk], **options)
    await talk.decide(await talk.say(word, [credit(word)], word, **options), f"no, {word}")
    await talk.say(word, before_round=lambda ctx, round: round.stop(word), **options)
    await code_of(talk.say(word, [error("invalid_prompt", word)], **options))
    await talk.journal.tell(chat, word, user="ada", key=word)
    await talk.say(word, [word, refund(word)], **options)
    await talk.journal.tell(chat, word, user="ada")


async def test_it_leaves_none_of_the_chats_text_and_all_of_the_others(talk, journal, address):
    await put_everywhere(talk, "walrus", "c")
    await put_everywhere(talk, "pelican", "d")
    other = await talk.chat("d")
    assert b"walrus" in traces_in(address)
    assert await journal.forget(user="bob", chat="c") == 0
    assert await journal.forget(user="ada", chat="c") == 5
    assert b"walrus" not in traces_in(address)
    assert await talk.chat("d") == other
    assert await code_of(talk.chat()) == "unknown_chat"
    assert await journal.forget(user="ada", chat="c") == 0
    fresh = await talk.say("hello")
    assert (said(fresh.items), fresh.state) == (["hello"], {})


async def test_it_takes_all_that_a_user_has(talk, journal, address):
    await put_everywhere(talk, "walrus", "c")
    await talk.say("walrus", chat=None)
    await journal.tell("only told", "walrus", user="ada")
    await talk.say("his", user="bob")
    assert await journal.forget(user="ada") == 6
    assert b"walrus" not in traces_in(address)
    assert said((await journal.chat("c", user="bob")).items) == ["his"]
    assert await journal.forget(user="bob") == 1
    assert filled_tables(address) == set()


async def test_what_waited_for_a_yes_can_no_longer_run(talk, journal):
    asked = await talk.say("one", [credit()], "asked")
    await journal.forget(user="ada", chat="c")
    assert await code_of(talk.decide(asked)) == "unknown_run"
    assert (await journal.paused(), await journal.approvals(), talk.paid) == ([], [], [])


async def test_a_running_chat_is_busy(talk, journal):
    gate = Gate()
    await talk.say("one", [credit()], "asked")
    turn = asyncio.create_task(talk.say("two", before_round=lambda ctx, round: gate.wait()))
    await gate.reached.wait()
    for chat in ("c", None):
        assert await code_of(journal.forget(user="ada", chat=chat, unresolved=True)) == "busy"
    gate.opened.set()
    await turn
    assert len((await talk.chat()).pending) == 1


@pytest.mark.parametrize("write", [refund("CRASH"), call("export")], ids=["unknown", "job"])
async def test_an_unresolved_write_has_to_be_given_up_on_purpose(talk, journal, address, write):
    @at.write_tool
    async def export() -> at.Later[int]:
        return at.Later(pause=False)

    await talk.say("one", [credit()], "asked")
    await talk.say("two", [write], "oh", tools=[export], approve=yes)
    before = await talk.chat()
    assert await code_of(journal.forget(user="ada", chat="c")) == "unfinished"
    assert await talk.chat() == before
    assert await journal.forget(user="ada", chat="c", unresolved=True) == 2
    assert filled_tables(address) == set()


async def test_a_chat_that_was_forked_from_it_keeps_its_history_and_is_told(talk, journal):
    first = await talk.say("one", [credit()], "asked")
    await talk.say("two")
    fork = await talk.say("other", chat=Turn(after=first.run_id))
    await journal.forget(user="ada", chat="c")
    await talk.say("well?", chat=fork.chat)
    assert (said(talk.sent), news(talk.sent)) == (["one", "other", "well?"], [("A", "cancelled")])


async def test_a_message_that_races_it_begins_a_new_chat(talk, journal, monkeypatch):
    async def forget_first(*arguments, **options):
        await journal.forget(user="ada", chat="c")
        await tidy(*arguments, **options)

    tidy = Leases._tidy
    monkeypatch.setattr(Leases, "_tidy", forget_first)
    await code_of(talk.say("one", [error()]))
    assert said((await talk.say("two")).items) == ["two"]


async def test_prune_takes_the_whole_chat_or_none_of_it(talk, journal, address):
    asked = await talk.say("one", [credit()], "asked")
    for text in ("two", "three"):
        await talk.say(text)
    assert await journal.prune(0) == 0
    await talk.decide(asked)
    with database(address) as connection:
        connection.execute("UPDATE async_tools_chats SET updated_at = 1")
        connection.execute("UPDATE async_tools_runs SET updated_at = 1 WHERE turn > 1")
    assert await journal.prune(3600) == 0
    assert said((await talk.chat()).items) == ["one", "two", "three"]
    await journal.tell("only told", "hello", user="ada")
    assert await journal.prune(0) == 3
    assert filled_tables(address) == set()
