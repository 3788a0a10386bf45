"""A fast, safe executor for OpenAI Responses function calls."""

from . import events
from ._context import Context
from ._decorators import batch_tool, read_tool, write_tool
from ._errors import Abort, RunError, ToolError
from ._executor import Executor
from ._limits import Limits
from ._outputs import Content
from ._result import Call, Pending, Result, Round
from ._runner import Runner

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
