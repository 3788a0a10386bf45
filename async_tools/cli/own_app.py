"""The application that `--app FILE_OR_MODULE[:NAME]` names."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

import async_tools as at
from async_tools.testing import Turn

from .._seams import executor_of, tools_of
from .application import Application
from .errors import CommandError
from .importing import describe, import_app
from .typed_calls import typed_calls

_KINDS = (
    "a list of tools, an Executor, a Runner, or an async context manager function "
    "that yields (executor, deps) or (runner, deps)"
)


class OwnApp(Application):
    default_user = "local"

    def __init__(self, given: str) -> None:
        source, colon, name = (part.strip() for part in given.rpartition(":"))
        if not (source and colon and name.isidentifier()):
            source, name = given.removesuffix(":"), ""
        self._given = given
        self.title = Path(source).name
        names = vars(import_app(source))
        if name and name not in names:
            raise CommandError(f"{source} has nothing named {name}")
        self._target = names[name] if name else self._every_tool(names)

    @asynccontextmanager
    async def open(
        self, note: Callable[[str], None], run_id: str | None = None
    ) -> AsyncIterator[None]:
        try:
            manager = self._manager()
            opened = await manager.__aenter__()
        except CommandError:
            raise
        except Exception as error:
            raise CommandError(f"cannot open {self._given}: {describe(error)}") from error
        try:
            match opened:
                case (at.Executor() as executor, deps):
                    self.executor, self.deps = executor, deps
                case (at.Runner() as runner, deps):
                    self.own_runner, self.executor, self.deps = runner, executor_of(runner), deps
                case _:
                    raise CommandError(
                        f"{self._given} must yield (executor, deps) or (runner, deps)"
                    )
            if not tools_of(self.executor):
                raise CommandError(f"{self._given} has no tools")
            yield
        finally:
            # It is never told of the command's failure: it might roll back a finished write.
            try:
                await manager.__aexit__(None, None, None)
            except Exception as error:
                raise CommandError(f"cannot close {self._given}: {describe(error)}") from error

    def script(self, turn: Turn) -> Any:
        return typed_calls(turn, self.executor)

    def _every_tool(self, names: dict[str, Any]) -> list[Any]:
        found = {id(value): value for value in names.values() if _is_tool(value)}
        if not found:
            raise CommandError(
                f"{self._given} has no tools: put @read_tool or @write_tool on a function, "
                f"or add :NAME to name {_KINDS}"
            )
        return list(found.values())

    def _manager(self) -> AbstractAsyncContextManager[Any]:
        target = [self._target] if _is_tool(self._target) else self._target
        if isinstance(target, list | tuple):
            target = at.Executor(target)
        if isinstance(target, at.Executor | at.Runner):
            return nullcontext((target, None))
        if callable(target) and not inspect.iscoroutinefunction(target):
            target = target()
        if not isinstance(target, AbstractAsyncContextManager):
            raise CommandError(f"{self._given} is not {_KINDS}")
        return target


def _is_tool(value: object) -> bool:
    try:
        at.Executor([value])
    except Exception:  # a lazy proxy may raise anything when it is looked at
        return False
    return True
