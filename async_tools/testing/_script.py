"""What a script is told of a request, and how its reply becomes a response's items.

A request does not say which round it is, so `read_turn` counts. A user's message begins round 1,
and each group of outputs begins the next. So does a response that held only commentary. In a
history that looks just like commentary before a call, so `play` marks it with a special id.
An answer that was sent back for not fitting `output` is a round as well.
The reads of `round.include` begin no round: they count among the calls of the round before.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._types.calls import is_included
from .._types.json import Json
from .._types.reply import MISFIT_NOTE
from ._steps import BROKEN, ERROR, USAGE, message, new_id

Said = str | Json | Sequence[str | Json]
Script = Sequence[Any] | Callable[["Turn"], Said]

CALLS = ("function_call", "custom_tool_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output")
_LONE_COMMENTARY_ID = "msg_alone"


@dataclass(frozen=True)
class Turn:
    """One request, as a script sees it.

    Attributes:
        question: The last user message.
        round: Counts the responses to that message, from 1.
        calls: The call items of the round before, and then any that a hook has included since.
        outputs: Their outputs, parsed where they are JSON.
        request: The body as it was sent, in its wire's spelling.
        attempt: 1, and then one more each time that this round is asked for again after `broken()`,
            `error()` or a reply with no message or call.
        model: The model that was asked for.
        items: The whole conversation as Responses items, as far as its wire carries them, even
            where the request holds only the new ones.
    """

    question: str
    round: int
    calls: list[Json]
    outputs: list[Any]
    request: Json
    attempt: int = 1
    model: str = ""
    items: list[Json] = field(default_factory=list, compare=False)


@dataclass
class Played:
    """A script's reply: its items, up to the `broken()` or `error()` that is its `failure`."""

    output: list[Json] = field(default_factory=list)
    usage: Json | None = None
    failure: Json | None = None


def read_turn(request: Json, history: list[Json]) -> Turn:
    question, round, answering = "", 1, False
    calls: list[Json] = []
    outputs: list[Any] = []
    for item in history:
        kind, by_a_hook = item.get("type"), is_included(item.get("call_id"))
        if item.get("role") == "user":
            question, round, calls, outputs = _text(item["content"]), 1, [], []
        elif kind in CALLS:
            if outputs and not by_a_hook:
                calls, outputs = [], []
            calls.append(item)
        elif kind in OUTPUTS:
            round += not (answering or by_a_hook)
            outputs.append(_parsed(item["output"]))
        elif str(item.get("id")).startswith(_LONE_COMMENTARY_ID):
            round += 1
        elif item.get("role") == "developer" and _text(item["content"]).startswith(MISFIT_NOTE):
            round += not answering
        answering = kind in OUTPUTS
    return Turn(question, round, calls, outputs, request, model=request["model"], items=history)


def play(script: Script, turn: Turn) -> Played:
    if not callable(script) and turn.round > len(script):
        raise LookupError(f"the script has {len(script)} replies and this is round {turn.round}")
    step = script if callable(script) else script[turn.round - 1]
    said = step(turn) if callable(step) else step
    ids: set[str] = set()
    played = Played()
    for each in [said] if isinstance(said, str | dict) else said:
        item = message(each) if isinstance(each, str) else each
        if not (isinstance(item, dict) and "type" in item):
            raise TypeError("a reply is a text, an item such as call(...), or a list of those")
        if item["type"] == USAGE:
            played.usage = item
        elif played.failure:
            continue
        elif item["type"] in (BROKEN, ERROR):
            played.failure = item
        else:
            whole = finished(item)
            played.output.append(whole)
            if "id" not in item and whole.get("id") in ids:  # `[call(...)] * 3` is three calls.
                whole["id"] = new_id("fc")
            ids.add(whole.get("id", ""))
    spoken = [item for item in played.output if item["type"] in ("message", *CALLS)]
    if spoken and all(item.get("phase") == "commentary" for item in spoken):
        spoken[-1]["id"] = new_id(_LONE_COMMENTARY_ID)
    return played


def finished(item: Json) -> Json:
    """The item with an id and a status.

    A call's id is made from its `call_id`, so that it is the same after a trip over Chat, which
    carries no item ids.
    """
    if item["type"] == "message":
        return {"id": new_id("msg"), "status": "completed", **item}
    if item["type"] in CALLS:
        prefix = "fc" if item["type"] == "function_call" else "ctc"
        tail = str(item.get("call_id")).rpartition("_")[2]
        own_id = f"{prefix}_{tail}" if len(tail) == 24 else new_id(prefix)
        return {"id": own_id, "status": "completed", **item}
    return item


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _parsed(output: Any) -> Any:
    try:
        return json.loads(output)
    except (TypeError, ValueError):
        return output
