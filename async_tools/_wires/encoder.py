"""Turn a run's requests into JSON, encoding each item of its history once.

Each request repeats the whole history, so encoding it afresh would make a run quadratic. The
engine passes the same list each time and only appends to it, which lets an `Encoder` keep the
bytes that it has made. A different list, such as one that a hook has edited, is encoded anew.
"""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from .._types.json import Json

Translate = Callable[[list[Json], Json | None], list[Json]]
"""Gives the entries to send for some new items, given the entry before them, if there is one."""


def encode(value: Any) -> bytes:
    # This drops None from the fields of an SDK object inside an item. A dict keeps its own.
    return to_json(value, exclude_none=True)


def sendable(items: list[Json], previous: Json | None = None) -> list[Json]:
    """The items without what the Responses API refuses: `created_by`, and all that is for Chat."""
    return [
        {name: value for name, value in item.items() if name not in ("chat", "created_by")}
        if "chat" in item or "created_by" in item
        else item
        for item in items
        if "chat" not in item or item.get("type") != "reasoning"
    ]


class Encoder:
    """Encodes one run's requests. `field` is the body's name for the history."""

    def __init__(self, field: str = "input", translate: Translate = sendable) -> None:
        self._opening = f',"{field}":['.encode()
        self._translate = translate
        self._items: list[Json] | None = None
        self._count = 0
        self._last_entry: Json | None = None
        self._encoded = bytearray()

    def take(self, items: list[Json]) -> int:
        """Take a request's input. Returns the length of the last if this begins with it, or 0."""
        kept = self._count
        if items is self._items and len(items) >= kept:
            self._append(self._translate(items[kept:], self._last_entry))
        else:
            entries, before = self._translate(items, None), self._encoded
            self._encoded, self._last_entry = bytearray(), None
            self._append(entries)
            # The bytes are compared, and not the items, which a hook may have edited in place.
            if len(items) < kept or not self._encoded.startswith(before):
                kept = 0
        self._items, self._count = items, len(items)
        return kept

    def body(self, fields: Json) -> bytes:
        """A request with these fields, and the input that was last taken."""
        others = encode({name: value for name, value in fields.items() if name != "input"})
        return b"".join((others[:-1], self._opening, self._encoded, b"]}"))

    def _append(self, entries: list[Json]) -> None:
        if entries:
            self._encoded += (b"," if self._encoded else b"") + encode(entries)[1:-1]
            self._last_entry = entries[-1]
