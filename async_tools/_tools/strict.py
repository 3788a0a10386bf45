"""Rewrites a JSON Schema into the subset that the API's strict mode accepts.

In strict mode the model can write only what the schema allows. The price is that every object is
closed and every property required. An optional property therefore becomes nullable here, and
`tidy.py` later reads that null as "use the default".

A constraint that the subset lacks is left out, since the validator still enforces it. A shape that
the subset lacks, such as a tuple or a mapping, raises `NotStrict`, and so does a schema past the
API's limits on size. It is better to fail at the declaration than to have every request refused.
"""

import json
import re
from collections import Counter
from typing import Any

from .._types.json import Json
from .patterns import compiles_in_python
from .schemas import modernise, resolve, rewritten, types_of

_REFUSED_KEYWORDS = (
    *("allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("prefixItems", "patternProperties"),
)
# Any keyword that is neither refused nor kept is left out of what the model sees.
_KEPT_KEYWORDS = {
    *("type", "description", "enum", "const", "anyOf", "$ref", "format", "pattern"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength"),
}
# pydantic uses its own names for a bound that follows a validator or a union.
_RENAMED = {
    "oneOf": "anyOf",
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LOOKS_AROUND_OR_BACK = re.compile(r"\(\?(<?[=!]|P=)|\\[1-9]")
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')  # The API refuses these in names and enums.
_LIMITS = {"properties": 5000, "enum values": 1000, "characters of names and values": 120_000}
_MAX_DEPTH = 10


class NotStrict(TypeError):
    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"{f'parameter {path!r}' if path else 'the schema'} {what}")


def strict_schema(schema: Json) -> Json:
    """A copy with every object closed, every property required, and optional ones nullable."""
    schema = rewritten(schema, modernise)
    root = resolve(schema, schema["$ref"]) if "$ref" in schema else schema
    if type(root) is not dict or root.get("type") != "object" or root.keys() & {"anyOf", "oneOf"}:
        raise NotStrict("", "is not a single object")
    no_fields: Json = {} if root.get("additionalProperties") else {"properties": {}}
    return _Rewriter(schema).rewrite({**no_fields, **root})


class _Rewriter:
    """One pass over a schema, which also counts all that the API limits."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._definitions: dict[str, Json] = {}
        self._counts: Counter[str] = Counter()
        self._levels: dict[str, int] = {}  # How many levels of objects each definition has.
        self._deepest = 0

    def rewrite(self, schema: Json) -> Json:
        strict = self._node(schema, "", 0)
        if self._definitions:
            strict["$defs"] = self._definitions
        for what, limit in _LIMITS.items():
            if self._counts[what] > limit:
                raise NotStrict("", f"has more than {limit} {what}")
        return strict

    def _node(self, schema: Any, path: str, depth: int) -> Json:
        """The strict form of one subschema. `path` names it in errors; `depth` counts objects."""
        if not isinstance(schema, dict):
            raise NotStrict(path, "can be anything")
        for keyword in _REFUSED_KEYWORDS:
            if keyword in schema:
                raise NotStrict(
                    path, "is a tuple" if keyword == "prefixItems" else f"uses {keyword}"
                )
        renamed: Json = {_RENAMED.get(key) or key: value for key, value in schema.items()}
        node = {key: value for key, value in renamed.items() if _is_kept(key, value)}
        implied = [] if "type" in node else types_of(node)
        if implied:
            node["type"] = implied if len(implied) > 1 else implied[0]
        if not node.keys() & {"type", "anyOf", "$ref", "properties"}:
            raise NotStrict(path, "can be anything")
        if "anyOf" in node:
            node["anyOf"] = [self._node(branch, path, depth) for branch in node["anyOf"]]
        if "$ref" in node:
            reference = self._reference(node.pop("$ref"), path, depth)
            # The API allows no other keyword beside a $ref.
            return {"anyOf": [reference], **node} if node else reference
        types = node.get("type", ())
        if "object" in types or "properties" in node:
            self._close_object(node, path, depth + 1)
        else:
            node.pop("additionalProperties", None)
        if "array" in types:
            node["items"] = self._node(node.get("items"), f"{path}[]", depth)
        else:
            node.pop("items", None)
        _describe_refused_values(node)
        self._count_values(node, path)
        return node

    def _reference(self, reference: str, path: str, depth: int) -> Json:
        """Rewrite a reference's target once, into `$defs`. Its depth counts at every use."""
        if reference == "#":
            return {"$ref": "#"}
        name = reference.removeprefix("#/").removeprefix("$defs/").replace("/", ".")
        if name not in self._definitions:
            self._definitions[name] = {}  # Set first, so that a recursive type ends.
            outside, self._deepest = self._deepest, depth
            self._definitions[name] = self._node(resolve(self._root, reference), path, depth)
            self._levels[name], self._deepest = self._deepest - depth, outside
        self._record_depth(path, depth + self._levels.get(name, 0))
        return {"$ref": f"#/$defs/{name}"}

    def _record_depth(self, path: str, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise NotStrict(path, f"is nested more than {_MAX_DEPTH} levels deep")
        self._deepest = max(self._deepest, depth)

    def _close_object(self, node: Json, path: str, depth: int) -> None:
        if "properties" not in node and node.get("additionalProperties") is not False:
            raise NotStrict(path, "is a mapping with free keys")
        self._record_depth(path, depth)
        properties = {}
        for name, each in node.get("properties", {}).items():
            if _ESCAPED_IN_JSON.search(name):
                raise NotStrict(path, f"has a field named {name!r}")
            strict = self._node(each, f"{path}.{name}" if path else name, depth)
            properties[name] = strict if name in node.get("required", ()) else _nullable(strict)
        node.update(properties=properties, required=list(properties), additionalProperties=False)
        node.setdefault("type", "object")
        self._counts["properties"] += len(properties)
        self._counts["characters of names and values"] += sum(map(len, properties))

    def _count_values(self, node: Json, path: str) -> None:
        values = node.get("enum", ())
        length = sum(len(str(value)) for value in values) + len(str(node.get("const", "")))
        if len(values) > 250 and length > 15_000:
            raise NotStrict(path, "has over 250 enum values with over 15000 characters")
        self._counts["enum values"] += len(values)
        self._counts["characters of names and values"] += length


def _is_kept(key: str, value: Any) -> bool:
    if key == "format":
        return value in _FORMATS
    if key == "pattern":
        return compiles_in_python(value) and not _LOOKS_AROUND_OR_BACK.search(value)
    return key in _KEPT_KEYWORDS


def _describe_refused_values(node: Json) -> None:
    """Move an enum into the description if the API would refuse one of its values."""
    values = [node["const"]] if "const" in node else node.get("enum", ())
    if any(isinstance(each, str) and _ESCAPED_IN_JSON.search(each) for each in values):
        node.pop("const", None)
        node.pop("enum", None)
        listed = json.dumps(values, ensure_ascii=False)
        node["description"] = f"{node.get('description', '')} One of {listed}.".lstrip()


def _nullable(node: Json) -> Json:
    null = {"type": "null"}
    # A constant stays as it is. It is often a union's tag, and null would not tell the branch.
    if "const" in node or "null" in node.get("type", ()) or null in node.get("anyOf", ()):
        return node
    described = {"description": node.pop("description")} if "description" in node else {}
    branches = node["anyOf"] if node.keys() == {"anyOf"} else [node]
    return {"anyOf": [*branches, null], **described}
