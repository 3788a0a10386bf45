"""What a script is told, and what it says."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from .._base.json import Json

Said = str | Json | Sequence[str | Json]
Script = Sequence[Any] | Callable[["Turn"], Said]


def call(name: str, text: str | None = None, /, **arguments: Any) -> Json:
    """A `function_call` item. Give `text` to send those exact characters as the arguments."""
    text = json.dumps(arguments, ensure_ascii=False) if text is None else text
    return {"type": "function_call", "call_id": new_id("call"), "name": name, "arguments": text}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


@dataclass(frozen=True)
class Turn:
    """One request, as a script sees it."""

    question: str
    """The last user message."""
    round: int
    """Counts the responses to that message, from 1."""
    calls: list[Json]
    """The `function_call` items of the round before."""
    outputs: list[Any]
    """Their outputs, parsed where they are JSON."""
    request: Json


def read_turn(request: Json, history: list[Json]) -> Turn:
    question, round, previous = "", 1, None
    calls: list[Json] = []
    outputs: list[Any] = []
    for item in history:
        kind = item.get("type")
        if item.get("role") == "user":
            question, round, calls, outputs = _text(item["content"]), 1, [], []
        elif kind == "function_call":
            if outputs:
                calls, outputs = [], []
            calls.append(item)
        elif kind == "function_call_output":
            round += previous != kind
            outputs.append(_parsed(item["output"]))
        previous = kind
    return Turn(question, round, calls, outputs, request)


def play(script: Script, turn: Turn) -> list[Json]:
    if not callable(script) and turn.round > len(script):
        raise LookupError(f"the script has {len(script)} replies and this is round {turn.round}")
    step = script if callable(script) else script[turn.round - 1]
    said = step(turn) if callable(step) else step
    return [_item(each) for each in ([said] if isinstance(said, str | dict) else said)]


def _item(said: str | Json) -> Json:
    if isinstance(said, str):
        content = [{"type": "output_text", "text": said, "annotations": []}]
        said = {"type": "message", "role": "assistant", "content": content}
    if said["type"] not in ("function_call", "message"):
        return said
    return {
        "id": new_id("msg" if said["type"] == "message" else "fc"),
        "status": "completed",
        **said,
    }


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _parsed(output: Any) -> Any:
    try:
        return json.loads(output)
    except (TypeError, ValueError):
        return output
