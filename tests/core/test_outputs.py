import enum
import json
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools.testing import call
from tests.support import bodies, data, execute, scripted_runner, statuses, yes


class Colour(enum.Enum):
    RED = "red"


class Model(BaseModel):
    weight: float = 0
    note: str = ""


@dataclass
class Plain:
    day: date


class Secretive:
    def __repr__(self):
        return "password=hunter2"


def a_row():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("SELECT 1 AS n").fetchone()


def circular():
    loop = []
    loop.append(loop)
    return loop


async def returning(value, kind=at.read_tool, limits=None):
    return await execute([kind(lambda: value, name="t")], [call("t")], limits, approve=yes)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        (Model(weight=float("nan")), {"weight": None, "note": ""}),
        (Plain(date(2026, 1, 2)), {"day": "2026-01-02"}),
        ([Decimal("1.10"), Colour.RED, float("inf")], ["1.10", "red", None]),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        ([a_row()], [{"n": 1}]),
        ({"a\ud800": "b\udfff"}, {"a\\ud800": "b\\udfff"}),
        (Model(note="\ud800"), {"weight": 0, "note": "\\ud800"}),
    ],
    ids=["none", "model", "dataclass", "list", "uuid", "row", "surrogate", "surrogate in a model"],
)
async def test_values_serialise(value, expected):
    assert bodies(await returning(value)) == [{"ok": True, "data": expected}]


async def test_text_is_not_escaped():
    assert "处理中" in (await returning("处理中")).outputs[0]["output"]


@pytest.mark.parametrize("value", [Secretive(), [Secretive()], circular(), ValueError("hunter2")])
async def test_an_unknown_object_is_never_shown(value):
    answered = await returning(value)
    assert statuses(answered) == ["internal_error"]
    assert "hunter2" not in str(answered.outputs)


async def test_a_large_output_is_refused_with_the_limit():
    answered = await returning("字" * 40, limits=at.Limits(max_output_bytes=100))
    assert statuses(answered) == ["output_too_large"]
    assert "100" in bodies(answered)[0]["error"]


@pytest.mark.parametrize("value", [Secretive(), "x" * 300_000], ids=["object", "large"])
async def test_a_write_that_returned_is_ok_whatever_its_value(value):
    [body] = bodies(await returning(value, at.write_tool))
    assert (body["ok"], body["data"]) == (True, None)
    assert "succeeded" in body["note"]


async def test_only_a_tool_errors_text_reaches_the_model():
    @at.read_tool
    async def fail(how: str):
        if how == "return":
            return at.ToolError("no such \ud800 order")
        raise {"expected": at.ToolError("no such order"), "exit": SystemExit(2)}.get(
            how, TimeoutError("postgres://app:hunter2@db")
        )

    calls = [call("fail", how=how) for how in ("expected", "return", "exit", "crash")]
    answered = await execute([fail], calls)
    assert statuses(answered) == ["tool_error", "tool_error", "internal_error", "internal_error"]
    assert bodies(answered)[0] == {"ok": False, "error": "no such order", "code": "tool_error"}
    assert "hunter2" not in json.dumps(answered.items)


async def test_content_goes_as_an_array():
    parts = [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]
    tool = at.read_tool(lambda: at.Content(parts), name="t")
    runner, model = scripted_runner([tool], [[call("t")], "done"])
    await runner.run("hi")
    assert model.requests[1]["input"][-1]["output"] == parts
    with pytest.raises(ValueError, match="list of parts"):
        at.Content("text")


async def test_each_output_echoes_its_call_by_position():
    """generative-computing/mellea#1431, huggingface/smolagents#2684"""
    tool = at.read_tool(lambda sku: sku, name="stock", strict=False)
    ids = ["a", "b", "b", ""]
    calls = [{**call("stock", sku=n), "call_id": call_id} for n, call_id in enumerate(ids)]
    answered = await execute([tool], calls)
    assert data(answered) == [0, 1, 2, 3]
    assert [output["call_id"] for output in answered.outputs] == ids
    assert answered.items == calls + answered.outputs


async def test_an_undeclared_tool_gets_its_own_output():
    """vercel/ai#19067"""
    tool = at.read_tool(lambda: 1, name="stock")
    wrapper = call("parallel", tool_uses=[{"recipient_name": "functions.stock"}] * 2)
    elsewhere = {**call("stock"), "namespace": "warehouse"}
    runner, _ = scripted_runner([tool], [[wrapper, call("stock"), elsewhere], "done"])
    result = await runner.run("hi")
    assert (result.text, statuses(result)) == ("done", ["unknown_tool", "ok", "unknown_tool"])
    assert "stock" in bodies(result)[0]["error"]


async def test_a_lazy_result_is_sent_whole_or_not_at_all():
    assert data(await returning(iter(["a", "\ud800", "b"]))) == [["a", "\\ud800", "b"]]
    for broken in (map(int, ["1", "n/a", "3"]), iter([1, {"\ud800": 2}, 3])):
        assert statuses(await returning(broken)) == ["internal_error"]


async def test_a_tool_error_out_of_a_task_group_counts_for_a_read_alone():
    def grouped():
        raise ExceptionGroup("tasks", [at.ToolError("no")])

    tools = [at.read_tool(grouped, name="read"), at.write_tool(grouped, name="write")]
    answered = await execute(tools, [call("read"), call("write")], approve=yes)
    assert statuses(answered) == ["tool_error", "outcome_unknown"]
