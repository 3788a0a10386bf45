"""Plain JSON that can always be sent on: a lone surrogate would make a request unencodable."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

Json = dict[str, Any]

_SCALARS = frozenset({str, int, float, bool, type(None)})


def scrub(value: Any) -> Any:
    """Spell out lone surrogates as `\\ud800`. Inside `arguments`, that is the same JSON."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {scrub(key): scrub(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(each) for each in value]
    if isinstance(value, Iterator):
        raise TypeError("an iterator may be half read, so it cannot be tried again")
    return value


def loads(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")  # values would linger in a global cache
    except ValueError:  # the fast parser refuses lone surrogates
        return scrub(json.loads(data))


def plain_items(items: Iterable[Any]) -> list[Json]:
    """Items, given as SDK objects or dicts, as dicts with exactly the keys that were received."""
    plain = [item if isinstance(item, dict) else _from_sdk(item) for item in items]
    try:
        to_json(plain)
    except PydanticSerializationError:
        return [scrub(item) for item in plain]
    return plain


def input_items(input: str | Iterable[Any], noun: str = "item") -> list[Json]:
    """A text as a user's message, or else `plain_items`. An error calls each a `noun`."""
    if isinstance(input, Mapping):
        raise TypeError(f"input is a text or a list of {noun}s: put the {noun} in a list")
    return plain_items([{"role": "user", "content": input}] if isinstance(input, str) else input)


def _from_sdk(item: Any) -> Json:
    if not hasattr(item, "to_dict"):
        raise TypeError(f"an item must be a dict or an SDK object, not {type(item).__name__}")
    plain: Json = item.to_dict(warnings=False)
    # responses.parse() adds these, and the API refuses them.
    plain.pop("parsed_arguments", None)
    for part in plain["content"] if plain.get("type") == "message" else ():
        part.pop("parsed", None)
    return plain


def snapshot(value: Any) -> Any:
    """Validated arguments as JSON: every field, and the same in every process."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, RootModel):
        return snapshot(value.root)
    if isinstance(value, BaseModel | Mapping):
        return {str(snapshot(key)): snapshot(each) for key, each in dict(value).items()}
    if is_dataclass(value):
        return {each.name: snapshot(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(map(snapshot, value), key=canonical)
    if isinstance(value, list | tuple):
        return [snapshot(each) for each in value]
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)


def copied(value: Any, other: Callable[[Any], Any] = deepcopy) -> Any:
    """As `deepcopy`, but far cheaper for JSON. Whatever is not JSON is left to `other`."""
    if type(value) is dict:
        return {key: copied(each, other) for key, each in value.items()}
    if type(value) is list:
        return [copied(each, other) for each in value]
    return value if type(value) in _SCALARS else other(value)


def canonical(value: Any) -> str:
    """Equal for equal JSON."""
    return json.dumps(value, sort_keys=True)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
