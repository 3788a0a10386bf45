"""Where a conversation stands: all that another process would need to carry it on."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._types.calls import Place, place_of, portable
from .._types.events import ResponseEnded
from .._types.json import Json
from .._types.limits import Limits
from .._types.records import Call, Pending, Round
from .._types.reply import Reply


class Ending(NamedTuple):
    """How a run ended for good."""

    status: str
    reason: str | None = None
    text: str = ""
    output: Any = None


class Waiting(NamedTuple):
    """A write with `pause=False` that the run has gone on without."""

    place: Place
    pending: Pending
    marks: list[str]
    """A later write that has one of these is skipped."""


@dataclass(slots=True)
class Progress:
    request: Json
    """The run's body fields, with secrets hidden. Its `tools` are the hosted ones alone."""
    tools: dict[str, Json]
    """The schema of each of the run's own tools."""
    items: list[Json] = field(default_factory=list)
    """Only ever appended to, as are `calls` and `responses`, except by `amend`."""
    calls: list[Call] = field(default_factory=list)
    rounds: int = 0
    """How many responses have been answered; `items` and `calls` go that far."""
    reply: Reply | None = None
    """The response being answered."""
    offered: list[str] | None = None
    """The tools that its request named, if a hook chose them."""
    response_id: str | None = None
    sent: int = 0
    """How many of the items the server has seen."""
    usage: Json = field(default_factory=dict)
    responses: list[ResponseEnded] = field(default_factory=list)
    unknown_writes: set[str] = field(default_factory=set)
    state: Json = field(default_factory=dict)
    """`ctx.state` as it was last kept. It is replaced, never changed."""
    limits: Limits | None = None
    """The run's own, in place of the executor's."""
    waiting: list[Waiting] = field(default_factory=list)
    ending: Ending | None = None

    def custom_tools(self) -> list[str]:
        """Also those that a hook has hidden, so that a call to one gets its `unknown_tool`."""
        return [name for name, schema in self.tools.items() if schema["type"] == "custom"]

    @property
    def has_server_state(self) -> bool:
        """An unstored response cannot be chained to, so the run's own items are sent again."""
        chains = "previous_response_id" in self.request and self.request.get("store") is not False
        return chains or "conversation" in self.request

    def receive(self, reply: Reply) -> None:
        self.reply = reply
        self.response_id = reply.id

    def text(self) -> str:
        return self.reply.text() if self.reply else ""

    def spend(self, usage: Json) -> None:
        _add(self.usage, usage)

    def to_keep(self, answered: Round) -> list[Json]:
        """A fallback server's reasoning and ids would make the run's own server refuse them all."""
        return portable(answered.items) if self.reply and self.reply.foreign else answered.items

    def advance(self, answered: Round) -> None:
        self.items += self.to_keep(answered)
        self.calls += answered.calls
        self.sent = len(self.items) - len(answered.outputs)
        self.rounds += 1
        self.reply = self.offered = None

    def call_at(self, place: Place) -> Call:
        return self.calls[bisect_left(self.calls, place, key=place_of)]

    def amend(self, call: Call) -> None:
        """A write that waited has ended. The items keep what the model was told."""
        place = place_of(call)
        self.calls[bisect_left(self.calls, place, key=place_of)] = call
        self.waiting = [each for each in self.waiting if each.place != place]


def _add(total: Json, usage: Json) -> None:
    for name, count in usage.items():
        if isinstance(count, dict):
            _add(total.setdefault(name, {}), count)
        elif isinstance(count, int | float):
            total[name] = total.get(name, 0) + count
