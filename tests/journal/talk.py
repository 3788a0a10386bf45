"""One user's chat with the bank, and ways to read what its scripted model was sent."""

import json

import anyio

from tests.journal.bank import Bank
from tests.journal.world import database


class Talk(Bank):
    async def say(self, input, *script, tools=(), before_round=None, **options):
        """One turn. With no script, the model just answers."""
        runner = self.runner(*script or ["ok"], tools=tools, before_round=before_round, retries=0)
        return await runner.run(input, **{"user": "ada", "chat": "c"} | options)

    async def decide(self, result, verdict=True, *script, tools=()):
        """Decide all that the run waits for."""
        decisions = {each.id: verdict for each in result.pending}
        runner = self.runner(*script, tools=tools)
        return await runner.resume(result.run_id, decisions, user="ada")

    async def chat(self, chat="c"):
        return await self.journal.chat(chat, user="ada")

    @property
    def sent(self):
        """The items of the last request."""
        return self.model.requests[-1]["input"]


class Gate:
    """A tool or a hook that waits until the test lets it go on."""

    def __init__(self):
        self.reached, self.opened = anyio.Event(), anyio.Event()

    async def wait(self):
        self.reached.set()
        await self.opened.wait()


def said(items):
    """What the user, or the application in their name, has said."""
    return [item["content"] for item in items if item.get("role") == "user"]


def records_of_news(items):
    notes = [item["content"] for item in items if item.get("role") in ("developer", "system")]
    return [each for note in notes for each in json.loads(note.partition("\n")[2])]


def news(items):
    """The order and the status of each write that the model has been told of."""
    return [(each["arguments"]["order"], each["status"]) for each in records_of_news(items)]


def lapse_requests(address):
    """In place of waiting for a day."""
    with database(address) as connection:
        connection.execute("UPDATE async_tools_requests SET expires_at = 1")
