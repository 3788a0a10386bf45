"""A fast, safe executor for OpenAI Responses function calls."""

import importlib as _importlib
import typing as _typing

# A name is loaded when it is first used, so `async-tools --help` does not wait for the SDK.
_HOMES = {
    "Abort": "._base.errors",
    "Call": "._base.records",
    "Content": "._base.outcomes",
    "Context": "._base.context",
    "Edit": "._base.records",
    "Executor": "._round.executor",
    "Limits": "._base.limits",
    "NextRound": "._run.steering",
    "Pending": "._base.records",
    "Result": "._base.records",
    "Round": "._base.records",
    "RunError": "._base.errors",
    "Runner": "._run.runner",
    "ToolError": "._base.errors",
    "batch_tool": "._tools.decorators",
    "events": ".events",
    "read_tool": "._tools.decorators",
    "wires": ".wires",
    "write_tool": "._tools.decorators",
}

if _typing.TYPE_CHECKING:
    from . import events, wires
    from ._base.context import Context
    from ._base.errors import Abort, RunError, ToolError
    from ._base.limits import Limits
    from ._base.outcomes import Content
    from ._base.records import Call, Edit, Pending, Result, Round
    from ._round.executor import Executor
    from ._run.runner import Runner
    from ._run.steering import NextRound
    from ._tools.decorators import batch_tool, read_tool, write_tool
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
    "Call",
    "Content",
    "Context",
    "Edit",
    "Executor",
    "Limits",
    "NextRound",
    "Pending",
    "Result",
    "Round",
    "RunError",
    "Runner",
    "ToolError",
    "batch_tool",
    "events",
    "read_tool",
    "wires",
    "write_tool",
]
