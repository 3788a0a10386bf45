import openai
import pytest

from async_tools.testing import ScriptedModel, call, custom_call

USER = {"role": "user", "content": "?"}
CALL, CUSTOM = call("f"), custom_call("sql", "SELECT 1")


def output(item, kind=None):
    return {"type": f"{kind or item['type']}_output", "call_id": item["call_id"], "output": "1"}


def closed(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {**schema, "additionalProperties": False}


def function(parameters=None, strict=True, **more):
    parameters = parameters or closed()
    return {"type": "function", "name": "f", "parameters": parameters, "strict": strict, **more}


def namespace(*tools, **more):
    return {"type": "namespace", "name": "crm", "description": "", "tools": list(tools), **more}


def nested(levels):
    """The deepest use of the definition is its second."""
    schema = {"$ref": "#/$defs/leaf"}
    for _ in range(levels - 2):
        schema = closed(a=schema)
    return {**closed(first={"$ref": "#/$defs/leaf"}, a=schema), "$defs": {"leaf": closed()}}


REFUSED = [
    ("No tool output found for custom tool call", [CUSTOM], []),
    ("No tool call found for custom tool call output", [output(CUSTOM)], []),
    ("No tool call found for function call", [CUSTOM, output(CUSTOM, "function_call")], []),
    ("Invalid 'name'", [{**CALL, "name": "shop.order"}, output(CALL)], []),
    ("Invalid 'name'", [{**CUSTOM, "name": "run sql"}, output(CUSTOM)], []),
    ("created_by", [{**CALL, "created_by": "x"}, output(CALL)], []),
    ("missing items", [], [function(closed(a={"type": "array"}), strict=False)]),
    ("quote", [], [function(closed(a={"type": "string", "enum": ['5"']}))]),
    ("line break", [], [namespace(function(closed(a={"type": "string", "const": "a\nb"})))]),
    ("levels of nesting", [], [function(nested(11))]),
    ("at least one tool", [], [namespace()]),
    ("belongs on its tools", [], [namespace(function(), defer_loading=True)]),
    ("tool_search", [], [namespace(function(defer_loading=True))]),
    ("Missing namespace", [CALL, output(CALL)], [namespace(function())]),
    ("missing or of the wrong type", [{"type": "function_call"}], []),
]
ACCEPTED = [
    ([CUSTOM, output(CUSTOM)], [{"type": "custom", "name": "sql"}]),
    ([], [function(nested(10))]),
    ([], [function(closed(a={"enum": ['5"']}, b=True), strict=False)]),
    ([], [function({**closed(a={"$ref": "#"}), "$defs": {}})]),
    ([], [namespace(function(defer_loading=True)), {"type": "tool_search"}]),
]


async def ask(items, tools, script="ok"):
    body = {"input": [USER, *items], "tools": tools}
    client = ScriptedModel(lambda turn: script).client()
    return await client.responses.create(model="m", extra_body=body)


@pytest.mark.parametrize(("message", "items", "tools"), REFUSED, ids=[row[0] for row in REFUSED])
async def test_what_the_api_refuses_is_a_400(message, items, tools):
    with pytest.raises(openai.BadRequestError, match=message):
        await ask(items, tools)


@pytest.mark.parametrize(("items", "tools"), ACCEPTED)
async def test_what_is_close_to_a_rule_is_accepted(items, tools):
    assert (await ask(items, tools)).output_text == "ok"


async def test_a_call_names_the_namespace_of_its_tool():
    response = await ask([], [namespace(function())], call("f"))
    assert response.output[0].namespace == "crm"
