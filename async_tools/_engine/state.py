"""`ctx.state`, and the last version of it that was kept.

Tools and hooks change one plain dict, from any task or thread, and nothing tells us when. So the
run keeps it at known moments: before a request, before a write and with each commit. The kept
version is always JSON. It is what a journal stores, what a result shows, and what the dict goes
back to when a response is discarded.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

from pydantic_core import from_json, to_json

from .._types.errors import RunError
from .._types.json import Json, copied, scrub


class State:
    def __init__(self, kept: Json | None = None) -> None:
        self.kept: Json = kept or {}
        """It is replaced, and never changed."""
        self.values: Json = copied(self.kept)
        """`ctx.state` itself."""

    def keep(self) -> None:
        """Raises `RunError` if a tool or a hook has put in something that is not JSON."""
        try:
            self.kept = json_copy(self.values, "ctx.state")
        except TypeError as error:
            raise RunError(str(error), code="state") from None

    def apply(self, changes: Json) -> None:
        """Make changes that `changes_between` found elsewhere. They count as kept."""
        self.kept = dict(self.kept)
        for version in (self.kept, self.values):
            version.update(copied(changes["set"]))
            for key in changes["removed"]:
                version.pop(key, None)

    def roll_back(self) -> None:
        self.values.clear()
        self.values.update(copied(self.kept))


def changes_between(before: Json, after: Json) -> Json:
    changed = {key: each for key, each in after.items() if key not in before or before[key] != each}
    return {"set": changed, "removed": [key for key in before if key not in after]}


def json_copy(state: object, name: str = "state") -> Json:
    """A copy that would come back the same from a journal. Raises `TypeError` with the path."""
    if not isinstance(state, Mapping | None):
        raise TypeError(f"{name} must be a dict of JSON, not a {type(state).__name__}")
    if not state:
        return {}
    with suppress(ValueError, RuntimeError):
        copy: Json = from_json(to_json(state), allow_inf_nan=False, cache_strings="keys")
        if copy == state:
            return copy
    try:  # The slow way takes tuples as lists, or else names the fault.
        _require_json(dict(state), name)
    except RecursionError:
        raise TypeError(f"{name} must be JSON, but it holds itself or is too deep") from None
    return dict(scrub(dict(state)))


def _require_json(value: object, path: str) -> None:
    if isinstance(value, dict):
        for key, each in list(value.items()):  # at once, since a tool's thread may be changing it
            if not isinstance(key, str):
                raise TypeError(f"{path} must be JSON, but it has a key that is not a string")
            _require_json(each, f"{path}[{key[:64]!r}]")
    elif isinstance(value, list | tuple):
        for each in value:
            _require_json(each, path)
    elif isinstance(value, float) and not math.isfinite(value):
        raise TypeError(f"{path} must be JSON, but it holds {value!r}")
    elif not isinstance(value, str | int | float | None):
        raise TypeError(f"{path} must be JSON, but it holds a {type(value).__name__}")
