"""Cursors for lists that are ordered by a time and an id, which are their first two columns."""

import math
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Any

from .._types.json import Json
from .._types.limits import require_positive
from .._types.names import is_name


def page_values(limit: int, cursor: str | None, first: float) -> Json:
    """The `limit`, `at` and `id` of a query. `first` is a time that comes before every row's."""
    require_positive("limit", limit, whole=True)
    if cursor is None:
        return {"limit": limit, "at": first, "id": ""}
    with suppress(ValueError):
        at, _, id = urlsafe_b64decode(f"{cursor}==").decode().partition(" ")
        if math.isfinite(float(at)) and is_name(id):
            return {"limit": limit, "at": float(at), "id": id}
    raise ValueError("cursor is not one that an earlier page gave")


def next_cursor(rows: list[Any], limit: int) -> str | None:
    """The query asks for one row more than `limit`, to see whether there is a next page."""
    return cursor_after(rows[limit - 1]) if len(rows) > limit else None


def cursor_after(row: Any) -> str:
    at, id, *_ = row
    return urlsafe_b64encode(f"{at!r} {id}".encode()).decode().rstrip("=")
