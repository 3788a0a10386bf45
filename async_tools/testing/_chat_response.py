"""A response as a Chat completion, and as the chunks that would have carried it."""

import json

from .._types.json import Json
from ._events import Pace, Timed
from ._script import CALLS
from ._server import Answer


def completion(answer: Answer) -> Json:
    if answer.error:
        return {"error": answer.error}
    message: Json = {"role": "assistant", "content": None}
    for item in _output(answer.response):
        for field, text in _texts(item):
            message[field] = (message.get(field) or "") + text
        if item["type"] in CALLS:
            message.setdefault("tool_calls", []).append(_tool_call(item))
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer.response)}
    head = _head(answer.response, "chat.completion")
    return {**head, "choices": [choice], "usage": _usage(answer.response)}


def chunks_of(answer: Answer, pace: Pace, *, with_usage: bool) -> Timed:
    response, calls = answer.response, 0
    head = _head(response, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield pace.first_token, chunk({"role": "assistant"})
    for item in _output(response):
        for field, text in _texts(item):
            yield from ((delay, chunk({field: word})) for delay, word in pace.words(text))
        if item["type"] in CALLS:
            call = _tool_call(item)
            begun = {**call, "index": calls, "function": {**call["function"], "arguments": ""}}
            yield 0, chunk({"tool_calls": [begun]})
            for delay, piece in pace.pieces(call["function"]["arguments"]):
                fragment = {"index": calls, "function": {"arguments": piece}}
                yield delay, chunk({"tool_calls": [fragment]})
            calls += 1
    if answer.error:
        yield 0, {"error": answer.error}
    elif not answer.breaks:
        yield 0, chunk({}, _finish_reason(response))
        if with_usage:
            yield 0, {**head, "choices": [], "usage": _usage(response)}


def _output(response: Json) -> list[Json]:
    """Chat has one id for a call, so separate calls that share a `call_id` get their own."""
    output, owners = [], dict[str, str]()
    for item in response["output"]:
        if item["type"] in CALLS and owners.setdefault(item["call_id"], item["id"]) != item["id"]:
            item = {**item, "call_id": f"{item['call_id'].partition('_')[0]}_{item['id'][-24:]}"}
        output.append(item)
    return output


def _texts(item: Json) -> list[tuple[str, str]]:
    """The message's fields that this item adds to, and what it adds."""
    if item["type"] == "reasoning":
        return [("reasoning_content", part["text"]) for part in item.get("summary") or ()]
    return [
        ("refusal", part["refusal"]) if part["type"] == "refusal" else ("content", part["text"])
        for part in (item["content"] if item["type"] == "message" else ())
    ]


def _tool_call(item: Json) -> Json:
    arguments = item["arguments"] if "arguments" in item else json.dumps({"input": item["input"]})
    function = {"name": item["name"], "arguments": arguments}
    return {"id": item["call_id"], "type": "function", "function": function}


def _finish_reason(response: Json) -> str:
    if response["status"] == "incomplete":
        return "length"
    return "tool_calls" if any(item["type"] in CALLS for item in response["output"]) else "stop"


def _head(response: Json, kind: str) -> Json:
    head = {"id": response["id"].replace("resp_", "chatcmpl-"), "object": kind}
    return {**head, "created": response["created_at"], "model": response["model"]}


def _usage(response: Json) -> Json:
    usage = response["usage"]
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
    }
