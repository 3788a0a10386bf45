from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx2
from openai import AsyncOpenAI

from .._types.json import Json
from ._events import Pace
from ._http import serve
from ._routes import handle
from ._script import Script
from ._server import Server


class ScriptedModel:
    """Says what a script tells it to, and refuses the requests that the real API refuses.

    The script is a list of replies, one for each round, or a function of a `Turn`. A reply is a
    text, an item such as `call(...)`, a list of those, or a function of a `Turn` that returns one.
    The delays are in seconds. With `done_last`, no item is reported done until all are written.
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
        """A real client whose transport ends here, in this process."""
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        url = "http://scripted.invalid/v1"
        return AsyncOpenAI(api_key="none", base_url=url, http_client=http, max_retries=0)

    @asynccontextmanager
    async def serve(self, port: int = 0) -> AsyncIterator[str]:
        """Serve over HTTP and WebSocket on loopback. Gives the `base_url`."""
        from ._socket import converse  # only a served model needs `websockets`

        async with serve(self._handle, partial(converse, self._server, self._pace), port) as origin:
            yield f"{origin}/v1"
