"""The rules for arguments that hold whichever validator follows, at every depth.

Booleans and numbers never stand for each other, numbers are finite, numeric strings are numbers,
null for an optional field means its default, and an unknown field is an error.
"""

import sys
from typing import Any

from .._base.json import Json, clip
from .strict import resolve, types_of

_NUMBERS = frozenset({"integer", "number"})
_ANYTHING: Json = {}


class Invalid(Exception):
    """Arguments that the model can correct. `path` leads to the field."""

    def __init__(self, problem: str, *path: object) -> None:
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        field = ".".join(clip(str(step), 64) for step in self.path)
        return f"{field}: {self.problem}" if field else self.problem


class Tidier:
    def __init__(self, schema: Json, *, closed: bool) -> None:
        """Where `closed`, objects take no other fields unless they say so."""
        self._root = schema
        self._closed = closed
        self._shapes: dict[int, tuple[list[Json], frozenset[str]]] = {}

    def tidy(self, value: Any, schema: Any) -> Any:
        branches, types = self._shapes.get(id(schema)) or self._shape(schema)
        kind = type(value)
        if kind is str:
            if "string" in types or types.isdisjoint(_NUMBERS):
                return value
            value = _number(value)
            kind = type(value)
        if kind is dict:
            return self._object(value, _best_object(value, branches))
        if kind is list:
            return self._array(value, branches)
        if kind is bool:
            if types and "boolean" not in types:
                raise Invalid(f"expected {' or '.join(sorted(types))}, not a boolean")
        elif kind is int or kind is float:
            if not abs(value) <= sys.float_info.max:
                raise Invalid("expected a finite number")
            if "boolean" in types and types.isdisjoint(_NUMBERS):
                raise Invalid("expected true or false, not a number")
            if kind is float and "integer" in types and "number" not in types and value % 1 == 0:
                return int(value)
        return value

    def _object(self, value: Json, schema: Json) -> Json:
        properties = schema.get("properties", _ANYTHING)
        others = schema.get("additionalProperties", not (self._closed and "properties" in schema))
        tidied = {}
        for name, each in value.items():
            field = properties.get(name, others)
            if field is False and "patternProperties" not in schema:
                raise Invalid(f"unknown field; the fields are {list(properties)}", name)
            if each is None and name in properties and self._null_means_default(name, schema):
                continue
            try:
                tidied[name] = self.tidy(each, field)
            except Invalid as error:
                raise Invalid(error.problem, name, *error.path) from None
        return tidied

    def _null_means_default(self, name: str, schema: Json) -> bool:
        if name in schema.get("required", ()):
            return False
        field = schema["properties"][name]
        types = self._shape(field)[1]
        return self._closed or (bool(types) and ("default" in field or "null" not in types))

    def _array(self, value: list[Any], branches: list[Json]) -> list[Any]:
        arrays = [branch for branch in branches if "items" in branch or "prefixItems" in branch]
        for schema in arrays[:-1]:
            try:
                return self._elements(value, schema)
            except Invalid:
                continue
        return self._elements(value, arrays[-1] if arrays else _ANYTHING)

    def _elements(self, value: list[Any], schema: Json) -> list[Any]:
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        tidied: list[Any] = []
        try:
            for index, each in enumerate(value):
                tidied.append(self.tidy(each, first[index] if index < len(first) else rest))
        except Invalid as error:
            raise Invalid(error.problem, len(tidied), *error.path) from None
        return tidied

    def _shape(self, schema: Any) -> tuple[list[Json], frozenset[str]]:
        """A schema's alternatives and the JSON types that they allow; none means any."""
        if id(schema) not in self._shapes:
            branches = self._branches(schema)
            types = [types_of(branch) for branch in branches]
            self._shapes[id(schema)] = branches, frozenset().union(*types if all(types) else ())
        return self._shapes[id(schema)]

    def _branches(self, schema: Any) -> list[Json]:
        if not isinstance(schema, dict):
            return [_ANYTHING]
        if "$ref" in schema:
            return self._branches(resolve(self._root, schema["$ref"]))
        alternatives = schema.get("anyOf") or schema.get("oneOf")
        if not alternatives or "type" in schema or "properties" in schema:
            return [schema]
        return [branch for each in alternatives for branch in self._branches(each)]


def _number(text: str) -> int | float | str:
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text  # the validator names the fault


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
