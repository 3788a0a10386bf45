"""Checks each request against the script, so that nobody can be fast by being wrong."""

import itertools
import json
from functools import cache, partial
from typing import Any

from benchmarks.framing import Reply, render
from benchmarks.script import Json, Script, Wire, call_id, response_id

ID_START = "resp_" + "0" * 24


class WrongRequest(Exception):
    pass


class Examiner:
    """Keeps no state between requests: the outputs in one tell how far its conversation is."""

    def __init__(self, script: Script) -> None:
        self.stream = script.stream
        self.render = cache(partial(render, script))
        self.tool_names = {call.name for calls in script.rounds for call in calls}
        self.serials = itertools.count(1)
        self.ids: list[str] = []
        self.values: list[Any] = []
        self.rounds = {0: 0}  # by the number of outputs received
        self.calls_of: dict[str, range] = {}  # by the id of the response that made them
        for number, calls in enumerate(script.rounds):
            self.calls_of[response_id(number)] = range(len(self.ids), len(self.ids) + len(calls))
            self.ids += [call_id(number, index) for index in range(len(calls))]
            self.values += [call.expected for call in calls]
            self.rounds[len(self.ids)] = number + 1

    def reply_to(self, wire: Wire, request: Json) -> Reply:
        if wire != "websocket" and bool(request.get("stream")) != self.stream:
            raise WrongRequest(f"this script needs stream={self.stream}")
        declared = {tool.get("function", tool)["name"] for tool in request.get("tools", [])}
        if missing := self.tool_names - declared:
            raise WrongRequest(f"tools not declared: {sorted(missing)}")

        calls, outputs = chat_history(request) if wire == "chat" else history(request)
        if previous := request.get("previous_response_id"):
            previous = ID_START + previous[len(ID_START) :]
            if wire != "websocket" or calls or previous not in self.calls_of:
                raise WrongRequest("only a socket can go on from a response, with its outputs")
            due = self.calls_of[previous]
        elif len(calls) in self.rounds and calls == self.ids[: len(calls)]:
            due = range(len(calls))
        else:
            raise WrongRequest("the calls were not replayed whole and in order")
        if [id for id, _ in outputs] != self.ids[due.start : due.stop]:
            raise WrongRequest("each call needs one output, in the order of the calls")
        for (_, output), value in zip(outputs, self.values[due.start : due.stop], strict=True):
            if not carries(output, value):
                raise WrongRequest(f"expected {value!r:.200}, got {output!r:.200}")
        reply = self.render(wire, self.rounds[due.stop], request.get("stream_id"))
        if wire != "websocket":
            return reply
        # On a socket, a response with an earlier one's id would be taken for a repeat of it.
        unique = b"resp_%024d" % next(self.serials)
        return [(at, data.replace(ID_START.encode(), unique)) for at, data in reply]


def history(request: Json) -> tuple[list[str], list[tuple[str, str]]]:
    """The ids of the calls, and the outputs with theirs."""
    items = request["input"] if isinstance(request["input"], list) else []
    return (
        [item["call_id"] for item in items if item.get("type") == "function_call"],
        [(i["call_id"], i["output"]) for i in items if i.get("type") == "function_call_output"],
    )


def chat_history(request: Json) -> tuple[list[str], list[tuple[str, str]]]:
    messages = request["messages"]
    return (
        [call["id"] for message in messages for call in message.get("tool_calls") or ()],
        [(m["tool_call_id"], m["content"]) for m in messages if m["role"] == "tool"],
    )


def carries(output: str, value: Any) -> bool:
    """Whether the output is the value: as text, as JSON, or in async-tools' envelope."""
    if output == value:
        return True
    try:
        return json.loads(output) in (value, {"ok": True, "data": value})
    except ValueError:
        return False
