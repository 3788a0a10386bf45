"""Validates a call's arguments against a JSON Schema that was given as `parameters`.

The schema is kept in three forms. `schema` is in the latest draft's spelling, and is what the
model's version is made from. `_shape` is that as one flat object, and tells the tidier which fields
exist. The `jsonschema` validator has the schema in its own draft, and has the last word.

Arguments become the function's keywords, so no schema, however open, may let through the name of a
parameter that is hidden from the model. `jsonschema` is slow to import, and is imported only when
a tool needs it.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from functools import cache
from typing import Any

from .._types.json import Json, clip
from .loose import COMPOSITIONS, one_object
from .patterns import compiles_in_python, matcher
from .schemas import modernise, rewritten
from .signature import Signature
from .tidy import Invalid, Tidier


class SchemaValidator:
    def __init__(self, schema: Json, *, strict: bool, signature: Signature) -> None:
        from referencing import Registry

        dialect, enforced = _checked(deepcopy(schema))
        self.schema: Json = {"type": "object", **rewritten(deepcopy(schema), modernise)}
        self._shape = dict(one_object(self.schema))
        listed = self._shape.get("properties", {})
        unlisted: Json = {
            name: {} for name in self._shape.get("required", ()) if name not in listed
        }
        if unlisted:
            self._shape["properties"] = listed | unlisted
        self.names: Collection[str] = self._shape.get("properties", {}).keys()
        for name in signature.hidden.intersection(self.names):
            raise ValueError(f"parameter {name!r} is the Context, or fixed; rename the property")
        self._reserved = set(signature.hidden)
        if not (schema.get("additionalProperties") or "patternProperties" in schema):
            self._reserved |= signature.named.difference(self.names)
        # JSON Schema allows unlisted fields by default. We refuse them, unless the function takes
        # **kwargs and the schema has no plain list of fields.
        if signature.takes_any and schema.keys() & COMPOSITIONS:
            self._shape.setdefault("additionalProperties", not strict)
        elif "additionalProperties" not in self._shape:
            is_open = not strict and signature.takes_any and "properties" not in schema
            self._shape["additionalProperties"] = is_open
            if "patternProperties" in schema:  # The tidier cannot tell which names these allow.
                enforced["additionalProperties"] = False
        self._defaults: Json = {}
        self._tidier = Tidier(self._shape, closed=strict)
        # The registry is empty, so that a remote $ref is never fetched.
        self._validator = _with_our_patterns(dialect)(enforced, registry=Registry())

    def validate(self, arguments: Json) -> Json:
        for name in self._reserved.intersection(arguments):
            raise Invalid("unknown field", name)
        tidied: Json = self._tidier.tidy(arguments, self._shape)
        for error in self._validator.iter_errors(tidied):
            # "Not valid under any of the given schemas" does not say what to correct.
            reasons = dict.fromkeys(_reason(each) for each in error.context or ())
            problem = "; or ".join(reasons) or error.message
            raise Invalid(clip(problem, 300), *error.absolute_path)
        return {**deepcopy(self._defaults), **tidied} if self._defaults else tidied

    def always_pass(self, names: Collection[str]) -> None:
        """When the model leaves one of these out, the tool gets the schema's default, or None."""
        for name in set(names).difference(self._shape.get("required", ())):
            field = self._shape["properties"][name]
            self._defaults[name] = field.get("default") if isinstance(field, dict) else None

    def normalise(self, name: str, arguments: Json) -> Any:
        return self._tidier.tidy(arguments[name], self._shape["properties"][name])


def _reason(error: Any) -> str:
    return str(Invalid(clip(error.message, 100), *error.relative_path))


def _checked(schema: Json) -> tuple[Any, Json]:
    """Check the schema itself. Returns its draft's validator class, and the schema to enforce."""
    import jsonschema

    latest: Any = jsonschema.Draft202012Validator
    dialect: Any = jsonschema.validators.validator_for(schema, latest)
    try:
        try:
            dialect.check_schema(schema, format_checker=None)
        except jsonschema.SchemaError:
            dialect, schema = latest, rewritten(schema, modernise)  # People mix the drafts.
            dialect.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise ValueError(f"`parameters` is wrong at {error.json_path}: {error.message}") from None
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError('`parameters` must describe an object: give it "type": "object"')
    return dialect, rewritten(schema, _check_patterns)


def _check_patterns(node: Json) -> None:
    # On meeting this keyword, `jsonschema` would go back to its own way of matching patterns.
    node.pop("$schema", None)
    wrong = [each for each in node.get("patternProperties", ()) if not compiles_in_python(each)]
    if "pattern" in node and not matcher(node["pattern"]):
        wrong.append(node["pattern"])
    if wrong:
        raise ValueError(f"`parameters` has the pattern {wrong[0]!r}, which cannot be compiled")


@cache
def _with_our_patterns(dialect: Any) -> Any:
    """The same validator class, except that it matches patterns with `matcher`."""
    import jsonschema

    def check(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[Exception]:
        matches = matcher(pattern)
        if isinstance(value, str) and not (matches and matches(value)):
            yield jsonschema.ValidationError(f"{clip(value, 64)!r} does not match {pattern!r}")

    return jsonschema.validators.extend(dialect, {"pattern": check})  # type: ignore[no-untyped-call]
