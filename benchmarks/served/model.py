"""The scripted model of a served chat. It refuses a request that strays from the chat so far."""

import asyncio
import itertools
import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from benchmarks import responses
from benchmarks.examiner import WrongRequest, carries
from benchmarks.framing import STREAM_HEAD, Reply, by_time, chunk, frame, server_sent
from benchmarks.script import Json, Script, Wire, call_id, compact
from benchmarks.served.turn import ANY_CHAT, Shape

_ANY_ID = "resp_" + "#" * 48

_Fact = tuple[str, Any]
"""One item of a chat: a role and its text, or a call's id and its name or its output."""


class Examiner:
    """Answers for chats of one shape. A step is one response: a round of calls, or an answer."""

    def __init__(self, shape: Shape) -> None:
        self.answer_began: dict[str, float] = {}
        """For each chat, when the first token of its measured answer was due."""
        self._shape = shape
        self._render = cache(self._rendered)
        self._facts: list[_Fact] = []
        self._steps: dict[int, int] = {}  # by the number of facts that come before them
        self._responses: dict[str, tuple[str, int]] = {}  # the chat, and the facts that it knows
        self._serials = itertools.count()
        for turn in range(shape.earlier_turns):
            self._facts.append(("user", shape.question(turn)))
            self._add_step([("assistant", "".join(shape.answer(turn)))])
        self._facts.append(("user", shape.question(shape.earlier_turns)))
        for number in range(shape.rounds):
            calls = {call_id(number, n): call for n, call in enumerate(shape.calls(number))}
            self._add_step([(id, call.name) for id, call in calls.items()])
            self._facts += [(id, call.expected) for id, call in calls.items()]
        self._add_step([])

    def _add_step(self, said: list[_Fact]) -> None:
        self._steps[len(self._facts)] = len(self._steps)
        self._facts += said

    def reply_to(self, wire: Wire, request: Json) -> Reply:
        shape = self._shape
        chat, known = self._examine(wire, request)
        step = self._steps[known]
        is_last = step == shape.earlier_turns + shape.rounds
        if is_last:
            self.answer_began[chat] = asyncio.get_running_loop().time()
        id = f"resp_{next(self._serials):048}"
        is_calls = step >= shape.earlier_turns and not is_last
        self._responses[id] = chat, known + (len(shape.calls(0)) if is_calls else 1)
        first, *rest = self._render(wire, step, request.get("stream_id"), compact(request["tools"]))

        def named(due: float, data: bytes) -> tuple[float, bytes]:
            data = data.replace(_ANY_ID.encode(), id.encode())
            return due, data.replace(ANY_CHAT.encode(), chat.encode())

        # The parts in between hold one token each, and name neither.
        return [named(*first), *rest[:-1], *(named(*last) for last in rest[-1:])]

    def _examine(self, wire: Wire, request: Json) -> tuple[str, int]:
        """The chat that the request is from, and how many facts it knows."""
        if len(request.get("tools", ())) != self._shape.tools:
            raise WrongRequest(f"{self._shape.tools} tools must be declared")
        facts = [_fact(item) for item in request["input"]]
        chat, known = facts[0][1][: len(ANY_CHAT)], 0
        previous = request.get("previous_response_id")
        if previous:
            if wire != "websocket" or previous not in self._responses:
                raise WrongRequest("only a socket can go on from a response")
            chat, known = self._responses[previous]
        if known + len(facts) not in self._steps:
            raise WrongRequest("the chat was not sent whole")
        for (who, what), (due_who, due) in zip(facts, self._facts[known:], strict=False):
            due = due.replace(ANY_CHAT, chat) if isinstance(due, str) else due
            if who != due_who or not carries(what, due):
                raise WrongRequest(f"expected {due!r:.200}, got {what!r:.200}")
        return chat, known + len(facts)

    def _rendered(self, wire: Wire, step: int, lane: str | None, tools: str) -> Reply:
        # As OpenAI does, three of a response's events repeat the request's tools.
        events = [
            (due, {**event, "sequence_number": number})
            for number, (due, event) in enumerate(self._events(step, json.loads(tools)))
        ]
        if wire == "websocket":
            pieces = [(due, frame(event, lane)) for due, event in events]
        else:
            chunks = [(due, chunk(server_sent(event))) for due, event in events]
            pieces = [(0, STREAM_HEAD), *chunks, (chunks[-1][0], chunk(b""))]
        return [(due, b"".join(together)) for due, together in by_time(pieces).items()]

    def _events(self, step: int, tools: list[Json]) -> list[tuple[float, Json]]:
        shape = self._shape
        round_number = step - shape.earlier_turns
        if 0 <= round_number < shape.rounds:
            script = Script([shape.calls(number) for number in range(shape.rounds)])
            items = responses.call_items(script, round_number)
            middle = list(responses.call_events(script, items))
        else:
            tokens = shape.answer(min(step, shape.earlier_turns))
            middle = list(_message_events(f"msg_{step:048}", tokens, shape.token_seconds))
            items = [middle[-1][1]["item"]]
        own = {"id": _ANY_ID, "tools": tools}
        started = responses.response(0, "in_progress", [], None) | own
        finished = responses.response(0, "completed", items, responses.USAGE) | own
        return [
            (0, {"type": "response.created", "response": started}),
            (0, {"type": "response.in_progress", "response": started}),
            *middle,
            (middle[-1][0], {"type": "response.completed", "response": finished}),
        ]


def _message_events(id: str, tokens: list[str], seconds: float) -> Iterator[tuple[float, Json]]:
    text, end = "".join(tokens), (len(tokens) - 1) * seconds
    part = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
    item = responses.message_item() | {"id": id, "content": [part]}
    place = {"item_id": id, "output_index": 0, "content_index": 0}
    begun = {**item, "status": "in_progress", "content": []}
    yield 0, {"type": "response.output_item.added", "output_index": 0, "item": begun}
    yield 0, {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
    for number, token in enumerate(tokens):
        delta = {**place, "delta": token, "logprobs": []}
        yield number * seconds, {"type": "response.output_text.delta", **delta}
    yield end, {"type": "response.output_text.done", **place, "text": text, "logprobs": []}
    yield end, {"type": "response.content_part.done", **place, "part": part}
    yield end, {"type": "response.output_item.done", "output_index": 0, "item": item}


def _fact(item: Json) -> _Fact:
    if "call_id" in item:
        return item["call_id"], item.get("output") or item["name"]
    content = item["content"]
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    return item["role"], text
