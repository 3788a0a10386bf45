"""Responses over HTTP. Requests and items are already in this API's spelling."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from openai import AsyncOpenAI

from ..._types.reply import Reply
from ..encoder import Encoder
from ..exchange import exchange
from ..failures import wire_error
from ..sdk import Endpoint
from ..wire import Ask, Request, Wire
from .stream import StreamReader


class Http(Wire):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._endpoint = Endpoint.responses(client)

    def _for_run(self) -> AbstractContextManager[Ask]:
        return nullcontext(partial(self._ask, Encoder()))

    async def _ask(self, encoder: Encoder, request: Request) -> Reply:
        try:
            encoder.take(request.body["input"])
            content = encoder.body({**request.body, "stream": request.stream})
        except Exception as error:
            raise wire_error(error, None, begun=False)  # noqa: B904 (its cause is set)
        return await exchange(self._endpoint, content, request, StreamReader.of(request))
