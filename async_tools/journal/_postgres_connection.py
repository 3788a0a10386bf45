"""A connection whose statement can be given up on, whatever state the server is in."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

_CANCEL_SECONDS = 0.5
_requests: set[asyncio.Task[None]] = set()  # the event loop would not keep them alive


class Connection(psycopg.AsyncConnection[Any]):
    async def give_up(self) -> None:
        """End the statement under way: whoever awaits it gets an answer or an error."""
        # A backend that waits for a standby would outlive its client, and keep its locks.
        await self.cancel_safe()
        if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
            # Unlike closing it, this wakes the task that waits on the socket.
            with suppress(OSError), socket.socket(fileno=socket.dup(self.fileno())) as own:
                own.shutdown(socket.SHUT_RDWR)

    async def cancel_safe(self, *, timeout: float = _CANCEL_SECONDS) -> None:
        """The request outlasts our wait: PgBouncer 1.18 crashes if one is dropped midway."""
        request = asyncio.create_task(self._request_cancellation())
        _requests.add(request)
        request.add_done_callback(_requests.discard)
        await asyncio.wait([request], timeout=timeout)

    async def _request_cancellation(self) -> None:
        with suppress(psycopg.Error):
            await super().cancel_safe()
