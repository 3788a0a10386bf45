"""Every test that takes `address` or `journal` runs against both databases."""

import os
import uuid

import pytest

from tests.journal.world import open_journal


@pytest.fixture
def postgres():
    """The URL of a schema of this test's own."""
    server = os.environ.get("ASYNC_TOOLS_TEST_POSTGRES")
    if not server:
        pytest.skip("no PostgreSQL server: set ASYNC_TOOLS_TEST_POSTGRES to its URL")
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    yield f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{schema}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "journal.db")
    return request.getfixturevalue("postgres")


@pytest.fixture
async def journal(address):
    async with open_journal(address) as opened:
        yield opened
