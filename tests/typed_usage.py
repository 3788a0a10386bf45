"""What a user's type checker must see. It is checked by `test_types.py`, and never run.

Both checkers report an ignore that is not needed, so each one here asserts an error.
"""
# pyright: reportUnnecessaryTypeIgnoreComment=true

from typing import Any, Literal, assert_type

from openai import AsyncOpenAI
from pydantic import BaseModel

import async_tools as at
from async_tools.journal import SQLiteJournal


class Quote(BaseModel):
    price: float


class Sorry(BaseModel):
    why: str


class Shop:
    @at.read_tool
    def name(self, language: str) -> str:
        return language


@at.read_tool
async def quote(ctx: at.Context[Shop], sku: str) -> Quote:
    assert_type(ctx.deps, Shop)
    return Quote(price=1)


@at.batch_tool(max_batch=10, shared=True)
def stock(sku: list[str]) -> list[int | at.ToolError]:
    return [1 for _ in sku]


@at.write_tool(key="month", pause=False, approval=lambda ctx, arguments: ctx.user != "ada")
async def export(ctx: at.Context, month: str) -> at.Later[Quote]:
    assert_type(ctx.deps, Any)
    return at.Later(pause=False, timeout=60)


@at.client_tool(timeout=60)
def pick_card(last_digits: list[str]) -> str:
    raise NotImplementedError


async def a_tool_keeps_its_type(ctx: at.Context[Shop]) -> None:
    assert_type(await quote(ctx, "PEN"), Quote)
    assert_type(stock(["PEN"]), list[int | at.ToolError])
    assert_type(await export(ctx, "May"), at.Later[Quote])
    assert_type(pick_card(["4242"]), str)
    assert_type(Shop().name("en"), str)
    await quote(ctx, 7)  # type: ignore
    pick_card("4242", "1881")  # type: ignore
    at.read_tool(key="sku")  # type: ignore
    at.write_tool(pause="no")  # type: ignore


async def the_answer_has_the_type_of_output(client: AsyncOpenAI, journal: SQLiteJournal) -> None:
    executor = at.Executor([quote, stock, export, pick_card])
    runner = at.Runner(at.wires.Chat(client), executor, model="m", journal=journal)
    assert_type((await runner.run("?", output=Quote)).output, Quote | None)
    assert_type(await runner.run("?", output=list[Quote]), at.Result[list[Quote]])
    assert_type(await runner.run("?", output=Quote | Sorry), at.Result[Quote | Sorry])
    assert_type(await runner.run("?", output=Literal["a", "b"]), at.Result[Literal["a", "b"]])
    assert_type(await runner.run("?"), at.Result[Any])
    assert_type((await runner.run("?")).responses, list[at.events.ResponseEnded])
    decided = await runner.resume("run", {"a": True, "b": at.Answer("4242")}, output=Quote)
    assert_type(decided, at.Result[Quote])
    assert_type(await runner.answer("id", Quote(price=1), output=Quote), at.Result[Quote])
    assert_type(await runner.retry("id", output=Quote), at.Result[Quote])


def an_error_says_when_to_come_back(error: at.RunError) -> None:
    assert_type(error.retry_after, float | None)
