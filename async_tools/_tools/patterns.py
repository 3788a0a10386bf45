"""A schema's regular expressions, which are written for JavaScript as often as for Python."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from .._types.json import Json
from .schemas import resolve, rewritten

# Word edges, and operations on sets, where other dialects have plain characters.
_OTHER_MEANING_IN_RUST = re.compile(r"\\[<>]|&&|--|~~|\[[^\]]*\[")


def suits_python(pattern: str) -> bool:
    """The API refuses a whole request for one pattern that `re` cannot compile."""
    with suppress(re.error, OverflowError), warnings.catch_warnings(action="ignore"):
        return bool(re.compile(pattern))
    return False


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], object] | None:
    """Pydantic's engine where it will do: it knows `\\p{L}`, and takes linear time on any text."""
    if not (_OTHER_MEANING_IN_RUST.search(pattern) and suits_python(pattern)):
        with suppress(SchemaError):
            return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    return re.compile(pattern).search if suits_python(pattern) else None


def drop_patterns(node: Json, is_kept: Callable[[str], object] = suits_python) -> None:
    """Edit one schema, so that it allows no less than it did."""
    if isinstance(node.get("pattern"), str) and not is_kept(node["pattern"]):
        del node["pattern"]
    if not all(map(suits_python, node.get("patternProperties") or ())):
        del node["patternProperties"]
        node["additionalProperties"] = True


def checkable(schema: Json, *, by_python: bool = False) -> Json:
    """Without what cannot be checked here, for a schema that its owner checks too."""
    is_kept = suits_python if by_python else matcher

    def loosen(node: Json) -> None:
        drop_patterns(node, is_kept)
        if str(node.get("$ref")).startswith("#/") and resolve(schema, node["$ref"]) == {}:
            del node["$ref"]

    result: Json = rewritten(schema, loosen)
    return result
