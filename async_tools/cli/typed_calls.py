"""A scripted model for any tools: it makes the calls that are typed, as `add {"a": 1, "b": 2}`."""

import json
import re
from typing import Any

import async_tools as at
from async_tools.testing import Turn, call

from .._seams import Tool, tools_of


def typed_calls(turn: Turn, executor: at.Executor) -> Any:
    if turn.round > 1:
        return "\n".join(map(_report, turn.calls, turn.outputs))
    tools = {name.lower(): tool for name, tool in tools_of(executor).items()}
    words = "|".join(map(re.escape, tools))
    # A call's arguments reach as far as the next call, so that the executor judges bad JSON.
    _, *parts = re.split(rf"(?im)(?:^|(?<=\}}))[\s,;]*({words})(?=\s*(?:\{{|$))", turn.question)
    if parts:
        return [
            call(tools[name.lower()].name, arguments.strip() or "{}")
            for name, arguments in zip(parts[::2], parts[1::2], strict=True)
        ]
    forms = (f"{tool.name} {_blank_arguments(tool)}" for tool in tools.values())
    return "\n".join(["I am a scripted model, and make the calls that you type:", *forms])


def _blank_arguments(tool: Tool) -> str:
    names = ["input"] if tool.text_argument else tool.schema["parameters"].get("properties", {})
    return "{" + ", ".join(f"{json.dumps(name, ensure_ascii=False)}: …" for name in names) + "}"


def _report(item: dict[str, Any], output: Any) -> str:
    match output:
        case {"ok": False}:
            return f"{item['name']}: {output['error']}"
        case {"data": data}:
            output = data
    return f"{item['name']} returned {json.dumps(output, ensure_ascii=False)}"
