import asyncio
import sqlite3

from .exports import Shop


class SlowShop(Shop):
    """Counts its reads and delays them: no timeline could show a query of under a millisecond."""

    delay = 0.0
    reads = 0

    async def read(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        self.reads += 1
        if self.delay:
            await asyncio.sleep(self.delay)
        return await super().read(sql, *parameters)
