import json
from datetime import date
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

import async_tools as at
from async_tools.testing import call
from tests.support import bodies, data, execute, scripted_runner, statuses


class Line(BaseModel):
    count: int = 1
    notes: list[str] | None = Field(default_factory=list)


@at.read_tool
async def typed(
    whole: int = 7,
    real: float = 0.5,
    flag: bool = False,
    lines: list[Line] | None = None,
    day: date | None = None,
    size: Literal[1, 2] = 2,
):
    return locals()


NUMBERS = {"whole": {"type": "integer"}, "real": {"type": "number"}, "flag": {"type": "boolean"}}


@at.read_tool(parameters={"type": "object", "properties": NUMBERS})
async def by_schema(whole=7, real=0.5, flag=False, hidden=False):
    return locals()


@pytest.mark.parametrize("tool", [typed, by_schema])
@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ('{"whole": "12"}', "whole", 12),
        ('{"whole": " １２ "}', "whole", 12),
        ('{"real": "2.4"}', "real", 2.4),
        ('{"whole": null}', "whole", 7),
        ("", "whole", 7),
    ],
)
async def test_accepted(tool, text, field, value):
    assert data(await execute([tool], [call(tool.__name__, text)]))[0][field] == value


@pytest.mark.parametrize("tool", [typed, by_schema])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"whole": true}', "whole"),
        ('{"real": false}', "real"),
        ('{"flag": 1}', "flag"),
        ('{"whole": 1.5}', "whole"),
        ('{"whole": "twelve"}', "whole"),
        ('{"real": "nan"}', "real"),
        ('{"real": "-inf"}', "real"),
        ('{"real": 1e999}', "real"),
        ('{"real": 1' + "0" * 400 + "}", "real"),
        ('{"real": NaN}', "not valid JSON"),
        ('{"hidden": true}', "hidden: unknown field"),
        ('{"whole": ', "not valid JSON"),
        ('{"whole": "\\ud800"}', "not valid JSON"),
        ('{"whole": "\ud800"}', "not valid JSON"),
        ("[1]", "JSON object"),
        ("null", "JSON object"),
        ("[" * 70 + "]" * 70, "64 levels"),
    ],
    ids=lambda text: ascii(text)[:30],
)
async def test_refused_with_the_cause(tool, text, words):
    answered = await execute([tool], [call(tool.__name__, text)])
    assert statuses(answered) == ["invalid_arguments"]
    assert words in bodies(answered)[0]["error"]
    json.dumps(answered.items, ensure_ascii=False).encode()


async def test_the_rules_hold_at_every_depth():
    answered = await execute(
        [typed],
        [
            call("typed", lines=[{"count": None, "notes": None}, {"count": "3"}], day="2026-01-02"),
            call("typed", lines=[{}, {"count": True}]),
            call("typed", lines=[{"colour": "red"}]),
            call("typed", size=True),
        ],
    )
    assert data(answered)[0]["lines"] == [{"count": 1, "notes": []}, {"count": 3, "notes": []}]
    errors = [body["error"].split(":")[0] for body in bodies(answered)[1:]]
    assert errors == ["lines.1.count", "lines.0.colour", "size"]


async def test_a_missing_field_is_named_and_odd_names_work():
    @at.read_tool
    async def odd(schema: int, _private: int, model_config: int = Field(3, gt=0)):
        return schema + _private + model_config

    answered = await execute([odd], [call("odd", schema=1, _private=2), call("odd", schema=1)])
    assert data(answered)[0] == 6
    assert bodies(answered)[1]["error"].startswith("_private: ")


async def test_a_faulty_validator_costs_only_its_call():
    @at.read_tool
    async def look(sku: Annotated[str, AfterValidator(lambda sku: {"a": "A"}[sku])]):
        return sku

    answered = await execute([look], [call("look", sku="b"), call("look", sku="a")])
    assert statuses(answered) == ["internal_error", "ok"]


async def test_a_remote_reference_is_never_fetched(monkeypatch):
    fetched = []
    monkeypatch.setattr("urllib.request.urlopen", fetched.append)
    schema = {"type": "object", "properties": {"a": {"$ref": "http://127.0.0.1:9/schema"}}}
    tool = at.read_tool(lambda a: a, name="t", parameters=schema, strict=False)
    assert statuses(await execute([tool], [call("t", a=1)])) == ["internal_error"]
    assert fetched == []


async def test_the_size_limit_counts_bytes():
    calls = [call("by_schema", whole="１" * 20), call("by_schema", whole="1" * 20)]
    answered = await execute([by_schema], calls, at.Limits(max_argument_bytes=50))
    assert statuses(answered) == ["invalid_arguments", "ok"]
    assert "50 bytes" in bodies(answered)[0]["error"]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
async def test_huge_and_deep_arguments_are_refused_and_the_run_goes_on(stream):
    deep = '{"whole":' + "[" * 100_000 + "]" * 100_000 + "}"
    huge = json.dumps({"whole": "x" * 50_000_000})
    script = [[call("typed", deep), call("typed", huge), call("typed")], "done"]
    limits = at.Limits(max_response_bytes=1 << 30)  # a stream repeats the arguments four times
    options = {"stream": stream, "limits": limits, "pace": {"delta_size": 1 << 16}}
    runner, model = scripted_runner([typed], script, **options)
    result = await runner.run("hi")
    assert (result.status, statuses(result)) == ("completed", [*["invalid_arguments"] * 2, "ok"])
    assert [item["arguments"] for item in model.requests[1]["input"][1:4]] == ["{}"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_hundred_thousand_calls_are_refused_one_by_one(anyio_backend):
    runner, _ = scripted_runner([typed], [[call("typed")] * 100_000, "done"], stream=False)
    result = await runner.run("hi")
    assert result.status == "completed"
    assert statuses(result) == ["ok"] * 128 + ["too_many_calls"] * (100_000 - 128)
    assert "128" in result.calls[-1].output


async def test_a_schemas_default_stands_in_where_the_function_has_none():
    schema = {"properties": {"n": {"type": "integer", "default": 10}, "q": {"type": "string"}}}
    one = at.read_tool(lambda n, q: [repr(n), q], name="one", parameters=schema)
    many = at.batch_tool(lambda **columns: columns["n"], name="many", parameters=schema)
    calls = [call("one", n=None), call("one", n=2.0, q="a"), call("many"), call("many", n=1)]
    assert data(await execute([one, many], calls)) == [["10", None], ["2", "a"], 10, 1]


async def test_a_schema_that_lists_nothing_takes_anything_but_what_is_hidden():
    def echo(ctx: at.Context, admin=False, **rest):
        return rest

    options = {"parameters": {"type": "object"}, "strict": False}
    tools = [
        at.read_tool(partial(echo, tenant="ours"), name="echo", **options),
        at.read_tool(lambda admin=False: admin, name="closed", **options),
    ]
    hidden = [call("echo", **{name: 1}) for name in ("ctx", "admin", "tenant")]
    calls = [call("echo", a=[1], b=None), *hidden, call("closed", admin=True), call("closed", a=1)]
    answered = await execute(tools, calls)
    assert statuses(answered) == ["ok"] + ["invalid_arguments"] * 5
    assert data(answered)[0] == {"a": [1], "b": None, "tenant": "ours"}


class Place(BaseModel):
    city: str
    near: list["Place"] = []


@at.read_tool
def ship(to: Place, skus: list[str], label: str, gift: bool = False, note: int | None = 1):
    return [to.city, skus, label, gift, note]


SHIP = {
    "$defs": {"place": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {
        "to": {"allOf": [{"$ref": "#/$defs/place"}]},
        "skus": {"type": "array", "items": {"type": "string"}},
        "label": {"type": "string"},
        "gift": {"type": "boolean"},
        "note": {"type": ["integer", "null"], "default": 1},
    },
}


@at.read_tool(name="ship", parameters=SHIP, strict=False)
def ship_by_schema(to, skus, label, gift=False, note=1):
    return [to["city"], skus, label, gift, note]


@pytest.mark.parametrize("tool", [ship, ship_by_schema])
async def test_a_string_where_none_is_allowed_is_read_as_what_it_spells(tool):
    """anomalyco/opencode#8249"""
    given = {"to": '{"city": "Oslo"}', "skus": ' ["PEN", "[2]"]\n', "label": "[1]"}
    good = [given, {**given, "label": "null", "gift": " True", "note": "null"}]
    wrong = [{"skus": "PEN"}, {"skus": '["PEN"'}, {"to": "[]"}, {"skus": "[true]"}, {"gift": "[]"}]
    calls = [call("ship", **each) for each in good] + [call("ship", **given | e) for e in wrong]
    answered = await execute([tool], calls)
    assert data(answered)[:2] == [
        ["Oslo", ["PEN", "[2]"], "[1]", False, 1],
        ["Oslo", ["PEN", "[2]"], "null", True, 1],
    ]
    fields = [body["error"].split(":")[0] for body in bodies(answered)[2:]]
    assert fields == ["skus", "skus", "to", "skus.0", "gift"]


async def test_the_rules_and_the_depth_limit_hold_inside_such_a_string():
    deep = '{"city":"a","near":[' * 40 + "]}" * 40
    places = [{"city": "a", "near": '["{\\"city\\": \\"b\\"}"]'}, '{"city": "a", "x": 1}', deep]
    answered = await execute([ship], [call("ship", to=to, skus=[], label="") for to in places])
    assert statuses(answered) == ["ok", "invalid_arguments", "invalid_arguments"]
    assert "64 levels" in bodies(answered)[2]["error"]


@pytest.mark.parametrize("given", [{"whole": 3}, json.dumps(' {"whole": 3}')])
async def test_arguments_as_an_object_or_encoded_twice_run_and_are_replayed_plainly(given):
    answered = await execute([typed], [{**call("typed"), "arguments": given}])
    assert (data(answered)[0]["whole"], answered.items[0]["arguments"]) == (3, '{"whole":3}')
