"""Tell a run to a front end that keeps its own copy of the chat. No I/O.

The client may have none of the run, or its beginning. It is told the rest: first from what is
stored, then from events, and then from the result, in case another request carried the run on.
"""

from .._types.calls import OUTPUT_TYPES
from .._types.json import Json
from .._types.outcomes import failure
from .._types.reply import text_of
from ..journal import Approval
from ._front_end import FrontEnd
from ._problems import Problem
from ._responses import Outcome
from ._runs import Requested
from ._sse import stream_event

_AWAITING = failure("awaiting_approval", "Not run yet: it waits for a decision.")._asdict()
_DENIED = failure("denied", "This call was declined.")._asdict()


class Narrator:
    def __init__(self, front: FrontEnd, run_id: str, stored: Json | None) -> None:
        self.headers = front.headers
        self.requests: list[Requested] = []
        """The run's requests for approval, as they stand when it ends."""
        self._front, self._run_id = front, run_id
        self._open: str | None = None
        self._is_blank = False
        held = front.start(run_id)
        self._calls: dict[str, str | None] = dict.fromkeys(held.calls)
        """The calls that the client knows, and the status that it has been told of each."""
        kept = {self._id(call): call["round"] for call in stored["calls"]} if stored else {}
        self._round = max((kept[id] for id in held.calls if id in kept), default=0)
        if (held.last_calls or held.last_text) and not held.last_calls & kept.keys():
            self._round += 1  # the answer, or a round that was cut off
            if held.last_calls or not stored or held.last_text != _texts(stored).get(self._round):
                self._forget()
        if stored:
            self._catch_up(stored)

    def event(self, name: str, data: Json) -> bytes:
        if name in ("round_started", "round_discarded") and data["round"] == self._round:
            self._forget()
        elif name in ("text_delta", "reasoning_delta"):
            self._write(data["round"], name.removesuffix("_delta"), data["text"])
        elif name == "call_emitted":
            self._front.emitted(self._id(data), data["data"])
        elif name in ("call_started", "call_ended"):
            if self._calls.get(self._id(data)) == "cancelled":  # it changed after it had started
                del self._calls[self._id(data)]
            self._tell(data["round"], self._id(data), data)
        return self._flush()

    def end(self, outcome: Outcome) -> bytes:
        if result := outcome.beside.get("result") if isinstance(outcome, Problem) else outcome:
            self._catch_up(result)
        self._close()
        if isinstance(outcome, Problem):
            self._front.fail(outcome)
        else:
            summary = {key: outcome[key] for key in ("run_id", "status", "reason", "pending")}
            self._front.finish(summary, self._settle(outcome))
        last = self._front.last_line
        return self._flush() + (f"data: {last}\n\n".encode() if last else b"")

    def _catch_up(self, result: Json) -> None:
        ended: dict[int, list[Json]] = {}
        for call in result["calls"]:
            if call["status"] != "pending":
                ended.setdefault(call["round"], []).append(call)
        texts = _texts(result)
        for round in sorted(texts.keys() | ended.keys()):
            if round > self._round or (round == self._round and self._is_blank):
                self._write(round, "text", texts.get(round, ""))
            for call in ended.get(round, ()):
                self._tell(round, self._id(call), call)

    def _settle(self, result: Json) -> dict[str, Approval]:
        """Gives the approvals to ask for. Any other call left open would hold the client up."""
        mine = {each["id"] for each in result["pending"] if each["may_decide"]}
        waiting = [call for call in result["calls"] if call["status"] == "pending"]
        round, asked = waiting[0]["round"] if waiting else 0, {}
        for request, call in self.requests:
            own = {"round": call.round, "index": call.index, "call_id": call.call_id}
            is_inner = not any(own.items() <= each.items() for each in result["calls"])
            id = f"{self._run_id}-{request.id}" if is_inner else self._id(own)
            shown = {"name": request.name, "arguments": request.arguments}
            if request.id in mine and call.status == "pending":
                self._tell(round, id, shown)
                asked[id] = request
            elif call.status == "pending":
                self._tell(round, id, shown | (_DENIED if request.approved is False else _AWAITING))
            elif id in self._calls:
                self._tell(0, id, shown | {"status": call.status, "output": call.output})
        for each in waiting:
            id = self._id(each)
            if id in self._calls and not self._calls[id] and id not in asked:
                self._tell(round, id, each | _AWAITING)
        return asked

    def _tell(self, round: int, id: str, call: Json) -> None:
        if id not in self._calls:
            self._enter(round)
            self._close()
            self._front.call(self._round_id, id, call["name"], call["arguments"])
        status = call.get("status")
        if status and status != self._calls.get(id):
            self._front.output(id, status, call["output"])
        self._calls[id] = status

    def _write(self, round: int, kind: str, text: str) -> None:
        if text:
            self._enter(round)
            if self._open != kind:
                self._close()
                self._open = kind
                self._front.open_text(self._round_id, kind)
            self._front.add_text(self._round_id, kind, text)

    def _enter(self, round: int) -> None:
        self._is_blank = False
        if round > self._round:
            self._close()
            self._round = round
            self._front.new_round(self._round_id)

    def _close(self) -> None:
        if self._open:
            self._front.close_text(self._round_id, self._open)
            self._open = None

    def _forget(self) -> None:
        if not self._is_blank:
            self._close()
            self._front.reset_round(self._round_id)
            gone = f"{self._round_id}-"
            self._calls = {id: told for id, told in self._calls.items() if not id.startswith(gone)}
            self._is_blank = True

    @property
    def _round_id(self) -> str:
        return f"{self._run_id}-{self._round}"

    def _id(self, call: Json) -> str:
        """Not the model's own, which may repeat."""
        return f"{self._run_id}-{call['round']}-{call['index']}"

    def _flush(self) -> bytes:
        said, self._front.said = self._front.said, []
        return b"".join([stream_event(None, each) for each in said])


def _texts(result: Json) -> dict[int, str]:
    """What the model said in each round. Items don't name their round, but their calls do."""
    items, rounds = result["items"], [call["round"] for call in result["calls"]]
    start = max((n for n, item in enumerate(items) if item.get("role") == "user"), default=0)
    rounds.append(rounds[-1] + 1 if rounds else 1)
    texts: dict[int, str] = {}
    answered = 0
    for item in items[start + 1 :]:
        round = rounds[min(answered, len(rounds) - 1)]
        texts[round] = texts.get(round, "") + text_of([item])
        answered += item.get("type") in OUTPUT_TYPES
    if result["status"] == "completed" and not texts.get(rounds[-1]):
        texts[rounds[-1]] = result["text"]  # a final tool's value
    return texts
