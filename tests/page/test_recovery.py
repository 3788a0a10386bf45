"""The page's state comes back from the service."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from playwright.async_api import expect

from async_tools.testing import error
from tests.service.support import client_for, launched, start, until

from . import club as application
from .steps import (
    answers_are,
    ask,
    button,
    come_back_to,
    from_menu,
    in_one_browser,
    on_a_phone,
    press,
    sign_in,
)

pytestmark = in_one_browser


@on_a_phone
async def test_a_chat_and_its_card_outlast_reload_back_and_signing_in_again(visit, club):
    async def all_is_there():
        await expect(page.locator(".question")).to_have_text(["echo hi", "pay 5"])
        await expect(button(page, "Approve")).to_be_in_viewport()
        await expect(page.locator(".bar.response")).to_have_count(3)
        await expect(page.locator(".bar.call")).to_have_count(1)

    del club.users[""]
    page = await visit()
    await sign_in(page, "b" * 16)
    await ask(page, "echo hi")
    await answers_are(page, "hi")
    await ask(page, "pay 5")
    await all_is_there()
    await page.reload()
    await all_is_there()
    await from_menu(page, "New chat")
    await expect(page.locator("#waiting-chat")).to_contain_text(
        "Something still waits in “echo hi”"
    )
    await page.go_back()
    await all_is_there()
    [chat] = (await club.journal.chats(user="bob")).chats
    await club.journal.tell(chat.id, [{"role": "assistant", "content": "On echo hi"}], user="bob")
    await come_back_to(page)
    await expect(page.locator("#told")).to_contain_text("echo hi")
    await from_menu(page, "Sign out", "button")
    await expect(page.get_by_label("bearer token")).to_be_focused()
    assert "echo hi" not in await page.content()
    await sign_in(page, "b" * 16)
    await all_is_there()
    await press(page, "Approve")
    await expect(page.locator(".answer > p")).to_have_text(["hi", "paid"])
    assert club.writes == [("bob", "5", 1)]


async def test_two_tabs_show_every_turn_of_their_chat(page, visit, club):
    await ask(page, "echo one")
    await answers_are(page, "one")
    [chat] = (await club.journal.chats(user="ada")).chats
    [first] = (await club.journal.chat(chat.id, user="ada")).runs
    other = await visit(f"{club.url}#chat={first.run_id}")  # an older version's address
    await answers_are(other, "one")
    await ask(other, "refund_later two")
    await answers_are(other, "one", "awaiting_approval")
    await ask(page, "echo three")
    await come_back_to(other)
    for tab in (page, other):
        await come_back_to(tab)
        await answers_are(tab, "one", "awaiting_approval", "three")
        await expect(button(tab, "Withdraw")).to_be_visible()


@on_a_phone
async def test_what_the_application_adds_is_shown_in_its_place(page, club):
    async def tell(text):
        private = {"role": "developer", "content": "a private note"}
        await club.journal.tell(chat.id, [private, {"role": "user", "content": text}], user="ada")

    said = page.locator("#chat :is(.question, .answer > p, .message p)")
    await ask(page, "echo one")
    await answers_are(page, "one")
    [chat] = (await club.journal.chats(user="ada")).chats
    await tell("<b>It has left.</b>")
    await come_back_to(page)
    so_far = ["echo one", "one", "<b>It has left.</b>"]
    await expect(said).to_have_text(so_far)

    await ask(page, "say Wait.; slow_read")
    so_far += ["say Wait.; slow_read", "Wait."]
    await expect(said).to_have_text(so_far)
    await club.entered.wait()
    await tell("It has come.")
    club.fault = "Good."
    club.released.set()
    for _ in ("as it happens", "from the journal"):
        await expect(said).to_have_text([*so_far, "It has come.", "Good."])
        assert "a private note" not in await page.content()
        await page.reload()


async def test_a_chat_that_went_on_from_another_shows_what_came_before(visit, club):
    async with client_for(club.url) as member:
        first = (await start(member, "echo one", chat_id="c")).json()
        await start(member, "echo two", chat_id="c")
        fork = (await start(member, "echo three", previous_run_id=first["run_id"])).json()
    page = await visit(f"{club.url}#chat={fork['chat_id']}")
    await answers_are(page, "three")
    await expect(page.locator(".message p")).to_have_text(["echo one", "one"])


async def test_a_run_of_reads_elsewhere_is_said_to_be_under_way(visit, club):
    running = asyncio.create_task(club.runner.run("slow_read", user="ada", chat="c", deps=club))
    await club.entered.wait()
    page = await visit(f"{club.url}#chat=c")
    await expect(page.locator(".note")).to_have_text("Under way…")
    await expect(button(page, "Stop")).to_be_visible()
    club.released.set()
    await running
    await answers_are(page, "read")
    await expect(page.locator(".bar.response")).to_have_count(2)
    await expect(page.locator(".ending")).to_be_hidden()


async def test_a_chat_is_deleted_after_a_warning(page, club):
    await ask(page, "print_cards")
    await answers_are(page, "answer_later")
    await from_menu(page, "New chat")
    await ask(page, "refund 2")
    await expect(page.locator("#chats .mark")).to_have_text(["waiting"] * 2)
    await press(page, "Delete “refund 2”")
    await expect(page.get_by_role("dialog")).to_contain_text("is withdrawn")
    await page.keyboard.press("Enter")  # a stray one declines
    await press(page, "Delete “print_cards”")
    await press(page, "Delete")
    await expect(page.locator("#trouble")).to_contain_text("not deleted: it has a job under way")
    await press(page, "Delete “refund 2”")
    await press(page, "Delete")
    await expect(page.locator("#chats .title")).to_have_text(["print_cards"])
    await expect(page.locator("#welcome")).to_be_visible()
    assert [each.title for each in (await club.journal.chats(user="ada")).chats] == ["print_cards"]


async def test_a_running_chat_is_joined_and_stop_keeps_its_write_from_beginning(page, club):
    await ask(page, "echo first then slow_read a key then stamp it")
    await expect(page.locator(".progress").last).to_contain_text("a key")
    await page.get_by_label("Question").fill("half a thought")
    await page.reload()
    await expect(page.locator(".progress").last).to_contain_text("a key")
    await expect(page.get_by_label("Question")).to_have_value("half a thought")
    await from_menu(page, "Inbox")
    await page.go_back()
    await expect(page.locator("summary .state")).to_contain_text(["✓", "running"])
    await expect(page.locator(".bar.response")).to_have_count(2)
    assert not club.cancelled.is_set()
    await press(page, "Stop")
    await expect(page.locator(".note")).to_contain_text("Stopped")
    assert club.cancelled.is_set()
    club.released.set()
    await ask(page, "echo next")
    await answers_are(page, "", "next")
    assert club.writes == []


async def test_a_frozen_server_is_named_and_a_stop_reaches_it_when_it_wakes(page, club):
    await ask(page, "slow_read then stamp it")
    await expect(page.locator("summary .state")).to_have_text("running")
    club.is_awake.clear()
    await come_back_to(page)
    await expect(page.locator("#unreachable")).to_be_visible()
    await expect(page.locator("summary .state")).to_have_text("no news")
    await press(page, "Stop")
    await expect(page.locator(".note")).to_contain_text("has not confirmed it")
    club.is_awake.set()
    await expect(page.locator(".note")).to_contain_text("Stopped")
    await expect(page.locator("#unreachable")).to_be_hidden()

    club.is_awake.clear()  # now before the run has a name, and the user leaves as well
    await ask(page, "slow_read again then stamp it")
    await press(page, "Stop")
    await from_menu(page, "Inbox")
    club.is_awake.set()

    async def are_both_stopped():
        [chat] = (await club.journal.chats(user="ada")).chats
        runs = (await club.journal.chat(chat.id, user="ada")).runs
        return [run.status for run in runs] == ["cancelled"] * 2

    await until(are_both_stopped)
    assert club.writes == []


async def test_a_question_that_was_not_taken_is_back_in_the_box(visit, club):
    await club.reopen(max_body_bytes=1000)
    page = await visit()
    box = page.get_by_label("Question")
    await ask(page, "echo " + "长" * 400)
    await expect(page.locator("#ask-problem")).to_contain_text("1,000 bytes at most")
    await expect(box).to_have_value("echo " + "长" * 400)

    club.loses_answer_to, club.keeps_losing = "/runs", True
    await ask(page, "stamp once")
    await expect(page.locator(".note")).to_contain_text("Trying again")
    await page.reload()
    club.loses_answer_to = None
    await expect(box).to_have_value("stamp once")
    await press(page, "Ask")
    await answers_are(page, "stamped")
    assert club.writes == [("ada", "once")]


async def test_after_a_lost_answer_the_page_finds_out_what_happened(page, club):
    club.loses_answer_to = "/runs"
    await ask(page, "stamp once")
    await answers_are(page, "stamped")
    await ask(page, "pay 5")
    club.loses_answer_to = "/resume"
    await press(page, "Approve")
    await answers_are(page, "stamped", "paid")
    await expect(page.locator("summary .state")).to_contain_text(["✓", "✓"])
    await expect(page.locator(".bar.call")).to_have_count(2)
    assert club.writes == [("ada", "once"), ("ada", "5", 1)]


async def test_a_restart_that_forgets_the_chat_warns_before_anything_is_repeated(page, club):
    await ask(page, "stamp once")
    await answers_are(page, "stamped")
    forgotten = page.url
    await club.close()
    await ask(page, "echo two")
    await expect(page.locator(".note").last).to_contain_text("Trying again")
    club.journal_path = club.journal_path.with_name("empty.db")
    await club.open()
    await expect(page.locator("#trouble")).to_contain_text("may repeat a write")
    await expect(page.get_by_label("Question")).to_have_value("echo two")
    await press(page, "Ask")
    await answers_are(page, "two")
    await page.goto(forgotten)
    await expect(page.locator("#trouble")).to_contain_text("no longer has it")
    await ask(page, "echo three")
    await answers_are(page, "three")


@pytest.mark.parametrize(
    ("tool", "warnings", "answer"),
    [("slow_read", [], "read"), ("slow_stamp", ["Cut off"], "outcome_unknown")],
)
async def test_after_a_crash_a_run_can_be_continued(visit, club, tool, warnings, answer):
    await club.close()
    command = (sys.executable, "-m", application.__name__, club.journal_path, club.port)
    async with launched(*command, cwd=Path(__file__).parents[2]) as (process, url):
        page = await visit(url)
        await ask(page, tool)
        await expect(page.locator(".progress")).to_be_visible()
        process.kill()
        await process.wait()
    club.released.set()
    await club.open()
    with closing(sqlite3.connect(club.journal_path)) as journal, journal:
        journal.execute("UPDATE async_tools_runs SET held_until = 1")  # its lease runs out
    for tab in (page, await visit(page.url)):
        await expect(button(tab, "Continue")).to_be_visible()
        await expect(tab.locator(".write b")).to_have_text(warnings)
    await page.bring_to_front()
    await press(page, "Continue")
    await answers_are(page, answer)


async def test_a_request_that_has_lapsed_is_no_dead_end(visit, club):
    await club.reopen(approval_timeout=0.001)
    page = await visit()
    await ask(page, "pay 5")
    await expect(page.locator(".why")).to_contain_text("Nobody decided in time.")
    await expect(page.locator("#turns .approval")).to_have_count(0)
    await press(page, "Continue")
    await answers_are(page, "denied")
    assert club.writes == []


async def test_a_failed_request_draws_no_timeline_and_can_be_tried_again(page, club):
    club.fault = error("server_error", "down", status=500)
    await ask(page, "echo hi")
    await expect(page.locator(".note")).to_contain_text("the request to the model failed")
    await expect(page.locator(".timeline")).to_be_hidden()
    club.fault = None
    await press(page, "Try again")
    await answers_are(page, "hi")


async def test_a_token_signs_in_and_is_asked_for_again_when_it_lapses(page, club):
    await from_menu(page, "Sign in", "button")
    await sign_in(page, "不对")
    await expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    await expect(button(page, "Go on as ada")).to_be_visible()
    await sign_in(page, f" {'ｂ' * 16} ")
    await ask(page, "echo hi")
    await answers_are(page, "hi")
    await expect(page.locator("#user")).to_have_text("bob")
    await page.get_by_label("Question").fill("echo again")
    club.users["n" * 16] = club.users.pop("b" * 16)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    await sign_in(page, "n" * 16)
    await answers_are(page, "hi")
    await expect(page.get_by_label("Question")).to_have_value("echo again")
