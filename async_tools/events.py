"""What `on_event` receives. Rounds count from 1, and a round's calls from 0."""

from ._base.events import (
    CallEnded,
    CallStarted,
    Event,
    ResponseEnded,
    RoundStarted,
    RunEnded,
    TextDelta,
)

__all__ = [
    "CallEnded",
    "CallStarted",
    "Event",
    "ResponseEnded",
    "RoundStarted",
    "RunEnded",
    "TextDelta",
]
