"""Customer accounts."""

from .pool import Query


async def exists(query: Query, customer: str) -> bool:
    return bool(await query("SELECT 1 FROM customers WHERE id = ?", customer))
