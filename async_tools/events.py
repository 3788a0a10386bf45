"""What `on_event` receives. Rounds count from 1, and a round's calls from 0."""

from ._types.events import (
    CallEmitted,
    CallEnded,
    CallStarted,
    Event,
    OutputDelta,
    ReasoningDelta,
    ResponseEnded,
    RoundDiscarded,
    RoundStarted,
    RunEnded,
    TextDelta,
)

__all__ = [
    "CallEmitted",
    "CallEnded",
    "CallStarted",
    "Event",
    "OutputDelta",
    "ReasoningDelta",
    "ResponseEnded",
    "RoundDiscarded",
    "RoundStarted",
    "RunEnded",
    "TextDelta",
]
