"""A `SecretStr` in a request is sent as its value, and stored as a mark."""

from collections.abc import Iterator
from typing import Any

from pydantic import SecretStr

from .errors import RunError
from .json import canonical

_MARK = {"$secret": True}


def hidden(value: Any) -> Any:
    if type(value) is dict:
        return {name: hidden(each) for name, each in value.items()}
    if type(value) is list:
        return [hidden(each) for each in value]
    return dict(_MARK) if isinstance(value, SecretStr) else value


def restored(stored: Any, given: Any, path: str = "request") -> Any:
    """`stored`, with each mark replaced by the secret that `given` has in its place."""
    if stored == _MARK:
        if isinstance(given, SecretStr):
            return given
        how = "pass it again in `request`, as a SecretStr, with the rest of its entry unchanged"
        raise RunError(f"{path} is a secret, which is not stored: {how}", code="missing_secret")
    if not _has_mark(stored):
        return stored
    if type(stored) is dict:
        given = given if type(given) is dict else {}
        return {k: restored(each, given.get(k), f"{path}.{k}") for k, each in stored.items()}
    # By likeness, not position: one server's token must never go to another.
    alike = {canonical(hidden(each)): each for each in given} if type(given) is list else {}
    return [
        restored(each, alike.get(canonical(each)), f"{path}[{n}]") for n, each in enumerate(stored)
    ]


def _has_mark(value: Any) -> bool:
    if type(value) is dict:
        return value == _MARK or any(map(_has_mark, value.values()))
    return type(value) is list and any(map(_has_mark, value))


def revealed(value: Any) -> Any:
    if type(value) is dict:
        return {name: revealed(each) for name, each in value.items()}
    if type(value) is list:
        return [revealed(each) for each in value]
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif type(value) in (dict, list):
        for each in value.values() if type(value) is dict else value:
            yield from secrets_in(each)
