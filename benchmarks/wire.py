"""Renders a script's responses to HTTP bytes ahead of time, so that serving is only copying."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from benchmarks.script import ANSWER, MODEL, Script, call_id

Json = dict[str, Any]
Reply = list[tuple[float, bytes]]  # what to send, and how many seconds after the request

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 50,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 150,
}


def render(script: Script, round_number: int) -> Reply:
    """The reply that opens a round; the round after the last one is the answer."""
    if round_number < len(script.rounds):
        items = call_items(script, round_number)
        events = call_events(script, items)
        end = script.first_token_seconds + script.seconds_per_call * len(items)
    else:
        items = [message_item()]
        end = script.first_token_seconds
        events = ((end, event) for event in message_events(script, items[0]))

    finished = response(round_number, "completed", items, USAGE)
    if not script.stream:
        return [(end, json_reply("200 OK", finished))]
    started = response(round_number, "in_progress", [], None)
    return stream_reply(
        [
            (0, {"type": "response.created", "response": started}),
            (0, {"type": "response.in_progress", "response": started}),
            *events,
            (end, {"type": "response.completed", "response": finished}),
        ],
        script.coalesced,
    )


def json_reply(status: str, body: Json) -> bytes:
    content = compact(body).encode()
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(content)}"
    return head.encode() + b"\r\n\r\n" + content


def stream_reply(events: list[tuple[float, Json]], coalesced: bool) -> Reply:
    frames: dict[float, list[bytes]] = {}
    for number, (due, event) in enumerate(events):
        data = compact({**event, "sequence_number": number})
        frames.setdefault(due, []).append(f"event: {event['type']}\ndata: {data}\n\n".encode())
    parts = {
        due: chunk(b"".join(together)) if coalesced else b"".join(map(chunk, together))
        for due, together in frames.items()
    }
    parts[0] = STREAM_HEAD + parts[0]
    parts[max(parts)] += chunk(b"")
    return list(parts.items())


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def response(round_number: int, status: str, output: list[Json], usage: Json | None) -> Json:
    return {
        "id": f"resp_{round_number:048}",
        "object": "response",
        "created_at": 1_790_000_000,
        "status": status,
        "background": False,
        "error": None,
        "incomplete_details": None,
        "instructions": None,
        "max_output_tokens": None,
        "model": MODEL,
        "output": output,
        "parallel_tool_calls": True,
        "previous_response_id": None,
        "reasoning": {"effort": None, "summary": None},
        "service_tier": "default",
        "store": True,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}},
        "tool_choice": "auto",
        "tools": [],
        "top_p": 1.0,
        "truncation": "disabled",
        "usage": usage,
        "metadata": {},
    }


def call_items(script: Script, round_number: int) -> list[Json]:
    return [
        {
            "id": f"fc_{round_number:04}{index:044}",
            "type": "function_call",
            "status": "completed",
            "arguments": compact(call.arguments),
            "call_id": call_id(round_number, index),
            "name": call.name,
        }
        for index, call in enumerate(script.rounds[round_number])
    ]


def call_events(script: Script, items: list[Json]) -> Iterator[tuple[float, Json]]:
    held: list[Json] = []
    due = script.first_token_seconds
    for index, item in enumerate(items):
        begun = {**item, "status": "in_progress", "arguments": ""}
        yield due, {"type": "response.output_item.added", "output_index": index, "item": begun}

        place = {"item_id": item["id"], "output_index": index}
        deltas = split(item["arguments"], script.delta_characters)
        for count, delta in enumerate(deltas, 1):
            calls_written = index + count / len(deltas)
            due = script.first_token_seconds + script.seconds_per_call * calls_written
            yield due, {"type": "response.function_call_arguments.delta", **place, "delta": delta}

        whole = {**place, "name": item["name"], "arguments": item["arguments"]}
        held.append({"type": "response.function_call_arguments.done", **whole})
        held.append({"type": "response.output_item.done", "output_index": index, "item": item})
        if not script.done_last or item is items[-1]:
            yield from zip(itertools.repeat(due), held)
            held = []


def message_item() -> Json:
    return {
        "id": f"msg_{0:048}",
        "type": "message",
        "status": "completed",
        "role": "assistant",
        "content": [{"type": "output_text", "annotations": [], "logprobs": [], "text": ANSWER}],
    }


def message_events(script: Script, item: Json) -> Iterator[Json]:
    part = item["content"][0]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    begun = {**item, "status": "in_progress", "content": []}
    yield {"type": "response.output_item.added", "output_index": 0, "item": begun}
    yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
    for delta in split(ANSWER, script.delta_characters):
        yield {"type": "response.output_text.delta", **place, "delta": delta, "logprobs": []}
    yield {"type": "response.output_text.done", **place, "text": ANSWER, "logprobs": []}
    yield {"type": "response.content_part.done", **place, "part": part}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}


def split(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
