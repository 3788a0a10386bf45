"""The wire seam: a request in, a reply out. Both are spelled as the Responses API spells them."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container
from contextlib import AbstractContextManager
from dataclasses import dataclass

import httpx2
from openai import AsyncOpenAI, OpenAI

from .._types.json import Json
from .._types.limits import Limits
from .._types.reply import Reply

OnPiece = Callable[[object, str | None, str], None]


@dataclass(slots=True, kw_only=True)
class Request:
    body: Json
    """Not the wire's to change. Unless a hook has touched it, `input` is one list that grows."""
    stream: bool
    limits: Limits
    writes: Container[str]
    """The names of the write tools: no call after one of them starts early."""
    custom: Container[str]
    """The names of the run's custom tools: their calls count among the calls."""
    on_call: Callable[[int, Json], None]
    """Takes a call that could start before the response ends, and its place among the calls."""
    on_text: Callable[[str], None]
    on_reasoning: Callable[[str], None]
    flush: Callable[[], Awaitable[None]] | None
    """Waits for the run's listener, if it has one."""
    hand_on: Callable[[], bool] = lambda: True
    """Call it after each chunk, and await `flush` if it returns False."""
    on_piece: OnPiece | None = None
    """Takes each streamed piece of the answer's text or of a call's arguments. Before it come an
    object that stands for that text or call, and the name of the call's tool, or None."""


class WireError(Exception):
    """Any failure to get a response. Its `__cause__` is the SDK's or the transport's own error."""

    def __init__(
        self,
        message: str,
        *,
        retry: bool = False,
        elsewhere: bool = False,
        delay: float | None = None,
        begun: bool = False,
        usage: Json | None = None,
        of_set_up: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry = retry
        """It is a passing fault, and the SDK has not already retried it."""
        self.elsewhere = elsewhere
        """Another model may do better."""
        self.delay = delay
        """The seconds that the server asked us to wait."""
        self.begun = begun
        """The server may have begun the response."""
        self.usage = usage or {}
        self.may_be_input = not (retry or elsewhere or of_set_up)
        """The request's input may be the cause. A wrong key or model is a fault `of_set_up`."""


Ask = Callable[[Request], Awaitable[Reply]]


class Wire(ABC):
    _api = "responses"

    def __init__(self, client: AsyncOpenAI) -> None:
        # This also has the SDK load its Responses modules now, not on the first run's event loop.
        if isinstance(client, OpenAI) or not hasattr(client, "responses"):
            raise TypeError(f"client must be an AsyncOpenAI, not {type(client).__name__}")
        self._client = client

    def _url(self) -> httpx2.URL:
        return self._client.base_url

    def _max_retries(self) -> int:
        return self._client.max_retries

    def _has_client_of(self, other: "Wire") -> bool:
        """Only then does its server know the other's ids, reasoning and conversations."""
        return self._client is other._client

    def _secrets(self) -> list[str]:
        """What a server's error may quote, and no message of ours should."""
        key = self._client.api_key
        return [key] if len(key) > 7 else []  # A shorter one is a stand-in, and may be a word.

    def _check(self, body: Json) -> None:  # noqa: B027
        """Raise `ValueError` if this wire cannot send such a request. It may be only a part."""

    @abstractmethod
    def _for_run(self) -> AbstractContextManager[Ask]:
        """How one run asks, a request at a time. It may remember, and hold on to, what it likes."""
