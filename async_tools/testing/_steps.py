"""What a script can say: items, and steps that are not items."""

import json
from typing import Any
from uuid import uuid4

from .._types.json import Json

USAGE, BROKEN, ERROR = "script.usage", "script.broken", "script.error"


def call(name: str, text: str | None = None, /, **arguments: Any) -> Json:
    """A `function_call` item. Give `text` to send those exact characters as the arguments."""
    text = json.dumps(arguments, ensure_ascii=False) if text is None else text
    return {"type": "function_call", "call_id": new_id("call"), "name": name, "arguments": text}


def custom_call(name: str, text: str, /) -> Json:
    """A `custom_tool_call` item, whose input is `text`."""
    return {"type": "custom_tool_call", "call_id": new_id("custom"), "name": name, "input": text}


def commentary(text: str) -> Json:
    """A message that is not the answer."""
    return {**message(text), "phase": "commentary"}


def reasoning(text: str) -> Json:
    """A `reasoning` item, whose summary is `text`."""
    summary = [{"type": "summary_text", "text": text}]
    return {"type": "reasoning", "id": new_id("rs"), "summary": summary}


def usage(*, input_tokens: int = 0, output_tokens: int = 0) -> Json:
    """Sets the token counts of the reply that it is in."""
    return {"type": USAGE, "input_tokens": input_tokens, "output_tokens": output_tokens}


def broken() -> Json:
    """What is before this is sent, and then the connection breaks."""
    return {"type": BROKEN}


def error(
    code: str = "server_error",
    message: str = "The scripted model was told to fail.",
    status: int | None = None,
    retry_after: float | None = None,
) -> Json:
    """An error at this point of the response. With `status`, an error in place of a response."""
    if status is not None and not 400 <= status < 600:
        raise ValueError(f"status must be that of an HTTP error, 400 to 599, not {status!r}")
    body: Json = {"message": message, "type": code, "param": None, "code": code}
    if retry_after is not None:
        body["headers"] = {"retry-after": str(retry_after)}
    return {"type": ERROR, "status": status, "error": body}


def message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"
