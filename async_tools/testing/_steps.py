"""What a script can say.

Most steps are items, spelt as the Responses API spells them. `usage`, `broken` and `error` are
instructions to the server instead. They have types of their own, which no client is ever sent.
"""

import json
from typing import Any
from uuid import uuid4

from .._types.json import Json

USAGE, BROKEN, ERROR = "script.usage", "script.broken", "script.error"


def call(name: str, text: str | None = None, /, **arguments: Any) -> Json:
    """Make a call of a function, in its namespace if it has one.

    Args:
        name: The tool's name.
        text: The exact characters to send as the arguments, which need not be valid JSON.
        **arguments: The arguments, unless `text` is given.

    Returns:
        A `function_call` item, for a reply or for `Executor.execute`.
    """
    text = json.dumps(arguments, ensure_ascii=False) if text is None else text
    return {"type": "function_call", "call_id": new_id("call"), "name": name, "arguments": text}


def custom_call(name: str, text: str, /) -> Json:
    """Make a call of a custom tool, which is one with a `format`.

    Args:
        name: The tool's name.
        text: Its input.

    Returns:
        A `custom_tool_call` item, for a reply or for `Executor.execute`.
    """
    return {"type": "custom_tool_call", "call_id": new_id("custom"), "name": name, "input": text}


def commentary(text: str) -> Json:
    """Make a message that is not the answer.

    Alone in a reply, it is a round of its own. Chat Completions has no such mark, so there it is
    plain text.

    Args:
        text: What the model says.

    Returns:
        A `message` item, for a reply.
    """
    return {**message(text), "phase": "commentary"}


def reasoning(text: str) -> Json:
    """Have the model think.

    Args:
        text: The summary of its reasoning, which is streamed.

    Returns:
        A `reasoning` item, for a reply.
    """
    summary = [{"type": "summary_text", "text": text}]
    return {"type": "reasoning", "id": new_id("rs"), "summary": summary}


def usage(*, input_tokens: int = 0, output_tokens: int = 0) -> Json:
    """Report these token counts for the reply, in place of estimates from its size.

    Args:
        input_tokens: The tokens of the request.
        output_tokens: The tokens of the reply.

    Returns:
        A step to put anywhere in a reply.
    """
    return {"type": USAGE, "input_tokens": input_tokens, "output_tokens": output_tokens}


def broken() -> Json:
    """Break the connection at this point of the reply, once the steps before it are sent.

    A body that is not streamed breaks half-way.

    Returns:
        A step for a reply.
    """
    return {"type": BROKEN}


def error(
    code: str = "server_error",
    message: str = "The scripted model was told to fail.",
    status: int | None = None,
    retry_after: float | None = None,
) -> Json:
    """Fail at this point of the reply.

    Args:
        code: The error's code and type.
        message: The error's message.
        status: An HTTP status. With it, the error comes in place of a response, not inside one.
        retry_after: The seconds to ask for in a `retry-after` header.

    Returns:
        A step for a reply. Without `status`, the steps before it are sent first.

    Raises:
        ValueError: If `status` is not from 400 to 599.
    """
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
