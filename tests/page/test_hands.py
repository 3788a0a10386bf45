"""Double clicks, held keys and scrolling."""

import time

from playwright.async_api import expect

from .conftest import SCREENS
from .steps import answers_are, ask, button, in_one_browser, on_a_phone, on_both_screens, press

pytestmark = in_one_browser

TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
TO_THE_END = "document.documentElement.scrollHeight - scrollY - innerHeight"


async def hit_twice(page, screen, target):
    await target.scroll_into_view_if_needed()
    box = await target.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if SCREENS[screen].get("has_touch"):
        # Stamped, so that a busy machine cannot turn them into two single taps.
        browser, now = await page.context.new_cdp_session(page), time.time()
        finger = [{"x": spot[0], "y": spot[1]}]
        for step, points in enumerate([finger, [], finger, []]):
            touch = {"type": "touchStart" if points else "touchEnd", "touchPoints": points}
            await browser.send("Input.dispatchTouchEvent", touch | {"timestamp": now + step / 20})
    else:
        await page.mouse.dblclick(*spot, delay=60)


@on_both_screens
async def test_a_double_click_does_one_thing(page, club, screen):
    await page.get_by_label("Question").fill("slow_read; pay 1; pay 2; pay 3")
    await hit_twice(page, screen, button(page, "Ask"))  # Stop takes its place
    await expect(page.locator(".progress").first).to_be_visible()
    club.released.set()
    await expect(button(page, "Approve")).to_have_count(3)
    await expect(button(page, "Approve").first).to_be_enabled()
    assert not club.cancelled.is_set()

    # However the page moves between the two, the second lands on a live button.
    await page.evaluate("""() => {
        const next = document.querySelector("#new-chat");
        addEventListener("click", () => {
            document.body.append(next);
            Object.assign(next.style, { position: "fixed", inset: 0, zIndex: 9 });
        }, { once: true });
    }""")
    await hit_twice(page, screen, button(page, "Approve").first)
    await expect(page.locator("#turns .approval")).to_have_count(2)
    assert "#chat=" in page.url


async def test_two_links_by_key_are_no_double_click(page):
    await expect(page.locator("#user")).to_have_text("ada")
    await page.locator("#new-chat").focus()
    await page.keyboard.press("Enter")
    await page.locator("#open-inbox").press("Enter")
    await expect(page.locator("#inbox-title")).to_be_focused()


@on_a_phone
async def test_tab_stays_in_the_open_menu(page):
    await press(page, "Menu")
    await expect(button(page, "Close")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(button(page, "Menu")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(button(page, "Close")).to_be_focused()
    for _ in range(8):
        await page.keyboard.press("Tab")
        assert await page.locator(":is(main, header) :focus").count() == 0


async def test_a_held_enter_approves_nothing(page, club):
    await page.get_by_role("button", name="Pay the fee").focus()
    await page.keyboard.down("Enter")
    await expect(page.locator("#turns .approval")).to_be_focused()
    await button(page, "Approve").focus()
    await page.keyboard.down("Enter")  # still down, so it repeats
    await page.keyboard.up("Enter")
    await page.keyboard.press("Shift+Tab")
    await button(page, "Deny").press("Enter")
    await page.keyboard.press("Enter")
    await answers_are(page, "denied")
    assert club.writes == []


@on_a_phone
async def test_the_view_follows_an_answer_unless_the_reader_has_scrolled_up(page, club):
    lines = "\n".join(map(str, range(60)))
    await ask(page, f"echo {lines}")
    await answers_are(page, lines)
    await page.evaluate(TWO_FRAMES)
    assert await page.evaluate(TO_THE_END) < 2

    await ask(page, f"slow_read; echo {lines}")
    await expect(page.locator(".progress").first).to_be_attached()
    await club.entered.wait()
    await page.evaluate("scrollTo(0, 200)")
    club.released.set()
    await answers_are(page, lines, f"read, {lines}")
    await page.evaluate(TWO_FRAMES)
    assert await page.evaluate("scrollY") == 200
