"""The page, in Chromium."""

import shutil
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect

from async_tools.cli.sample_shop import SampleShop
from async_tools.cli.web.people import People
from async_tools.cli.web.site import create_site
from async_tools.cli.web.tokens import Tokens

from .support import COMMAND, launched, serving, until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def browser(anyio_backend):
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
async def page(browser):
    async with await browser.new_page() as page:
        errors = []  # what the content security policy blocks is among them
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        yield page
        assert errors == []


@pytest.fixture
async def visit(page, runner, desk):
    async with AsyncExitStack() as stack:

        async def go(tokens=None):
            app = SimpleNamespace(deps=desk, run_prefix="", user=str, default_decider=None)
            app.title, app.examples = SampleShop.title, SampleShop.examples
            site = create_site(runner, app, People(app, tokens, "ada", []), "Scripted.")
            await page.goto(await stack.enter_async_context(serving(site)))

        yield go


async def ask(page, question):
    await page.get_by_label("Question").fill(question)
    await page.keyboard.press("Enter")


async def test_the_demo_works_by_keyboard_alone(page):
    async def tab_to(locator, key="Tab"):
        for _ in range(15):
            await page.keyboard.press(key)
            if await locator.evaluate("element => element === document.activeElement"):
                return await page.keyboard.press("Enter")
        pytest.fail(f"{locator} cannot be reached")

    async with launched(COMMAND, "serve", "--demo", "--no-delay", "--port", "0") as (_, url):
        await page.goto(url)
        await expect(page.locator("#notice")).to_contain_text("The model is scripted")
        await tab_to(page.get_by_role("button", name="A write to approve"), "Shift+Tab")
        await expect(page.locator(".approval")).to_be_focused()
        await tab_to(page.get_by_role("button", name="Approve", exact=True))
        await expect(page.get_by_role("status")).to_contain_text("BOOK-001 has 14 in stock")
        await tab_to(page.locator("summary").first, "Shift+Tab")
        await expect(page.locator(".output").first).to_be_visible()
        await expect(page.locator(".output").first).to_contain_text('"cancelled"')


async def test_a_bar_grows_and_a_stopped_run_can_be_tried_again(page, visit, desk, model):
    await visit()
    await ask(page, "slow_read")
    bar = page.locator(".bar.call")
    first = (await bar.bounding_box())["width"]

    async def has_grown():
        return (await bar.bounding_box())["width"] > first

    await until(has_grown)
    await page.get_by_role("button", name="Stop").click()
    await desk.cancelled.wait()
    await expect(page.locator("summary .state")).to_have_text("stopped")
    desk.released.set()
    await page.get_by_role("button", name="Try again").click()
    await expect(page.get_by_role("status")).to_contain_text("read")
    await ask(page, "echo next")
    await expect(page.locator(".answer")).to_have_text(["read", "next"])
    assert model.requests[-1]["input"][0]["content"] == "slow_read"


async def test_markup_stays_text_and_fits_a_phone(page, visit, desk):
    await page.set_viewport_size({"width": 320, "height": 640})
    await visit()
    await ask(page, f"echo {MARKUP}{'w' * 200}; pay {MARKUP}\u202e; pay 2")
    await expect(page.locator(".approval code").first).to_contain_text(r"<b>bold</b>\u202e")
    await page.locator("summary").first.click()
    await expect(page.locator(".output").first).to_contain_text("<b>bold</b>")
    assert await page.evaluate("document.documentElement.scrollWidth") == 320
    await page.get_by_role("button", name="Deny").first.click()
    await page.get_by_role("button", name="Approve", exact=True).click()
    await expect(page.locator(".answer")).to_have_text(f"{MARKUP}{'w' * 200}, denied, paid")
    assert await page.locator("#turns img").count() == 0
    assert desk.payments == [("ada", "2")]


async def test_a_token_signs_in(page, visit):
    await visit(Tokens(f"bob={'t' * 16}"))
    await page.get_by_label("bearer token").fill("不对")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    await page.get_by_label("bearer token").fill(f" {'ｔ' * 16} ")
    await page.keyboard.press("Enter")
    await ask(page, "echo hi")
    await expect(page.locator(".answer")).to_have_text("hi")
    await expect(page.locator("#user")).to_have_text("customer bob")
