"""Plain JSON that can always be sent on: a lone surrogate would make a request unencodable."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

Json = dict[str, Any]


def scrub(value: Any) -> Any:
    """Spell out lone surrogates as `\\ud800`. Inside `arguments`, that is the same JSON."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {scrub(key): scrub(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(each) for each in value]
    return value


def loads(data: bytes) -> Any:
    try:
        return from_json(data)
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


def _from_sdk(item: Any) -> Json:
    if not hasattr(item, "to_dict"):
        raise TypeError(f"an item must be a dict or an SDK object, not {type(item).__name__}")
    plain: Json = item.to_dict(warnings=False)
    plain.pop("parsed_arguments", None)  # added by responses.parse(); the API refuses it
    return plain


def jsonable(value: Any) -> Any:
    """Validated arguments in a form that can be stored, shown and compared."""
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)


def fingerprint(value: Any) -> str:
    """Equal for equal JSON. Lists are sorted because a set's order differs between processes."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{k!r}:{fingerprint(v)}" for k, v in value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(sorted(map(fingerprint, value))) + "]"
    return repr(value)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
