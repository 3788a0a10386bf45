"""Applications for `--app`, as their files read."""

TWO_FUNCTIONS = '''
import async_tools as at


@at.read_tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@at.write_tool
def note(text: str, times: int = 1) -> str:
    """Keep a note."""
    with open("notes.txt", "a") as file:
        file.write(text * times)
    return "kept"
'''

EVERY_FORM = """
from __future__ import annotations

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from pydantic import BaseModel

import async_tools as at
from tools import add, note

print("loading")
asyncio.run(asyncio.sleep(0))


class Place(BaseModel):
    city: str


@at.read_tool
def where(ctx: at.Context, place: Place | None = None) -> list:
    return [ctx.user, ctx.deps]


alias = where
listed = [where, add]
executor = at.Executor([where])
hooked = at.Executor([where], around_call=lambda ctx, call, proceed: proceed())
empty = []
mixed = [add, print]
number = 7


@asynccontextmanager
async def opened():
    async with anyio.create_task_group():
        yield at.Executor([where, note]), "a pool"
    Path("closed").touch()


@asynccontextmanager
async def no_deps():
    yield executor


@asynccontextmanager
async def down():
    raise ConnectionError("postgresql://app:hunter2@db/shop is down")
    yield


async def coroutine():
    return executor
"""

BAD_DECLARATIONS = """\
import async_tools as at
from async_tools import write_tool

@at.read_tool
def good(a: int): ...

@at.read_tool
def loose(a: dict): ...

@write_tool(key="b")
def keyed(a: int): ...
"""

RUNNER = """
from contextlib import asynccontextmanager

import async_tools as at
from async_tools.journal import SQLiteJournal
from async_tools.testing import ScriptedModel
from tools import add


def hook(ctx, round):
    round.request["instructions"] += " Hooked."


def make(**options):
    model = ScriptedModel(lambda turn: f"{turn.model}: {turn.request['instructions']}")
    options |= {"request": {"instructions": "Be brief."}, "before_round": hook}
    return at.Runner(model.client(), at.Executor([add]), model="mine", **options)


runner = make()
unopened = make(journal=SQLiteJournal("own.db"))


@asynccontextmanager
async def journalled():
    async with SQLiteJournal("own.db") as journal:
        yield make(journal=journal), None
"""

WAITING = """
import asyncio
from pathlib import Path

import async_tools as at


@at.client_tool
def how_many(of: str) -> int: ...


@at.write_tool(approval=False)
def report(month: str) -> at.Later[list[int]]:
    return at.Later()


@at.write_tool(idempotent=True)
def pay(ctx: at.Context, amount: int) -> str:
    with open("keys.txt", "a") as file:
        print(ctx.idempotency_key, file=file)
    if not Path("bank-is-up").exists():
        raise ConnectionError("postgresql://app:hunter2@bank/\\x1b[2J is down")
    return "paid"


@at.write_tool(approval=False)
async def stuck() -> None:
    Path("begun").touch()
    await asyncio.Event().wait()
"""
