"""Translate a request's fields from the Responses spelling to Chat's.

A field that we do not know passes through, since servers have many of their own. One that asks for
what Chat cannot do is refused by name, because dropping it would silently change the request.
"""

import re
from typing import Any

from ..._types.json import Json
from .servers import Server
from .tools import ChatTools, cannot

_RESPONSES_ONLY = {
    "access_programs",
    "background",
    "background_options",
    "context_management",
    "conversation",
    "image",
    "max_tool_calls",
    "previous_response_id",
    "prompt",
    "storage_routing",
    "top_logprobs",
}
_INSTEAD = {
    "messages": "pass them to run()",
    "functions": "give the tools to the Executor",
    "function_call": "use 'tool_choice'",
}
_HANDLED_ELSEWHERE = ("input", "instructions", "tools", "tool_choice", "stream_options")
_KNOW_ONLY_MAX_TOKENS = ("deepseek", "mistral", "ollama", "openrouter")
_ALWAYS_REASONS = re.compile(r"gpt-6(\.\d+)?-astra|gpt-6\.[1-9]\d*-sol")
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?:-|$)")


def chat_fields(body: Json, tools: ChatTools, server: Server, *, stream: bool) -> Json:
    """Every field but `messages`. What Chat cannot do is a `ValueError` that names it."""
    fields: Json = {"stream": stream}
    for name, value in body.items():
        if value is not None and name not in _HANDLED_ELSEWHERE:
            fields.update(_translate_field(name, value, server))
    if stream and server.vendor != "mistral":  # It refuses this field, and sends usage unasked.
        fields["stream_options"] = {"include_usage": True, **(body.get("stream_options") or {})}
    fields.update(_tool_fields(tools.functions, body.get("tool_choice"), server))
    if "tools" not in fields:
        fields.pop("parallel_tool_calls", None)
    elif server.vendor == "openai":
        _stop_reasoning_beside_tools(fields)
    elif server.vendor == "deepseek":
        _stop_thinking_if_forced(fields)
    return fields


def _translate_field(name: str, value: Any, server: Server) -> Json:
    match name:
        case "max_output_tokens":
            is_older = server.vendor in _KNOW_ONLY_MAX_TOKENS or server.has_mistral_model
            return {"max_tokens" if is_older else "max_completion_tokens": value}
        case "reasoning":
            return _reasoning(value)
        case "text":
            return _text(value)
        case "include":
            for each in value:
                if each != "reasoning.encrypted_content":
                    raise cannot(f"'include' with {each!r}")
            return {}
        case "store" if not value:  # That is the default, and some servers refuse the field.
            return {}
        case "truncation":
            if value != "disabled":
                raise cannot("'truncation'", "trim the history in before_round")
            return {}
        case "n" if value != 1:
            raise cannot("'n' above 1 in a run", "a run follows one choice")
    if name in _INSTEAD:
        raise cannot(f"{name!r} in `request`", _INSTEAD[name])
    if name not in _RESPONSES_ONLY:
        return {name: value}
    if value:
        raise cannot(repr(name))
    return {}


def _reasoning(reasoning: Json) -> Json:
    rest = {name: value for name, value in reasoning.items() if value is not None}
    for name in rest.keys() & {"context", "mode"}:
        raise cannot(f"'reasoning.{name}'")
    for name in ("summary", "generate_summary"):  # A Chat server shows its reasoning unasked.
        rest.pop(name, None)
    fields = {"reasoning_effort": rest.pop("effort")} if "effort" in rest else {}
    return {**fields, "reasoning": rest} if rest else fields


def _text(text: Json) -> Json:
    fields = {name: value for name, value in text.items() if value is not None}
    form = dict(fields.pop("format", {"type": "text"}))
    kind = form.pop("type", None)
    if kind != "text":
        fields["response_format"] = {"type": kind, **({kind: form} if form else {})}
    return fields


def _tool_fields(functions: dict[str, Json], choice: Any, server: Server) -> Json:
    """Only OpenAI obeys a choice strictly. Others are shown just the tools that it allows."""
    names = list(functions)
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        names = [_chosen_name(each, functions) for each in allowed["tools"]]
        # After the first round the engine sets the outer `mode`, so that one wins.
        choice = choice.get("mode") or allowed.get("mode", "auto")
        if server.vendor == "openai":
            allowed = {"mode": choice, "tools": [_named(name) for name in names]}
            choice = {"type": "allowed_tools", "allowed_tools": allowed}
    elif isinstance(choice, dict):
        names = [_chosen_name(choice, functions)]
        choice = _named(names[0])
    if not names or (choice == "none" and server.vendor == "ollama"):  # It ignores a choice.
        return {}
    offer = {"tools": [functions[n] for n in (functions if server.vendor == "openai" else names)]}
    return {**offer, "tool_choice": choice} if choice else offer


def _chosen_name(choice: Json, functions: dict[str, Json]) -> str:
    if choice.get("type") not in ("function", "custom"):
        raise cannot(f"a 'tool_choice' of the type {choice.get('type')!r}")
    name: str = choice.get("function", choice).get("name")
    if name not in functions:
        raise ValueError(f"'tool_choice' names {name!r}, and the tools are {list(functions)}")
    return name


def _named(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def _stop_reasoning_beside_tools(fields: Json) -> None:
    """From gpt-5.4, OpenAI takes tools on Chat only while the model does not reason."""
    if _ALWAYS_REASONS.match(fields["model"]):
        raise cannot(f"tools on {fields['model']}, whose reasoning cannot be turned off")
    match = _GPT_VERSION.match(fields["model"])
    version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    if version >= (5, 4) and fields.get("reasoning_effort", "none") != "none":
        raise cannot(f"'reasoning.effort' beside tools on {fields['model']}")
    if version >= (5, 6):  # These reason by default.
        fields["reasoning_effort"] = "none"


def _stop_thinking_if_forced(fields: Json) -> None:
    """DeepSeek thinks by default, and refuses a forced `tool_choice` while it does."""
    if fields.get("tool_choice", "auto") in ("auto", "none"):
        return
    thinking = fields.setdefault("thinking", {"type": "disabled"})
    if thinking.get("type") != "disabled" or "reasoner" in fields["model"]:
        raise cannot("a forced 'tool_choice' while DeepSeek is thinking", "give up one of them")
