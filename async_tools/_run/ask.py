"""Ask the model for a round's response."""

from collections.abc import Callable

from .._base.errors import RunError
from .._base.events import ResponseEnded, RoundStarted, TextDelta
from .._base.json import Json
from .._base.mask import mask_text
from .._base.reply import Reply
from .._model.request import next_body
from .._model.wire import Request, Wire
from .._round.run import Run


async def ask_model(
    wire: Wire, stream: bool, run: Run, on_call: Callable[[int, Json], None]
) -> Reply:
    def on_text(text: str) -> None:
        if run.outbox and text:
            run.outbox.post(TextDelta(run.round, text))

    body = next_body(run.progress, must_answer=run.must_answer)
    if run.outbox:
        run.outbox.post(RoundStarted(run.round))
        await run.outbox.flush()
    request = Request(
        body=body,
        stream=stream,
        limits=run.limits,
        writes=run.writes,
        on_call=on_call,
        on_text=on_text,
        flush=run.outbox.flush if run.outbox else None,
    )
    try:
        with run.trace.request(body), wire._for_run() as ask:
            reply = await ask(request)
            run.trace.replied(reply)
    except Exception as error:
        key = wire._client.api_key
        text = str(error).replace(key, "***") if len(key) > 7 else str(error)
        message = f"the model request failed: {mask_text(text) or type(error).__name__}"
        raise RunError(message, code="api") from error
    if run.outbox:
        run.outbox.post(ResponseEnded(run.round))
    return reply
