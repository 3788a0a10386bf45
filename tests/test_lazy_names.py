"""`async_tools` loads its names on use, so it lists them: to load, to export and to type-check."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import async_tools as at


def test_type_checkers_see_the_names_that_are_loaded():
    for_checkers = {}
    for node in ast.walk(ast.parse(Path(at.__file__).read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            for_checkers |= {each.name: f".{node.module or each.name}" for each in node.names}
    assert for_checkers == at._HOMES
    assert sorted(for_checkers) == sorted(at.__all__)
    assert [getattr(at, name).__name__.rpartition(".")[2] for name in at.__all__] == at.__all__


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'async_tools' has no attribute 'Runer'"):
        _ = at.Runer


@pytest.mark.slow
def test_a_runner_loads_no_other_wire_and_no_integration():
    program = """
import sys
from openai import AsyncOpenAI
client = AsyncOpenAI(base_url="http://127.0.0.1:9/v1", api_key="unused")
before = set(sys.modules)
from async_tools import *
Runner(client, Executor([]), model="scripted")
print(*sys.modules.keys() - before)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "async_tools._wires.responses.wire" in loaded
    ours = {name.removeprefix("async_tools.") for name in loaded}
    assert not ours & {
        "_wires.websocket.wire",
        "_wires.chat.wire",
        "asgi",
        "cli",
        "journal",
        "mcp",
        "otel",
    }
    assert not ours & {"shop", "temporal", "testing"}
    assert not loaded & {"aiosqlite", "jsonschema", "rich", "structlog", "websockets"}
