"""What the scripted model does with a request, whichever wire it came by. It does no I/O.

The round is read from each request's history, so one model serves any number of conversations at
once. The server remembers only what a request cannot tell: the histories that a
`previous_response_id` or a `conversation` refers to, and how often each point of a conversation has
failed. Both are bounded, because a demo's server may run for days.
"""

import json
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._types.json import Json
from ._rules import faults, namespaces
from ._script import CALLS, Played, Script, play, read_turn
from ._steps import BROKEN, new_id

_REMEMBERED = 100
_FAILURES_REMEMBERED = 10_000


class Refused(Exception):
    """An error in place of a response."""

    def __init__(self, status: int, error: Json) -> None:
        self.status, self.error = status, error


def invalid(message: str, code: str | None = None, status: int = 400) -> Refused:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return Refused(status, error)


def refuse(faults: Iterator[str]) -> None:
    """Raise `Refused` for the first fault, or for a request too malformed to be checked."""
    try:
        fault = next(faults, None)
    except (LookupError, TypeError, AttributeError) as error:
        fault = f"A parameter is missing or of the wrong type: {error!r}"
    if fault:
        raise invalid(fault)


@dataclass
class Answer:
    """A response, and how it fails if the script says so: with a break, or with an `error`."""

    response: Json
    history: list[Json]
    """The whole conversation, with this response."""
    breaks: bool
    error: Json | None


class Server:
    def __init__(self, script: Script) -> None:
        self._script = [script] if isinstance(script, str) else script
        self.requests: deque[Json] = deque(maxlen=_REMEMBERED)
        self._histories: dict[str, list[Json]] = {}
        self._failures: dict[int, int] = {}

    def receive(self, data: bytes) -> Json:
        try:
            request = json.loads(data)
        except ValueError:
            request = None
        if not isinstance(request, dict):
            raise invalid("The request is not a JSON object.")
        self.requests.append(request)
        return request

    def respond(self, request: Json, size: int, cached: Mapping[str, list[Json]]) -> Answer:
        """Answer a Responses request. `cached` is what its connection remembers."""
        previous, conversation = request.get("previous_response_id"), request.get("conversation")
        conversation = conversation["id"] if isinstance(conversation, dict) else conversation
        past = cached.get(previous or "", self._histories.get(previous or conversation or ""))
        if previous and past is None:
            message = f"Previous response with id {previous!r} not found."
            raise invalid(message, "previous_response_not_found")
        new = request.get("input", [])
        new = [{"role": "user", "content": new}] if isinstance(new, str) else new
        history = [*(past or ()), *new]
        refuse(faults(request, history))
        answer = self.answer(request, size, history)
        if request.get("store") is not False and not (answer.breaks or answer.error):
            key = conversation or answer.response["id"]
            _remember(self._histories, key, answer.history, _REMEMBERED)
        return answer

    def answer(self, request: Json, size: int, history: list[Json]) -> Answer:
        """Play the script for a request that has passed its wire's checks. `size` is in bytes."""
        played = Played() if request.get("generate") is False else self._play(request, history)
        failure = played.failure or {}
        if failure.get("status"):
            raise Refused(failure["status"], failure["error"])
        response = _response(request, played, size)
        breaks = failure.get("type") == BROKEN
        return Answer(response, [*history, *played.output], breaks, failure.get("error"))

    def _play(self, request: Json, history: list[Json]) -> Played:
        turn = read_turn(request, history)
        asked = [str(item["content"]) for item in history if item.get("role") == "user"]
        # This tells one point of one conversation from all others, to count the attempts at it.
        point = hash((*asked[:-1], turn.question, turn.round, *(c["call_id"] for c in turn.calls)))
        attempt = self._failures.pop(point, 0) + 1
        try:
            played = play(self._script, replace(turn, attempt=attempt))
        except Exception as error:
            raise invalid(f"The script failed: {error!r}") from None
        if played.failure or all(item["type"] == "reasoning" for item in played.output):
            _remember(self._failures, point, attempt, _FAILURES_REMEMBERED)
        namespace_of = namespaces(request)
        for item in played.output:
            if item["type"] in CALLS and item.get("name") in namespace_of:
                item.setdefault("namespace", namespace_of[item["name"]])
        return played


def _remember(memory: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Store a value as the newest, and forget the oldest if there are more than `most`."""
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]


def _response(request: Json, played: Played, request_bytes: int) -> Json:
    cut_short = any(item.get("status") == "incomplete" for item in played.output)
    # Unless the script sets the usage, a token is taken to be four bytes.
    used, made = request_bytes // 4, len(json.dumps(played.output)) // 4
    if played.usage:
        used, made = played.usage["input_tokens"], played.usage["output_tokens"]
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "incomplete" if cut_short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
        "output": played.output,
        "parallel_tool_calls": True,
        "tool_choice": request.get("tool_choice", "auto"),
        "tools": request.get("tools", []),
        "usage": {"input_tokens": used, "output_tokens": made, "total_tokens": used + made},
    }
