"""The docstrings say all that they must, and docs/reference.md is made from them."""

import dataclasses
import inspect
import re
import typing

import griffe
import pytest

import async_tools as at
from async_tools._tools import decorators
from docs import make_reference
from tests.support import ROOT
from tests.test_released_api import MODULES

OPTIONS = {
    at.read_tool: decorators.ReadOptions,
    at.batch_tool: decorators.BatchOptions,
    at.write_tool: decorators.WriteOptions,
    at.client_tool: decorators.ClientOptions,
}


def public_things():
    for module in make_reference.MODULES:
        for name, thing in make_reference.public_names(module).items():
            yield f"{module}.{name}", thing
            for member, value in inspect.getmembers(thing, inspect.isfunction):
                if inspect.isclass(thing) and not member.startswith("_"):
                    yield f"{module}.{name}.{member}", value


def sections(thing):
    parsed = griffe.Docstring(thing.__doc__ or "").parse("google", warnings=False)
    return {section.kind.value: section.value for section in parsed}


def documented(thing):
    """The names that have an entry, or are listed in that of `**options`."""
    names = set()
    for each in thing.__mro__ if inspect.isclass(thing) else [thing]:
        found = sections(each)
        for entry in (*found.get("parameters", ()), *found.get("attributes", ())):
            names.add(entry.name.lstrip("*"))
            if entry.name == "**options":
                names.update(re.findall(r"`(\w+)`", entry.description))
    return names


def parameters(thing):
    if thing is at.NextRound:  # Only the engine makes one.
        return {"number", "tools"}
    if dataclasses.is_dataclass(thing):
        return {each.name for each in dataclasses.fields(thing) if each.name[0] != "_"}
    listed = dict(inspect.signature(thing).parameters)
    options = OPTIONS.get(thing)
    if "options" in listed and typing.get_origin(listed["options"].annotation) is typing.Unpack:
        [options] = typing.get_args(listed["options"].annotation)
    if options:
        listed = {**listed, **options.__annotations__}
        del listed["options"]
    return listed.keys() - {"self"}


def faults(thing):
    if not thing.__doc__:
        yield "no docstring"
    for name in sorted(parameters(thing) - documented(thing)):
        yield f"nothing on {name}"
    for entry in sections(thing).get("parameters", ()):
        if entry.name.lstrip("*") not in {*parameters(thing), "options"}:
            yield f"there is no {entry.name}"
    has_result = inspect.isfunction(thing) and thing.__annotations__.get("return") is not None
    if has_result and not sections(thing).keys() & {"returns", "yields"}:
        yield "nothing on its result"


def test_every_parameter_and_result_is_documented():
    assert [f"async_tools{name}" for name in sorted(MODULES)] == sorted(make_reference.MODULES)
    assert [f"{name}: {fault}" for name, thing in public_things() for fault in faults(thing)] == []


def test_the_check_sees_what_is_missing_or_stale():
    def find(name, limit) -> list:
        """Find things.

        Args:
            name: What to look for.
            most: How many to give.
        """

    assert list(faults(find)) == ["nothing on limit", "there is no most", "nothing on its result"]


@pytest.mark.parametrize(
    ("thing", "pattern"),
    [
        (at.RunError, r'\bcode="(\w+)"'),
        (at.Call, r'(?<!\.)\bfailure\(\s*"(\w+)"'),
        (at.Result, r'\b(?:Ending|Halt)\("(\w+)"'),
    ],
)
def test_every_code_and_status_is_explained(thing, pattern):
    folders = [ROOT / "async_tools" / name for name in ("_types", "_engine", "journal")]
    source = "".join(path.read_text("utf-8") for each in folders for path in each.glob("*.py"))
    used = set(re.findall(pattern, source))
    assert len(used) > 5 and used - set(re.findall(r"- `(\w+)`: ", thing.__doc__)) == set()


@pytest.mark.slow
def test_the_page_is_current():
    is_current = make_reference.PAGE.read_text("utf-8") == make_reference.render()
    assert is_current, "run `python docs/make_reference.py`"


def test_each_name_has_an_anchor_of_its_own():
    headings = re.findall(r"^#+ (.*)", make_reference.PAGE.read_text("utf-8"), re.MULTILINE)
    anchors = [make_reference.link(heading).partition("#")[2] for heading in headings]
    assert len(anchors) == len(set(anchors)) > 80
