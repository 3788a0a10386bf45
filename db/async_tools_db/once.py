"""Writes that take effect once for each idempotency key."""

import json
from collections.abc import Awaitable, Callable

from .errors import Refused
from .pool import Database, Query, Record


async def write_once(
    db: Database, key: str, request: list[str | int], change: Callable[[Query], Awaitable[Record]]
) -> Record:
    """Make `change` and record its result in one transaction, or return the recorded result."""
    async with db.transaction() as query:
        earlier = await query(
            "SELECT request, result FROM finished_writes WHERE idempotency_key = ?", key
        )
        if earlier:
            if json.loads(earlier[0]["request"]) != request:
                raise Refused("This idempotency key was already used for a different request.")
            return dict(json.loads(earlier[0]["result"]))
        result = await change(query)
        await query(
            "INSERT INTO finished_writes VALUES (?, ?, ?)",
            key,
            json.dumps(request),
            json.dumps(result),
        )
        return result
