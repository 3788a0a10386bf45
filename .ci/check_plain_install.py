"""Run by an install with no extras: none came along, and asking for one says how to get it."""

from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec

from async_tools.journal import PostgresJournal

assert files("async_tools").joinpath("py.typed").is_file()
assert find_spec("db") is None
for package in ("starlette", "uvicorn", "opentelemetry", "mcp", "psycopg", "temporalio"):
    assert find_spec(package) is None, f"a plain install pulled in {package}"

for extra, use in {
    "serve": lambda: import_module("async_tools.asgi"),
    "otel": lambda: import_module("async_tools.otel"),
    "mcp": lambda: import_module("async_tools.mcp"),
    "temporal": lambda: import_module("async_tools.temporal"),
    "postgres": lambda: PostgresJournal("postgresql://127.0.0.1/none"),
}.items():
    try:
        use()
    except ImportError as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        raise AssertionError(f"the {extra} extra is not missing")
