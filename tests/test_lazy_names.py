"""`async_tools` lists its names three times: to load, to export and for type checkers."""

import ast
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
