"""One browser for all of these tests: Chromium, or the Firefox that a variable names."""

import os
import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from .club import Club

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = os.environ.get("ASYNC_TOOLS_TEST_FIREFOX")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
SCREENS = {
    "desktop": {"viewport": {"width": 1200, "height": 700}},
    "phone": {"viewport": {"width": 320, "height": 640}, "has_touch": not FIREFOX},
}

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="package")
async def browser(anyio_backend):
    if not (FIREFOX or CHROMIUM):
        pytest.skip("chromium is not on PATH")
    async with async_playwright() as playwright:
        if FIREFOX:
            yield await playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            yield await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def screen():
    return "desktop"


@pytest.fixture
async def club(tmp_path):
    club = Club(tmp_path / "journal.db")
    await club.open()
    yield club
    club.released.set()
    club.is_awake.set()
    await club.close()


@pytest.fixture
async def visit(browser, screen, club):
    """Opens a page in a browser profile of its own. None may log an error."""
    errors = []  # what the content security policy blocks is among them

    def log(message):
        if not message.text.startswith("Failed to load resource"):  # any 401, 404 or 409
            errors.append(message.text)

    async with AsyncExitStack() as stack:

        async def go(url=None):
            page = await stack.enter_async_context(await browser.new_page(**SCREENS[screen]))
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", log)
            await page.goto(url or club.url)
            return page

        yield go
    assert errors == []


@pytest.fixture
async def page(visit):
    return await visit()
