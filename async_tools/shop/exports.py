"""The shop's slow job: an export of a customer's orders.

The tool `export_orders` hands its ticket to the `Exporter` and returns `Later`. The exporter works
in a task of its own, and gives the result to `Runner.answer`.

It stores nothing. The journal already lists every job that has no answer, so after a restart
`take_up` starts those again. That is safe because an export only reads, and because the first
answer to a ticket stands.
"""

import asyncio
import csv
import io
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from contextvars import Context

from pydantic import BaseModel

import async_tools as at
from async_tools.journal import PausedRun
from async_tools_db import Database, DatabaseError, orders

MOST_ORDERS = 50
"""The export goes to the model, so it has to be short."""
_COLUMNS = ["order_id", "placed_on", "status", "destination"]


class Export(BaseModel):
    orders: int
    csv: str
    has_older_orders: bool


class Shop(Database):
    """What the tools get as `deps`."""

    exporter: "Exporter | None" = None
    """None unless there is a runner with a journal, to take the answers."""
    export_delay = 0.0
    """Seconds to add to each export, since a real one is too quick to watch."""


class Exporter:
    def __init__(self, shop: Shop, runner: at.Runner) -> None:
        self._shop = shop
        self._runner = runner
        self.jobs: set[asyncio.Task[None]] = set()

    def submit(self, ticket: str, customer: str, status: orders.Status | None) -> None:
        # The job outlives its call, so it takes none of the call's context variables.
        job = asyncio.create_task(self._export(ticket, customer, status), context=Context())
        self.jobs.add(job)
        job.add_done_callback(self.jobs.discard)

    def take_up(self, runs: Iterable[PausedRun]) -> None:
        """Start the exports that these runs wait for."""
        for run in runs:
            for call in run.pending:
                if (call.kind, call.name) == ("later", "export_orders"):
                    self.submit(call.id, run.user, call.arguments["status"])

    async def _export(self, ticket: str, customer: str, status: orders.Status | None) -> None:
        await asyncio.sleep(self._shop.export_delay)
        answer: Export | at.ToolError
        try:
            answer = await _make_export(self._shop, customer, status)
        except DatabaseError as error:
            logging.getLogger(__name__).error("%s", error)
            answer = at.ToolError("The shop's database is unavailable. Nothing changed.")
        try:
            await self._runner.answer(ticket, answer, deps=self._shop, by="exporter")
        except at.RunError as error:  # Its chat may have been deleted meanwhile, for one.
            logging.getLogger(__name__).warning("Answering an export failed: %s", error.code)


@asynccontextmanager
async def exporting(shop: Shop, runner: at.Runner) -> AsyncIterator[Exporter]:
    """Let the shop make exports. Unless the block fails, leaving it waits for those under way."""
    exporter = shop.exporter = Exporter(shop, runner)
    try:
        yield exporter
        while exporter.jobs:
            await asyncio.gather(*exporter.jobs)
    finally:
        shop.exporter = None
        for job in exporter.jobs:
            job.cancel()
        await asyncio.gather(*exporter.jobs, return_exceptions=True)


async def _make_export(db: Database, customer: str, status: orders.Status | None) -> Export:
    page = await orders.page(db, customer, status, None, MOST_ORDERS)
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(page["orders"])
    has_older_orders = page["next_after"] is not None
    return Export(
        orders=len(page["orders"]), csv=text.getvalue(), has_older_orders=has_older_orders
    )
