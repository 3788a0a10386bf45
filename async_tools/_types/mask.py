"""Make outside text fit for a log: short, on one line, and without secrets."""

import json
import re
from itertools import islice
from typing import Any

from .json import Json, clip

_NAMES = (
    "passw(?:or)?d|passphrase|pwd|secret|token|credential|authorization|cookie|dsn"
    "|(?:api|access|private)[-_ ]?key"
)
_SECRET_NAME = re.compile(_NAMES, re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"(?P<url>://)(?:[^/\s:]*:\S+|[^/\s]+)(?=@)"
    r"|(?P<scheme>\b(?:bearer|basic) +)[\w.~+/=-]+"
    rf"""|(?P<name>(?:{_NAMES})["']? *[=:] *)(?!bearer |basic )(?:"[^"]*"|'[^']*'|[^\s&,;]+)"""
    r"|\bsk-[\w*-]{8,}",
    re.IGNORECASE,
)


def mask_text(text: str, length: int = 500) -> str:
    # The margin keeps a secret that straddles the cut recognisable.
    masked = _SECRET_TEXT.sub(
        lambda match: f"{match['url'] or match['scheme'] or match['name'] or ''}***",
        text[: length + 2000],
    )
    return printable(masked, length)


def mask_json(value: Any, length: int = 1000) -> str:
    return printable(json.dumps(_mask(value), ensure_ascii=False), length)


def mask_output(output: str | list[Json]) -> str:
    """Parsed first, so that secrets are found by the names of their fields."""
    return mask_json(json.loads(output) if isinstance(output, str) else output)


def printable(text: str, length: int = 100) -> str:
    text = clip(text, length)
    return text if text.isprintable() else repr(text)[1:-1]


def _mask(value: Any) -> Any:
    if isinstance(value, str):
        return mask_text(value, 200)
    if isinstance(value, list):
        return [_mask(each) for each in value[:20]]
    if isinstance(value, dict):
        return {
            _mask(name): "***" if _SECRET_NAME.search(name) else _mask(each)
            for name, each in islice(value.items(), 50)
        }
    return value
