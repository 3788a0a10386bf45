"""The parallel cases of the Berkeley Function Calling Leaderboard, through `Executor`."""

import json

import jsonschema
import pytest

import async_tools as at
from async_tools.testing import call
from tests.support import SHARED, data, execute, needs_shared, statuses

pytestmark = needs_shared("bfcl")

TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def converted(schema):
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema["type"] = TYPES.get(kind, kind)
    if "properties" in schema:
        schema["properties"] = {k: converted(v) for k, v in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = converted(schema["items"])
    return schema


def chosen(options):
    """Of each argument's acceptable values, the first that is given."""
    picks = {name: [v for v in values if v not in ("", None)] for name, values in options.items()}
    return {name: unfolded(values[0]) for name, values in picks.items() if values}


def unfolded(value):
    if isinstance(value, dict):
        return chosen({k: v if isinstance(v, list) else [v] for k, v in value.items()})
    return [unfolded(each) for each in value] if isinstance(value, list) else value


def lines(path):
    return [json.loads(line) for line in (SHARED / "bfcl" / path).read_text("utf-8").splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("file", ["BFCL_v4_parallel.json", "BFCL_v4_parallel_multiple.json"])
async def test_every_case(file, anyio_backend):
    ran, refused = [], 0

    async def echo(**arguments):
        ran.append(arguments)
        return arguments

    cases = list(zip(lines(file), lines(f"possible_answer/{file}"), strict=True))
    for case, answer in cases:
        schemas = {
            f["name"].replace(".", "_"): converted(f["parameters"]) for f in case["function"]
        }
        tools = [at.read_tool(echo, name=n, parameters=s, strict=False) for n, s in schemas.items()]
        calls = [
            (name.replace(".", "_"), chosen(options))
            for each in answer["ground_truth"]
            for name, options in each.items()
        ]
        valid = [
            jsonschema.Draft202012Validator(
                {**schemas[name], "additionalProperties": False}
            ).is_valid(a)
            for name, a in calls
        ]
        ran.clear()
        answered = await execute(tools, [call(name, **arguments) for name, arguments in calls])
        assert statuses(answered) == ["ok" if ok else "invalid_arguments" for ok in valid], case[
            "id"
        ]
        assert data(answered) == [
            a if ok else None for (_, a), ok in zip(calls, valid, strict=True)
        ]
        assert len(ran) == sum(valid)  # equal calls are never merged
        refused += valid.count(False)
    assert len(cases) == 200
    assert refused < 20
