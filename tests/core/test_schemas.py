"""What is sent is a schema that the API accepts; what is enforced is the one that was declared."""

import json
import math
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, create_model

import async_tools as at
from async_tools.testing import call
from tests.support import bodies, data, execute, statuses

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
LETTERS = r"^\p{L}+$"


def sent(tool):
    parameters = at.Executor([tool]).schemas[0]["parameters"]
    jsonschema.Draft202012Validator.check_schema(parameters)  # which compiles each pattern
    assert parameters["type"] == "object"
    assert "properties" in parameters
    assert not parameters.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    json.dumps(parameters, allow_nan=False)
    return parameters


def typed(hint, **options):
    def t(x: hint):
        return x

    return at.read_tool(t, **options)


def by_schema(schema, strict=False):
    return at.read_tool(lambda **given: given, name="t", parameters=schema, strict=strict)


async def accepted(tool, *values):
    answered = await execute([tool], [call("t", x=each) for each in values])
    assert set(statuses(answered)) <= {"ok", "invalid_arguments"}
    return [each == "ok" for each in statuses(answered)]


@pytest.mark.parametrize(
    ("hint", "items", "good", "bad"),
    [
        (tuple[float, float], NUMBER, [1, 2], [1]),
        (tuple[str, float], {"anyOf": [TEXT, NUMBER]}, ["a", 2], [2, "a"]),
        (tuple[()], {}, [], [1]),
    ],
)
async def test_a_loose_tuple_has_items(hint, items, good, bad):
    tool = typed(hint, strict=False)
    assert sent(tool)["properties"]["x"]["items"] == items
    assert await accepted(tool, good, bad) == [True, False]


@pytest.mark.parametrize(
    ("field", "shown", "good", "bad"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}, [1], 1),
        (
            {"type": ["array", "null"], "items": True},
            {"type": ["array", "null"], "items": {}},
            [],
            1,
        ),
        (
            {"type": "array", "items": [TEXT], "additionalItems": False},
            {"type": "array", "prefixItems": [TEXT], "items": TEXT, "maxItems": 1},
            ["a"],
            ["a", "b"],
        ),
        (
            {**NUMBER, "minimum": 0, "exclusiveMinimum": True},
            {**NUMBER, "exclusiveMinimum": 0},
            1,
            0,
        ),
        ({**NUMBER, "maximum": math.inf, "description": None}, NUMBER, 1, "a"),
        ({**TEXT, "required": True}, TEXT, "a", None),
        ({**TEXT, "pattern": LETTERS}, TEXT, "Åse", "A1"),
        ({**TEXT, "pattern": r"^(?<year>\d{4})$"}, TEXT, "2026", "26"),
        ({**TEXT, "pattern": "^(?!a)"}, {**TEXT, "pattern": "^(?!a)"}, "b", "a"),
        ({**TEXT, "pattern": r"^\<a$"}, {**TEXT, "pattern": r"^\<a$"}, "<a", "a"),
        ({**TEXT, "pattern": "^(a+)+$"}, {**TEXT, "pattern": "^(a+)+$"}, "a", "a" * 99 + "!"),
        ({"enum": [{"pattern": "("}]}, {"enum": [{"pattern": "("}]}, {"pattern": "("}, {}),
    ],
)
@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
async def test_a_field_is_sent_in_a_form_that_works(field, shown, good, bad, dialect):
    tool = by_schema({**dialect, "properties": {"x": field}})
    assert sent(tool)["properties"]["x"] == shown
    assert await accepted(tool, good, bad) == [True, False]


BY_ID = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
BY_NAME = {"properties": {"name": TEXT, "id": TEXT}, "required": ["name"]}


@pytest.mark.parametrize(
    ("schema", "fields", "required", "good", "bad"),
    [
        ({"anyOf": [BY_ID, BY_NAME]}, ["id", "name"], [], {"name": "a"}, {"id": "a"}),
        ({"oneOf": [BY_ID, {"required": ["b"]}]}, ["id", "b"], [], {"id": 1}, {"id": 1, "b": 1}),
        ({"allOf": [BY_ID, {"required": ["b"]}]}, ["id", "b"], ["id", "b"], {"id": 1, "b": 1}, {}),
        ({"$ref": "#/$defs/a", "$defs": {"a": BY_ID}}, ["id"], ["id"], {"id": 1}, {"id": "a"}),
        (
            {**BY_NAME, "not": {"required": ["id"]}},
            ["name", "id"],
            ["name"],
            {"name": "a"},
            {"name": "a", "id": "b"},
        ),
        ({"if": {"required": ["b"]}, "then": BY_ID}, ["id"], [], {"id": 1}, {"b": 1}),
    ],
)
async def test_a_composition_is_sent_as_one_object(schema, fields, required, good, bad):
    tool = by_schema(schema)
    assert (list(sent(tool)["properties"]), sent(tool)["required"]) == (fields, required)
    answered = await execute([tool], [call("t", json.dumps(each)) for each in (good, bad)])
    assert (statuses(answered), data(answered)[0]) == (["ok", "invalid_arguments"], good)


async def test_the_model_is_told_the_choices_and_cannot_set_what_none_has():
    def find(id=None, name=None, admin=False):
        return admin

    tool = at.read_tool(find, parameters={"anyOf": [BY_ID, BY_NAME]}, strict=False)
    assert sent(tool)["description"] == "Give (id) or (name)."
    calls = [call("find"), call("find", id=1, admin=True), call("find", id=1, other=1)]
    errors = [body["error"] for body in bodies(await execute([tool], calls))]
    assert errors[0] == "'id' is a required property; or 'name' is a required property"
    assert [each.split(";")[0] for each in errors[1:]] == [
        "admin: unknown field",
        "other: unknown field",
    ]


async def test_a_reference_that_leads_nowhere_is_not_sent():
    inside = {"properties": {"x": {"$ref": "#/anyOf/0/properties/id"}}}
    tool = by_schema({"anyOf": [BY_ID, inside]})
    assert sent(tool)["properties"]["x"] == {}
    assert await accepted(tool, 1, "a") == [True, False]


async def test_a_required_field_that_is_not_listed_can_be_given():
    assert await accepted(by_schema({"properties": {}, "required": ["x"]}), 1) == [True]


@pytest.mark.parametrize("schema", [{"pattern": "("}, {"patternProperties": {LETTERS: {}}}])
def test_a_pattern_that_cannot_be_checked_is_an_error(schema):
    with pytest.raises(ValueError, match=r"tool 't'.*cannot be compiled"):
        by_schema({"properties": {"x": schema}})


@pytest.mark.parametrize("value", ['15"', "two\nlines", "a\tb", "C:\\"])
async def test_a_strict_value_that_needs_an_escape_is_described(value):
    for hint, values in ((Literal[value], [value]), (Literal[value, "b"], [value, "b"])):
        field = sent(typed(hint))["properties"]["x"]
        assert field == {"type": "string", "description": f"One of {json.dumps(values)}."}
        assert await accepted(typed(hint), value, "other") == [True, False]
    with pytest.raises(TypeError, match="tool 't': the schema has a field named"):
        by_schema({"properties": {value: TEXT}}, strict=True)


async def test_a_strict_pattern_that_the_api_refuses_is_only_enforced():
    tool = typed(Annotated[str, Field(pattern=LETTERS)])
    assert sent(tool)["properties"]["x"] == TEXT
    assert await accepted(tool, "Åse", "A1") == [True, False]
    twice = by_schema({"properties": {"x": {**TEXT, "pattern": r"(.)\1"}}, "required": ["x"]}, True)
    assert sent(twice)["properties"]["x"] == TEXT


def test_strict_mode_sends_no_schema_that_it_has_not_rewritten():
    stray = {**TEXT, "items": {"pattern": LETTERS}, "additionalProperties": {"pattern": LETTERS}}
    tool = by_schema({"properties": {"x": stray}, "required": ["x"]}, strict=True)
    assert sent(tool)["properties"]["x"] == TEXT
    with pytest.raises(TypeError, match="not a single object"):
        by_schema({"$ref": "#/$defs/any", "$defs": {"any": True}}, strict=True)


def nested(inner, levels):
    for level in range(levels):
        inner = create_model(f"{inner.__name__}{level}", inner=(inner, ...))
    return inner


def test_depth_counts_through_a_model_that_is_also_used_higher_up():
    class Leaf(BaseModel):
        n: int

    shared = nested(Leaf, 3)
    middle = create_model("Middle", again=(shared, ...))

    def declare(levels):
        def t(near: shared, then: middle, far: nested(middle, levels)): ...

        return at.read_tool(t)

    assert "far" in sent(declare(4))["properties"]  # the root, 4, Middle and the 4 shared
    with pytest.raises(TypeError, match=r"tool 't': parameter 'far\.inner.*more than 10 levels"):
        declare(5)
