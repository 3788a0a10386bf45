"""Tools for the tests of calls that wait for a value: a question to the user, and a job."""

from pydantic import BaseModel

import async_tools as at
from async_tools.testing import call
from tests.journal.bank import Bank


class Report(BaseModel):
    rows: int


def ask(question="Which card?"):
    return call("ask", question=question)


def export(month="May", pause=True, timeout=None):
    return call("export", month=month, pause=pause, timeout=timeout)


async def nothing(ctx):
    pass


class Office(Bank):
    """A bank that can also ask and export. Its models are those of a `Stage`."""

    def __init__(self, stage, journal=None):
        super().__init__(journal)
        self.stage = stage
        self.tickets = []
        self.meanwhile = nothing
        """What happens in `export` before it returns."""

    def ask(self, question: str) -> str:
        raise AssertionError("a client tool's body never runs")

    async def export(
        self, ctx: at.Context, month: str, pause: bool, timeout: float | None
    ) -> at.Later[Report]:
        self.tickets.append(ctx.ticket)
        await self.meanwhile(ctx)
        return at.Later(pause=pause, timeout=timeout)

    def tools(self):
        async def look():
            return list(self.paid)

        return [
            at.read_tool(look),
            at.client_tool(self.ask, authorize=lambda ctx, asked: "PIN" not in asked["question"]),
            at.write_tool(self.export, approval=False, key="month"),
            at.write_tool(self.pay, name="refund", key="order"),
            at.write_tool(self.pay, name="credit", pause=False),
        ]

    def runner(self, *script, tools=(), **options):
        options = {"journal": self.journal, **options}
        return self.stage.runner([*self.tools(), *tools], list(script), **options)

    async def answer(self, runner, id, value, **options):
        return await self.check(await runner.answer(id, value, **options))

    def told(self):
        """All that the latest request held, as text."""
        return str(self.stage.turns[-1].items)
