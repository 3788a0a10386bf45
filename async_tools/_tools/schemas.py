"""Reads and walks a JSON Schema, and brings one from an older draft up to date."""

import math
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from .._types.json import Json

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}


def resolve(root: Json, reference: str) -> Any:
    """The target of a local `$ref`, or an empty schema for any other."""
    node: Any = root if reference == "#" or reference.startswith("#/") else {}
    for step in unquote(reference).split("/")[1:]:
        if type(node) is list:
            node = {str(index): each for index, each in enumerate(node)}
        name = step.replace("~1", "/").replace("~0", "~")
        node = node.get(name, {}) if type(node) is dict else {}
    return node


def types_of(schema: Json) -> list[str]:
    """The JSON types that a schema names, or that its listed values have."""
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return sorted({_TYPE_NAMES.get(type(value), "object") for value in values})


def rewritten(schema: Any, change: Callable[[Json], object]) -> Any:
    """A copy in which `change` has edited every subschema in place, from the outside in."""
    if isinstance(schema, list):
        return [rewritten(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    change(node)
    for key, value in node.items():
        if key in _SCHEMAS:
            node[key] = rewritten(value, change)
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            node[key] = {name: rewritten(each, change) for name, each in value.items()}
    return node


def modernise(node: Json) -> None:
    """Respell one node as draft 2020-12 does, since the API checks schemas against that."""
    for key, value in list(node.items()):
        is_unset = value is None and key not in ("default", "const")
        if is_unset or (isinstance(value, float) and not math.isfinite(value)):
            del node[key]
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    if isinstance(node.get("required"), bool):
        del node["required"]  # In draft 3 a field marks itself. Its parent has now listed it.
    fields = node["properties"].items() if isinstance(node.get("properties"), dict) else ()
    marked = [name for name, each in fields if type(each) is dict and each.get("required") is True]
    if marked:
        node["required"] = list(dict.fromkeys([*node.get("required", ()), *marked]))
