"""A scripted stand-in for a model: `ScriptedModel(shop_script)`.

It picks calls by keywords in the question, and builds its answer from the real outputs.
"""

import json
from typing import Any

from async_tools.testing import Turn, call

from .scripted_answers import describe, introduction, no_more
from .scripted_requests import asks_for_more, read_question

Json = dict[str, Any]


def shop_script(turn: Turn) -> Any:
    requests = read_question(turn.question)
    chinese = any("\u4e00" <= character <= "\u9fff" for character in turn.question)
    items = turn.items
    asked = max(place for place, item in enumerate(items) if item.get("role") == "user")
    if turn.round == 1:
        if asks_for_more(turn.question):
            return _next_pages(items[:asked]) or no_more(chinese)
        calls = [call(request.tool, **request.arguments) for request in requests]
        return calls or introduction(chinese)
    if turn.round == 2:
        parcels = [
            output["data"]
            for request, output in zip(requests, turn.outputs, strict=False)
            if request.then_quote and output["ok"]
        ]
        if parcels:
            return [
                call("quote_shipping", weight_kg=p["weight_kg"], destination=p["destination"])
                for p in parcels
            ]
    results = _results(items[asked:])
    return "\n".join(describe(made["name"], output, chinese) for made, output in results)


def _next_pages(items: list[Json]) -> list[Json]:
    """The call that goes on from the chat's last page, if that page has one after it."""
    for made, output in reversed(_results(items)):
        if "next_after" in (data := output.get("data") or {}):
            arguments = {**json.loads(made["arguments"]), "after": data["next_after"]}
            return [call(made["name"], **arguments)] if data["next_after"] else []
    return []


def _results(items: list[Json]) -> list[tuple[Json, Json]]:
    """Each call with its output."""
    calls = {item["call_id"]: item for item in items if item.get("type") == "function_call"}
    return [
        (calls[item["call_id"]], json.loads(item["output"]))
        for item in items
        if item.get("type") == "function_call_output"
    ]
