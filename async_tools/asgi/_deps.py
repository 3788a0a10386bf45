"""A run's deps, in whichever form the application gave them."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import Any

from starlette.requests import Request

from .._types.callbacks import require_callback

DepsFor = Callable[[Request, str], Any]
OpenDeps = Callable[[Request, str], AbstractAsyncContextManager[Any]]


def opener(deps: Any, deps_for: DepsFor | None) -> OpenDeps:
    if deps_for is None:
        return lambda request, user: nullcontext(deps)
    if deps is not None:
        raise TypeError("give deps or deps_for, not both")
    require_callback("deps_for", deps_for, "request", "user")
    return partial(_opened, deps_for)


@asynccontextmanager
async def _opened(deps_for: DepsFor, request: Request, user: str) -> AsyncIterator[Any]:
    given = deps_for(request, user)
    # Some connections can be awaited or entered. We enter those, so that they are closed.
    if inspect.isawaitable(given) and not isinstance(given, AbstractAsyncContextManager):
        given = await given
    if inspect.isasyncgen(generator := given):  # as FastAPI's dependencies are written
        given = asynccontextmanager(lambda: generator)()
    if isinstance(given, AbstractAsyncContextManager):
        async with given as deps:
            yield deps
    else:
        yield given
