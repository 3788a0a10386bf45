"""`Context`: what the application tells a tool."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, NoReturn, TypeVar

from pydantic import PydanticInvalidForJsonSchema
from pydantic_core import core_schema

from .records import Call

Deps = TypeVar("Deps", covariant=True)


class Origin(ABC):
    """The way back from a context to its run. A copy or a pickle of a context has none."""

    __slots__ = ()

    @abstractmethod
    def emit(self, data: object) -> None: ...

    @abstractmethod
    def prefetch(self, name: str, arguments: dict[str, Any]) -> None: ...

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        """Pydantic must get past this field, to reach the refusal in `Context`."""
        return core_schema.any_schema()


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
    chat: str | None = field(default=None, compare=False)
    """The chat that the run is a turn of."""
    ticket: str | None = field(default=None, repr=False, compare=False)
    """In a write: the secret id that `Runner.answer` takes if the tool returns `Later`."""
    _origin: Origin | None = field(default=None, repr=False, compare=False)

    def emit(self, data: object) -> None:
        """Send `data` to the run's listener as a `CallEmitted`. Never blocks, in any thread."""
        if self._origin:
            self._origin.emit(data)
        elif self.run_id:
            raise RuntimeError("ctx.emit works only in a call")

    def prefetch(self, name: str, /, **arguments: Any) -> None:
        """Start a read now, so that its result is ready if the model asks for it.

        It never blocks, in any thread. It does nothing in `Executor.execute`, on a remote worker
        and in a context that a test has made.

        Args:
            name: A read or batch tool of the same executor.
            **arguments: What the model is expected to send. A guess that is invalid is ignored.

        Raises:
            ValueError: If the name is unknown, or is not that of a plain read or batch tool.
        """
        if self._origin:
            self._origin.prefetch(name, arguments)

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


class SharedContext(Context[Deps]):
    """In a shared tool, which serves many runs at once and so must see nothing of any one."""

    def __getattribute__(self, name: str) -> Any:
        is_of_a_run = name in Context.__dataclass_fields__ or name in ("emit", "prefetch")
        if is_of_a_run and name not in ("deps", "idempotency_key", "_origin"):
            raise RuntimeError(f"ctx.{name} does not work in a shared tool, which serves many runs")
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return "SharedContext()"
