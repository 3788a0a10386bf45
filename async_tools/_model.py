"""Ask the model. Plain dicts go both ways, since the SDK's typed layer costs more than the rest."""

from collections.abc import Callable
from contextlib import aclosing

import openai

from ._errors import RunError
from ._json import Json, loads
from ._mask import mask_text
from ._reply import Reply, text_of
from ._request import next_body
from ._run import Run
from ._stream import EventDecoder, ResponseFailed, StreamReader, reply_from
from .events import ResponseEnded, RoundStarted, TextDelta


async def ask_model(
    client: openai.AsyncOpenAI,
    stream: bool,
    run: Run,
    on_call: Callable[[int, Json], None],
) -> Reply:
    body = next_body(run.progress, must_answer=run.must_answer)
    if run.outbox:
        run.outbox.post(RoundStarted(run.round))
        await run.outbox.flush()
    try:
        with run.trace.request(body):
            reply = await _exchange(client, body, stream, run, on_call)
            run.trace.replied(reply)
    except Exception as error:
        text = str(error).replace(client.api_key, "***") if len(client.api_key) > 7 else str(error)
        message = f"the model request failed: {mask_text(text) or type(error).__name__}"
        raise RunError(message, code="api") from error
    if run.outbox:
        run.outbox.post(ResponseEnded(run.round))
    return reply


async def _exchange(
    client: openai.AsyncOpenAI,
    body: Json,
    stream: bool,
    run: Run,
    on_call: Callable[[int, Json], None],
) -> Reply:
    def on_text(text: str) -> None:
        if run.outbox and text:
            run.outbox.post(TextDelta(run.round, text))

    create = client.responses.with_streaming_response.create
    async with create(model=body["model"], stream=stream, extra_body=body) as response:
        http = response.http_response
        try:
            if not stream or "json" in http.headers.get("content-type", ""):
                whole = loads(await http.aread())
                reply = reply_from(whole, whole.get("output"))
                on_text(text_of(reply.items))
                return reply
            decoder = EventDecoder()
            reader = StreamReader(run.limits, run.writes, on_call, on_text)
            async with aclosing(http.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    for event in decoder.feed(chunk):
                        reader.read(event)
                    if run.outbox:
                        await run.outbox.flush()
            for event in decoder.feed(b"\n\n"):  # the last event may lack its blank line
                reader.read(event)
            return reader.reply()
        except ResponseFailed as error:
            raise openai.APIError(str(error), http.request, body=error.body) from None
