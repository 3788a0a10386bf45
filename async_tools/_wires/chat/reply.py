"""Translate a Chat completion into a Responses response.

Many servers need their model's reasoning or signatures back in the next request, each in fields of
its own. Responses items have no place for those, so they are kept under the key `chat` of a
reasoning item or a call, with the id of the server that sent them. That key is stored in journals:

- `server`: the only server that may be sent the rest.
- `fields`: fields of the message or the call, to send back as they came.
- `text_in`: the fields that held the reasoning's text, which the item's `summary` now holds.
"""

from contextlib import suppress
from typing import Any
from uuid import uuid4

from pydantic_core import from_json, to_json

from ..._types.json import Json, canonical, clip, plain_items
from ..._types.reply import usage_counts
from .servers import short_id
from .tools import ChatTools

REASONING_TEXT = ("reasoning_content", "reasoning")
SIGNATURES = ("extra_content", "thought_signature")
SERVED_BY = ("model", "service_tier", "system_fingerprint")
REASONING_BLOCKS = ("reasoning_details", "thinking_blocks")
FAILED = ("error", "abort", "insufficient_system_resource")
"""The finish reasons of a server that gave up."""
_COMPLETE = (
    *("stop", "tool_calls", "function_call"),
    *("eos", "eos_token", "stop_sequence", "end_turn", "tool_use", "tool_call"),
)
"""OpenAI's finish reasons for a whole response, and the names that other servers have for them."""
_OUT_OF_TOKENS = ("length", "model_length", "max_tokens")
_RESPONSES_MAX_ID = 64


def as_completion(given: Any) -> Json | None:
    """A completion as a dict, given one or its message. None if this is not from Chat at all."""
    if not isinstance(given, dict):
        is_chat = hasattr(given, "choices") or hasattr(given, "tool_calls")
        if not (is_chat and hasattr(given, "to_dict")):
            return None
    elif "choices" not in given and (given.get("role") != "assistant" or "type" in given):
        return None
    [plain] = plain_items([given])
    completion = plain if "choices" in plain else {"choices": [{"message": plain}]}
    match completion["choices"]:
        case [{"message": {"role": "assistant"} as message}] if _is_readable(message, given):
            return completion
    raise TypeError("expected a Chat completion with one choice, or its assistant message")


def _is_readable(message: Json, given: object) -> bool:
    """A call in another shape would be passed over in silence, and never get its output."""
    content, calls = message.get("content"), message.get("tool_calls") or ()
    parts = content if isinstance(content, list) else ()
    return (
        not (message.get("function_call") or type(given).__name__ == "ChoiceDelta")
        and isinstance(content, str | list | None)
        and all(isinstance(p, dict) and p.get("type") in ("text", "thinking") for p in parts)
        and all(isinstance(c, dict) and (c.get("function") or c.get("custom")) for c in calls)
    )


def why_cut_short(finish_reason: object) -> str | None:
    """None for a whole response. A reason that we do not know is no success."""
    reason = str(finish_reason or "stop").strip().lower()
    if reason in _COMPLETE:
        return None
    if reason in _OUT_OF_TOKENS:
        return "max_output_tokens"
    if reason.startswith("content_filter"):  # Gemini adds the filter's name after a colon.
        return "content_filter"
    return "error" if reason in FAILED else f"the response finished with {clip(reason, 64)!r}"


def response_of(completion: Json, tools: ChatTools, server_id: str = "") -> Json:
    choice = completion["choices"][0]
    message, cut_short = choice["message"], why_cut_short(choice.get("finish_reason"))
    text, thinking = split_content(message.get("content"))
    calls = _call_items(message.get("tool_calls") or (), tools, server_id, bool(cut_short))
    items = _reasoning_items(message, thinking, server_id, bool(calls))
    parts = [{"type": "output_text", "text": text, "annotations": []}] if text else []
    if message.get("refusal"):
        parts.append({"type": "refusal", "refusal": message["refusal"]})
    if parts:
        status = "incomplete" if cut_short and not calls else "completed"
        items.append({"type": "message", "role": "assistant", "status": status, "content": parts})
    return {
        "id": completion.get("id") or None,
        **{name: completion.get(name) for name in SERVED_BY},
        "status": "incomplete" if cut_short else "completed",
        "incomplete_details": {"reason": cut_short},
        "output": items + calls,
        "usage": usage_of(completion.get("usage")),
    }


def split_content(content: Any) -> tuple[str, str]:
    """The text, and the reasoning that Mistral puts beside it."""
    if content is None or isinstance(content, str):
        return content or "", ""
    thoughts = (split_content(part.get("thinking"))[0] for part in content)
    return "".join(part.get("text") or "" for part in content), "".join(thoughts)


def reasoning_text(message: Json) -> str:
    """The reasoning in a message or a delta. Some servers give it in two fields at once."""
    for text in map(message.get, REASONING_TEXT):
        if text and isinstance(text, str):
            return text
    details = message.get("reasoning_details") or ()
    return "".join(each.get("text") or each.get("summary") or "" for each in details)


def _reasoning_items(message: Json, thinking: str, server_id: str, has_calls: bool) -> list[Json]:
    text = thinking or reasoning_text(message)
    text_in = ["content"] if thinking else [f for f in REASONING_TEXT if message.get(f) == text]
    fields = {f: message[f] for f in (*REASONING_BLOCKS, *SIGNATURES) if message.get(f)}
    # Beside calls, DeepSeek wants even an empty `reasoning_content` back.
    if not (text or fields or (has_calls and "reasoning_content" in text_in)):
        return []
    summary = [{"type": "summary_text", "text": text}] if text else []
    kept = {"server": server_id, "text_in": text_in, "fields": fields}
    return [{"type": "reasoning", "summary": summary, "chat": kept}]


def _call_items(tool_calls: Any, tools: ChatTools, server_id: str, cut_short: bool) -> list[Json]:
    """A call that comes twice under one id is one call. Any other gets an id of its own."""
    items: list[Json] = []
    first_with_id: dict[str, tuple[str, str]] = {}
    meanings_with_id: dict[str, set[tuple[str, str]]] = {}
    for call in tool_calls:
        function, custom = call.get("function") or {}, call.get("custom")
        if custom:
            function = {"name": custom["name"], "arguments": {"input": custom["input"]}}
        name, text = str(function.get("name") or ""), arguments_text(function.get("arguments"))
        call_id = str(call.get("id") or "")
        if call_id in first_with_id:  # This is rare, so only now are the arguments parsed.
            if call_id not in meanings_with_id:
                meanings_with_id[call_id] = {_meaning(*first_with_id[call_id])}
            if _meaning(name, text) in meanings_with_id[call_id]:
                continue
            meanings_with_id[call_id].add(_meaning(name, text))
            call_id = ""
        elif call_id:
            first_with_id[call_id] = name, text
        item = call_item(call_id or new_call_id(), name, text, tools)
        fields = {field: call[field] for field in SIGNATURES if call.get(field)}
        if len(call_id) > _RESPONSES_MAX_ID:  # A gateway has put a signature in it.
            fields["id"] = call_id
        if fields:
            item["chat"] = {"server": server_id, "fields": fields}
        if cut_short and call is tool_calls[-1] and not isinstance(_parsed(text), dict):
            item["status"] = "incomplete"
        items.append(item)
    return items


def _meaning(name: str, arguments: str) -> tuple[str, str]:
    """A gateway that sends a call again may spell its JSON differently."""
    parsed = _parsed(arguments.strip() or "{}")
    return name, arguments if parsed is None else canonical(parsed)


def call_item(call_id: str, name: str, arguments: str, tools: ChatTools) -> Json:
    call_id = short_id(call_id) if len(call_id) > _RESPONSES_MAX_ID else call_id
    item = {"type": "function_call", "call_id": call_id, "name": name, "status": "completed"}
    item.update(tools.call_fields.get(name, ()))
    if name in tools.custom:
        match _parsed(arguments):
            case {"input": str(text), **rest} if not rest:
                return {**item, "type": "custom_tool_call", "input": text}
    item["arguments"] = arguments or "{}"
    return item


def arguments_text(arguments: Any) -> str:
    """Groq writes no arguments as `null`, and some servers send an object."""
    if isinstance(arguments, str):
        return "{}" if arguments == "null" else arguments
    return "" if arguments is None else to_json(arguments).decode()


def new_call_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return from_json(text, cache_strings="keys")
    return None


def usage_of(given: object) -> Json:
    """Chat's `usage` in the Responses spelling."""
    usage = usage_counts(given)
    if not usage:
        return {}
    read = usage.get("prompt_tokens", 0)
    # On xAI and Gemini only the total counts reasoning.
    written = max(usage.get("completion_tokens", 0), usage.get("total_tokens", 0) - read)
    counts: Json = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    for theirs, ours in (("prompt", "input"), ("completion", "output")):
        if usage.get(f"{theirs}_tokens_details"):
            counts[f"{ours}_tokens_details"] = usage[f"{theirs}_tokens_details"]
    return counts
