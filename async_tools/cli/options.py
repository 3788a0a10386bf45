"""Argument types that take values as people type them."""

import math
from argparse import ArgumentTypeError
from pathlib import Path

from async_tools_db.text import fold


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
