"""What `on_event` receives. Rounds count from 1, and a round's calls from 0."""

from dataclasses import dataclass, field
from typing import Any

# These two stand with the records, because a `Result` holds them.
from .records import Event as Event
from .records import ResponseEnded as ResponseEnded
from .records import Result


@dataclass(frozen=True, slots=True)
class RoundStarted(Event):
    """A request is about to go to the model.

    Attributes:
        round: The round, from 1.
    """

    round: int


@dataclass(frozen=True, slots=True)
class TextDelta(Event):
    """More of the model's text; all of it at once when the response is not streamed.

    Attributes:
        round: The round, from 1.
        text: The new piece, to add to those before it.
    """

    round: int
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta(Event):
    """More of the model's reasoning, or of its summary.

    Attributes:
        round: The round, from 1.
        text: The new piece, to add to those before it.
    """

    round: int
    text: str


@dataclass(frozen=True, slots=True)
class OutputDelta(Event):
    """The typed answer so far, or the arguments so far of a `final` tool.

    It is sent less often as the answer grows, and the last of a response has the whole answer. If
    the response is not streamed, that is the only one.

    Attributes:
        round: The round, from 1. An answer that is sent back starts anew in the next round.
        value: All that has been written so far, as plain JSON and never None. It replaces the value
            before. It is not validated: fields may be missing, and the last string may be cut
            short.
        tool: The name of the `final` tool, of which only a response's first call is shown. None for
            the answer to `output=`.
    """

    round: int
    value: Any
    tool: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class RoundDiscarded(Event):
    """The response broke and is asked for again. Forget this round's text and calls so far.

    Attributes:
        round: The round, from 1.
        reason: What went wrong, with secrets masked.
    """

    round: int
    reason: str


@dataclass(frozen=True, slots=True)
class CallStarted(Event):
    """A tool is starting. A call that is refused never starts.

    A read that is dropped and run again has its events twice, and the later pair counts.

    Attributes:
        round: The round, from 1.
        index: The call's place in its round, from 0.
        call_id: The model's id for the call.
        name: The tool.
        arguments: The arguments, as `Call.arguments` has them.
    """

    round: int
    index: int
    call_id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class CallEmitted(Event):
    """What a tool gave to `ctx.emit`, or an event of a sub-agent.

    Attributes:
        round: The round, from 1.
        index: The call's place in its round, from 0.
        call_id: The model's id for the call.
        name: The tool.
        data: What was emitted, or the sub-agent's `Event`.
    """

    round: int
    index: int
    call_id: str
    name: str
    data: Any


@dataclass(frozen=True, slots=True)
class CallEnded(Event):
    """A call has its output, whether or not its tool ran.

    Attributes:
        round: The round, from 1.
        index: The call's place in its round, from 0.
        call_id: The model's id for the call.
        name: The tool.
        status: `ok`, or one of the codes that `Call` lists.
        output: What the model is sent: a text of JSON, or the parts of a `Content`.
        duration_ms: How long its tool ran.
        arguments: The arguments, as `Call.arguments` has them.
        prefetched: Whether `ctx.prefetch` started its tool.
        ahead_ms: How long before the model's call a prefetched tool started.
    """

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
    """The last event, however the run ended.

    After a cancellation, or once `run_timeout` has passed, the listener has 5 seconds in all for
    the events that are left.

    Attributes:
        result: The very `Result` that the run returns, and not a copy.
    """

    result: Result[Any]
