"""Asking and watching."""

import pytest
from playwright.async_api import expect

import async_tools as at
from async_tools.asgi import Page
from async_tools.testing import ScriptedModel
from tests.examples import examples, run_examples
from tests.service.support import COMMAND, client_for, launched, serving, until

from .club import echo, script
from .steps import (
    answers_are,
    ask,
    button,
    in_one_browser,
    measure,
    on_a_phone,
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


async def test_the_demo_asks_the_customer_and_finishes_an_export(visit):
    async with launched(COMMAND, "serve", "--demo", "--no-delay", "--port", "0") as (_, url):
        page = await visit(url)
        await ask(page, "Export my shipped orders.")
        await expect(page.locator(".write")).to_contain_text("Done export_orders")
        await ask(page, "Cancel my order.")
        await page.get_by_role("textbox", name="Your answer").fill("ORD-1002")
        await press(page, "Answer")
        await expect(page.locator("#turns .approval")).to_contain_text("ORD-1002")


async def test_a_bar_grows_and_what_was_said_outlasts_a_stop(page, club):
    await ask(page, "say One moment.; slow_read a key")
    await expect(page.locator(".progress")).to_have_text('{"looking_for":"a key"}')
    first = await measure(page, ".bar.call", "width")

    async def has_grown():
        return await measure(page, ".bar.call", "width") > first

    await until(has_grown)
    await button(page, "Stop").click()
    await club.cancelled.wait()
    await expect(page.locator(".note")).to_contain_text("Stopped")
    await ask(page, "say Let me see.; echo next")
    await answers_are(page, "One moment.", "Let me see.next")
    assert club.model.requests[-1]["input"][0]["content"] == "say One moment.; slow_read a key"
    await page.reload()
    await expect(page.locator(".answer").last.locator("p")).to_have_text(["Let me see.", "next"])


async def test_half_an_answer_outlasts_a_stop(visit, club):
    club.model = ScriptedModel(script, per_word=0.05)
    await club.reopen()
    page = await visit()
    await ask(page, f"say {'and on ' * 300}")
    await expect(page.locator(".answer")).to_contain_text("and on and on")
    async with page.expect_response(lambda response: "/chats/" in response.url):
        await press(page, "Stop")
    await expect(page.locator(".note")).to_contain_text("Stopped")
    await ask(page, "echo next")
    for _ in ("as it happens", "from the journal"):
        await expect(page.locator(".answer")).to_contain_text(["and on and on", "next"])
        await page.reload()
    assert "assistant" not in [item.get("role") for item in club.model.requests[-1]["input"]]


async def test_a_prefetched_read_is_drawn_before_its_call(page):
    await ask(page, "look_ahead next then echo next")
    for _ in ("as it happens", "from the journal"):
        await answers_are(page, "next")
        await expect(page.locator(".early").last).to_contain_text("before its call")
        _, response, _, read, called = await measure(page, ".bar.response, .bar.ahead, .called")
        assert read < min(response, called)
        await page.reload()


@on_a_phone
async def test_an_answer_is_markdown_with_no_html_no_images_and_only_web_links(page, club):
    club.fault = "\n\n".join(
        [
            "## Fees\n3. **Adults** pay `12` &amp; up\n4. setup.py",
            f"| who | fee |\n|---|--:|\n| ada{'a' * 60} | 12 |",
            f"```\n{MARKUP}\n```\n{MARKUP}",
            f"![a chart]({club.url}chart.png) [rules](https://club.example/rules) http://a.example",
            "[a](javascript:void(0)) [b](mailto:a@club.example) [c](/club/me) [d](//club.example)",
        ]
    )
    await ask(page, "What are the fees?")
    answer = page.locator(".answer")
    await expect(answer).to_contain_text("[a chart]")
    await expect(button(page, "Ask")).to_be_visible()
    await expect(answer.locator("h3, ol[start='3'] strong, code, td.right, pre")).to_have_text(
        ["Fees", "Adults", "12", "12", MARKUP]
    )
    await expect(answer.locator("li").first).to_have_text("Adults pay 12 & up")
    await expect(answer.locator("p").first).to_have_text(MARKUP)
    links = await answer.locator("a").evaluate_all("links => links.map((a) => [a.href, a.rel])")
    addresses = ("https://club.example/rules", "http://a.example/")
    assert links == [[address, "noopener noreferrer"] for address in addresses]
    assert await answer.locator("img, b").count() == 0
    assert await page.evaluate(OVERFLOW) == 0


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
    await expect(page.locator(".write b")).to_have_text(["Denied by ada", "Done"])
    await expect(page.locator("#chats")).to_contain_text("<img")
    assert await page.locator("main img, nav img").count() == 0
    assert await page.evaluate(OVERFLOW) == 0
    assert club.writes == [("ada", "2", 1)]


async def test_a_discarded_response_is_taken_back(visit, club):
    await club.reopen(show_reasoning=True)
    page = await visit()
    await ask(page, "stumble")
    await answers_are(page, "A true answer.")
    await expect(page.locator(".bar.discarded")).to_have_count(1)
    await expect(page.locator(".call-row")).to_have_count(0)
    await expect(page.locator(".reasoning p")).to_have_text("Second thoughts.")


async def test_without_a_journal_each_question_stands_alone(visit, club):
    club.journal_path = None
    await club.reopen(page=True)
    page = await visit(club.url.rstrip("/"))
    await expect(page.locator("#promise")).to_contain_text("no journal")
    await ask(page, "pay 1")
    await expect(page.locator(".write")).to_contain_text("needs a journal")
    club.loses_answer_to = "/runs"
    await ask(page, "stamp once")
    await expect(page.locator("#ask-problem")).to_contain_text("may repeat a write")
    await ask(page, "slow_read")
    await expect(page.locator(".progress").last).to_be_visible()
    await press(page, "Stop")
    await club.cancelled.wait()
    await expect(page.locator(".note").last).to_contain_text("may repeat a write")
    club.released.set()
    await press(page, "Ask again")
    await answers_are(page, "approval_required", "", "read")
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
        for path in ("", "static/page.js", "static/vendor/markdown-it.js"):
            policy = (await http.get(path)).headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert (await http.get("static/_page.py")).status_code == 404
    await club.reopen(page=False)
    async with client_for(club.url) as http:
        assert [(await http.get(path)).status_code for path in ("", "about")] == [404, 404]
    with pytest.raises(TypeError, match=r"\(label, question\) pair, not 'hi'"):
        Page(examples=["hi"])
