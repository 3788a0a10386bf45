"""The names that a journal keys its rows by: users, runs and chats."""

from typing import TypeGuard

_MAX_LENGTH = 255


def is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and 0 < len(value) <= _MAX_LENGTH and value.isprintable()


def require_name(what: str, value: object) -> str:
    if not is_name(value):
        raise ValueError(f"{what} must be a string of 1 to {_MAX_LENGTH} printable characters")
    return value
