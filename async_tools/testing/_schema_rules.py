"""The schemas that the real API refuses."""

from collections.abc import Iterator
from typing import Any

from .._types.json import Json

_NOT_IN_STRICT = ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas")
_MAX_LEVELS = 10


def schema_faults(schema: Any, name: str, *, strict: bool) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    for fault in _faults(schema, strict):
        yield f"Invalid schema for {name!r}: {fault}."
    if strict and _levels(schema, schema.get("$defs", {}), {}) > _MAX_LEVELS:
        yield f"Invalid schema for {name!r}: more than {_MAX_LEVELS} levels of nesting."


def _faults(schema: Json, strict: bool) -> Iterator[str]:
    if "array" in schema.get("type", ()) and "items" not in schema:
        yield "array schema missing items"
    if strict:
        yield from _strict_faults(schema)
    for each in [*_nested(schema), *schema.get("$defs", {}).values()]:
        if isinstance(each, dict):
            yield from _faults(each, strict)


def _strict_faults(schema: Json) -> Iterator[str]:
    for keyword in _NOT_IN_STRICT:
        if keyword in schema:
            yield f"{keyword!r} is not permitted"
    if "$ref" in schema and len(schema) > 1:
        yield "$ref cannot have other keywords"
    if "object" in schema.get("type", ()):
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' must be false"
        if set(schema.get("required", ())) != set(schema.get("properties", ())):
            yield "'required' must list every property"
    for literal in [*schema.get("enum", ()), schema.get("const")]:
        if isinstance(literal, str) and ('"' in literal or "\n" in literal):
            yield "a quote or a line break is not allowed in string literals"


def _nested(schema: Json) -> list[Json]:
    nested = [*schema.get("properties", {}).values()]
    nested += [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        nested += schema.get(keyword, ())
    return [each for each in nested if isinstance(each, dict)]


def _levels(schema: Json, definitions: Json, known: dict[str, int]) -> int:
    """Of objects, through references. One that leads back to itself adds nothing."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name not in known:
            known[name] = 0
            known[name] = _levels(definitions.get(name, {}), definitions, known)
        return known[name]
    below = max((_levels(each, definitions, known) for each in _nested(schema)), default=0)
    return below + ("object" in schema.get("type", ()))
