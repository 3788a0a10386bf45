"""Argument types that take values as people type them."""

import math
import re
from argparse import ArgumentTypeError
from pathlib import Path
from urllib.parse import unquote

from .safe_text import keep_secret

Location = Path | str
"""A journal: an SQLite file, or a PostgreSQL URL."""

# Greedy, so that a password with an unescaped @ or / is still taken whole.
_PASSWORD_IN_USER = re.compile(r"^(\w+://[^:/@]*):(.*)(?=@)", re.DOTALL)
_PASSWORD_IN_QUERY = re.compile(r"(?<=[?&])(?:ssl)?password=([^&]*)&?")


def fold(value: str) -> str:
    from async_tools_db import text  # its package loads asyncio, which --help can do without

    return text.fold(value)


def yes_or_no(value: str) -> bool | None:
    """None if it is neither."""
    word = fold(value)
    if word in ("y", "yes", "是", "好"):
        return True
    return False if word in ("n", "no", "否", "不") else None


def file_path(value: str) -> Path:
    if not value.strip():
        raise ArgumentTypeError("the path is empty")
    return Path(value).expanduser()


def some_text(value: str) -> str:
    if not value.strip():
        raise ArgumentTypeError("it is empty")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ArgumentTypeError("it is not valid UTF-8") from None
    return value.strip()


def folded(value: str) -> str:
    return some_text(fold(value))


def whole_number(value: str) -> int:
    digits = fold(value).replace(",", "").replace("_", "")
    if not digits.isdecimal():
        raise ArgumentTypeError(f"{value!r} is not a whole number")
    return int(digits)


def temperature(value: str) -> float:
    try:
        number = float(fold(value))
    except ValueError:
        number = math.nan
    if not 0 <= number <= 2:
        raise ArgumentTypeError(f"{value!r} is not a number from 0 to 2")
    return number


def host(value: str) -> str:
    return folded(value.strip().strip("[]"))


def port(value: str) -> int:
    number = whole_number(value)
    if number > 65535:
        raise ArgumentTypeError(f"{value!r} is not a port from 0 to 65535")
    return number


def journal(value: str) -> Location:
    # "host=db password=..." must not become the name of a file.
    if not re.search(r"://|\b(?:host|dbname|password) *=", value):
        return file_path(value)
    scheme, _, rest = value.strip().partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ArgumentTypeError("a journal is a file or a postgresql:// URL")
    url = f"postgresql://{rest}"
    in_user = [password for _, password in _PASSWORD_IN_USER.findall(url)]
    for password in in_user + _PASSWORD_IN_QUERY.findall(url):
        # The driver may misread an unescaped password, and quote a piece of it as the host.
        for piece in (password, *re.split("[@/:?,]", password)):
            keep_secret(piece)
            keep_secret(unquote(piece))
    return url


def without_password(where: Location) -> str:
    if isinstance(where, Path):
        return str(where)
    return _PASSWORD_IN_USER.sub(r"\1", _PASSWORD_IN_QUERY.sub("", where)).rstrip("?&")
