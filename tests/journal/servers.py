"""Real PostgreSQL and PgBouncer servers, for the tests that restart, freeze or starve one."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.ports import unused_port

# Neither server runs as root. Debian keeps both off an ordinary user's PATH.
USER = "postgres" if os.geteuid() == 0 else None
PATH = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"], "/usr/sbin"])


def program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"{name} is not installed")


@contextmanager
def folder():
    with tempfile.TemporaryDirectory() as path:
        if USER:
            shutil.chown(path, USER)
        yield Path(path)


def execute(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Postgres:
    def __init__(self, path):
        self._path, port = path, unused_port()
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        with open(path / "postgresql.conf", "a") as file:
            file.write(f"listen_addresses = '127.0.0.1'\nport = {port}\n")
            file.write("unix_socket_directories = ''\nfsync = off\n")

    @property
    def pid(self):
        return int((self._path / "postmaster.pid").read_text().split()[0])

    def control(self, action):
        self._run("pg_ctl", "-w", "-m", "immediate", "-l", "server.log", action)

    def _run(self, name, *arguments):
        command = [program(name), "-D", self._path, *arguments]
        subprocess.run(command, user=USER, cwd=self._path, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def pgbouncer(server, pool_size):
    """The URL of a pooler in transaction mode, in front of that server's database."""
    from psycopg.conninfo import conninfo_to_dict

    target, port = conninfo_to_dict(server), unused_port()
    settings = f"""
        [databases]
        * = host={target["host"]} port={target["port"]} user={target["user"]}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        pool_mode = transaction
        default_pool_size = {pool_size}
    """
    with folder() as path:
        (path / "pgbouncer.ini").write_text("\n".join(map(str.strip, settings.splitlines())))
        command = [program("pgbouncer"), "-q", "pgbouncer.ini"]
        with subprocess.Popen(command, user=USER, cwd=path) as process:
            try:
                while process.poll() is None and not _listens(port):
                    time.sleep(0.01)
                yield f"postgresql://{target['user']}@127.0.0.1:{port}/{target['dbname']}"
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
