"""What the scripted model says in a conversation, and what it must hear back."""

import json
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]
Wire = Literal["http", "websocket", "chat"]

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

    def seconds_for(self, round_number: int) -> float:
        calls = len(self.rounds[round_number]) if round_number < len(self.rounds) else 0
        return self.first_token_seconds + self.seconds_per_call * calls

    def deltas(self, index: int, arguments: str) -> list[tuple[float, str]]:
        """The pieces of a response's `index`th call, and when each is due."""
        pieces = split(arguments, self.delta_characters)
        return [
            (self.first_token_seconds + self.seconds_per_call * (index + n / len(pieces)), piece)
            for n, piece in enumerate(pieces, 1)
        ]


def call_id(round_number: int, index: int) -> str:
    return f"call_{round_number:04}_{index:019}"


def response_id(round_number: int) -> str:
    return f"resp_{round_number:048}"


def split(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
