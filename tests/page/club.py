"""An application that is not the shop: a club's desk, mounted under a prefix.

Run as a module, it serves the journal and the port that it is given, until it is killed.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from typing import Literal

from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.routing import Mount

import async_tools as at
from async_tools.asgi import Page, create_app
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel, broken, call, reasoning
from tests.service.support import serving

PAGE = Page(
    title="The club",
    notice="The model is scripted.",
    examples=[("Say hello", "echo hello"), ("Pay the fee", "pay 5")],
)


@at.read_tool
async def echo(text: str) -> str:
    """Say it back."""
    return text


class Search(BaseModel):
    looking_for: str


@at.read_tool
async def slow_read(ctx: at.Context, text: str) -> str:
    """Report, and wait to be released."""
    ctx.emit(Search(looking_for=text))
    await ctx.deps.hold()
    return "read"


@at.read_tool
async def look_ahead(ctx: at.Context, text: str) -> str:
    """Start the read that the model will ask for next."""
    ctx.prefetch("echo", text=text)
    await asyncio.sleep(0.05)  # so that the lead is long enough to see
    return "looked"


@at.write_tool
async def pay(ctx: at.Context, text: str, times: int) -> str:
    """The member decides."""
    ctx.deps.writes.append((ctx.user, text, times))
    return "paid"


@at.write_tool
async def book(ctx: at.Context, text: str, locker: str | None, guests: int | None) -> str:
    """The member decides, and two of its arguments are left empty."""
    ctx.deps.writes.append((text, locker, guests))
    return "booked"


class Kit(BaseModel):
    size: Literal["small", "large"]
    number: int = Field(ge=1, le=99, description="From 1 to 99.")
    is_goalkeeper: bool = False
    nickname: str | None = None


@at.client_tool
def ask_kit(text: str) -> Kit:
    """Ask the member for their kit."""


@at.client_tool
def ask_name(text: str) -> str:
    """Ask the member for a name."""


@at.write_tool(approval=False)
async def print_cards(ctx: at.Context, text: str) -> at.Later[str]:
    """A job, which the chat waits for if the text says so."""
    ctx.deps.tickets.append(ctx.ticket)
    return at.Later(pause=text == "and wait")


@at.write_tool(approval=False)
async def stamp(ctx: at.Context, text: str) -> str:
    """Nobody is asked."""
    ctx.deps.writes.append((ctx.user, text))
    return "stamped"


@at.write_tool(approval=False)
async def slow_stamp(ctx: at.Context, text: str) -> str:
    """Wait to be released."""
    ctx.emit("stamping")
    await ctx.deps.hold()
    return "stamped"


@at.write_tool
async def refund(ctx: at.Context, text: str) -> str:
    """The treasurer decides."""
    ctx.deps.writes.append((ctx.user, text))
    return "refunded"


@at.write_tool(pause=False)
async def refund_later(ctx: at.Context, text: str) -> str:
    """The treasurer decides, and the chat goes on meanwhile."""
    ctx.deps.writes.append((ctx.user, text))
    return "refunded"


TOOLS = [echo, slow_read, look_ahead, ask_kit, ask_name, print_cards]
TOOLS += [pay, book, stamp, slow_stamp, refund, refund_later]


def script(turn):
    """`pay 5; echo hi` makes those two calls, and the answer lists what they gave.

    What follows ` then ` is the next round's, and `say` is text before the calls.
    """
    if turn.question == "stumble":
        if turn.attempt == 1:
            return ["A false start.", call("echo", text="unwanted"), broken()]
        return [reasoning("Second thoughts."), "A true answer."]
    if turn.question.startswith("clerk ") and turn.round == 1:  # a sub-agent does the rest
        return call("clerk", input=turn.question.removeprefix("clerk "))
    rounds = turn.question.split(" then ")
    if turn.round > len(rounds):
        return ", ".join(str(output.get("data") or output["code"]) for output in turn.outputs)
    steps = [step.strip().partition(" ") for step in rounds[turn.round - 1].split(";")]
    more = {
        "pay": {"times": 2**53 + 1 if "ledger" in turn.question else 1},
        "book": {"locker": None, "guests": None},
    }
    return [
        text if name == "say" else call(name, text=text, **more.get(name, {}))
        for name, _, text in steps
    ]


def may_decide(user, owner, pending):
    return user == ("treasurer" if pending.name.startswith("refund") else owner)


class Club:
    def __init__(self, journal_path, port=0):
        self.journal_path, self.port = journal_path, port
        self.fault = None
        self.model = ScriptedModel(lambda turn: self.fault or script(turn))
        self.users = {"": "ada", "b" * 16: "bob", "t" * 16: "treasurer"}  # by token
        self.writes, self.tickets = [], []
        self.entered, self.released, self.cancelled = (asyncio.Event() for _ in range(3))
        self.loses_answer_to = None
        self.keeps_losing = False
        self.is_awake = asyncio.Event()
        self.is_awake.set()
        self._stack = AsyncExitStack()

    async def hold(self):
        self.entered.set()
        try:
            await self.released.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise

    async def open(self, approval_timeout=3600, **options):
        journal = self.journal_path and await self._stack.enter_async_context(
            SQLiteJournal(self.journal_path, approval_timeout=approval_timeout)
        )
        client = self.model.client().with_options(max_retries=0)
        clerk = at.Runner(client, at.Executor(TOOLS), model="scripted")
        executor = at.Executor([*TOOLS, clerk.as_tool(name="clerk", description="Does the work.")])
        self.journal = journal
        self.runner = at.Runner(client, executor, model="scripted", journal=journal, retries=1)
        options = {"page": PAGE, "may_decide": may_decide if journal else None} | options
        service = create_app(self.runner, authenticate=self._user, deps=self, **options)
        self._site = Starlette(routes=[Mount("/club", service)])
        origin = await self._stack.enter_async_context(serving(self, self.port))
        self.url, self.port = f"{origin}/club/", int(origin.rpartition(":")[2])

    async def reopen(self, **options):
        await self.close()
        await self.open(**options)

    async def close(self):
        await self._stack.aclose()

    async def __call__(self, scope, receive, send):
        """The site, behind a proxy that can freeze, or lose the answer to one request."""
        await self.is_awake.wait()
        is_lost = self.loses_answer_to and self.loses_answer_to in scope["path"]
        if not (is_lost and scope["method"] == "POST"):
            await self._site(scope, receive, send)
            return
        if not self.keeps_losing:
            self.loses_answer_to = None
        await self._site(scope, receive, lambda message: asyncio.sleep(0))
        await send({"type": "http.response.start", "status": 502, "headers": []})
        await send({"type": "http.response.body", "body": b"Bad Gateway"})

    def _user(self, request):
        return self.users.get(request.headers.get("authorization", "").removeprefix("Bearer "))


async def main(journal_path, port):
    club = Club(journal_path, int(port))
    await club.open()
    print(f"on {club.url}", file=sys.stderr, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
