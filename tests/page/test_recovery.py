"""The page's state comes back from the service."""

import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from playwright.async_api import expect

from async_tools.testing import error
from tests.service.support import launched

from . import club as application
from .steps import (
    answers_are,
    ask,
    button,
    from_menu,
    in_one_browser,
    on_both_screens,
    press,
    sign_in,
)

pytestmark = in_one_browser


@on_both_screens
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
    await expect(page.locator("#waiting-chat")).to_contain_text("A write still waits in “echo hi”")
    await page.go_back()
    await all_is_there()
    await from_menu(page, "Sign out", "button")
    await expect(page.get_by_label("bearer token")).to_be_focused()
    assert "echo hi" not in await page.content()
    await sign_in(page, "b" * 16)
    await all_is_there()
    await press(page, "Approve")
    await answers_are(page, "hi", "paid")
    assert club.writes == [("bob", "5", 1)]


async def test_earlier_chats_go_on_from_their_newest_run(page, club):
    await ask(page, "echo one")
    await answers_are(page, "one")
    stale = page.url
    await ask(page, "echo two")
    await answers_are(page, "one", "two")
    await from_menu(page, "New chat")
    await ask(page, "echo other")
    await expect(page.locator("#chats .title")).to_have_text(["echo other", "echo one"])
    await from_menu(page, "echo one")
    await answers_are(page, "one", "two")
    await page.goto(stale)
    await ask(page, "echo three")
    await answers_are(page, "one", "two", "three")


async def test_a_reload_in_mid_run_carries_it_on(page, club):
    await ask(page, "slow_read")
    await expect(page.locator(".bar.call")).to_be_visible()
    await page.get_by_label("Question").fill("half a thought")
    await page.reload()
    await club.cancelled.wait()
    club.released.set()
    await answers_are(page, "read")
    await expect(page.get_by_label("Question")).to_have_value("half a thought")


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


async def test_a_restart_that_forgets_the_chat_offers_to_start_over(page, club):
    await ask(page, "echo one")
    await answers_are(page, "one")
    forgotten = page.url
    await club.close()
    await ask(page, "echo two")
    await expect(page.locator(".note").last).to_contain_text("Trying again")
    club.journal_path = club.journal_path.with_name("empty.db")
    await club.open()
    await expect(page.locator(".note").last).to_contain_text("no longer has this chat")
    await expect(page.locator(".timeline").last).to_be_hidden()
    await press(page, "Ask in a new chat")
    await answers_are(page, "two")
    await page.goto(forgotten)
    await expect(page.locator("#trouble")).to_contain_text("no longer has it")
    await ask(page, "echo three")
    await answers_are(page, "three")


async def test_after_a_crash_it_says_how_long_to_wait_and_goes_on(visit, club):
    await club.close()
    command = (sys.executable, "-m", application.__name__, club.journal_path, club.port)
    async with launched(*command, cwd=Path(__file__).parents[2]) as (process, url):
        page = await visit(url)
        await ask(page, "slow_read")
        await expect(page.locator(".bar.call")).to_be_visible()
        process.kill()
        await process.wait()
    club.released.set()
    await club.open()
    await expect(page.locator(".note")).to_contain_text(re.compile(r"by itself within [1-3]?\d s"))
    with closing(sqlite3.connect(club.journal_path)) as journal, journal:
        journal.execute("UPDATE async_tools_runs SET held_until = 1")  # those seconds pass
    await answers_are(page, "read")


async def test_a_request_that_has_lapsed_is_no_dead_end(visit, club):
    await club.close()
    await club.open(approval_timeout=0.001)
    page = await visit()
    await ask(page, "pay 5")
    await expect(page.locator("summary .state")).to_have_text("waiting")
    await page.reload()
    await expect(page.locator(".note")).to_have_text("Nobody decided in time.")
    await expect(page.locator("#turns .approval, .write")).to_have_count(0)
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
