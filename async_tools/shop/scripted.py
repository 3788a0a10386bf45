"""A scripted stand-in for a model: `ScriptedModel(shop_script)`.

It picks calls by keywords in the question, and builds its answer from the real outputs. It keeps
nothing between rounds: each time it reads the question again, and follows the outputs so far to
the calls that come next.
"""

import json
from itertools import takewhile
from typing import Any

from async_tools.testing import Turn, call

from .scripted_answers import describe, introduction, no_more, no_news, not_understood
from .scripted_requests import (
    Request,
    asks_for_more,
    asks_for_news,
    read_question,
    requests_after,
)

Json = dict[str, Any]


def shop_script(turn: Turn) -> Any:
    chinese = any("\u4e00" <= character <= "\u9fff" for character in turn.question)
    items = turn.items
    asked = max(place for place, item in enumerate(items) if item.get("role") == "user")
    unread: list[str] = []
    if asks_for_more(turn.question):
        requests, nothing_to_say = _next_page(items[:asked]), no_more(chinese)
    elif asks_for_news(turn.question):
        requests, nothing_to_say = [], no_news(chinese)
    else:
        (requests, unread), nothing_to_say = read_question(turn.question), introduction(chinese)

    lines = [describe(name, output, chinese) for name, output in _news(items)]
    outputs = (output for _, output in _results(items[asked:]))
    for _ in range(turn.round - 1):
        answered, requests = list(zip(requests, outputs, strict=False)), []
        for request, output in answered:
            following = requests_after(request, output, chinese)
            requests += following
            if not following or request.then == "quote":  # The others were only a way there.
                lines.append(describe(request.tool, output, chinese))
    if requests:
        return [call(request.tool, **request.arguments) for request in requests]
    if turn.round > 1:
        lines += [not_understood(clause, chinese) for clause in unread]
    return "\n".join(lines) or nothing_to_say


def _next_page(items: list[Json]) -> list[Request]:
    """The call that goes on from the chat's last page, if that page has one after it."""
    for made, output in reversed(_results(items)):
        data = output.get("data")
        if isinstance(data, dict) and "next_after" in data:
            arguments = {**json.loads(made["arguments"]), "after": data["next_after"]}
            return [Request(made["name"], arguments)] if data["next_after"] else []
    return []


def _results(items: list[Json]) -> list[tuple[Json, Json]]:
    """Each call with its output."""
    calls = {item["call_id"]: item for item in items if item.get("type") == "function_call"}
    return [
        (calls[item["call_id"]], json.loads(item["output"]))
        for item in items
        if item.get("type") == "function_call_output"
    ]


def _news(items: list[Json]) -> list[tuple[str, Json]]:
    """The tool and the output of each waiting call that has been settled since the last answer.

    The journal tells of them in a developer's message: a line of words, and then a JSON list.
    """
    unanswered = takewhile(lambda item: item.get("role") != "assistant", reversed(items))
    notes = [str(item["content"]) for item in unanswered if item.get("role") == "developer"]
    records = (note.rpartition("\n")[2] for note in reversed(notes))
    return [
        (each["name"], json.loads(each["output"]))
        for record in records
        if record.startswith('[{"call_id"')
        for each in json.loads(record)
    ]
