"""Turn a run's requests into JSON, encoding each item of its history once."""

from typing import Any

from pydantic_core import to_json

from .._base.json import Json


def encode(value: Any) -> bytes:
    # Only the fields of an SDK object inside an item lose their None; a dict keeps its own.
    return to_json(value, exclude_none=True)


def without_chat(items: list[Json]) -> list[Json]:
    """A Responses server refuses what a Chat server wanted back, and that server's reasoning."""
    kept = (i for i in items if "chat" not in i or i.get("type") != "reasoning")
    return [{k: v for k, v in i.items() if k != "chat"} if "chat" in i else i for i in kept]


def _encode_items(items: list[Json]) -> bytes:
    encoded = encode(items)
    return (encode(without_chat(items)) if b'"chat":{' in encoded else encoded)[1:-1]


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
