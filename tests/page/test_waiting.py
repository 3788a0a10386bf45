"""Calls that wait: for a decision, for the member's answer, or for a job."""

from playwright.async_api import expect

from tests.service.support import client_for, start

from .steps import (
    answers_are,
    ask,
    button,
    come_back_to,
    from_menu,
    in_one_browser,
    measure,
    on_a_phone,
    press,
    tab_to,
)

pytestmark = in_one_browser

AS_TREASURER = f"#token={'t' * 16}"


async def test_arguments_are_edited_before_approval(page, club):
    await ask(page, "pay ledger")
    card = page.locator("#turns .approval")
    times = card.get_by_label("times", exact=True)
    await expect(card).to_contain_text("9007199254740993")  # more digits than a double holds
    await tab_to(page, button(page, "Edit"))
    for typed, refusal in [("many", "times must be a number"), ("2.5", "refused: times")]:
        await times.fill(typed)
        await press(page, "Approve")
        await expect(card.get_by_role("alert")).to_contain_text(refusal)
    await times.fill(" ３ ")
    async with page.expect_response(lambda response: "/chats/" in response.url):
        await come_back_to(page)
    await times.press("Enter")
    await expect(card.locator(".problem")).to_be_empty()  # it was about another value
    await expect(button(page, "Approve")).to_be_focused()
    await page.keyboard.press("Enter")
    await answers_are(page, "paid")

    await ask(page, "book hall")
    await press(page, "Edit")
    for name, typed in {"text": "court", "locker": "4711", "guests": "２"}.items():
        await card.get_by_label(name, exact=True).fill(typed)
        await page.keyboard.press("Enter")
    await press(page, "Approve")
    await answers_are(page, "paid", "booked")
    assert club.writes == [("ada", "ledger", 3), ("court", "4711", 2)]
    await page.reload()
    await expect(page.locator(".write").first).to_have_text(
        "Done pay ledger, 3 Approved by ada, who changed times to 3. Result: paid"
    )


@on_a_phone
async def test_a_member_sees_what_the_treasurer_decides(page, visit, club):
    await ask(page, "refund_later 1")
    await answers_are(page, "awaiting_approval")
    await expect(page.locator("#chats .mark")).to_have_text("waiting")
    await ask(page, "refund 2")
    await expect(page.locator("#turns .heading")).to_contain_text(["someone else's"] * 2)
    await expect(button(page, "Approve")).to_have_count(0)
    await expect(page.locator(".request:focus")).to_have_count(0)

    inbox = await visit(club.url + AS_TREASURER)
    await expect(inbox.locator("#inbox-summary")).to_have_text("2 writes wait for your decision.")
    assert "token" not in inbox.url
    club.loses_answer_to = "/approvals/"
    await press(inbox, "Approve")
    outcomes = inbox.locator(".outcome")
    await expect(outcomes.first).to_have_text("Done. Approved by treasurer. Result: refunded")
    await inbox.get_by_label("Reason").last.fill("Too late.")
    await press(inbox, "Deny")
    await expect(outcomes.last).to_contain_text("Nothing was changed")

    await come_back_to(page)
    await expect(page.locator(".write b")).to_have_text(["Done", "Denied by treasurer"])
    await expect(page.locator(".when").first).to_have_text("Settled after the answer above.")
    await expect(page.locator(".why").last).to_have_text("Nothing was changed. Reason: Too late.")
    first_response, last_response, write = await measure(page, "article:first-child .bar")
    assert first_response < last_response < write
    await answers_are(page, "awaiting_approval", "denied")
    assert club.writes == [("ada", "1")]


async def test_a_write_that_is_approved_out_of_turn_waits_and_is_then_done(page, visit, club):
    await ask(page, "pay 1; refund 2")
    await expect(page.locator("#turns .approval")).to_have_count(2)
    inbox = await visit(club.url + AS_TREASURER)
    await press(inbox, "Approve")
    await expect(inbox.locator(".outcome")).to_contain_text("Approved and waiting")
    await come_back_to(page)
    await expect(page.locator(".write b")).to_have_text(["Approved and waiting"])
    await button(page, "Approve").click()  # Firefox takes no Enter in a window that is behind
    await expect(page.locator(".write b")).to_have_text(["Done", "Done"])
    await come_back_to(inbox)
    await expect(inbox.locator(".outcome")).to_contain_text("Done.")
    assert club.writes == [("ada", "1", 1), ("ada", "2")]


async def test_a_sub_agents_write_has_its_own_card_and_line(page, club):
    await ask(page, "clerk pay 5")
    await expect(page.locator("#turns .name")).to_have_text("pay")
    await press(page, "Approve")
    await answers_are(page, "paid")
    await expect(page.locator(".write")).to_have_text("Done pay 5, 1 Approved by ada. Result: paid")
    assert club.writes == [("ada", "5", 1)]


async def test_an_edit_that_comes_second_gives_way_to_what_was_approved(visit, club):
    async with client_for(club.url) as member:
        [request] = (await start(member, "refund 79")).json()["pending"]
    inbox = await visit(club.url + AS_TREASURER)
    await press(inbox, "Edit")
    await inbox.get_by_label("text", exact=True).fill("20")
    await inbox.route("**/approvals?*", lambda route: None)  # so it cannot find out beforehand
    async with client_for(club.url, Authorization=f"Bearer {'t' * 16}") as colleague:
        await colleague.post(f"approvals/{request['id']}", json={"decision": True})
    await press(inbox, "Approve")
    await expect(inbox.locator(".outcome")).to_contain_text("Your edit was not used. Done.")
    await expect(inbox.locator(".request dd:visible")).to_have_text(['"79"'])
    assert club.writes == [("ada", "79")]


async def test_only_the_write_that_is_withdrawn_goes(page, club):
    await ask(page, "refund 1; refund 2")
    await expect(button(page, "Withdraw").last).to_be_enabled()
    await expect(page.get_by_label("Question")).to_be_focused()
    await ask(page, "echo more")
    await expect(page.locator("#ask-problem")).to_contain_text("what waits above")
    await press(page, "Withdraw")
    await expect(page.locator(".write")).to_have_text("Withdrawn refund 1 Nothing was changed.")
    await expect(page.locator("#turns .approval code")).to_have_text('"2"')
    await press(page, "Withdraw")
    await answers_are(page, "denied, denied")
    await press(page, "Ask")
    await answers_are(page, "denied, denied", "more")
    await from_menu(page, "Inbox")
    await expect(page.locator("#inbox-summary")).to_contain_text("Nothing waits")
    assert club.writes == []


async def test_the_inbox_says_when_there_is_more_and_when_it_cannot_tell(visit, club):
    async with client_for(club.url) as member:
        for _ in range(6):
            await start(member, "; ".join(f"refund {number}" for number in range(21)))
    inbox = await visit(club.url + AS_TREASURER)
    await expect(inbox.locator("#inbox-summary")).to_contain_text("More than 100 writes wait")
    await expect(inbox.locator("#open-inbox .count")).to_have_text("100+")
    await club.close()
    await come_back_to(inbox)
    await expect(inbox.locator("#inbox-summary")).to_contain_text("cannot be read")


async def test_a_client_tool_is_a_form_made_from_its_schema(page, club):
    await ask(page, "ask_kit Which kit?; ask_name Who else?; ask_name And who?")
    kit = page.locator(".form").first
    await expect(kit).to_be_focused()
    await expect(kit).to_contain_text("Which kit?")
    await press(page, "Answer")
    await expect(kit.get_by_role("alert")).to_have_text("size must be chosen.")
    await kit.get_by_role("combobox", name="size").select_option(label="large")
    await kit.get_by_role("textbox", name="Number").fill("100")
    await press(page, "Answer")
    await expect(kit.get_by_role("alert")).to_contain_text("less than or equal to 99")
    await kit.get_by_role("textbox", name="Number").fill(" ０７ ")
    await press(page, "Answer")
    await expect(page.locator(".form")).to_have_count(2)
    await page.reload()
    await page.get_by_role("textbox", name="Your answer").first.fill("4711")
    await page.keyboard.press("Enter")
    await expect(page.locator(".form")).to_have_count(1)
    await press(page, "Skip")
    given = {"size": "large", "number": 7, "is_goalkeeper": False, "nickname": None}
    await answers_are(page, f"{given}, 4711, tool_error")
    await expect(page.locator(".write b")).to_have_text(["Answered", "Answered", "Not answered"])
    await expect(page.locator("summary .state").last).to_have_text("no answer")


async def test_a_job_is_under_way_and_then_done(page, club):
    await ask(page, "print_cards meanwhile")
    await answers_are(page, "answer_later")
    await ask(page, "print_cards and wait")
    await expect(page.locator(".write b")).to_have_text(["Under way"] * 2)
    await expect(page.locator("summary .state")).to_have_text(["under way"] * 2)
    await expect(button(page, "Stop waiting")).to_be_visible()
    for ticket in club.tickets:
        await club.runner.answer(ticket, "12 cards", deps=club)
    await come_back_to(page)
    await expect(page.locator(".write b")).to_have_text(["Done"] * 2)
    await expect(page.locator(".why")).to_have_text(["Result: 12 cards"] * 2)
    await answers_are(page, "answer_later", "12 cards")
