"""The four ways to declare a tool."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from .._types.json import Json
from .tool import Check, Kind, Scope, as_function, declare

F = TypeVar("F", bound=Callable[..., Any])


class ClientOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: Json | None
    strict: bool
    timeout: float | None
    authorize: Check | None
    final: bool
    max_output_bytes: int | None
    truncate: bool
    deferred: bool
    namespace: str | tuple[str, str] | None
    format: Literal["text"] | Mapping[str, str] | None
    callers: Collection[Literal["direct", "programmatic"]] | None


class _Options(ClientOptions, total=False):
    max_concurrency: int | None


class ReadOptions(_Options, total=False):
    shared: bool | Scope


class BatchOptions(ReadOptions, total=False):
    max_batch: int | None


class WriteOptions(_Options, total=False):
    approval: bool | Check
    key: str | None
    idempotent: bool
    pause: bool


@overload
def read_tool(function: F, /, **options: Unpack[ReadOptions]) -> F: ...
@overload
def read_tool(**options: Unpack[ReadOptions]) -> Callable[[F], F]: ...
def read_tool(function: Any = None, /, **options: Any) -> Any:
    """A tool that changes nothing. It runs beside other reads, and may start in mid-stream."""
    return _decorate("read", ReadOptions, options, function)


@overload
def batch_tool(function: F, /, **options: Unpack[BatchOptions]) -> F: ...
@overload
def batch_tool(**options: Unpack[BatchOptions]) -> Callable[[F], F]: ...
def batch_tool(function: Any = None, /, **options: Any) -> Any:
    """A read that takes lists, one element a call, and returns one value or `ToolError` a call."""
    return _decorate("batch", BatchOptions, options, function)


@overload
def write_tool(function: F, /, **options: Unpack[WriteOptions]) -> F: ...
@overload
def write_tool(**options: Unpack[WriteOptions]) -> Callable[[F], F]: ...
def write_tool(function: Any = None, /, **options: Any) -> Any:
    """A tool that changes something. It runs in the model's order, and only with approval."""
    return _decorate("write", WriteOptions, options, function)


@overload
def client_tool(function: F, /, **options: Unpack[ClientOptions]) -> F: ...
@overload
def client_tool(**options: Unpack[ClientOptions]) -> Callable[[F], F]: ...
def client_tool(function: Any = None, /, **options: Any) -> Any:
    """A tool whose body never runs: the run's owner answers it, from a browser or by hand.

    Its return annotation validates the answer, and its `timeout` is how long the call may wait.
    """
    return _decorate("client", ClientOptions, options, function)


def _decorate(kind: Kind, allowed: type, options: Json, function: Any) -> Any:
    if unknown := options.keys() - allowed.__annotations__.keys():
        known = ", ".join(allowed.__annotations__)
        raise TypeError(f"{kind}_tool has no option {min(unknown)!r}; it has {known}")
    if function is None:
        return partial(_decorate, kind, allowed, options)
    return as_function(declare(kind, function, **options))
