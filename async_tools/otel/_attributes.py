"""Requests and replies in the conventions' names. A value of the wrong type becomes None.

That leaves out a secret too: it is a `SecretStr` or its mark, and never a `str`.
"""

from functools import lru_cache
from typing import Any

from .._seams import Tool
from .._types.json import Json
from .._types.mask import mask_text, printable
from .._types.reply import Reply

_FRACTIONS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_TOKEN_LIMITS = ("max_output_tokens", "max_completion_tokens", "max_tokens")
_OUTPUT_TYPES = {"text": "text", "json_object": "json", "json_schema": "json"}
_USAGE = {
    "gen_ai.usage.input_tokens": ("input_tokens",),
    "gen_ai.usage.output_tokens": ("output_tokens",),
    "gen_ai.usage.cache_read.input_tokens": ("input_tokens_details", "cached_tokens"),
    "gen_ai.usage.cache_creation.input_tokens": ("input_tokens_details", "cache_write_tokens"),
    "gen_ai.usage.reasoning.output_tokens": ("output_tokens_details", "reasoning_tokens"),
}

_masked_description = lru_cache(maxsize=1024)(mask_text)


def settings(fields: Json) -> Json:
    """What a run's span and a request's both say of the request."""
    form = _at(fields, "text", "format", "type") or _at(fields, "response_format", "type")
    conversation = _at(fields, "conversation", "id") or fields.get("conversation")
    most = next(filter(None, map(fields.get, _TOKEN_LIMITS)), None)
    stop = fields.get("stop")
    stops = [mask_text(s) for s in (stop if type(stop) is list else [stop]) if isinstance(s, str)]
    return {
        **{f"gen_ai.request.{name}": _fraction(fields.get(name)) for name in _FRACTIONS},
        "gen_ai.request.max_tokens": _whole(most),
        "gen_ai.request.seed": _whole(fields.get("seed")),
        "gen_ai.request.choice.count": None if fields.get("n") == 1 else _whole(fields.get("n")),
        "gen_ai.request.stop_sequences": stops or None,
        "gen_ai.output.type": _OUTPUT_TYPES.get(str(form)),
        "gen_ai.conversation.id": text(conversation, 200),
    }


def served_by(reply: Reply) -> Json:
    return {
        "gen_ai.response.model": text(reply.model, 200),
        "openai.response.service_tier": text(reply.service_tier),
        "openai.response.system_fingerprint": text(reply.system_fingerprint),
    }


def finish_reason(reply: Reply) -> str:
    return text(reply.cut_short) or ("tool_calls" if reply.calls() else "stop")


def token_counts(usage: Json) -> dict[str, int]:
    counts = {name: _whole(_at(usage, *path)) for name, path in _USAGE.items()}
    return {name: count for name, count in counts.items() if count is not None and count >= 0}


def description(tool: Tool | None) -> str | None:
    said = tool.schema.get("description") if tool else None
    return _masked_description(said) if said else None


def text(value: object, length: int = 100) -> str | None:
    return printable(value, length) if value and isinstance(value, str) else None


def _whole(value: object) -> int | None:
    """An exporter would fail on one past 64 bits, and lose its whole batch."""
    return value if type(value) is int and abs(value) < 2**63 else None


def _fraction(value: object) -> float | None:
    number = value if isinstance(value, float) else _whole(value)
    return None if number is None else float(number)


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
