import asyncio
import sqlite3

from async_tools_db import Database


class SlowShop(Database):
    """Real queries take under a millisecond, which no timeline could show."""

    delay = 0.0

    async def read(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        if self.delay:
            await asyncio.sleep(self.delay)
        return await super().read(sql, *parameters)
