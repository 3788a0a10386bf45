from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, NoReturn, TypeVar

from pydantic import PydanticInvalidForJsonSchema

from .records import Call

Deps = TypeVar("Deps", covariant=True)


class Origin:
    """The run and the call's own record. A copy or a pickle of a context has neither."""

    __slots__ = ("call", "run")

    def __init__(self, run: Any, call: Call) -> None:
        self.run = run
        self.call = call

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """What the application tells a tool. The model can neither see it nor set it."""

    deps: Deps = field(repr=False)
    user: str | None = None
    idempotency_key: str | None = None
    """Random, one for each write; None in a read."""
    _: KW_ONLY
    run_id: str = field(default="", compare=False)
    call: Call | None = field(default=None, repr=False, compare=False)
    """A copy of this call's record; in a batch, of the first. None outside a call."""
    state: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """One dict of JSON for the whole run."""
    _origin: Any = field(default=None, repr=False, compare=False)
    """An `Origin`, which pydantic must not look into before it reaches the refusal below."""

    def emit(self, data: object) -> None:
        """Send `data` to the run's listener as a `CallEmitted`. Never blocks, in any thread."""
        if self._origin:
            self._origin.run.observer.emitted(self._origin.call, data)
        elif self.run_id:
            raise RuntimeError("ctx.emit works only in a call")

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> NoReturn:
        """However it is nested or subclassed, it never becomes the model's to fill in."""
        raise PydanticInvalidForJsonSchema("A Context must be a parameter of its own, unchanged")


class RemoteContext(Context[Deps]):
    """In a worker, which has no line back to the run."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("state", "emit"):
            raise RuntimeError(f"ctx.{name} does not work in a remote tool")
        return super().__getattribute__(name)
