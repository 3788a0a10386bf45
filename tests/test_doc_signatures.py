"""Every call or signature that the docs spell in running text agrees with the code."""

import ast
import inspect
import re
from collections import defaultdict
from importlib import import_module

import pytest

import async_tools as at
from async_tools._tools import decorators
from tests.test_docs import PAGES
from tests.test_released_api import MODULES

OPTIONS = {
    at.read_tool: decorators.ReadOptions,
    at.batch_tool: decorators.BatchOptions,
    at.write_tool: decorators.WriteOptions,
}
LIKE = {at.Runner.stream: at.Runner.run, at.Runner.stream_resume: at.Runner.resume}


def public_functions():
    found = defaultdict(list)
    for module in (import_module(f"async_tools{name}") for name in MODULES):
        for name in module.__all__:
            if callable(thing := getattr(module, name)):
                found[name].append(thing)
            for member, method in inspect.getmembers(thing, inspect.isfunction):
                if inspect.isclass(thing) and not member.startswith("_"):
                    found[member].append(LIKE.get(method, method))
    return found


def spelled(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for span in re.findall(r"`([^`]+)`", prose):
        if match := re.fullmatch(r"(?:await )?(?:\w+\.)*(\w+)\((.*)\)", " ".join(span.split())):
            yield match[1], match[2]


def disagreement(function, text):
    """`name=` is any keyword. `name=default` is a signature's, so it belongs on its side of `*`."""
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    by_name = {p.name: p for p in listed}
    positional = [p for p in listed if p.kind <= p.POSITIONAL_OR_KEYWORD]
    extras = OPTIONS[function].__annotations__ if function in OPTIONS else None
    takes_any = extras is None and any(p.kind == p.VAR_KEYWORD for p in listed)
    keywords_only = False
    flat = re.sub(r"\[.*?\]+|\{.*?\}+|\(.*?\)+|\".*?\"", "0", text)
    for place, part in enumerate(filter(None, map(str.strip, flat.split(",")))):
        name, equals, value = part.partition("=")
        if part.startswith("*") or part == "...":
            keywords_only = True
        elif equals or keywords_only:
            if name not in by_name and name not in (extras or ()) and not takes_any:
                return f"it has no {name}"
            if name in by_name and value:
                each = by_name[name]
                if (
                    value == repr(each.default)
                    and each.kind == each.KEYWORD_ONLY
                    and not keywords_only
                ):
                    return f"{name} is keyword-only: write `*` before it"
                if keywords_only and "*" in flat and _differs(value, each.default):
                    return f"{name} defaults to {each.default!r}"
        elif place >= len(positional) or (name in by_name and by_name[name] != positional[place]):
            return f"{name} cannot stand in place {place + 1}"
    return None


def _differs(text, default):
    try:
        return text != "0" and ast.literal_eval(text) != default
    except (ValueError, SyntaxError):
        return False


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_signatures(page):
    functions, wrong = public_functions(), []
    for name, text in spelled(page):
        faults = [disagreement(function, text) for function in functions[name]]
        if faults and all(faults):
            wrong.append(f"{name}({text}): {faults[0]}")
    assert wrong == []


@pytest.mark.parametrize("text", ["user=None", "user", "*, owner=None", "*, user=1"])
def test_the_check_sees_a_wrong_signature(text):
    [paused, *_] = public_functions()["paused"]
    assert disagreement(paused, text) and not disagreement(paused, "*, user=None")
