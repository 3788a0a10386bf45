"""Every test that takes `address` or `journal` runs on SQLite, PostgreSQL and through PgBouncer."""

import os
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import anyio
import pytest

from tests.journal import servers
from tests.journal.servers import execute
from tests.journal.world import open_journal


def shared(variable):
    return os.environ.get(variable) or pytest.skip(f"no server: set {variable} to its URL")


def with_parameter(url, parameter):
    return f"{url}{'&' if '?' in url else '?'}{parameter}"


@contextmanager
def schema(server, name):
    execute(server, f"CREATE SCHEMA {name}")
    yield with_parameter(server, f"options=-csearch_path%3D{name}")
    execute(server, f"DROP SCHEMA {name} CASCADE")


@pytest.fixture
def postgres():
    """The URL of a schema of this test's own."""
    with schema(shared("ASYNC_TOOLS_TEST_POSTGRES"), f"test_{uuid.uuid4().hex}") as url:
        yield url


@pytest.fixture(scope="session")
def pooled_database():
    """PgBouncer passes on no search path, so each of pytest's processes gets a database."""
    pooler, server = shared("ASYNC_TOOLS_TEST_PGBOUNCER"), shared("ASYNC_TOOLS_TEST_POSTGRES")
    name = f"test_{uuid.uuid4().hex}"
    execute(server, f"CREATE DATABASE {name}")
    yield with_parameter(pooler, f"dbname={name}")
    execute(server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def pgbouncer(pooled_database):
    """The URL of an empty database, through PgBouncer in transaction mode."""
    execute(pooled_database, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return pooled_database


@pytest.fixture(scope="session")
def own_server():
    """A server that no other process uses, so that a test may restart or reconfigure it."""
    shared("ASYNC_TOOLS_TEST_POSTGRES")
    with servers.folder() as path:
        server = servers.Postgres(path)
        server.control("start")
        yield server
        server.control("stop")


@pytest.fixture
def own_postgres(own_server):
    execute(own_server.url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return own_server.url


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def address(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "journal.db")
    return request.getfixturevalue(request.param)


@pytest.fixture
async def journal(address):
    async with open_journal(address) as opened:
        yield opened


@pytest.fixture
def journal_feels_skips(monkeypatch):
    """Its queue and its renewals read `time.monotonic`, which `tests.clock` does not move."""
    for module in ("_queue", "_renewal"):
        clock = SimpleNamespace(monotonic=anyio.current_time)
        monkeypatch.setattr(f"async_tools.journal.{module}.time", clock)
