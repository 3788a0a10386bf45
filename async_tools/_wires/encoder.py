"""Turn a run's requests into JSON, encoding each item of its history once."""

from typing import Any

from pydantic_core import to_json

from .._types.json import Json


def encode(value: Any) -> bytes:
    # Only the fields of an SDK object inside an item lose their None; a dict keeps its own.
    return to_json(value, exclude_none=True)


def sendable(items: list[Json]) -> list[Json]:
    """Without what the API refuses: what a Chat server wanted back, and its own `created_by`."""
    return [
        {name: value for name, value in item.items() if name not in ("chat", "created_by")}
        if "chat" in item or "created_by" in item
        else item
        for item in items
        if "chat" not in item or item.get("type") != "reasoning"
    ]


def _encode_items(items: list[Json]) -> bytes:
    return encode(sendable(items))[1:-1]


class Encoder:
    def __init__(self) -> None:
        self._items: list[Json] | None = None
        self._count = 0
        self._encoded = bytearray()

    def take(self, items: list[Json]) -> int:
        """Take a request's input. Gives the length of the last one if this begins with it, or 0."""
        kept = self._count
        if items is not self._items or len(items) < kept:
            # Bytes are compared, because a hook may have edited an item in place.
            past = _encode_items(items[:kept])
            if past != self._encoded:
                self._encoded[:], self._count, kept = past, min(kept, len(items)), 0
        if new := _encode_items(items[self._count :]):
            self._encoded += (b"," if self._encoded else b"") + new
        self._items, self._count = items, len(items)
        return kept

    def body(self, fields: Json) -> bytes:
        """These fields, with the input that was last taken."""
        others = encode({name: value for name, value in fields.items() if name != "input"})
        return b"".join((others[:-1], b',"input":[', self._encoded, b"]}"))
