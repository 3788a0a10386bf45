"""However a function is wrapped, the model sees just the parameters that are its to set."""

import dataclasses
import functools
import inspect
from functools import partial, partialmethod, update_wrapper

import pytest
from pydantic import BaseModel

import async_tools as at
from async_tools.testing import call
from tests.support import data, execute, statuses


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Traced:
    def __init__(self, function):
        update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


def signed(function):
    wrapper = traced(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


def for_us(function):
    @functools.wraps(function)
    def wrapper(year):
        return function(tenant="ours", year=year)

    return wrapper


class Year(BaseModel):
    number: int


async def invoices(tenant: str, year: "Year"):
    """List invoices."""
    return [tenant, year.number]


class Books:
    """List invoices."""

    def __call__(self, tenant: str, year: "Year"):
        return [tenant, year.number]

    def find(self, tenant: str, year: "Year"):
        """List invoices."""
        return [tenant, year.number]

    ours = partialmethod(find, tenant="ours")


class OurBooks(Books):
    """List invoices."""

    __call__ = partialmethod(Books.__call__, tenant="ours")


class CachedBooks(Books):
    """List invoices."""

    class Inner(Year):
        pass

    @functools.lru_cache(maxsize=0)  # noqa: B019  a decorator from another module
    def __call__(self, tenant: str, year: "Inner"):
        return [tenant, year.number]


OURS = partial(invoices, tenant="ours")
WRAPPED = {
    "decorated partial": traced(OURS),
    "twice decorated": Traced(traced(OURS)),
    "partial of a decorated partial": partial(traced(OURS)),
    "positional": traced(partial(invoices, "ours")),
    "named partial": update_wrapper(partial(invoices, tenant="ours"), invoices),
    "named positional partial": update_wrapper(partial(invoices, "ours"), invoices),
    "own signature": signed(OURS),
    "supplying decorator": for_us(invoices),
    "method": traced(partial(Books().find, tenant="ours")),
    "partialmethod": traced(Books().ours),
    "object": traced(partial(Books(), tenant="ours")),
    "object with a partialmethod": OurBooks(),
    "object with a decorated call": partial(CachedBooks(), "ours"),
}


@pytest.mark.parametrize("how", WRAPPED)
async def test_what_the_application_fixed_is_neither_shown_nor_settable(how):
    tool = at.read_tool(WRAPPED[how], name="t")
    [schema] = at.Executor([tool]).schemas
    assert list(schema["parameters"]["properties"]) == ["year"]
    assert schema["description"] == "List invoices."
    year = {"number": 2026}
    answered = await execute([tool], [call("t", year=year), call("t", year=year, tenant="theirs")])
    assert statuses(answered) == ["ok", "invalid_arguments"]
    assert data(answered)[0] == ["ours", 2026]


@pytest.mark.parametrize(
    "schema",
    [{"additionalProperties": True}, {"anyOf": [{"required": ["a"]}]}, {"type": "object"}],
)
async def test_nor_through_an_open_schema(schema):
    fixed = traced(partial(lambda **arguments: arguments, tenant="ours"))
    tool = at.read_tool(fixed, name="t", parameters=schema, strict=False)
    answered = await execute([tool], [call("t", a=1), call("t", a=1, tenant="theirs")])
    assert data(answered) == [{"tenant": "ours", "a": 1}, None]


def test_fixing_an_argument_of_a_declared_tool_is_an_error():
    tool = at.read_tool(invoices)
    with pytest.raises(TypeError, match="offers 'tenant', which is now fixed"):
        at.Executor([update_wrapper(partial(tool, tenant="ours"), tool)])


def test_a_partial_has_its_functions_name_and_a_wrapper_may_have_its_own_docstring():
    reworded = traced(invoices)
    reworded.__doc__ = "Reworded."
    schemas = at.Executor([at.read_tool(OURS), at.read_tool(reworded, name="t")]).schemas
    assert (schemas[0]["name"], schemas[1]["description"]) == ("invoices", "Reworded.")


async def test_a_class_is_a_tool_too():
    @dataclasses.dataclass
    class Filed:
        year: "Year"

    tool = at.read_tool(Filed)
    assert at.Executor([tool]).schemas[0]["description"] == ""
    assert data(await execute([tool], [call("Filed", year={"number": 1})])) == [
        {"year": {"number": 1}}
    ]


@pytest.mark.parametrize(
    "text",
    ["Optional[at.Context[Pool]]", "None | at.Context[Pool]", "Annotated[at.Context[Pool], 1]"],
)
async def test_a_context_is_found_inside_an_annotation_that_cannot_be_evaluated(text):
    def who(ctx):
        return ctx.user

    who.__annotations__["ctx"] = text
    assert data(await execute([at.read_tool(who)], [call("who")], user="ada")) == ["ada"]


def test_what_cannot_be_seen_through_says_so():
    class Lines:
        def __call__(self):
            yield

    with pytest.raises(TypeError, match="returns its result"):
        at.read_tool(Lines(), name="t")
    with pytest.raises(TypeError, match=r"use functools\.wraps"):
        at.read_tool(lambda *args, **kwargs: None, name="t")
