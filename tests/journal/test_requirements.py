"""A database that would fail later is refused on opening, with the cause, and left as it is."""

import sqlite3
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from async_tools.journal import JournalError, PostgresJournal, SQLiteJournal
from tests.journal.conftest import shared, with_parameter
from tests.journal.servers import execute
from tests.support import scripted_runner


async def test_an_sqlite_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(JournalError, match=r"needs SQLite 3\.35 or later.* has 3\.34\.1"):
        await SQLiteJournal(tmp_path / "journal.db").__aenter__()
    assert not list(tmp_path.iterdir())


@contextmanager
def database_in(encoding, way="POSTGRES"):
    server, address = shared("ASYNC_TOOLS_TEST_POSTGRES"), shared(f"ASYNC_TOOLS_TEST_{way}")
    name = f"test_{uuid.uuid4().hex}"
    execute(server, f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    try:
        yield with_parameter(address, f"dbname={name}")
    finally:
        execute(server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize(("encoding", "way"), [("LATIN1", "POSTGRES"), ("EUC_CN", "PGBOUNCER")])
async def test_an_encoding_that_lacks_some_characters_is_refused(encoding, way):
    with database_in(encoding, way) as url:
        with pytest.raises(JournalError, match=f"encoding is {encoding}.*UTF8"):
            await PostgresJournal(url).__aenter__()
        assert execute(url, "SELECT to_regclass('async_tools_journal') IS NULL") == [(True,)]


async def test_a_journal_that_is_already_in_such_a_database_opens_with_a_warning(caplog):
    stored = (Path(__file__).parent / "released-format-2.sql").read_text("utf-8")
    with database_in("EUC_CN") as url:
        execute(with_parameter(url, "client_encoding=UTF8"), stored)
        async with PostgresJournal(url) as journal:
            assert await journal.paused()
    assert "journal_encoding" in caplog.text and "EUC_CN" in caplog.text


async def test_a_database_that_converts_nothing_holds_any_text():
    with database_in("SQL_ASCII") as url:
        async with PostgresJournal(url) as journal:
            runner, _ = scripted_runner([], ["你好 🙂"], journal=journal)
            await runner.run("Åse", user="李", run_id="第一")
            assert (await journal.result("第一", user="李")).text == "你好 🙂"
