"""Rewrites a JSON Schema into a form that the API accepts outside strict mode.

Even there, the API refuses a whole request for one tool whose schema has a composition at its root,
an array with no `items`, a pattern that it cannot compile or a reference that leads nowhere. MCP
servers send all of these. The rewritten schema may allow more than the original, which is safe,
because arguments are checked against the original.
"""

from typing import Any

from .._types.json import Json
from .patterns import drop_patterns
from .schemas import modernise, resolve, rewritten, types_of

COMPOSITIONS = ("allOf", "anyOf", "oneOf", "$ref", "if")
_NOT_AT_THE_ROOT = {*COMPOSITIONS, "then", "else", "not", "enum", "const"}


def loose_schema(schema: Json) -> Json:
    root = one_object(rewritten(schema, modernise))

    def mend(node: Json) -> None:
        drop_patterns(node)
        if "$ref" in node and not resolve(root, node["$ref"]):
            del node["$ref"]
        if "array" in types_of(node) and not isinstance(node.get("items"), dict):
            first = node.get("prefixItems", [])
            if node.get("items") is False:
                node.setdefault("maxItems", len(first))
            is_tuple = first and node.get("maxItems", len(first) + 1) <= len(first)
            node["items"] = _any_of(first) if is_tuple else {}

    loose: Json = rewritten({**root, "properties": root.get("properties", {})}, mend)
    return loose


def one_object(schema: Json) -> Json:
    """Merge a composition at the root into one object, which has the fields of all its parts."""
    if _NOT_AT_THE_ROOT.isdisjoint(schema):
        return schema
    fields, required = _fields(schema, schema, frozenset("#"))
    merged = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    merged["properties"] = {name: _any_of(forms) for name, forms in fields.items()}
    merged["required"] = [name for name in fields if name in required]
    # The schema no longer shows which fields go together, so the description says it.
    choices = [_fields(each, schema, frozenset("#"))[1] for each in _choices(schema)]
    groups = dict.fromkeys(", ".join(sorted(each - required)) for each in choices)
    if len(groups) > 1 and all(groups):
        advice = f"Give {' or '.join(f'({group})' for group in groups)}."
        merged["description"] = f"{schema.get('description', '')} {advice}".lstrip()
    return merged


def _choices(schema: Json) -> list[Any]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ())]


def _fields(node: Any, root: Json, seen: frozenset[str]) -> tuple[dict[str, list[Any]], set[str]]:
    """The forms that each field may take, and the fields that are always required."""
    if not isinstance(node, dict):
        return {}, set()
    parts = [_fields(each, root, seen) for each in node.get("allOf", ())]
    reference = node.get("$ref", "#")  # "#" is always in `seen`.
    if reference not in seen:
        parts.append(_fields(resolve(root, reference), root, seen | {reference}))
    choices = [_fields(each, root, seen) for each in _choices(node)]
    conditional = [_fields(node.get(each), root, seen) for each in ("then", "else")]
    required = set(node.get("required", ())).union(*(names for _, names in parts))
    if choices:
        required |= set.intersection(*(names for _, names in choices))
    own = node.get("properties", {})
    fields: dict[str, list[Any]] = {name: [] for name in (*own, *node.get("required", ()))}
    for inner, _ in (*parts, *choices, *conditional):
        for name, forms in inner.items():
            fields.setdefault(name, []).extend(forms)
    # A field's own schema holds in every alternative, so it replaces the forms that they give.
    fields.update((name, [each]) for name, each in own.items() if each)
    return fields, required


def _any_of(schemas: list[Any]) -> Any:
    distinct = list({repr(each): each for each in schemas if isinstance(each, dict)}.values())
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}
