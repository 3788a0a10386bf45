from dataclasses import dataclass, field
from typing import Generic, NoReturn, TypeVar

from pydantic import PydanticInvalidForJsonSchema

Deps = TypeVar("Deps", covariant=True)


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """What the application tells a tool. The model can neither see it nor set it."""

    deps: Deps = field(repr=False)
    user: str | None = None
    idempotency_key: str | None = None
    """Random, one for each write; None in a read."""

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> NoReturn:
        """However it is nested or subclassed, it never becomes the model's to fill in."""
        raise PydanticInvalidForJsonSchema("A Context must be a parameter of its own, unchanged")
