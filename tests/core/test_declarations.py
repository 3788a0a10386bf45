import dataclasses
import functools
import inspect
import subprocess
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import TypeAliasType

import async_tools as at
from async_tools.testing import call
from tests.support import data, execute, scripted_runner, statuses


def schema_of(tool):
    return at.Executor([tool]).schemas[0]


def test_the_public_names():
    public = {name for name in dir(at) if not name.startswith("_")}
    extras = {"asgi", "cli", "journal", "mcp", "otel", "shop", "temporal", "testing"}
    assert public - extras == set(at.__all__)
    assert " ".join(at.__all__) == (
        "Abort Answer Call Content Context Edit Executor Later Limits NextRound Pending Result "
        "Round RunError Runner ToolError batch_tool client_tool events read_tool wires write_tool"
    )


@pytest.mark.slow
def test_importing_loads_nothing_optional():
    code = "import sys; from async_tools import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = "aiosqlite jsonschema rich structlog starlette opentelemetry mcp psycopg temporalio"
    assert not set(heavy.split()) & set(loaded)


def test_a_schema_comes_from_the_signature_and_the_docstring():
    @at.read_tool
    async def find(ctx: at.Context[int], sku: Annotated[str, Field(max_length=32)], page: int = 1):
        """Find a product.

        Args:
            sku: Its code.
            page: From 1.
        """

    assert schema_of(find) == {
        "type": "function",
        "name": "find",
        "description": "Find a product.",
        "strict": True,
        "parameters": {
            "type": "object",
            "properties": {
                "sku": {"type": "string", "maxLength": 32, "description": "Its code."},
                "page": {
                    "anyOf": [{"type": "integer"}, {"type": "null"}],
                    "description": "From 1.",
                },
            },
            "required": ["sku", "page"],
            "additionalProperties": False,
        },
    }


def test_a_lax_tool_says_so_and_keeps_its_optional_parameter():
    """0xPlaygrounds/rig#2477"""
    schema = schema_of(at.read_tool(lambda a, b=1: None, name="lax", strict=False))
    assert schema["strict"] is False
    assert schema["parameters"]["required"] == ["a"]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: bool = True


class Tree(BaseModel):
    """A node."""

    children: list["Tree"] = []


async def test_nested_recursive_and_tagged_types_pass_the_apis_strict_rules():
    @at.read_tool
    def rich(
        pet: Annotated[Cat | Dog, Field(discriminator="kind")],
        tree: Annotated[Tree, Field(description="Any depth")],
        tags: set[str],
        price: Decimal,
    ):
        return [pet, tree, sorted(tags), price]

    arguments = {"tree": {"children": [{"children": None}]}, "tags": ["a", "a"], "price": "1.50"}
    calls = [
        call("rich", pet={"kind": kind, "lives": False}, **arguments) for kind in ("dog", "cat")
    ]
    runner, model = scripted_runner([rich], [calls, "done"])
    result = await runner.run("hi")
    assert statuses(result) == ["ok", "invalid_arguments"]
    tree = {"children": [{"children": []}]}
    assert data(result)[0] == [{"kind": "dog", "lives": False}, tree, ["a"], "1.50"]
    assert "default" not in str(model.requests[0]["tools"])
    assert "(?" not in str(model.requests[0]["tools"]).replace("(?:", "")


class Opaque:
    pass


class Narrower(at.Context[int]):
    pass


def takes(annotation):
    def tool(thing): ...

    tool.__annotations__["thing"] = annotation
    return tool


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: at.read_tool(takes(dict[str, int])), "'tool'.*'thing'.*free keys.*strict=False"),
        (lambda: at.read_tool(takes(Any)), "'thing' can be anything.*strict=False"),
        (lambda: at.read_tool(takes(list)), r"'thing\[\]' can be anything"),
        (lambda: at.read_tool(takes(tuple[int, str])), "'thing' is a tuple"),
        (lambda: at.read_tool(takes(Opaque)), "'tool'.*'thing'.*deps"),
        (lambda: at.read_tool(takes(Iterable[str])), "'thing'.*read only once"),
        (lambda: at.read_tool(takes(list[at.Context[int]]), strict=False), "'thing'.*Context"),
        (lambda: at.read_tool(takes(Narrower), strict=False), "'thing'.*Context"),
        (lambda: at.batch_tool(lambda: [1], name="t"), "needs a parameter"),
        (lambda: at.read_tool(takes("Missing")), "'thing' has an unknown type"),
        (lambda: at.read_tool(takes(Literal[tuple(range(1001))])), "more than 1000 enum values"),
        (lambda: at.read_tool(takes(int), name="a.b"), "'a.b'.*pass name="),
        (lambda: at.read_tool(takes(int), name="x" * 65), "1 to 64"),
        (lambda: at.read_tool(takes(int), name="line\n"), "1 to 64"),
        (lambda: at.read_tool(lambda: 1), "pass name="),
        (lambda: at.read_tool(lambda *a: 1, name="t"), "'a' is positional"),
        (lambda: at.read_tool(lambda **a: 1, name="t"), "pass `parameters`"),
        (lambda: at.read_tool(lambda: (yield), name="t"), "returns its result"),
        (lambda: at.read_tool("name"), "give options as keywords"),
        (lambda: at.read_tool(key="thing"), "no option 'key'"),
        (lambda: at.read_tool(takes(int), timeout=0), "timeout must be a number above 0"),
        (lambda: at.read_tool(takes(int), authorize=True), "authorize must be a function"),
        (lambda: at.batch_tool(takes(int)), "'thing' of a batch tool must be a list"),
        (lambda: at.batch_tool(takes(Annotated[list[str], Field(max_length=3)])), "the element"),
        (lambda: at.write_tool(takes(int), key="id"), r"key 'id' is not an argument.*\['thing'\]"),
        (lambda: at.write_tool(takes(int), approval=None), "approval must be"),
        (lambda: at.read_tool(takes(int), parameters={"type": "dict"}), r"wrong at \$.type"),
        (lambda: at.read_tool(takes(int), parameters={"type": "object"}), "'thing' is not in"),
        (lambda: at.Executor([at.read_tool(takes(int))] * 2), "two tools are named 'tool'"),
        (lambda: at.Executor([takes(int)]), "'tool' is not a tool"),
        (lambda: at.Limits(max_calls=0), "max_calls must be a whole number above 0"),
        (lambda: at.Limits(timeout=float("nan")), "timeout must be"),
    ],
)
def test_a_mistake_in_a_declaration_says_what_to_fix(declare, words):
    with pytest.raises((TypeError, ValueError), match=words):
        declare()


async def test_a_tool_stays_the_function_that_it_was():
    async def double(n: int):
        return 2 * n

    first, second = at.read_tool(double), at.read_tool(name="twice")(double)
    assert await first(2) == 4
    assert inspect.iscoroutinefunction(first)
    assert inspect.signature(first) == inspect.signature(double)
    assert data(await execute([first, second], [call("double", n=1), call("twice", n=2)])) == [2, 4]


async def test_methods_partials_and_outer_decorators():
    class Till:
        rate = 3

        @at.read_tool
        async def decorated(self, n: int):
            return self.rate * n

        def plain(self, n: int):
            return self.rate + n

        async def __call__(self, n: int):
            return -n

    def traced(function):
        @functools.wraps(function)
        def wrapper(**arguments):
            seen.append(arguments)
            return function(**arguments)

        return wrapper

    def scale(n: int, by: int):
        return n * by

    seen, till = [], Till()
    fixed = at.read_tool(functools.partial(scale, by=10), name="scale")
    tools = [
        till.decorated,
        at.read_tool(till.plain),
        traced(at.read_tool(till, name="neg")),
        fixed,
    ]
    calls = [call(name, n=2) for name in ("decorated", "plain", "neg", "scale")]
    answered = await execute(tools, [*calls, call("scale", n=2, by=1)])
    assert data(answered) == [6, 5, -2, 20, None]
    assert seen == [{"n": 2}]
    with pytest.raises(TypeError, match="take it from an instance"):
        at.Executor([Till.decorated])


@pytest.mark.parametrize(
    "annotation",
    [
        at.Context,
        at.Context[int],
        at.Context[int] | None,
        TypeAliasType("Ctx", at.Context[int]),
        "at.Context[OnlyForTypeCheckers]",
    ],
)
async def test_the_context_is_hidden_and_cannot_be_set(annotation):
    def who(thing):
        return [thing.user, thing.deps]

    who.__annotations__["thing"] = annotation
    open_schema = {"type": "object", "additionalProperties": True}
    for tool in (at.read_tool(who), at.read_tool(who, parameters=open_schema, strict=False)):
        assert "thing" not in str(schema_of(tool))
        calls = [call("who"), call("who", thing={"user": "root"})]
        answered = await execute([tool], calls, user="ada", deps=7)
        assert statuses(answered) == ["ok", "invalid_arguments"]
        assert data(answered)[0] == ["ada", 7]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    thing: Its id.",
        "Parameters\n----------\nthing : int\n    Its id.",
        ":param thing: Its id.",
    ],
)
def test_only_the_arguments_leave_the_description(section):
    tool = takes(int)
    tool.__doc__ = f"Cancel it.\n\n{section}\n\nNever for shipped orders."
    schema = schema_of(at.read_tool(tool))
    assert schema["description"] == "Cancel it.\n\nNever for shipped orders."
    assert schema["parameters"]["properties"]["thing"]["description"] == "Its id."


class Tagged(BaseModel):
    kind: Literal["tagged"] = "tagged"


def test_a_strict_schema_is_plain_json_schema():
    def parameters(annotation):
        return schema_of(at.read_tool(takes(annotation)))["parameters"]

    bounded = parameters(Annotated[int | float, AfterValidator(abs), Field(gt=0)])
    assert bounded["properties"]["thing"].keys() == {"anyOf", "exclusiveMinimum"}
    assert parameters(Literal["a", None])["properties"]["thing"]["type"] == ["null", "string"]
    tag = parameters(Tagged)["$defs"]["Tagged"]["properties"]["kind"]
    assert tag == {"const": "tagged", "type": "string"}


def test_a_callable_object_is_described_by_its_class_and_its_call():
    class Find:
        """Find an order."""

        def __call__(self, id: int, shop: str = ""): ...

    class FindOpen(Find):
        """Find an open order."""

        def __call__(self, id: int):
            """Only one.

            Args:
                id: Its number.
            """

    @dataclasses.dataclass
    class Bare:
        token: str = "secret"

        def __call__(self): ...

    def described(function):
        return schema_of(at.read_tool(function, name="t"))["description"]

    assert described(Find()) == described(functools.partial(Find(), shop="a")) == "Find an order."
    assert described(FindOpen()) == "Find an open order.\n\nOnly one."
    assert described(Bare()) == ""
