"""The scripted model's public face, which joins the server to a client or to a port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx2
from openai import AsyncOpenAI

from .._types.json import Json
from ._events import Pace
from ._http import handle, serve
from ._script import Script
from ._server import Server


class ScriptedModel:
    """Says what a script tells it to, and refuses the requests that the real API refuses.

    The round is read from each request, so one model serves many conversations at once, and a list
    gives the same reply to every attempt at a round. Token counts are estimates from the size.

    Args:
        script: A list of replies, one for each round, or a function of a `Turn`. A reply is a text,
            an item such as `call(...)`, a list of those, or a function of a `Turn` that gives one.
        first_token: Seconds before each response begins.
        per_call: Seconds that it takes to write each call's arguments.
        per_word: Seconds that it takes to write each word.
        delta_size: The number of characters in each piece of streamed arguments.
        done_last: Report no item as done until all are written, as llama.cpp does.
    """

    def __init__(
        self,
        script: Script,
        *,
        first_token: float = 0,
        per_call: float = 0,
        per_word: float = 0,
        delta_size: int = 16,
        done_last: bool = False,
    ) -> None:
        self._server = Server(script)
        self._pace = Pace(first_token, per_call, per_word, delta_size, done_last)
        self._handle = partial(handle, self._server, self._pace)

    @property
    def requests(self) -> list[Json]:
        """The bodies of the last 100 requests."""
        return list(self._server.requests)

    def client(self) -> AsyncOpenAI:
        """Make a real client whose requests this model answers, in this process.

        Returns:
            A client for Responses and Chat Completions, with the SDK's own retries turned off.
        """
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        url = "http://scripted.invalid/v1"
        return AsyncOpenAI(api_key="none", base_url=url, http_client=http, max_retries=0)

    @asynccontextmanager
    async def serve(self, port: int = 0) -> AsyncIterator[str]:
        """Serve over HTTP and WebSocket on loopback, for the length of an `async with` block.

        Args:
            port: The port to listen on. The default takes any that is free.

        Yields:
            The `base_url` for a client.
        """
        from ._socket import converse  # Only a served model needs to import `websockets`.

        async with serve(self._handle, partial(converse, self._server, self._pace), port) as origin:
            yield f"{origin}/v1"
