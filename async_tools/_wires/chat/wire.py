"""Chat Completions over HTTP. A run's history is translated and encoded once."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import httpx2
from openai import AsyncAzureOpenAI, AsyncOpenAI

from ..._types.json import Json
from ..._types.reply import Reply
from ..encoder import encode
from ..exchange import bound_error_bodies, exchange
from ..failures import wire_error
from ..responses.wire import is_the_sdks_own, post
from ..wire import Ask, Request, Wire, WireError
from .messages import chat_messages
from .request import chat_fields
from .servers import Server, server_at
from .stream import ChatReader
from .tools import ChatTools


class Chat(Wire):
    """For a server that has only Chat Completions. Requests and items keep the Responses form."""

    _api = "chat_completions"

    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._completions = client.chat.completions  # loaded now, not on a run's event loop
        bound_error_bodies(client)

    def _for_run(self) -> AbstractContextManager[Ask]:
        return nullcontext(partial(self._ask, _History()))

    def _check(self, body: Json) -> None:
        if "input" not in body:  # then the run's own tools, which a choice names, are missing too
            body = {**body, "tool_choice": None}
        server = self._server(body)
        chat_fields(body, ChatTools(body.get("tools") or ()), server, stream=False)
        chat_messages(body.get("input", []), server)

    def _server(self, body: Json) -> Server:
        return server_at(str(self._client.base_url), body["model"])

    async def _ask(self, history: "_History", request: Request) -> Reply:
        body = request.body
        try:
            server, tools = self._server(body), ChatTools(body.get("tools") or ())
            fields = chat_fields(body, tools, server, stream=request.stream)
            history.take(body["input"], body.get("instructions"), server)
        except Exception as error:
            raise wire_error(error, None, begun=False)  # noqa: B904 (its cause is set)
        reader = ChatReader(request, tools, server.id)
        try:
            return await exchange(partial(self._send, fields, history), request, reader)
        except WireError as error:
            if not (reader.finish_reason and isinstance(error.__cause__, httpx2.TransportError)):
                raise
        try:
            return reader.reply()  # the connection was lost after the model had finished
        except Exception as error:
            raise wire_error(error, None, begun=True)  # noqa: B904

    async def _send(self, fields: Json, history: "_History") -> httpx2.Response:
        is_watched = not is_the_sdks_own(self._completions.create)
        # Azure's client finds the deployment in the body, so it has to be given a dict.
        if not (is_watched or isinstance(self._client, AsyncAzureOpenAI)):
            return await post(self._client, "/chat/completions", history.body(fields))
        shown: Any = history.messages if is_watched else []  # the SDK converts these, slowly
        opening = self._completions.with_streaming_response.create(
            model=fields["model"],
            messages=shown,
            stream=fields["stream"],
            extra_body={**fields, "messages": history.messages},
        )
        return (await opening.__aenter__()).http_response


class _History:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._encoded = bytearray()
        self._items: list[Json] | None = None
        self._count = 0
        self._made_for: tuple[str | None, Server] | None = None

    def take(self, items: list[Json], instructions: str | None, server: Server) -> None:
        """The same list has only grown, and by whole responses with their outputs."""
        made_for = instructions, server
        if items is self._items and len(items) >= self._count and made_for == self._made_for:
            after = self.messages[-1]["role"] if self.messages else None
            new = chat_messages(items[self._count :], server, after)
        else:
            new = [{"role": "system", "content": instructions}] if instructions else []
            new += chat_messages(items, server)
            self.messages, self._encoded = [], bytearray()
        if new:
            self._encoded += (b"," if self.messages else b"") + encode(new)[1:-1]
            self.messages += new
        self._items, self._count, self._made_for = items, len(items), made_for

    def body(self, fields: Json) -> bytes:
        return b"".join((encode(fields)[:-1], b',"messages":[', self._encoded, b"]}"))
