"""What the application chooses for one run: its model, tools, limits, state and output."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.requests import Request

from .._seams import fields_with_secrets
from .._types.json import Json

OptionsFor = Callable[[Request, str], Awaitable[Mapping[str, Any]] | Mapping[str, Any]]

_NAMES = ("request", "tools", "limits", "state", "output")


async def options_to_begin(options_for: OptionsFor | None, request: Request, user: str) -> Json:
    if options_for is None:
        return {}
    answer = options_for(request, user)
    options = await answer if inspect.isawaitable(answer) else answer
    if not isinstance(options, Mapping):
        raise TypeError(f"options_for must return a dict, not {type(options).__name__}")
    for name in options:
        if name not in _NAMES:
            raise TypeError(f"options_for gave {name!r}, but it can give only {', '.join(_NAMES)}")
    return dict(options)


async def options_to_go_on(options_for: OptionsFor | None, request: Request, user: str) -> Json:
    """Only what the journal cannot keep. The rest stays as it was, whoever now sends a request."""
    options = await options_to_begin(options_for, request, user)
    return {"output": options.get("output"), "request": fields_with_secrets(options.get("request"))}
