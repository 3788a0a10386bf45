"""Tell a run to a front end that keeps its own copy of the chat. No I/O.

The client may have none of the run, or its beginning. It is told the rest: first from what is
stored, then from events, and then from the result, in case another request carried the run on.
"""

from .._types.json import Json
from .._types.outcomes import failure
from .._types.stored import Wait
from ..journal import Approval
from ._front_end import FrontEnd
from ._problems import Problem
from ._replay import texts_of
from ._responses import Outcome
from ._sse import stream_event

_AWAITING = failure("awaiting_approval", "Not run yet: it waits for a decision.")._asdict()
_STARTED = failure("answer_later", "It has been started, and has no result yet.")._asdict()
_DENIED = failure("denied", "This call was declined.")._asdict()


def shown_id(run_id: str, wait: Wait) -> str:
    """The id that a client is shown this call with. A sub-agent's job has that of its caller."""
    if len(wait.calls) > 1 and wait.pending.kind != "later":
        return f"{run_id}-{wait.pending.id}"
    return own_id(run_id, wait)


def own_id(run_id: str, wait: Wait) -> str:
    """The id of the run's own call, which is this one or leads to it."""
    return f"{run_id}-{wait.calls[0].round}-{wait.calls[0].index}"


class Narrator:
    def __init__(self, front: FrontEnd, run_id: str, stored: Json | None) -> None:
        """`stored` is the run so far, with only its own items."""
        self.headers, self._front = front.headers, front
        self._begin(run_id, stored)

    def go_on(self, result: Json, run_id: str, stored: Json | None) -> None:
        """Tell the rest of this run, and turn to the chat's next without ending the stream."""
        self._tell_the_rest(result)
        self._close()
        self._settle(result)
        self._begin(run_id, stored)

    def _begin(self, run_id: str, stored: Json | None) -> None:
        self.waits: list[Wait] = []
        """What the run's calls wait or waited for, as they stand when it ends."""
        self._run_id = run_id
        self._open: str | None = None
        self._is_blank = False
        held = self._front.start(run_id)
        self._calls: dict[str, str | None] = dict.fromkeys(held.calls)
        """The calls that the client knows, and the status that it has been told of each."""
        kept = {self._id(call): call["round"] for call in stored["calls"]} if stored else {}
        self._round = max((kept[id] for id in held.calls if id in kept), default=0)
        if (held.last_calls or held.last_text) and not held.last_calls & kept.keys():
            self._round += 1  # the answer, or a round that was cut off
            if held.last_calls or not stored or held.last_text != texts_of(stored).get(self._round):
                self._forget()
        if stored:
            self._catch_up(stored, texts_of(stored))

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
            self._tell_the_rest(result)
        self._close()
        if isinstance(outcome, Problem):
            self._front.fail(outcome)
        else:
            summary = {key: outcome[key] for key in ("run_id", "status", "reason", "pending")}
            self._front.finish(summary, self._settle(outcome))
        last = self._front.last_line
        return self._flush() + (f"data: {last}\n\n".encode() if last else b"")

    def _tell_the_rest(self, result: Json) -> None:
        self._catch_up(result, texts_of(result | {"items": _last_turn(result["items"])}))

    def _catch_up(self, result: Json, texts: dict[int, str]) -> None:
        ended: dict[int, list[Json]] = {}
        for call in result["calls"]:
            if call["status"] != "pending":
                ended.setdefault(call["round"], []).append(call)
        for round in sorted(texts.keys() | ended.keys()):
            if round > self._round or (round == self._round and self._is_blank):
                self._write(round, "text", texts.get(round, ""))
            for call in ended.get(round, ()):
                self._tell(round, self._id(call), call)

    def _settle(self, result: Json) -> dict[str, Approval]:
        """Gives the approvals to ask for, and leaves open the calls that the client is to answer.

        Any other call that was left open would hold the client up, so it is shown as waiting.
        """
        mine = {each["id"] for each in result["pending"] if each["may_decide"]}
        waiting = [call for call in result["calls"] if call["status"] == "pending"]
        round, asked, left_open = waiting[0]["round"] if waiting else 0, {}, set()
        jobs = [wait.calls[-1] for wait in self.waits if wait.pending.kind == "later"]
        for wait in self.waits:
            id, call = shown_id(self._run_id, wait), wait.calls[-1]
            shown = {"name": wait.pending.name, "arguments": wait.pending.arguments}
            if wait.pending.kind == "later" and len(wait.calls) > 1:
                continue
            if call.status != "pending":
                if id in self._calls:
                    self._tell(0, id, shown | {"status": call.status, "output": call.output})
            elif wait.pending.id in mine:
                self._tell(round, id, shown, is_clients=wait.pending.kind == "client")
                left_open.add(id)
                if wait.approval:
                    asked[id] = wait.approval
            elif wait.pending.kind == "later" or any(call is job for job in jobs):
                self._tell(round, id, shown | _STARTED)
            elif wait.approval:
                is_denied = wait.approval.approved is False
                self._tell(round, id, shown | (_DENIED if is_denied else _AWAITING))
            else:  # The client's answer has been recorded, and has yet to be taken up.
                left_open.add(id)
        for each in waiting:
            id = self._id(each)
            if id in self._calls and not self._calls[id] and id not in left_open:
                self._tell(round, id, each | _AWAITING)
        return asked

    def _tell(self, round: int, id: str, call: Json, *, is_clients: bool = False) -> None:
        if id not in self._calls:
            self._enter(round)
            self._close()
            self._front.call(self._round_id, id, call, is_clients=is_clients)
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


def _last_turn(items: list[Json]) -> list[Json]:
    return items[
        max((n for n, item in enumerate(items) if item.get("role") == "user"), default=0) :
    ]
