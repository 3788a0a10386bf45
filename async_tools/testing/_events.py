"""A response as the stream of events that would have carried it.

Nothing here waits. Each event comes with the delay before it, and the wire that sends it does the
waiting, so HTTP and the WebSocket share these events and their pace.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .._types.json import Json
from ._server import Answer

Timed = Iterator[tuple[float, Json]]
"""Each event, with the seconds to wait before it."""

_CALL_TEXT = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
_BLANK: Json = {
    "function_call": {"arguments": ""},
    "custom_tool_call": {"input": ""},
    "message": {"content": []},
    "reasoning": {"summary": []},
}


@dataclass(frozen=True)
class Pace:
    """How quickly the model writes, and in what pieces. These are `ScriptedModel`'s options."""

    first_token: float
    per_call: float
    per_word: float
    delta_size: int
    done_last: bool

    def words(self, text: str) -> list[tuple[float, str]]:
        return [(self.per_word, word) for word in re.findall(r"\S{1,12}\s*|\s+", text)]

    def pieces(self, text: str) -> list[tuple[float, str]]:
        starts = range(0, len(text), self.delta_size)
        return [(self.per_call / len(starts), text[at : at + self.delta_size]) for at in starts]


def whole(answer: Answer) -> Json:
    """The response as one body, for a request that is not streamed."""
    if answer.error:
        return {**answer.response, "status": "failed", "error": answer.error}
    return answer.response


def events_of(answer: Answer, pace: Pace) -> Timed:
    for number, (delay, event) in enumerate(_events(answer, pace)):
        yield delay, {**event, "sequence_number": number}


def bursts(events: Iterable[tuple[float, Json]]) -> Iterator[tuple[float, list[Json]]]:
    """Group the events that have no delay between them, so that they go out in one write."""
    wait = 0.0
    burst: list[Json] = []
    for delay, event in events:
        if delay and burst:
            yield wait, burst
            burst = []
        if not burst:
            wait = delay
        burst.append(event)
    yield wait, burst


def _events(answer: Answer, pace: Pace) -> Timed:
    response = whole(answer)
    opening: Json = {**answer.response, "status": "in_progress", "output": [], "usage": None}
    yield pace.first_token, {"type": "response.created", "response": opening}
    held_back = []
    for index, item in enumerate(response["output"]):
        begun = {**item, **_BLANK.get(item["type"], {}), "status": "in_progress"}
        yield 0, {"type": "response.output_item.added", "output_index": index, "item": begun}
        where = {"item_id": item.get("id"), "output_index": index}
        closing = [{"type": "response.output_item.done", "output_index": index, "item": item}]
        field, kind = _CALL_TEXT.get(item["type"], ("", ""))
        if field in item:
            for delay, piece in pace.pieces(item[field]):
                yield delay, {"type": f"{kind}.delta", "delta": piece, **where}
            closing.insert(0, {"type": f"{kind}.done", field: item[field], **where})
        elif item["type"] == "message":
            yield from _text_events(item, where, pace)
        elif item["type"] == "reasoning":
            yield from _summary_events(item, where, pace)
        if pace.done_last:
            held_back += closing
        else:
            yield from ((0, event) for event in closing)
    yield from ((0, event) for event in held_back)
    if answer.error:
        yield 0, {"type": "error", "error": answer.error}
    if not answer.breaks:
        yield 0, {"type": f"response.{response['status']}", "response": response}


def _text_events(message: Json, where: Json, pace: Pace) -> Timed:
    for number, part in enumerate(message["content"]):
        field = "refusal" if part["type"] == "refusal" else "text"
        place = {**where, "content_index": number}
        yield 0, {"type": "response.content_part.added", "part": {**part, field: ""}, **place}
        for delay, word in pace.words(part[field]):
            yield delay, {"type": f"response.{part['type']}.delta", "delta": word, **place}
        yield 0, {"type": f"response.{part['type']}.done", field: part[field], **place}
        yield 0, {"type": "response.content_part.done", "part": part, **place}


def _summary_events(reasoning: Json, where: Json, pace: Pace) -> Timed:
    kind = "response.reasoning_summary"
    for number, part in enumerate(reasoning.get("summary") or ()):
        place = {**where, "summary_index": number}
        yield 0, {"type": f"{kind}_part.added", "part": {**part, "text": ""}, **place}
        for delay, word in pace.words(part["text"]):
            yield delay, {"type": f"{kind}_text.delta", "delta": word, **place}
        yield 0, {"type": f"{kind}_text.done", "text": part["text"], **place}
        yield 0, {"type": f"{kind}_part.done", "part": part, **place}
