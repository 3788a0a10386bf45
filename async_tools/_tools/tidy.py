"""The rules for arguments that hold whichever validator follows, at every depth.

Models make the same small slips again and again, and pydantic and `jsonschema` each forgive
different ones. So a `Tidier` first walks the arguments beside their schema, and makes a copy by
these rules:

- A string where none is allowed is read as what it spells, such as "3", "true" or "[1]".
- Null for an optional field means its default, so the field is dropped.
- Booleans and numbers never stand for each other, and numbers are finite.
- An unknown field is an error.

Everything else is left for the validator to judge. This runs for every call, so what it learns of a
subschema is cached by that object's `id`. The schema must therefore never change afterwards.
"""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from .._types.json import Json, clip
from .schemas import resolve, types_of

_NUMBERS = frozenset({"integer", "number"})
_ANYTHING: Json = {}
_WORDS = {"true": ("boolean", True), "false": ("boolean", False), "null": ("null", None)}
_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}
_LARGEST = sys.float_info.max
_MAX_DEPTH = 64


class Invalid(Exception):
    """Arguments that the model can correct. `path` leads to the field."""

    def __init__(self, problem: str, *path: object) -> None:
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        field = ".".join(clip(str(step), 64) for step in self.path)
        return f"{field}: {self.problem}" if field else self.problem


class _Shape(NamedTuple):
    """A schema's alternatives, and the JSON types that they allow. No types means any."""

    branches: list[Json]
    types: frozenset[str]


class Tidier:
    """Tidies values of one schema.

    With `closed`, as in strict mode, an object takes no unlisted field unless its schema says so,
    and null means the default in every optional field.
    """

    def __init__(self, schema: Json, *, closed: bool) -> None:
        self._root = schema
        self._closed = closed
        self._shapes: dict[int, _Shape] = {}
        self._field_rules: dict[int, tuple[dict[str, set[type]], set[str]]] = {}

    def tidy(self, value: Any, schema: Any, depth: int = 1) -> Any:
        """A tidy copy of `value`, whose schema is the root or a part of it. Raises `Invalid`."""
        shape = self._shapes.get(id(schema)) or self._shape(schema)
        kind, types = type(value), shape.types
        if kind is str:
            if "string" in types or not types:
                return value
            value = _parse_spelling(value, types)
            kind = type(value)
        if kind is dict or kind is list:
            if depth > _MAX_DEPTH:  # JSON from inside a string has escaped the earlier check.
                raise Invalid(f"nested more than {_MAX_DEPTH} levels deep")
            if kind is list:
                return self._array(value, shape.branches, depth + 1)
            return self._object(value, _best_object(value, shape.branches), depth + 1)
        if kind is bool:
            if types and "boolean" not in types:
                raise Invalid(f"expected {' or '.join(sorted(types))}, not a boolean")
        elif kind is int or kind is float:
            if not abs(value) <= _LARGEST:
                raise Invalid("expected a finite number")
            if "boolean" in types and types.isdisjoint(_NUMBERS):
                raise Invalid("expected true or false, not a number")
            if kind is float and "integer" in types and "number" not in types and value % 1 == 0:
                return int(value)
        return value

    def _object(self, value: Json, schema: Json, depth: int) -> Json:
        as_is, defaulted = self._field_rules.get(id(schema)) or self._read_fields(schema)
        tidied = {}
        for name, each in value.items():
            kind = type(each)
            # The usual case is a scalar of the right type, which needs no further look.
            if kind in as_is.get(name, ()) and (kind is str or -_LARGEST <= each <= _LARGEST):
                tidied[name] = each
            elif name in defaulted and (each is None or self._spells_null(each, schema, name)):
                continue
            else:
                try:
                    tidied[name] = self.tidy(each, self._field(schema, name), depth)
                except Invalid as error:
                    raise Invalid(error.problem, name, *error.path) from None
        return tidied

    def _read_fields(self, schema: Json) -> tuple[dict[str, set[type]], set[str]]:
        """The scalar types that each field takes as they are, and the fields that drop a null."""
        as_is = {}
        for name, field in schema.get("properties", _ANYTHING).items():
            as_is[name] = {_SCALARS[each] for each in self._shape(field).types if each in _SCALARS}
            if float in as_is[name]:
                as_is[name].add(int)
        defaulted = {name for name in as_is if self._null_means_default(name, schema)}
        self._field_rules[id(schema)] = as_is, defaulted
        return as_is, defaulted

    def _field(self, schema: Json, name: str) -> Any:
        properties = schema.get("properties", _ANYTHING)
        others = schema.get("additionalProperties", not (self._closed and "properties" in schema))
        field = properties.get(name, others)
        if field is False and "patternProperties" not in schema:
            raise Invalid(f"unknown field; the fields are {list(properties)}")
        return field

    def _spells_null(self, value: Any, schema: Json, name: str) -> bool:
        types = self._shape(schema["properties"][name]).types
        return bool(types) and type(value) is str and value.strip().lower() == "null"

    def _null_means_default(self, name: str, schema: Json) -> bool:
        if name in schema.get("required", ()):
            return False
        field = schema["properties"][name]
        types = self._shape(field).types
        return self._closed or (bool(types) and ("default" in field or "null" not in types))

    def _array(self, value: list[Any], branches: list[Json], depth: int) -> list[Any]:
        """Tidy by the first of a union's arrays that fits. If none does, the last one raises."""
        arrays = [branch for branch in branches if "items" in branch or "prefixItems" in branch]
        for schema in arrays[:-1]:
            try:
                return self._elements(value, schema, depth)
            except Invalid:
                continue
        return self._elements(value, arrays[-1] if arrays else _ANYTHING, depth)

    def _elements(self, value: list[Any], schema: Json, depth: int) -> list[Any]:
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        tidied: list[Any] = []
        try:
            for index, each in enumerate(value):
                tidied.append(self.tidy(each, first[index] if index < len(first) else rest, depth))
        except Invalid as error:
            raise Invalid(error.problem, len(tidied), *error.path) from None
        return tidied

    def _shape(self, schema: Any) -> _Shape:
        if id(schema) not in self._shapes:
            branches = self._branches(schema)
            types = [types_of(branch) for branch in branches]
            self._shapes[id(schema)] = _Shape(
                branches, frozenset().union(*types if all(types) else ())
            )
        return self._shapes[id(schema)]

    def _branches(self, schema: Any) -> list[Json]:
        if not isinstance(schema, dict):
            return [_ANYTHING]
        if "$ref" in schema:
            return self._branches(resolve(self._root, schema["$ref"]))
        alternatives = schema.get("anyOf") or schema.get("oneOf")
        if not alternatives and len(schema.get("allOf", ())) == 1:
            alternatives = schema["allOf"]  # Older drafts use this to describe a $ref.
        if not alternatives or "type" in schema or "properties" in schema:
            return [schema]
        return [branch for each in alternatives for branch in self._branches(each)]


def _parse_spelling(text: str, types: frozenset[str]) -> Any:
    """The value of one of `types` that a string spells, or else the string."""
    word = text.strip()
    if word.startswith(("{", "[")):
        if ("object" if word[0] == "{" else "array") in types:
            with suppress(ValueError):
                return from_json(word, allow_inf_nan=False, cache_strings="keys")
    elif word.lower() in _WORDS:
        kind, value = _WORDS[word.lower()]
        return value if kind in types else text
    elif not types.isdisjoint(_NUMBERS):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(text)
    return text  # The validator will say what is wrong with it.


def _best_object(value: Json, branches: list[Json]) -> Json:
    """Of a union's objects, the one that agrees with the most of `value`."""
    if len(branches) == 1:
        return branches[0]

    def agreement(schema: Json) -> tuple[bool, int]:
        fields = schema.get("properties", _ANYTHING)
        tags_match = all(
            field["const"] == value[name]
            for name, field in fields.items()
            if isinstance(field, dict) and "const" in field and value.get(name) is not None
        )
        is_mapping = bool(schema.get("additionalProperties", "properties" not in schema))
        return tags_match, len(value) if is_mapping else len(fields.keys() & value.keys())

    objects = [each for each in branches if "object" in each.get("type", "object")]
    return max(objects, key=agreement, default=_ANYTHING)
