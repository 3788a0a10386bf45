"""Which model serves a run, and what follows when it fails: wait and ask again, or the next."""

import random
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._types.json import Json
from .._wires.responses.wire import Http
from .._wires.wire import Wire, WireError
from .request import SERVER_STATE

_FIRST_DELAY = 0.5
_MAX_DELAY = 60


class Model(NamedTuple):
    wire: Wire
    name: str | None = None
    """None for the runner's own, whose name is in the request."""


def wire_of(client: Any) -> Wire:
    return client if isinstance(client, Wire) else Http(client)


def fallbacks(given: Iterable[Any], wire: Wire) -> list[Model]:
    fix = "fallback is a list, of models' names and (client, name) pairs"
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(fix)
    models = []
    for each in given:
        pair = (wire, each) if isinstance(each, str) else each
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str)):
            raise TypeError(f"{fix}, with the client first; this {type(each).__name__} is neither")
        if not pair[1].strip():
            raise ValueError("fallback has an empty name")
        try:
            models.append(Model(wire_of(pair[0]), pair[1]))
        except TypeError as error:
            raise TypeError(f"fallback {pair[1]!r}: {error}") from None
    return models


class Models:
    """One run's. A fallback, once reached, serves until the run ends or pauses."""

    def __init__(self, models: list[Model], retries: int | None, request: Json) -> None:
        self.current = self._home = models[0]
        state = {name: request[name] for name in SERVER_STATE if name in request}
        self._rest = [each for each in models[1:] if not state or self._can_share(each, state)]
        self._retries = retries
        self._may_take_back = retries is not None or len(models) > 1
        self._failures = 0

    @property
    def is_foreign(self) -> bool:
        return self._is_away(self.current)

    def succeeded(self) -> None:
        self._failures = 0

    def recover(self, error: WireError, *, was_shown: bool) -> float | None:
        """The seconds to wait before asking `current`, or None if nothing is left to try."""
        if was_shown and not self._may_take_back:
            return None
        most = self.current.wire._max_retries() if self._retries is None else self._retries
        self._failures += 1
        if error.retry and self._failures <= most and (error.delay or 0) <= _MAX_DELAY:
            backoff = _FIRST_DELAY * 2.0 ** min(self._failures - 1, 4) * random.uniform(0.75, 1)
            return backoff if error.delay is None else error.delay
        if error.elsewhere and self._rest:
            self.current, self._failures = self._rest.pop(0), 0
            return 0
        return None

    def check(self, body: Json) -> None:
        """Raise `ValueError` now for what would fail in its turn, perhaps after a write."""
        self.current.wire._check(body)
        for wire, name in self._rest:
            try:
                wire._check({**body, "model": name})
            except ValueError as error:
                raise ValueError(f"fallback {name!r}: {error}") from None

    def _can_share(self, model: Model, state: Json) -> bool:
        """Another client's server does not have the conversation, and Chat has none."""
        try:
            model.wire._check({"model": model.name, **state})
        except ValueError:
            return False
        return not self._is_away(model)

    def _is_away(self, model: Model) -> bool:
        return not model.wire._has_client_of(self._home.wire)
