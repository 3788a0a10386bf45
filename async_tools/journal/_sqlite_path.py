"""Which file a path or a `file:` URI names."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

_WITHOUT_LOCKS = {("vfs", "unix-none")} | {
    (option, yes) for option in ("nolock", "immutable") for yes in ("1", "true", "yes", "on")
}


class Location:
    def __init__(self, address: str | os.PathLike[str]) -> None:
        name, self._query = os.fspath(address), ""
        if name.startswith("file:"):
            uri = urlsplit(name)
            if uri.netloc not in ("", "localhost"):
                raise ValueError(f"a journal needs a local disk, not the host {uri.netloc!r}")
            name, self._query = unquote(uri.path), uri.query
        elif re.match(r"\s*postgres[\w+]*:/|[^/]*password\s*=", name):  # errors quote a path
            raise ValueError("that is a connection string, not a path: use PostgresJournal")
        options = set(parse_qsl(self._query.lower()))
        if name in ("", ":memory:") or options & {("mode", "memory"), ("vfs", "memdb")}:
            raise ValueError("a journal has to outlive its process: give the path of a file")
        if options & _WITHOUT_LOCKS:
            raise ValueError("a journal needs SQLite's locks: take that option out of its URI")
        self.path = Path(name)
        self._must_exist = bool(options & {("mode", "ro"), ("mode", "rw")})

    def create(self) -> str:
        """Make the file if it is missing, and give a URI that SQLite can read in only one way."""
        target = Path(os.path.realpath(self.path))  # `touch` takes a dangling link for a file
        if not self._must_exist:
            with suppress(FileExistsError):  # it will hold conversations: for the owner alone
                target.touch(0o600, exist_ok=False)
        return f"{target.as_uri()}?{self._query}"
