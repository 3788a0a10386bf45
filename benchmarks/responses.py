"""What the scripted model says in the Responses API: whole, or as events and their times."""

import itertools
from collections.abc import Iterator

from benchmarks.script import ANSWER, MODEL, Json, Script, call_id, compact, response_id, split

USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 50,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 150,
}


def whole(script: Script, round_number: int) -> Json:
    """The response that opens a round; the round after the last one is the answer."""
    is_answer = round_number == len(script.rounds)
    items = [message_item()] if is_answer else call_items(script, round_number)
    return response(round_number, "completed", items, USAGE)


def events(script: Script, round_number: int) -> list[tuple[float, Json]]:
    started, finished = response(round_number, "in_progress", [], None), whole(script, round_number)
    end, items = script.seconds_for(round_number), finished["output"]
    if round_number < len(script.rounds):
        middle = call_events(script, items)
    else:
        middle = ((end, event) for event in message_events(script, items[0]))
    timed = [
        (0, {"type": "response.created", "response": started}),
        (0, {"type": "response.in_progress", "response": started}),
        *middle,
        (end, {"type": "response.completed", "response": finished}),
    ]
    return [(due, {**event, "sequence_number": n}) for n, (due, event) in enumerate(timed)]


def response(round_number: int, status: str, output: list[Json], usage: Json | None) -> Json:
    return {
        "id": response_id(round_number),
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
        for due, delta in script.deltas(index, item["arguments"]):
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
