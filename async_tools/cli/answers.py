"""Answers to client tools and jobs, as a person types them."""

import json
from contextlib import suppress
from typing import Any

from rich.console import Console

import async_tools as at

from .._seams import Tool, find_tool, misfit_of_answer
from .options import fold, yes_or_no
from .safe_text import one_line, signature
from .terminal import prompt, say


class NoAnswer(at.ToolError):
    """The input ended before an answer that fits."""

    def __init__(self) -> None:
        super().__init__("The user gave no answer.")


async def ask_for_answer(
    console: Console, executor: at.Executor, name: str, arguments: object
) -> Any:
    """Ask until the answer fits the tool's return type. Raises `NoAnswer`."""
    tool = find_tool(executor, name)
    while True:
        text = await prompt(console, f"Answer {signature(name, arguments)}:")
        if text is None:
            raise NoAnswer
        value = typed_answer(text, tool)
        misfit = tool and misfit_of_answer(tool, value)
        if not misfit:
            return value
        say(console, one_line(f"That does not fit ({misfit}). Try again, or Ctrl-D."), "red")


def typed_answer(text: str, tool: Tool | None) -> Any:
    """The first reading of the text that fits the tool, or else the text.

    Text needs no quotes, so `10115` stays text if the tool takes text. If the tool says nothing of
    its type, JSON comes first.
    """
    readings: list[Any] = []
    for spelling in (text, fold(text)):
        with suppress(ValueError, RecursionError):
            readings.append(json.loads(spelling))
    validator = tool and tool.answer_validator
    if not (tool and validator and validator.schema["properties"]["answer"].keys() - {"title"}):
        return [*readings, text][0]
    is_json = text == "null" or text.startswith('"')
    readings = [*readings, text] if is_json else [text, *readings]
    readings.append(fold(text))
    if yes_or_no(text) is not None:
        readings.append(yes_or_no(text))
    return next((each for each in readings if not misfit_of_answer(tool, each)), text)
