"""Responses over HTTP, in plain dicts: the SDK's typed layer costs more than all the rest."""

from contextlib import AbstractContextManager, aclosing, nullcontext

import openai

from .._base.json import loads
from .._base.reply import Reply, text_of
from .stream import EventDecoder, ResponseFailed, StreamReader, reply_from
from .wire import Ask, Request, Wire


class Http(Wire):
    def _for_run(self) -> AbstractContextManager[Ask]:
        return nullcontext(self._ask)

    async def _ask(self, request: Request) -> Reply:
        body, create = request.body, self._client.responses.with_streaming_response.create
        async with create(model=body["model"], stream=request.stream, extra_body=body) as response:
            http = response.http_response
            try:
                if not request.stream or "json" in http.headers.get("content-type", ""):
                    whole = loads(await http.aread())
                    reply = reply_from(whole, whole.get("output"))
                    request.on_text(text_of(reply.items))
                    return reply
                decoder = EventDecoder()
                reader = StreamReader(
                    request.limits, request.writes, request.on_call, request.on_text
                )
                async with aclosing(http.aiter_bytes()) as chunks:
                    async for chunk in chunks:
                        for event in decoder.feed(chunk):
                            reader.read(event)
                        if request.flush:
                            await request.flush()
                for event in decoder.feed(b"\n\n"):  # the last event may lack its blank line
                    reader.read(event)
                return reader.reply()
            except ResponseFailed as error:
                raise openai.APIError(str(error), http.request, body=error.body) from None
