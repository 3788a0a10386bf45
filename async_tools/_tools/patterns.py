"""A schema's regular expressions, which are written for JavaScript as often as for Python.

Two engines are at hand. Pydantic's, from Rust, is preferred: it knows Unicode classes, and takes
linear time on whatever text a model sends. Python's `re` takes the rest, such as look-arounds.
The API is a third reader, and refuses a whole request for one pattern that `re` cannot compile.
"""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from .._types.json import Json
from .schemas import resolve, rewritten

# Rust reads these as word edges or as operations on sets. Other dialects read plain characters.
_OTHER_MEANING_IN_RUST = re.compile(r"\\[<>]|&&|--|~~|\[[^\]]*\[")


def compiles_in_python(pattern: str) -> bool:
    with suppress(re.error, OverflowError), warnings.catch_warnings(action="ignore"):
        return bool(re.compile(pattern))
    return False


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], object] | None:
    """A function that looks for the pattern in a text, or None if neither engine takes it."""
    if not (_OTHER_MEANING_IN_RUST.search(pattern) and compiles_in_python(pattern)):
        with suppress(SchemaError):
            return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    return re.compile(pattern).search if compiles_in_python(pattern) else None


def drop_patterns(node: Json, is_kept: Callable[[str], object] = compiles_in_python) -> None:
    """Remove one node's unusable patterns in place, so that it allows all that it did before."""
    if isinstance(node.get("pattern"), str) and not is_kept(node["pattern"]):
        del node["pattern"]
    if not all(map(compiles_in_python, node.get("patternProperties") or ())):
        del node["patternProperties"]
        node["additionalProperties"] = True


def checkable(schema: Json, *, by_python: bool = False) -> Json:
    """A copy without the patterns and references that cannot be checked here.

    It is for a schema whose owner, such as an MCP server, checks it too. With `by_python`, the copy
    is for a validator that has only `re`.
    """
    is_kept = compiles_in_python if by_python else matcher

    def loosen(node: Json) -> None:
        drop_patterns(node, is_kept)
        if str(node.get("$ref")).startswith("#/") and resolve(schema, node["$ref"]) == {}:
            del node["$ref"]

    result: Json = rewritten(schema, loosen)
    return result
