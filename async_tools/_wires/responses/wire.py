"""Responses over HTTP, in plain dicts: the SDK's typed layer costs more than all the rest."""

from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import MethodType
from typing import Any

import httpx2
from openai import AsyncOpenAI

from ..._types.reply import Reply
from ..encoder import Encoder, sendable
from ..exchange import bound_error_bodies, exchange
from ..wire import Ask, Request, Wire
from .stream import StreamReader


class Http(Wire):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        bound_error_bodies(client)

    def _for_run(self) -> AbstractContextManager[Ask]:
        return nullcontext(partial(self._ask, Encoder()))

    def _ask(self, encoder: Encoder, request: Request) -> Awaitable[Reply]:
        if is_the_sdks_own(self._client.responses.create):
            send = partial(self._post, encoder, request)
        else:
            send = partial(self._create, request)
        return exchange(send, request, StreamReader.of(request))

    async def _post(self, encoder: Encoder, request: Request) -> httpx2.Response:
        """All that `create` adds to this is to convert and encode the body."""
        encoder.take(request.body["input"])
        content = encoder.body({**request.body, "stream": request.stream})
        return await post(self._client, "/responses", content)

    async def _create(self, request: Request) -> httpx2.Response:
        body = {**request.body, "input": sendable(request.body["input"])}
        create = self._client.responses.with_streaming_response.create
        opening = create(model=body["model"], stream=request.stream, extra_body=body)
        return (await opening.__aenter__()).http_response


async def post(client: AsyncOpenAI, path: str, content: bytes) -> httpx2.Response:
    """With the client's auth and retries. The response's body is unread."""
    # The SDK is slow to join a URL, and to copy the default of each option that it is not given.
    if type(client) is AsyncOpenAI and not (client.base_url.query or client.base_url.fragment):
        path = str(client.base_url).removesuffix("/") + path
    options: Any = {"params": {}, "headers": {}, "security": {"bearer_auth": True}}
    options.update(max_retries=client.max_retries, timeout=client.timeout)
    response: Any = await client.post(  # type: ignore[call-overload, unused-ignore]
        path, cast_to=httpx2.Response, content=content, options=options, stream=True
    )
    return response  # type: ignore[no-any-return]


def is_the_sdks_own(create: Any) -> bool:
    """Instrumentation replaces `create`, and has to see each request."""
    # A wrapper copies `__module__`, and the SDK has wrappers of its own.
    written_in = getattr(create, "__globals__", {}).get("__name__", "")
    return type(create) is MethodType and written_in.startswith("openai.")
