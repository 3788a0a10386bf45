"""The records that a caller gets back."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from .values import as_plain

Output = TypeVar("Output", default=Any)


@dataclass(slots=True)
class Call:
    """One function call and what became of it."""

    call_id: str
    name: str
    round: int
    index: int
    arguments: dict[str, Any] = field(default_factory=dict)
    status: str = "pending"
    """`ok` or an error code, once the call has ended."""
    output: str | list[dict[str, Any]] = ""
    started_at: float | None = None
    """Unix time; None if the tool never started."""
    duration_ms: float = 0.0
    kind: str = field(default="", compare=False)
    """`read`, `batch`, `write` or `client`; empty for an unknown tool."""
    prefetched: bool = field(default=False, compare=False)
    """Whether `ctx.prefetch` started its tool. `started_at` and `duration_ms` are then of that."""
    ahead_ms: float = field(default=0.0, compare=False)
    """How long before the model's call a prefetched tool started."""


@dataclass(frozen=True, slots=True)
class Pending:
    """A call that waits for a decision or an answer.

    Attributes:
        id: What to decide on or to answer. A job's is its ticket, which is a secret.
        name: The tool.
        arguments: The validated arguments, as JSON.
        kind: `approval` for a write that waits for a yes, `client` for a client tool, and `later`
            for a write that has returned `Later`.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    kind: str = "approval"

    def __repr__(self) -> str:
        """Without a job's ticket, so that a result is safe to log."""
        shown = {each.name: repr(getattr(self, each.name)) for each in fields(self)}
        if self.kind == "later":
            shown["id"] = "<secret>"
        return f"{type(self).__name__}({', '.join(map('='.join, shown.items()))})"


@dataclass(kw_only=True)
class Result(Generic[Output]):
    """A run, as far as it got."""

    status: str
    text: str = ""
    items: list[Any] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    run_id: str = ""
    response_id: str | None = None
    pending: list[Pending] = field(default_factory=list)
    reason: str | None = None
    """Why the status is not `completed`, where there is more to say."""
    output: Output | None = None
    state: dict[str, Any] = field(default_factory=dict)
    responses: list[Any] = field(default_factory=list)
    """The `ResponseEnded` event of each response."""
    prefetches: dict[str, int] = field(default_factory=lambda: {"started": 0, "used": 0})
    """How many prefetches were started, and how many served a call. Sub-agents' are counted."""
    chat: str | None = None
    """The chat that the run is a turn of."""
    usage_by_model: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`usage` for each model, with that of sub-agents and of discarded responses."""

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON."""
        rest = replace(self, output=None)
        plain: dict[str, Any] = to_jsonable_python(rest, inf_nan_mode="null")
        plain["output"] = as_plain(self.output)
        return plain
