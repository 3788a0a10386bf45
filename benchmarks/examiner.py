"""Checks each request against the script, so that nobody can be fast by being wrong."""

import json
from typing import Any

from benchmarks.script import Script, call_id
from benchmarks.wire import Json, Reply, render


class WrongRequest(Exception):
    pass


class Examiner:
    """Keeps no state between requests: the outputs in one tell how far its conversation is."""

    def __init__(self, script: Script) -> None:
        self.stream = script.stream
        self.tool_names = {call.name for calls in script.rounds for call in calls}
        self.ids: list[str] = []
        self.values: list[Any] = []
        self.replies = {0: render(script, 0)}  # by the number of outputs received
        for number, calls in enumerate(script.rounds):
            self.ids += [call_id(number, index) for index in range(len(calls))]
            self.values += [call.expected for call in calls]
            self.replies[len(self.ids)] = render(script, number + 1)

    def reply_to(self, request: Json) -> Reply:
        if bool(request.get("stream")) != self.stream:
            raise WrongRequest(f"this script needs stream={self.stream}")
        if missing := self.tool_names - {tool["name"] for tool in request.get("tools", [])}:
            raise WrongRequest(f"tools not declared: {sorted(missing)}")

        items = request["input"] if isinstance(request["input"], list) else []
        calls = [item for item in items if item.get("type") == "function_call"]
        outputs = [item for item in items if item.get("type") == "function_call_output"]
        due = self.ids[: len(calls)]
        if len(calls) not in self.replies or [call["call_id"] for call in calls] != due:
            raise WrongRequest("the calls were not replayed whole and in order")
        if [output["call_id"] for output in outputs] != due:
            raise WrongRequest("each call needs one output, in the order of the calls")
        for output, value in zip(outputs, self.values, strict=False):
            if not carries(output["output"], value):
                raise WrongRequest(f"expected {value!r:.200}, got {output['output']!r:.200}")
        return self.replies[len(outputs)]


def carries(output: str, value: Any) -> bool:
    """Whether the output is the value: as text, as JSON, or in async-tools' envelope."""
    if output == value:
        return True
    try:
        return json.loads(output) in (value, {"ok": True, "data": value})
    except ValueError:
        return False
