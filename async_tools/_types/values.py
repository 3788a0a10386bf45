"""What a tool returns, as the JSON that the model gets."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

from .json import Json, plain_items, scrub


class Content:
    """Return it from a tool to send the model images or files, in place of JSON.

    Args:
        parts: Dicts in the Responses API's spelling, each with the `type` `input_text`,
            `input_image` or `input_file`.

    Raises:
        ValueError: If a part is not such a dict.
    """

    __slots__ = ("parts",)

    def __init__(self, parts: Iterable[Mapping[str, Any]]) -> None:
        given = list(parts)
        if not all(
            isinstance(part, Mapping) and str(part.get("type")).startswith("input_")
            for part in given
        ):
            raise ValueError('Content takes a list of parts like {"type": "input_text", ...}')
        self.parts = plain_items(map(dict, given))


def as_text(value: Any) -> str:
    """JSON, unless that would be a string."""
    encoded = encode(value.parts if isinstance(value, Content) else value)
    return str(from_json(encoded)) if encoded[:1] == b'"' else encoded.decode()


def as_plain(value: Any) -> Any:
    """The JSON that the model gets for it."""
    return from_json(encode(value.parts if isinstance(value, Content) else value))


def encode(value: Any) -> bytes:
    # In two steps, because a value that holds an iterator can be read only once.
    try:
        plain = to_jsonable_python(value, inf_nan_mode="null", fallback=_as_mapping)
    except UnicodeEncodeError:  # a lone surrogate in a key
        plain = to_jsonable_python(scrub(value), inf_nan_mode="null", fallback=_as_mapping)
    try:
        return to_json(plain, inf_nan_mode="null")
    except ValueError:  # a lone surrogate
        return to_json(scrub(plain), inf_nan_mode="null")


def _as_mapping(value: Any) -> Json:
    sqlite3 = sys.modules.get("sqlite3")  # there are no rows unless someone has imported it
    if isinstance(value, Mapping) or (sqlite3 and isinstance(value, sqlite3.Row)):
        return dict(value)
    raise TypeError(f"a tool returned a {type(value).__name__}, which has no JSON form")
