"""A scripted stand-in for a model: `ScriptedModel(shop_script)`.

It picks calls by keywords in the question, and builds its answer from the real outputs.
"""

import json
from typing import Any

from async_tools.testing import Turn, call

from .scripted_answers import describe, introduction
from .scripted_requests import read_question


def shop_script(turn: Turn) -> Any:
    requests = read_question(turn.question)
    chinese = any("\u4e00" <= character <= "\u9fff" for character in turn.question)
    if not requests:
        return introduction(chinese)
    if turn.round == 1:
        return [call(request.tool, **request.arguments) for request in requests]
    if turn.round == 2:
        parcels = [
            output["data"]
            for request, output in zip(requests, turn.outputs, strict=True)
            if request.then_quote and output["ok"]
        ]
        if parcels:
            return [
                call("quote_shipping", weight_kg=p["weight_kg"], destination=p["destination"])
                for p in parcels
            ]
    return "\n".join(describe(name, output, chinese) for name, output in _results(turn))


def _results(turn: Turn) -> list[tuple[str, dict[str, Any]]]:
    """The name and output of every call since the question, over all rounds."""
    items = turn.request["input"]
    asked = max(place for place, item in enumerate(items) if item.get("role") == "user")
    names = [item["name"] for item in items[asked:] if item.get("type") == "function_call"]
    outputs = [
        json.loads(item["output"])
        for item in items[asked:]
        if item.get("type") == "function_call_output"
    ]
    return list(zip(names, outputs, strict=True))
