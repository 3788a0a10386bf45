"""Translates requests and responses into the attributes that the GenAI conventions name.

Requests come from the application and responses from any server, so no value is trusted to have its
documented type. One of the wrong type becomes None, and an attribute that is None is never set.
The same rule keeps secrets out of spans, because a secret arrives wrapped and never as a `str`.
"""

from functools import lru_cache
from typing import Any

from .._seams import Tool
from .._types.json import Json
from .._types.mask import mask_text, printable
from .._types.reply import Reply

_FLOAT_SETTINGS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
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


def request_settings(fields: Json) -> Json:
    """The attributes that a run's span and a request's span have in common."""
    output_format = _lookup(fields, "text", "format") or fields.get("response_format")
    conversation = _lookup(fields, "conversation", "id") or fields.get("conversation")
    max_tokens = next((fields[name] for name in _TOKEN_LIMITS if fields.get(name)), None)
    stop = fields.get("stop")
    stops = [mask_text(s) for s in (stop if type(stop) is list else [stop]) if isinstance(s, str)]
    return {
        **{f"gen_ai.request.{name}": _as_float(fields.get(name)) for name in _FLOAT_SETTINGS},
        "gen_ai.request.max_tokens": _as_int(max_tokens),
        "gen_ai.request.seed": _as_int(fields.get("seed")),
        "gen_ai.request.choice.count": None if fields.get("n") == 1 else _as_int(fields.get("n")),
        "gen_ai.request.stop_sequences": stops or None,
        "gen_ai.output.type": _OUTPUT_TYPES.get(str(_lookup(output_format, "type"))),
        "gen_ai.conversation.id": as_label(conversation, 200),
    }


def served_by(reply: Reply) -> Json:
    return {
        "gen_ai.response.model": as_label(reply.model, 200),
        "openai.response.service_tier": as_label(reply.service_tier),
        "openai.response.system_fingerprint": as_label(reply.system_fingerprint),
    }


def finish_reason(reply: Reply) -> str:
    return as_label(reply.cut_short) or ("tool_calls" if reply.calls() else "stop")


def token_counts(usage: Json) -> dict[str, int]:
    counts = {name: _as_int(_lookup(usage, *path)) for name, path in _USAGE.items()}
    return {name: count for name, count in counts.items() if count is not None and count >= 0}


def tool_description(tool: Tool | None) -> str | None:
    description = tool.schema.get("description") if tool else None
    return _masked_description(description) if description else None


def as_label(value: object, length: int = 100) -> str | None:
    return printable(value, length) if value and isinstance(value, str) else None


def _as_int(value: object) -> int | None:
    """An integer beyond 64 bits is dropped: an exporter would fail on it, and lose its batch."""
    return value if type(value) is int and abs(value) < 2**63 else None


def _as_float(value: object) -> float | None:
    number = value if isinstance(value, float) else _as_int(value)
    return None if number is None else float(number)


def _lookup(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
