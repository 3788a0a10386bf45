"""The observer seam. Events, logs and tracing hang on it, and cannot change or fail a run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._types.events import ResponseEnded
from .._types.json import Json
from .._types.records import Call, Result
from .._types.reply import Reply

if TYPE_CHECKING:
    import httpx2


class Observer:
    """Told of one run as it happens. It must not wait, and what it is given is not its own."""

    def run_started(self, run_id: str, request: Json) -> None: ...

    def round_started(self, round: int) -> None: ...

    def request_started(
        self, fields: Json, url: "httpx2.URL", api: str, stream: bool, is_fallback: bool
    ) -> None:
        """`fields` is the body without its input and the run's tools. Its secrets are wrapped."""

    def text(self, round: int, text: str) -> None: ...

    def reasoning(self, round: int, text: str) -> None: ...

    def output(self, round: int, value: object, tool: str | None) -> None:
        """Only a run with a listener is told of this."""

    def request_ended(self, ending: Reply | BaseException, usage: Json) -> None: ...

    def response_ended(self, response: ResponseEnded) -> None: ...

    def round_discarded(self, round: int, reason: str) -> None: ...

    def call_started(self, call: Call) -> None: ...

    def tool_started(self, calls: list[Call]) -> None:
        """In the task of one call or batch. Context variables set here last as long as it does."""

    def hooks_started(self, call: Call) -> None:
        """In the task where one call of a batch has its hooks."""

    def emitted(self, call: Call, data: object) -> None:
        """In any thread."""

    def call_ended(self, call: Call, error: BaseException | None) -> None: ...

    def prefetch_ended(self, guess: Call) -> None:
        """Of a prefetch, only this, `tool_started` and `hooks_started` are told."""

    def prefetch_used(self, call: Call, guess: Call) -> None:
        """The model's call takes the output of a prefetch, and is about to end."""

    def excess_refused(self, calls: list[Call]) -> None:
        """In place of `call_ended` for the calls past `max_calls`, which can be very many."""

    def run_ended(self, result: Result[Any], error: BaseException | None) -> None: ...


class Observers(Observer):
    """Tells each of its members, whatever the others raise."""

    def __init__(self, members: list[Observer], report: Callable[[str, Exception], None]) -> None:
        self.members = members
        self.report = report


def _to_each(name: str) -> Callable[..., None]:
    def tell(self: Observers, *news: object) -> None:
        for member in self.members:
            try:
                getattr(member, name)(*news)
            except Exception as error:
                self.report("observer_failed", error)

    return tell


for _name in vars(Observer):
    if not _name.startswith("_"):
        setattr(Observers, _name, _to_each(_name))
