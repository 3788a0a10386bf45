"""A fast, safe executor for OpenAI Responses function calls."""

import importlib as _importlib
import typing as _typing

# A name is loaded when it is first used, so `async-tools --help` does not wait for the SDK.
_HOMES = {
    "Abort": "._types.errors",
    "Answer": "._types.waiting",
    "Call": "._types.records",
    "Content": "._types.values",
    "Context": "._types.context",
    "Edit": "._types.waiting",
    "Executor": "._engine.executor",
    "Later": "._types.waiting",
    "Limits": "._types.limits",
    "NextRound": "._engine.steering",
    "Pending": "._types.records",
    "Result": "._types.records",
    "Round": "._engine.executor",
    "RunError": "._types.errors",
    "Runner": "._engine.runner",
    "ToolError": "._types.errors",
    "batch_tool": "._tools.decorators",
    "client_tool": "._tools.decorators",
    "events": ".events",
    "read_tool": "._tools.decorators",
    "wires": ".wires",
    "write_tool": "._tools.decorators",
}

if _typing.TYPE_CHECKING:
    from . import events, wires
    from ._engine.executor import Executor, Round
    from ._engine.runner import Runner
    from ._engine.steering import NextRound
    from ._tools.decorators import batch_tool, client_tool, read_tool, write_tool
    from ._types.context import Context
    from ._types.errors import Abort, RunError, ToolError
    from ._types.limits import Limits
    from ._types.records import Call, Pending, Result
    from ._types.values import Content
    from ._types.waiting import Answer, Edit, Later
else:  # out of a type checker's sight, or it would accept any name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _importlib.import_module(_HOMES[name], __name__)
        globals()[name] = home if _HOMES[name] == f".{name}" else getattr(home, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_HOMES})


__all__ = [
    "Abort",
    "Answer",
    "Call",
    "Content",
    "Context",
    "Edit",
    "Executor",
    "Later",
    "Limits",
    "NextRound",
    "Pending",
    "Result",
    "Round",
    "RunError",
    "Runner",
    "ToolError",
    "batch_tool",
    "client_tool",
    "events",
    "read_tool",
    "wires",
    "write_tool",
]
