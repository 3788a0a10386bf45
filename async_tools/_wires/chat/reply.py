"""A Chat completion as a Responses response.

What its server needs back goes under the key `chat`, of a reasoning item or of a call.
"""

from contextlib import suppress
from typing import Any
from uuid import uuid4

from pydantic_core import from_json, to_json

from ..._types.json import Json, canonical, plain_items
from .servers import short_id
from .tools import ChatTools

REASONING_TEXT = ("reasoning_content", "reasoning")
SIGNATURES = ("extra_content", "thought_signature")
SERVED_BY = ("model", "service_tier", "system_fingerprint")
_SENT_BACK = ("reasoning_details", "thinking_blocks", *SIGNATURES)
_MAX_CALL_ID = 64  # the Responses API's
_CUT_SHORT = {
    "length": "max_output_tokens",
    "model_length": "max_output_tokens",
    "content_filter": "content_filter",
    "error": "error",
    "abort": "error",
    "insufficient_system_resource": "error",
}


def as_completion(given: Any) -> Json | None:
    """From a completion or its message, as an SDK object or a dict. None for anything else."""
    if not isinstance(given, dict):
        is_chat = hasattr(given, "choices") or hasattr(given, "tool_calls")
        if not (is_chat and hasattr(given, "to_dict")):
            return None
    elif "choices" not in given and (given.get("role") != "assistant" or "type" in given):
        return None
    [plain] = plain_items([given])
    completion = plain if "choices" in plain else {"choices": [{"message": plain}]}
    match completion["choices"]:
        case [{"message": {"role": "assistant"} as message}] if _is_whole(message, given):
            return completion
    raise TypeError("expected a Chat completion with one choice, or its assistant message")


def _is_whole(message: Json, given: object) -> bool:
    """A call in another shape would be passed over in silence, and never get its output."""
    content, calls = message.get("content"), message.get("tool_calls") or ()
    parts = content if isinstance(content, list) else ()
    return (
        not (message.get("function_call") or type(given).__name__ == "ChoiceDelta")
        and isinstance(content, str | list | None)
        and all(isinstance(p, dict) and p.get("type") in ("text", "thinking") for p in parts)
        and all(isinstance(c, dict) and (c.get("function") or c.get("custom")) for c in calls)
    )


def response_of(completion: Json, tools: ChatTools, server_id: str = "") -> Json:
    choice = completion["choices"][0]
    message, cut_short = choice["message"], _CUT_SHORT.get(choice.get("finish_reason"))
    text, thinking = split_content(message.get("content"))
    calls = _calls(message.get("tool_calls") or (), tools, server_id, bool(cut_short))
    items = _reasoning(message, thinking, server_id, bool(calls))
    parts = [{"type": "output_text", "text": text, "annotations": []}] if text else []
    if refusal := message.get("refusal"):
        parts.append({"type": "refusal", "refusal": refusal})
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
    """Of a message or a delta. Some servers give it in two fields at once."""
    for field in REASONING_TEXT:
        if (text := message.get(field)) and isinstance(text, str):
            return text
    details = message.get("reasoning_details") or ()
    return "".join(each.get("text") or each.get("summary") or "" for each in details)


def _reasoning(message: Json, thinking: str, server_id: str, has_calls: bool) -> list[Json]:
    text = thinking or reasoning_text(message)
    text_in = ["content"] if thinking else [f for f in REASONING_TEXT if message.get(f) == text]
    fields = {field: message[field] for field in _SENT_BACK if message.get(field)}
    # With calls, DeepSeek wants even an empty one back.
    if not (text or fields or (has_calls and "reasoning_content" in text_in)):
        return []
    summary = [{"type": "summary_text", "text": text}] if text else []
    kept = {"server": server_id, "text_in": text_in, "fields": fields}
    return [{"type": "reasoning", "summary": summary, "chat": kept}]


def _calls(tool_calls: Any, tools: ChatTools, server_id: str, cut_short: bool) -> list[Json]:
    items: list[Json] = []
    firsts: dict[str, tuple[str, str]] = {}
    meanings: dict[str, set[tuple[str, str]]] = {}
    for call in tool_calls:
        function = call.get("function") or {}
        if custom := call.get("custom"):
            function = {"name": custom["name"], "arguments": {"input": custom["input"]}}
        name, text = str(function.get("name") or ""), arguments_text(function.get("arguments"))
        given = str(call.get("id") or "")
        is_first = given not in firsts
        if is_first:
            firsts[given] = name, text
        elif given:
            alike = meanings.get(given) or meanings.setdefault(given, {_meaning(*firsts[given])})
            if (meaning := _meaning(name, text)) in alike:
                continue  # one call, told twice
            alike.add(meaning)
        item = call_item(given if given and is_first else new_call_id(), name, text, tools)
        fields = {field: call[field] for field in SIGNATURES if call.get(field)}
        if len(given) > _MAX_CALL_ID and is_first:  # a gateway's, with a signature in it
            fields["id"] = given
        if fields:
            item["chat"] = {"server": server_id, "fields": fields}
        if cut_short and call is tool_calls[-1] and not isinstance(_parsed(text), dict):
            item["status"] = "incomplete"
        items.append(item)
    return items


def _meaning(name: str, arguments: str) -> tuple[str, str]:
    """A gateway that tells a call again may write its JSON afresh."""
    parsed = _parsed(arguments.strip() or "{}")
    return name, arguments if parsed is None else canonical(parsed)


def call_item(call_id: str, name: str, arguments: str, tools: ChatTools) -> Json:
    call_id = short_id(call_id) if len(call_id) > _MAX_CALL_ID else call_id
    item = {"type": "function_call", "call_id": call_id, "name": name, "status": "completed"}
    item.update(tools.marks.get(name, ()))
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


def usage_of(usage: Any) -> Json:
    if not usage:
        return {}
    used = usage.get("prompt_tokens") or 0
    # On xAI and Gemini only the total counts reasoning.
    made = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - used)
    counts: Json = {"input_tokens": used, "output_tokens": made, "total_tokens": used + made}
    for theirs, ours in (("prompt", "input"), ("completion", "output")):
        if details := usage.get(f"{theirs}_tokens_details"):
            counts[f"{ours}_tokens_details"] = {k: v for k, v in details.items() if v is not None}
    return counts
