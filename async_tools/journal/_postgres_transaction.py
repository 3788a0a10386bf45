"""One PostgreSQL transaction: in few round trips, each of which ends on time.

Statements go with their values bound here, as simple queries. Those need no prepared statement,
which a pooler would mix up, and the server's idle timeout runs until it has the whole of one.
It does not run in the middle of a pipeline, or while it reads a statement's parameters.
"""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool

from .._types.json import Json
from ._postgres_connection import Connection

_WORDS = {
    "now": "extract(epoch FROM clock_timestamp())::float8",
    "skip_locked": "FOR NO KEY UPDATE SKIP LOCKED",
}


class NoAnswer(psycopg.OperationalError):
    """The server took longer than the timeout."""


class InDoubt(psycopg.OperationalError):
    """A commit was sent, and neither confirmed nor refused."""


class Transaction:
    """`BEGIN`, and statements whose rows nobody needs, wait to go with the next that is sent."""

    def __init__(
        self,
        connection: Connection,
        begin: str,
        timeout: float,
        pool: AsyncConnectionPool[Connection] | None = None,
    ) -> None:
        self.connection = connection
        self.timeout = timeout
        self._pool = pool
        self._cursor = psycopg.AsyncClientCursor(connection)
        self._unsent = [begin]
        self._has_begun = False
        self._giving_up: asyncio.Task[None] | None = None
        self._has_given_up = False

    async def run(self, statement: str, values: Json) -> list[Any]:
        await self.run_each(statement, [values])
        cursor = await (await self._send()).set_result(-1)
        return [] if cursor.rownumber is None else await cursor.fetchall()

    async def run_each(self, statement: str, values: list[Json]) -> None:
        self._unsent += [self._cursor.mogrify(_translate(statement), each) for each in values]

    async def run_unlocked(self, statement: str, values: list[Json]) -> list[Json]:
        await self.run_each(statement, values)
        counts = [result.rowcount async for result in (await self._send()).results()]
        return [each for each, n in zip(values, counts[-len(values) :], strict=True) if not n]

    async def lock(self, name: str, *, shared: bool) -> None:
        key = "hashtextextended(current_schema() || ' async_tools ' || :name, 0)"
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        await self.run_each(f"SELECT {function}({key})", [{"name": name}])

    async def commit(self) -> None:
        if not self._has_begun:
            await self._send()  # on its own, so that it can be sent again
        self._unsent.append("COMMIT")
        unconfirmed = []

        def notice(warning: psycopg.errors.Diagnostic) -> None:
            # If its wait for a standby is cancelled, a commit succeeds with only this warning.
            if warning.source_function == "SyncRepWaitForLSN":
                unconfirmed.append("no synchronous standby has confirmed it")

        self.connection.add_notice_handler(notice)
        try:
            await self._send()
        except psycopg.Error as error:
            if error.diag.severity_nonlocalized == "ERROR":  # refused, and so rolled back
                raise
            unconfirmed.append(describe(error))
        finally:
            self.connection.remove_notice_handler(notice)
        if unconfirmed:
            raise InDoubt(unconfirmed[0])

    async def end(self, statement: str) -> None:
        """End it, if it is still open, and give back the connection, clean or closed."""
        try:
            if self._status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self._unsent, self._has_begun = [statement], True
                with suppress(psycopg.Error):
                    await self._send()
        finally:
            # A request to cancel may still be on its way, and would hit the next user's statement.
            if self._status != TransactionStatus.IDLE or self._has_given_up:
                await self.connection.close()
            if self._pool:
                await self._pool.putconn(self.connection)

    @property
    def _status(self) -> int:
        return self.connection.pgconn.transaction_status

    async def _send(self) -> psycopg.AsyncClientCursor[Any]:
        query, self._unsent = ";\n".join(self._unsent), []
        is_first, self._has_begun = not self._has_begun, True
        try:
            return await self._exchange(query)
        except psycopg.Error as error:
            pool, has_died = self._pool, self.connection.closed and not isinstance(error, NoAnswer)
            if not (pool and is_first and has_died):
                raise
        # The connection died while idle. After a restart, so have all the others.
        self._pool = None  # until we have something to give back to it
        await pool.putconn(self.connection)
        await pool.drain()
        self.connection, self._pool = await pool.getconn(), pool
        self._cursor = psycopg.AsyncClientCursor(self.connection)
        return await self._exchange(query)

    async def _exchange(self, query: str) -> psycopg.AsyncClientCursor[Any]:
        alarm = asyncio.get_running_loop().call_later(self.timeout, self._give_up)
        try:
            return await self._cursor.execute(query)
        except psycopg.Error:
            if not self._giving_up:
                raise
            raise NoAnswer(
                f"no answer in {self.timeout:g} s: the database is locked, frozen, "
                "out of connections or waiting for a standby"
            ) from None
        finally:
            alarm.cancel()
            if giving_up := self._giving_up:
                self._giving_up = None
                await giving_up

    def _give_up(self) -> None:
        self._has_given_up = True
        self._giving_up = asyncio.create_task(self.connection.give_up())


def describe(error: psycopg.Error) -> str:
    """Without the server's details, which can quote a statement and so a conversation."""
    return " ".join((error.diag.message_primary or str(error)).split())


@lru_cache(maxsize=256)
def _translate(statement: str) -> str:
    escaped = statement.replace("%", "%%")
    return re.sub(r"(?<!:):(\w+)", lambda name: _WORDS.get(name[1], f"%({name[1]})s"), escaped)
