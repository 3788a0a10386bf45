"""What a service has stored with a run, in the commit that first stores the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._types.json import Json


class Label(NamedTuple):
    value: Json | None = None
    thread: str | None = None
    identity: Any = None


_current: ContextVar[tuple[str, str, Label] | None] = ContextVar("label", default=None)


@contextmanager
def labelled(
    user: str,
    run_id: str,
    label: Json | None = None,
    *,
    thread: str | None = None,
    identity: Any = None,
) -> Iterator[None]:
    """For this run alone. A retry is known by `identity`, if there is one, whatever its items."""
    token = _current.set((user, run_id, Label(label, thread, identity)))
    try:
        yield
    finally:
        _current.reset(token)


def label_of(user: str | None, run_id: str) -> Label:
    current = _current.get()
    return current[2] if current and current[:2] == (user, run_id) else Label()
