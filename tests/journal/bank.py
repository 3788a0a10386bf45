"""Tools for the tests of decisions: a refund that pauses its run, and a credit that does not."""

from typing import Annotated

from pydantic import Field

import async_tools as at
from async_tools.testing import call
from tests.support import scripted_runner


def refund(order="A", amount=50):
    return call("refund", order=order, amount=amount)


def credit(order="A", amount=50):
    return call("credit", order=order, amount=amount)


def delegate(name="clerk"):
    return call(name, input="do it")


class Bank:
    def __init__(self, journal):
        self.journal = journal
        self.paid = []

    async def pay(self, ctx: at.Context, order: str, amount: Annotated[int, Field(gt=0)]):
        self.paid.append((order, amount))
        ctx.state["paid"] = ctx.state.get("paid", 0) + amount
        if order == "CRASH":
            raise ConnectionError
        if order == "ABORT":
            raise at.Abort("closed")
        return amount

    def runner(self, *script, tools=(), **options):
        """Its model is `self.model`."""

        async def look():
            return "seen"

        rules = {"key": "order", "authorize": lambda ctx, arguments: arguments["amount"] < 1000}
        own = [
            at.read_tool(look),
            at.write_tool(self.pay, name="refund", **rules),
            at.write_tool(self.pay, name="credit", pause=False, **rules),
        ]
        options = {"journal": self.journal, **options}
        runner, self.model = scripted_runner([*own, *tools], list(script), **options)
        return runner

    def agent(self, *script, name="clerk", tools=()):
        runner = self.runner(*script, tools=tools, journal=None)
        return runner.as_tool(name=name, description="Does it.")

    async def check(self, result):
        """What is stored is what was returned, to the last field."""
        stored = await self.journal.result(result.run_id, user="ada")
        assert stored.to_dict() == result.to_dict()
        listed = [run.pending for run in await self.journal.paused() if run.run_id == result.run_id]
        assert listed == ([result.pending] if result.pending else [])
        return result

    async def run(self, runner, input="hi", **options):
        return await self.check(await runner.run(input, user="ada", **{"run_id": "r"} | options))

    async def resume(self, runner, decisions=None, **options):
        return await self.check(await runner.resume("r", decisions, user="ada", **options))

    async def cancel(self, **options):
        return await self.check(await self.journal.cancel("r", user="ada", **options))
