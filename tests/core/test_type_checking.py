"""Annotations that name what was imported under TYPE_CHECKING, as ruff's TC rules arrange."""

import sys

import pytest

import async_tools as at
from async_tools.testing import call

from ..support import data, execute, statuses

MODULE = """{future}
from typing import TYPE_CHECKING, Annotated, Optional
{imported}
if TYPE_CHECKING:
    from datetime import date
    import async_tools as at
    from async_tools import Context
    from shop import Db, ShopContext

def who({parameter}, n: int) -> "Db":
    return [{name}.user, {name}.deps, n]

def allow(ctx: {hook_type}, arguments, *, unused=None):
    return True
"""
POSTPONED = "from __future__ import annotations"
# From Python 3.14, annotations are evaluated late even without that import.
MODES = [POSTPONED, ""] if sys.version_info >= (3, 14) else [POSTPONED]


def declared(parameter, future, imported="", hook_type="'Context'"):
    module, name = {}, parameter.partition(":")[0]
    exec(MODULE.format_map(locals()), module)
    return at.read_tool(module["who"], authorize=module["allow"])


async def assert_gets_the_context(tool, name):
    assert list(at.Executor([tool]).schemas[0]["parameters"]["properties"]) == ["n"]
    calls = [call("who", n=1), call("who", n=1, **{name: {"user": "root"}})]
    answered = await execute([tool], calls, user="ada", deps=7)
    assert statuses(answered) == ["ok", "invalid_arguments"]
    assert data(answered)[0] == ["ada", 7, 1]


@pytest.mark.parametrize("future", MODES)
@pytest.mark.parametrize("imported", ["", "from async_tools import Context"])
@pytest.mark.parametrize(
    "parameter",
    [
        "c: Context[Db]",
        "c: Context",
        "c: at.Context[Db]",
        "c: 'Context[Db]'",
        "c: Context[Db] | None",
        "c: Optional[Context[Db]]",
        "c: Annotated[Context[Db], 'note']",
        "ctx: ShopContext",
    ],
)
async def test_the_context_may_be_known_to_type_checkers_alone(parameter, imported, future):
    tool = declared(parameter, future, imported, hook_type="Context[Db]")
    await assert_gets_the_context(tool, parameter.partition(":")[0])


@pytest.mark.parametrize("parameter", ["c: Context['Db']", "c: Optional['Context[Db]']"])
async def test_only_a_part_of_the_annotation_may_be_in_quotes(parameter):
    await assert_gets_the_context(declared(parameter, "", "from async_tools import Context"), "c")


@pytest.mark.parametrize("future", MODES)
@pytest.mark.parametrize("parameter", ["c: date", "c: list[Context[Db]]", "c: ContextSize"])
def test_any_other_type_must_exist_and_the_error_says_so(parameter, future):
    with pytest.raises(TypeError, match=r"parameter 'c' has an unknown type .* TYPE_CHECKING"):
        declared(parameter, future)


def test_another_type_that_is_called_context_is_an_argument():
    tool = declared("ctx: Context", POSTPONED, "Context = str")
    assert list(at.Executor([tool]).schemas[0]["parameters"]["properties"]) == ["ctx", "n"]
