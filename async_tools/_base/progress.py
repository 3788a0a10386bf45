"""Where a conversation stands: all that another process would need to carry it on."""

from dataclasses import dataclass, field

from .json import Json
from .records import Call, Round
from .reply import Reply


@dataclass(slots=True)
class Progress:
    request: Json
    """The body fields that the run began with. Its `tools` are the hosted ones alone."""
    tools: dict[str, Json]
    """The schema of each of the run's own tools."""
    items: list[Json] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    rounds: int = 0
    """How many responses have been answered; `items` and `calls` go that far."""
    reply: Reply | None = None
    """The response being answered."""
    response_id: str | None = None
    sent: int = 0
    """How many of the items the server has seen."""
    usage: Json = field(default_factory=dict)
    unknown_writes: set[str] = field(default_factory=set)

    @property
    def has_server_state(self) -> bool:
        """An unstored response cannot be chained to, so the run's own items are sent again."""
        chains = "previous_response_id" in self.request and self.request.get("store") is not False
        return chains or "conversation" in self.request

    def receive(self, reply: Reply) -> None:
        self.reply = reply
        self.response_id = reply.id
        _add(self.usage, reply.usage)

    def advance(self, answered: Round) -> None:
        self.items += answered.items
        self.calls += answered.calls
        self.sent = len(self.items) - len(answered.outputs)
        self.rounds += 1
        self.reply = None


def _add(total: Json, usage: Json) -> None:
    for name, count in usage.items():
        if isinstance(count, dict):
            _add(total.setdefault(name, {}), count)
        elif isinstance(count, int | float):
            total[name] = total.get(name, 0) + count
