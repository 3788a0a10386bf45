"""`Context`: what the application tells a tool."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, NoReturn

from pydantic import PydanticInvalidForJsonSchema
from pydantic_core import core_schema
from typing_extensions import TypeVar

from .records import Call

Deps = TypeVar("Deps", default=Any, covariant=True)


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
    """What the application tells a tool, a hook or a callback.

    A tool gets it in a parameter that is annotated `Context` or `Context[Deps]`. The model can
    neither see that parameter nor set it. In a unit test, pass `Context(deps)`: its `state` is
    empty, and its `emit` and `prefetch` do nothing.

    Attributes:
        deps: What the run was given as `deps=`, such as a database pool.
        user: What the run was given as `user=`. Take identity from here, never from an argument.
        idempotency_key: A random key, one for each write, which stays the same if that write is run
            again. None in a read.
        run_id: The run's id.
        call: A copy of this call's record, with its arguments as they were sent. In a batch it is
            the first call's, and outside a call it is None.
        state: One dict of JSON that the run's tools, hooks and callbacks share. It begins as a copy
            of `run(state=)` and ends as `Result.state`, and a journal and a chat keep it. Neither
            the model nor an HTTP client sees it. In a remote or shared tool it raises.
        chat: The chat that the run is a turn of, if any.
        ticket: In a write, the secret id that `Runner.answer` takes if the tool returns `Later`.
    """

    deps: Deps = field(repr=False)
    user: str | None = None
    idempotency_key: str | None = None
    _: KW_ONLY
    run_id: str = field(default="", compare=False)
    call: Call | None = field(default=None, repr=False, compare=False)
    state: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    chat: str | None = field(default=None, compare=False)
    ticket: str | None = field(default=None, repr=False, compare=False)
    _origin: Origin | None = field(default=None, repr=False, compare=False)

    def emit(self, data: object) -> None:
        """Send progress to the run's listener as a `CallEmitted` event, and never to the model.

        It never blocks, and works in a sync tool's thread too. If 1,000 of a call's events are
        undelivered, the oldest are dropped.

        Args:
            data: Anything, such as a percentage or the full table behind a summary. The service
                sends all of it to the run's client, with every field of a model or a dataclass.

        Raises:
            RuntimeError: Outside a call, and in a remote or shared tool.
        """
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
