"""import-linter compares siblings, so it misses a module that imports its own package."""

from graphlib import TopologicalSorter

import pytest


def test_no_module_imports_itself_by_way_of_others():
    grimp = pytest.importorskip("grimp", reason="needs the `lint` extra")
    graph = grimp.build_graph("async_tools", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A cycle raises, and is named.
    assert order.index("async_tools._types.records") < order.index("async_tools.cli.ask")
