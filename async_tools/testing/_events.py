"""A response as the stream of events that would have carried it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .._base.json import Json


@dataclass(frozen=True)
class Pace:
    first_token: float
    per_call: float
    per_word: float
    delta_size: int
    done_last: bool


def events_of(response: Json, pace: Pace) -> Iterator[tuple[float, Json]]:
    """Each event, with the seconds to wait before it."""
    opening: Json = {**response, "status": "in_progress", "output": [], "usage": None}
    yield pace.first_token, {"type": "response.created", "response": opening}
    held_back = []
    for index, item in enumerate(response["output"]):
        blank: Json = {"function_call": {"arguments": ""}, "message": {"content": []}}
        begun = {**item, **blank.get(item["type"], {}), "status": "in_progress"}
        yield 0, {"type": "response.output_item.added", "output_index": index, "item": begun}
        where = {"item_id": item.get("id"), "output_index": index}
        closing = [{"type": "response.output_item.done", "output_index": index, "item": item}]
        if item["type"] == "function_call":
            text, kind = item["arguments"], "response.function_call_arguments"
            starts = range(0, len(text), pace.delta_size)
            for start in starts:
                delta = {"type": f"{kind}.delta", "delta": text[start : start + pace.delta_size]}
                yield pace.per_call / len(starts), {**delta, **where}
            closing.insert(0, {"type": f"{kind}.done", "arguments": text, **where})
        elif item["type"] == "message":
            yield from _text_events(item, where, pace)
        if pace.done_last:
            held_back += closing
        else:
            yield from ((0, event) for event in closing)
    yield from ((0, event) for event in held_back)
    yield 0, {"type": f"response.{response['status']}", "response": response}


def _text_events(message: Json, where: Json, pace: Pace) -> Iterator[tuple[float, Json]]:
    for number, part in enumerate(message["content"]):
        field = "refusal" if part["type"] == "refusal" else "text"
        place = {**where, "content_index": number}
        yield 0, {"type": "response.content_part.added", "part": {**part, field: ""}, **place}
        for word in re.findall(r"\S{1,12}\s*|\s+", part[field]):
            yield pace.per_word, {"type": f"response.{part['type']}.delta", "delta": word, **place}
        yield 0, {"type": f"response.{part['type']}.done", field: part[field], **place}
        yield 0, {"type": "response.content_part.done", "part": part, **place}
