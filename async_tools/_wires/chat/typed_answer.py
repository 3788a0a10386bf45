"""Ask for an answer in JSON without taking the model's tools away.

OpenAI applies `response_format` to the answer alone. vLLM and Ollama apply it to every token, so
the model cannot write a call, and invents an answer instead. Groq and Gemini refuse it beside
tools. So for any server but OpenAI, a request has either tools or the format, never both.

While the model may call tools, the format is described in the instructions. If the model then
answers in some other form, that answer is dropped, and the request is sent once more with the
format in place of the tools. The engine sees one response, with the usage of both.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from pydantic_core import from_json, to_json

from ..._types.calls import CALL_TYPES
from ..._types.json import Json
from ..._types.reply import Reply
from ..wire import Request, WireError
from .servers import Server

Send = Callable[[Request, Json, str], Awaitable[Reply]]
"""Sends a request with these Chat fields, and with this text added to its instructions."""

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


def needs_format_described(fields: Json, server: Server) -> bool:
    kind = fields.get("response_format", {}).get("type")
    if kind == "json_schema" and server.vendor == "deepseek":
        return True
    return (
        kind in ("json_schema", "json_object") and "tools" in fields and server.vendor != "openai"
    )


async def ask_with_format_described(
    send: Send, request: Request, fields: Json, server: Server
) -> Reply:
    schema = fields["response_format"].get("json_schema", {}).get("schema") or {}
    description = "Write your final answer as one JSON object, with no other text."
    if schema:
        description += f" It must fit this JSON Schema: {to_json(schema).decode()}"
    with_tools = {name: value for name, value in fields.items() if name != "response_format"}
    with_format = {name: value for name, value in fields.items() if name not in _TOOL_FIELDS}
    if server.vendor == "deepseek":  # It takes no schema, even without tools.
        with_format["response_format"] = {"type": "json_object"}
    if "tools" not in fields or fields.get("tool_choice") == "none":
        return await send(request, with_format, description)

    text = _HeldText(request)
    first = await send(replace(request, on_text=text.add), with_tools, description)
    if text.is_released or not _is_answer_in_another_form(first, schema):
        text.release()
        return first
    try:
        second = await send(request, with_format, description)
    except WireError as error:
        error.usage = _sum(first.usage, error.usage)
        raise
    second.usage = _sum(first.usage, second.usage)
    return second


class _HeldText:
    """Keeps text from the run's listener while it may yet be dropped. JSON streams as usual."""

    def __init__(self, request: Request) -> None:
        self.is_released = False
        self._request = request
        self._pieces: list[str] = []
        self._is_blank = True

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        begins_an_object = self._is_blank and piece.lstrip().startswith("{")
        self._is_blank = self._is_blank and not piece.strip()
        is_watched = self._request.stream and self._request.flush is not None
        if self.is_released or (begins_an_object and is_watched):
            self.release()

    def release(self) -> None:
        self.is_released = True
        if self._pieces:
            self._request.on_text("".join(self._pieces))
            self._pieces.clear()


def _is_answer_in_another_form(reply: Reply, schema: Json) -> bool:
    """This looks only for an object with the required keys. The engine validates the rest."""
    if reply.cut_short or reply.is_refusal() or any(i["type"] in CALL_TYPES for i in reply.items):
        return False
    with suppress(ValueError):
        answer = from_json(reply.text(), cache_strings="keys")
        return not (isinstance(answer, dict) and answer.keys() >= set(schema.get("required", ())))
    return True


def _sum(first: Json, second: Json) -> Json:
    total = {**first, **second}
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        total[name] = _sum(one, other) if isinstance(one, dict) else one + other
    return total
