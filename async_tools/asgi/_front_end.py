"""What a front end's protocol has to say: how it asks, and how it spells each part of a run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from .._types.json import Json
from .._types.waiting import Answer
from ..journal import Approval
from ._bodies import Decision
from ._content import Content
from ._problems import Problem


class Submission(NamedTuple):
    """All that is taken from a request."""

    thread_id: str
    message_id: str
    content: Content
    decisions: dict[str, Decision]
    outputs: dict[str, Answer]
    """What the client has given as the output of a call, by the id that the call was shown with."""


class Held(NamedTuple):
    """What a client shows of a run already. It changes only what that client is sent."""

    calls: set[str]
    last_calls: set[str]
    """Those of its last round."""
    last_text: str


class FrontEnd(ABC):
    """One request. `kind` is "text" or "reasoning", and `round_id` is unique to the round."""

    headers: ClassVar[Mapping[str, str]] = {}
    last_line: ClassVar[str | None] = None
    submission: Submission

    def __init__(self) -> None:
        self.said: list[Json] = []

    def say(self, type: str, **fields: object) -> None:
        self.said.append({"type": type, **fields})

    def has_message_after(self, run_id: str) -> bool:
        """Whether the user's last message follows something of this run, so is not its question."""
        return False

    @abstractmethod
    def start(self, run_id: str) -> Held: ...

    @abstractmethod
    def new_round(self, round_id: str) -> None: ...

    @abstractmethod
    def reset_round(self, round_id: str) -> None: ...

    @abstractmethod
    def open_text(self, round_id: str, kind: str) -> None: ...

    @abstractmethod
    def add_text(self, round_id: str, kind: str, text: str) -> None: ...

    @abstractmethod
    def close_text(self, round_id: str, kind: str) -> None: ...

    @abstractmethod
    def call(self, round_id: str, id: str, call: Json, *, is_clients: bool) -> None:
        """`call` has its `name` and `arguments`. The client answers it if it `is_clients`."""

    @abstractmethod
    def emitted(self, id: str, data: object) -> None: ...

    @abstractmethod
    def output(self, id: str, status: str, output: str | list[Json]) -> None: ...

    @abstractmethod
    def finish(self, summary: Json, asked: dict[str, Approval]) -> None:
        """`asked` has each approval to ask for, by the id of its call."""

    @abstractmethod
    def fail(self, problem: Problem) -> None: ...
