"""The least that declaring and calling a tool takes, for contenders that leave it to the user."""

import inspect
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from benchmarks.tools import Function


def declaration(function: Any) -> Any:
    return {
        "type": "function",
        "name": function.__name__,
        "description": inspect.getdoc(function) or "",
        "parameters": TypeAdapter(function).json_schema(),
        "strict": True,
    }


async def call_for_json(function: Function, arguments: dict[str, Any]) -> str:
    return to_json(await function(**arguments)).decode()


async def output_item(function: Function, call_id: str, arguments: dict[str, Any]) -> Any:
    output = await call_for_json(function, arguments)
    return {"type": "function_call_output", "call_id": call_id, "output": output}
