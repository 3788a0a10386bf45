"""What a person does on the page."""

import pytest
from playwright.async_api import expect

in_one_browser = [pytest.mark.slow, pytest.mark.xdist_group("page")]
on_a_phone = pytest.mark.parametrize("screen", ["phone"])
on_both_screens = pytest.mark.parametrize("screen", ["desktop", "phone"])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def press(page, name, role="button"):
    """By keyboard: two clicks on one spot, as fast as a test makes them, are a double click."""
    control = page.get_by_role(role, name=name, exact=role == "button").first
    await expect(control).to_be_enabled()
    await control.press("Enter")


async def from_menu(page, name, role="link"):
    await expect(page.locator("#user")).not_to_be_empty()
    if await page.locator("#open-menu").is_visible():
        await page.locator("#open-menu").press("Enter")
    await press(page, name, role)


async def ask(page, question):
    await expect(button(page, "Ask")).to_be_enabled()
    await page.get_by_label("Question").fill(question)
    await page.keyboard.press("Enter")


async def sign_in(page, token):
    await page.get_by_label("bearer token").fill(token)
    await page.keyboard.press("Enter")


async def tab_to(page, locator, key="Tab"):
    await expect(locator).to_be_visible()
    for _ in range(20):
        await page.keyboard.press(key)
        if await locator.evaluate("element => element === document.activeElement"):
            return await page.keyboard.press("Enter")
    pytest.fail(f"{locator} cannot be reached")


async def come_back_to(page):
    """As on switching to its window, the page looks at once, not at its next turn."""
    await page.evaluate("dispatchEvent(new Event('focus'))")


async def measure(page, selector, side="x"):
    """That of each element, all at one moment, since the page may be redrawn between two looks."""
    found = f"[...document.querySelectorAll({selector!r})]"
    return await page.evaluate(f"{found}.map((each) => each.getBoundingClientRect().{side})")


async def answers_are(page, *answers):
    await expect(page.locator(".answer")).to_have_text(list(answers))
    await expect(button(page, "Ask")).to_be_visible()
