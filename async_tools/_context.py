from dataclasses import dataclass, field
from typing import Generic, TypeVar

Deps = TypeVar("Deps", covariant=True)


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """What the application tells a tool. The model can neither see it nor set it."""

    deps: Deps = field(repr=False)
    user: str | None = None
    idempotency_key: str | None = None
    """Random, one for each write; None in a read."""
