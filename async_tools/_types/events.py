"""What `on_event` receives. Rounds count from 1, and a round's calls from 0."""

from dataclasses import dataclass, field
from typing import Any

from .records import Result


class Event:
    """The base of all events. Later versions may add kinds: ignore those you don't know."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class RoundStarted(Event):
    """A request is about to go to the model."""

    round: int


@dataclass(frozen=True, slots=True)
class TextDelta(Event):
    """More of the model's text; all of it at once when the response is not streamed."""

    round: int
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta(Event):
    """More of the model's reasoning, or of its summary."""

    round: int
    text: str


@dataclass(frozen=True, slots=True)
class OutputDelta(Event):
    """The typed answer so far, or the arguments so far of a `final` tool."""

    round: int
    value: Any
    tool: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class ResponseEnded(Event):
    """The model has finished this round's response. Its calls may still be running."""

    round: int
    model: str = field(default="", compare=False)
    usage: dict[str, Any] = field(default_factory=dict, compare=False)
    first_token_ms: float = field(default=0.0, compare=False)
    duration_ms: float = field(default=0.0, compare=False)


@dataclass(frozen=True, slots=True)
class RoundDiscarded(Event):
    """The response broke and is asked for again. Forget this round's text and calls so far."""

    round: int
    reason: str


@dataclass(frozen=True, slots=True)
class CallStarted(Event):
    """A tool is starting. A call that is refused never starts."""

    round: int
    index: int
    call_id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class CallEmitted(Event):
    """What a tool gave to `ctx.emit`, or an event of a sub-agent."""

    round: int
    index: int
    call_id: str
    name: str
    data: Any


@dataclass(frozen=True, slots=True)
class CallEnded(Event):
    """A call has its output, whether or not its tool ran."""

    round: int
    index: int
    call_id: str
    name: str
    status: str
    output: str | list[dict[str, Any]]
    duration_ms: float
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)
    prefetched: bool = field(default=False, compare=False)
    ahead_ms: float = field(default=0.0, compare=False)


@dataclass(frozen=True, slots=True)
class RunEnded(Event):
    """The last event, however the run ended."""

    result: Result[Any]
