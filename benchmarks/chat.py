"""What the scripted model says in Chat Completions: whole, or as chunks and their times."""

from collections.abc import Iterator

from benchmarks.script import ANSWER, MODEL, Json, Script, call_id, compact, split

USAGE = {
    "prompt_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 0},
    "completion_tokens": 50,
    "completion_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 150,
}


def whole(script: Script, round_number: int) -> Json:
    calls = tool_calls(script, round_number)
    said = {"content": None, "tool_calls": calls} if calls else {"content": ANSWER}
    only = choice("message", {"role": "assistant", **said}, "tool_calls" if calls else "stop")
    return completion(round_number, "chat.completion", [only], USAGE)


def events(script: Script, round_number: int) -> list[tuple[float, Json]]:
    def chunk(choices: list[Json], usage: Json | None = None) -> Json:
        return completion(round_number, "chat.completion.chunk", choices, usage)

    calls, end = tool_calls(script, round_number), script.seconds_for(round_number)
    if calls:
        deltas = list(call_deltas(script, calls))
    else:
        deltas = [(end, {"content": text}) for text in split(ANSWER, script.delta_characters)]
    return [
        (0, chunk([choice("delta", {"role": "assistant", "content": None})])),
        *((due, chunk([choice("delta", delta)])) for due, delta in deltas),
        (end, chunk([choice("delta", {}, "tool_calls" if calls else "stop")])),
        (end, chunk([], USAGE)),
    ]


def tool_calls(script: Script, round_number: int) -> list[Json]:
    calls = script.rounds[round_number] if round_number < len(script.rounds) else []
    return [
        {
            "id": call_id(round_number, index),
            "type": "function",
            "function": {"name": call.name, "arguments": compact(call.arguments)},
        }
        for index, call in enumerate(calls)
    ]


def call_deltas(script: Script, calls: list[Json]) -> Iterator[tuple[float, Json]]:
    due = script.first_token_seconds
    for index, call in enumerate(calls):
        begun = {"index": index, **call, "function": {**call["function"], "arguments": ""}}
        yield due, {"tool_calls": [begun]}
        for due, text in script.deltas(index, call["function"]["arguments"]):
            yield due, {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def choice(field: str, said: Json, finish_reason: str | None = None) -> Json:
    return {"index": 0, field: said, "logprobs": None, "finish_reason": finish_reason}


def completion(round_number: int, kind: str, choices: list[Json], usage: Json | None) -> Json:
    return {
        "id": f"chatcmpl-{round_number:029}",
        "object": kind,
        "created": 1_790_000_000,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_0000000000",
        "choices": choices,
        "usage": usage,
    }
