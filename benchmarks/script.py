"""What the scripted model says in a conversation, and what it must hear back."""

from dataclasses import dataclass
from typing import Any

MODEL = "scripted"
QUESTION = "Please look these up."
ANSWER = "Every look-up came back with the right value."


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]
    expected: Any


@dataclass(frozen=True)
class Script:
    """One response of calls for each round, then `ANSWER`."""

    rounds: list[list[Call]]
    stream: bool = False
    delta_characters: int = 4
    first_token_seconds: float = 0
    seconds_per_call: float = 0
    done_last: bool = False
    coalesced: bool = False  # events due together share an HTTP chunk, as behind a buffering proxy


def call_id(round_number: int, index: int) -> str:
    return f"call_{round_number:04}_{index:019}"
