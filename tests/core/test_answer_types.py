import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypeAliasType

from tests.support import scripted_runner


class Quote(BaseModel):
    kind: Literal["quote"] = "quote"
    value: int


class Sorry(BaseModel):
    kind: Literal["sorry"] = "sorry"
    why: str = "none"


class Tree(BaseModel):
    children: list["Tree"]


QUOTE = {"kind": "quote", "value": 3}
TAGGED = Annotated[Quote | Sorry, Field(discriminator="kind")]


async def answered(kind, answer):
    runner, model = scripted_runner([], [json.dumps(answer)])
    return await runner.run("hi", output=kind), model.requests[0]["text"]["format"]["schema"]


@pytest.mark.parametrize(
    ("kind", "value", "output"),
    [
        (Quote | Sorry, {"kind": "sorry", "why": None}, Sorry()),
        (Quote | Sorry, {"value": 3}, Quote(value=3)),
        (TAGGED, QUOTE, Quote(value=3)),
        (TypeAliasType("Either", Quote | Sorry), QUOTE, Quote(value=3)),
        (Quote | None, None, None),
        (list[Tree], [{"children": []}], [Tree(children=[])]),
        (RootModel[list[int]], [1], RootModel[list[int]]([1])),
        (Literal["yes", "no"], "no", "no"),
        (Annotated[int, Field(gt=0)], "4", 4),
        (int, 0, 0),
    ],
)
async def test_what_is_no_object_is_asked_for_inside_one(kind, value, output):
    for answer in ({"value": value}, value):
        result, schema = await answered(kind, answer)
        assert (result.status, result.output) == ("completed", output)
        assert (schema["type"], schema["required"]) == ("object", ["value"])


@pytest.mark.parametrize("kind", [Tree, Annotated[Tree, "noted"], TypeAliasType("Wood", Tree)])
async def test_an_object_is_asked_for_as_it_is(kind):
    result, schema = await answered(kind, {"children": []})
    assert (result.output, schema["required"]) == (Tree(children=[]), ["children"])


async def test_a_wrong_answer_inside_is_named():
    result, _ = await answered(list[Quote], {"value": [{"value": "many"}]})
    assert result.status == "invalid_output"
    assert result.reason.startswith("0.value: ")


@pytest.mark.parametrize("kind", [dict, dict[str, int], list[dict], Quote | dict, Any])
async def test_what_strict_mode_cannot_express_is_refused(kind):
    with pytest.raises(TypeError, match="strict mode cannot express"):
        await answered(kind, {})
