"""A fast, safe executor for OpenAI Responses function calls."""

from . import events
from ._base.context import Context
from ._base.errors import Abort, RunError, ToolError
from ._base.limits import Limits
from ._base.outcomes import Content
from ._base.records import Call, Pending, Result, Round
from ._round.executor import Executor
from ._run.runner import Runner
from ._tools.decorators import batch_tool, read_tool, write_tool

__all__ = [
    "Abort",
    "Call",
    "Content",
    "Context",
    "Executor",
    "Limits",
    "Pending",
    "Result",
    "Round",
    "RunError",
    "Runner",
    "ToolError",
    "batch_tool",
    "events",
    "read_tool",
    "write_tool",
]
