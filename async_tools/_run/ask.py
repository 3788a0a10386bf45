"""Ask the model for each of a run's responses."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .._base.errors import RunError
from .._base.json import Json
from .._base.mask import mask_text
from .._base.reply import Reply
from .._model.request import next_body
from .._model.wire import Request, Wire, WireError
from .._round.run import Run


class Asker(ExitStack):
    """Within its `with`, the run may hold on to its wire."""

    def __init__(self, run: Run, wire: Wire, stream: bool) -> None:
        super().__init__()
        self._run, self._wire, self._stream = run, wire, stream
        self._ask = self.enter_context(wire._for_run())

    async def ask(self, on_call: Callable[[int, Json], None]) -> Reply:
        run, client = self._run, self._wire._client
        request = Request(
            body=next_body(run.progress, must_answer=run.must_answer),
            stream=self._stream,
            limits=run.limits,
            writes={name for name, tool in run.tools.items() if tool.kind == "write"},
            custom=(),
            on_call=on_call,
            on_text=partial(run.observer.text, run.round),
            on_reasoning=lambda text: None,
            flush=run.outbox.flush if run.outbox else None,
        )
        run.observer.round_started(run.round)
        await run.flush()
        run.observer.request_started(request.body, str(client.base_url))
        try:
            reply = await self._ask(request)
        except BaseException as raised:
            error = (isinstance(raised, WireError) and raised.__cause__) or raised
            run.observer.request_ended(run.round, error)
            if not isinstance(error, Exception):
                raise
            text = (
                str(error).replace(client.api_key, "***") if len(client.api_key) > 7 else str(error)
            )
            message = f"the model request failed: {mask_text(text) or type(error).__name__}"
            raise RunError(message, code="api") from error
        run.observer.request_ended(run.round, reply)
        return reply
