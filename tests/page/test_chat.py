"""Asking, watching and deciding."""

import pytest
from playwright.async_api import expect

import async_tools as at
from async_tools.asgi import Page
from tests.examples import examples, run_examples
from tests.service.support import COMMAND, client_for, launched, serving, until

from .club import echo
from .steps import (
    answers_are,
    ask,
    button,
    come_back_to,
    from_menu,
    in_one_browser,
    on_a_phone,
    on_both_screens,
    press,
    tab_to,
)

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"

pytestmark = in_one_browser


async def test_the_demo_works_by_keyboard_alone(visit):
    async with launched(COMMAND, "serve", "--demo", "--no-delay", "--port", "0") as (_, url):
        page = await visit(url)
        await expect(page.locator("#notice")).to_contain_text("The model is scripted")
        await expect(page.locator("#notice")).to_contain_text("To decide as manager")
        await tab_to(page, page.get_by_role("button", name="A write to approve"), "Shift+Tab")
        await expect(page.locator("#turns .approval")).to_be_focused()
        await tab_to(page, button(page, "Approve"))
        await expect(page.get_by_role("status")).to_contain_text("BOOK-001 has 14 in stock")
        await tab_to(page, page.locator("summary").first)
        await expect(page.locator(".output").first).to_be_visible()
        await expect(page.locator(".output").first).to_contain_text('"cancelled"')


async def test_a_bar_grows_and_a_stopped_run_can_be_tried_again(page, club):
    await ask(page, "slow_read a key")
    await expect(page.locator(".progress")).to_have_text("looking for a key")
    bar = page.locator(".bar.call")
    first = (await bar.bounding_box())["width"]

    async def has_grown():
        return (await bar.bounding_box())["width"] > first

    await until(has_grown)
    await button(page, "Stop").click()
    await club.cancelled.wait()
    await expect(page.locator("summary .state")).to_have_text("stopped")
    club.released.set()
    await page.reload()  # what was stopped stays so
    await button(page, "Try again").click()
    await expect(page.get_by_role("status")).to_contain_text("read")
    await ask(page, "echo next")
    await answers_are(page, "read", "next")
    assert club.model.requests[-1]["input"][0]["content"] == "slow_read a key"


async def test_a_chat_goes_on_past_a_stopped_run(page, club):
    await ask(page, "slow_read")
    await club.entered.wait()
    await expect(page.locator(".bar.call")).to_be_visible()
    await press(page, "Stop")
    await ask(page, "echo next")
    await answers_are(page, "", "next")
    await expect(page.locator(".note").first).to_contain_text("Cancelled")
    assert club.model.requests[-1]["input"][0]["content"] == "slow_read"


@on_a_phone
async def test_markup_stays_text_and_fits_a_phone(page, club):
    await ask(page, f"echo {MARKUP}{'w' * 200}; pay {MARKUP}\u202e; pay 2")
    await expect(page.locator("#turns code").first).to_contain_text(r"<b>bold</b>\u202e")
    await page.locator("summary").first.click()
    await expect(page.locator(".output").first).to_contain_text("<b>bold</b>")
    assert await page.evaluate(OVERFLOW) == 0
    await press(page, "Deny")
    await expect(page.locator("#turns .approval")).to_have_count(1)
    await press(page, "Approve")
    await answers_are(page, f"{MARKUP}{'w' * 200}, denied, paid")
    await expect(page.locator(".why").first).to_have_text("Nothing was changed.")
    await expect(page.locator(".write b")).to_have_text(["Denied", "Done"])
    await expect(page.locator("#chats")).to_contain_text("<img")
    assert await page.locator("main img, nav img").count() == 0
    assert await page.evaluate(OVERFLOW) == 0
    assert club.writes == [("ada", "2", 1)]


async def test_a_discarded_response_is_taken_back(visit, club):
    await club.close()
    await club.open(show_reasoning=True)
    page = await visit()
    await ask(page, "stumble")
    await answers_are(page, "A true answer.")
    await expect(page.locator(".bar.discarded")).to_have_count(1)
    await expect(page.locator(".call-row")).to_have_count(0)
    await expect(page.locator(".reasoning p")).to_have_text("Second thoughts.")


async def test_arguments_are_edited_before_approval(page, club):
    await ask(page, "pay ledger")
    card = page.locator("#turns .approval")
    await expect(card).to_contain_text("9007199254740993")  # more digits than a double holds
    await tab_to(page, button(page, "Edit"))
    for typed, refusal in [("many", "times must be a number"), ("2.5", "refused: times")]:
        await card.get_by_label("times", exact=True).fill(typed)
        await press(page, "Approve")
        await expect(card.get_by_role("alert")).to_contain_text(refusal)
    await card.get_by_label("times", exact=True).fill(" ３ ")
    await press(page, "Approve")
    await answers_are(page, "paid")
    assert club.writes == [("ada", "ledger", 3)]
    await page.reload()
    await expect(page.locator(".write .what")).to_have_text("pay ledger, 3")
    await expect(page.locator(".write .why")).to_have_text("The approver changed times to 3.")


@on_both_screens
async def test_a_member_sees_what_the_treasurer_decides(page, visit, club):
    await ask(page, "refund_later 1")
    await answers_are(page, "awaiting_approval")
    await ask(page, "refund 2")
    await expect(page.locator("#turns .heading")).to_contain_text(["someone else's"] * 2)
    await expect(button(page, "Approve")).to_have_count(0)

    inbox = await visit(f"{club.url}#token={'t' * 16}")
    await expect(inbox.locator("#inbox-summary")).to_have_text("2 writes wait for your decision.")
    assert "token" not in inbox.url
    club.loses_answer_to = "/approvals/"
    await press(inbox, "Approve")
    await expect(inbox.locator(".heading").first).to_contain_text("Approved by treasurer. Done")
    await inbox.get_by_label("Reason").last.fill("Too late.")
    await press(inbox, "Deny")
    await expect(inbox.locator(".heading").last).to_contain_text("Nothing was changed")

    await come_back_to(page)
    await expect(page.locator(".write b")).to_have_text(["Done", "Denied"])
    await expect(page.locator(".why")).to_have_text(
        ["This was settled after the answer above.", "Nothing was changed. Reason: Too late."]
    )
    bars = await page.locator("article").first.locator(".bar").all()
    first_response, last_response, write = [(await bar.bounding_box())["x"] for bar in bars]
    assert first_response < last_response < write
    await answers_are(page, "awaiting_approval", "denied")
    assert club.writes == [("ada", "1")]


async def test_a_paused_chat_goes_on_once_its_write_is_withdrawn(page, club):
    await ask(page, "refund 2")
    await expect(button(page, "Withdraw")).to_be_enabled()
    await ask(page, "echo more")
    await expect(page.locator("#ask-problem")).to_contain_text("decided or withdrawn")
    await press(page, "Withdraw")
    await expect(page.locator(".write")).to_contain_text("Nothing was changed")
    await press(page, "Ask")
    await answers_are(page, "", "more")
    await from_menu(page, "Inbox")
    await expect(page.locator("#inbox-summary")).to_contain_text("Nothing waits")
    assert club.writes == []


async def test_without_a_journal_each_question_stands_alone(visit, club):
    await club.close()
    club.journal_path = None
    await club.open(page=True)
    page = await visit(club.url.rstrip("/"))
    await expect(page.locator("#promise")).to_contain_text("no journal")
    await ask(page, "pay 1")
    await expect(page.locator(".write")).to_contain_text("needs a journal")
    club.loses_answer_to = "/runs"
    await ask(page, "stamp once")
    await expect(page.locator(".note").last).to_contain_text("may repeat a write")
    await ask(page, "echo hi")
    await answers_are(page, "approval_required", "", "hi")
    assert club.writes == [("ada", "once")]


async def test_the_example_in_the_manual(club):
    runner = at.Runner(club.model.client(), at.Executor([echo]), model="scripted")
    given = {"runner": runner, "authenticate": lambda request: None}
    app = (await run_examples(*examples("docs/page.md"), **given))["app"]
    async with serving(app) as url, client_for(url) as http:
        about = (await http.get("/about")).json()
    assert (about["title"], about["examples"][0][0]) == ("The club", "Pay the fee")


async def test_only_the_pages_files_are_served_and_with_strict_headers(club):
    async with client_for(club.url) as http:
        for path in ("", "static/page.js"):
            policy = (await http.get(path)).headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert (await http.get("static/_page.py")).status_code == 404
    await club.close()
    await club.open(page=False)
    async with client_for(club.url) as http:
        assert [(await http.get(path)).status_code for path in ("", "about")] == [404, 404]
    with pytest.raises(TypeError, match=r"\(label, question\) pair, not 'hi'"):
        Page(examples=["hi"])
