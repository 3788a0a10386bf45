"""Whatever a release made public keeps working: names, import paths, parameters and defaults.

`released-api.json` is `surface()` of the last release. Add to it at a release; never remove.
"""

import dataclasses
import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest

MODULES = ["", ".events", ".wires", ".testing", ".journal", ".asgi", ".otel", ".mcp", ".temporal"]
RELEASED = json.loads((Path(__file__).parent / "released-api.json").read_text("utf-8"))


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed
    ]


def describe(thing):
    if not callable(thing):
        return {}
    described = {"parameters": parameters(thing), "async": inspect.iscoroutinefunction(thing)}
    if inspect.isclass(thing):
        described["bases"] = [b.__name__ for b in thing.__mro__[1:] if b.__name__ != "BaseJournal"]
        if dataclasses.is_dataclass(thing):
            described["fields"] = [field.name for field in dataclasses.fields(thing)]
    return described


def surface():
    found = {}
    for module in (import_module(f"async_tools{name}") for name in MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}:{name}"] = describe(thing)
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                    found[f"{module.__name__}:{name}.{member}"] = describe(value)
    return found


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_is_used_as_it_was(name):
    module, path = name.split(":")
    thing = import_module(module)
    assert path.partition(".")[0] in thing.__all__
    for step in path.split("."):
        thing = getattr(thing, step)
    then, now = RELEASED[name], describe(thing)
    assert now.get("async") == then.get("async")
    for kind in ("bases", "fields"):
        assert set(now.get(kind, ())) >= set(then.get(kind, ()))
    before, after = then.get("parameters", []), now.get("parameters", [])
    positional = [each for each in before if each[1].startswith("POSITIONAL")]
    assert after[: len(positional)] == positional
    assert [each for each in before if each not in after] == []
    assert [each for each in after if each not in before and each[2] is None] == []
