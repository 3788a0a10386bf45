from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any
from uuid import uuid4

from .._base.callbacks import Listener, require_run_callbacks
from .._base.context import Context
from .._base.lease import Lease, Trace
from .._base.limits import Limits
from .._base.progress import Progress
from .._base.records import Round
from .._base.reply import Reply
from .._run.loop import Conductor
from .._tools.tool import Tool, tool_of
from .answer import in_own_task
from .run import Approver, Run
from .slots import Slots


class Executor:
    """Answers the function calls in a response. One executor serves any number of runs."""

    def __init__(self, tools: Iterable[Any], *, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self._tools: dict[str, Tool] = {}
        for tool in map(tool_of, tools):
            if tool.name in self._tools:
                raise ValueError(f"two tools are named {tool.name!r}; give one another name=...")
            self._tools[tool.name] = tool
        self._slots = Slots()
        self._new_trace: Callable[[], Trace] = Trace

    @property
    def schemas(self) -> list[Any]:
        """The `tools` of a Responses request."""
        return [deepcopy(tool.schema) for tool in self._tools.values()]

    async def execute(
        self,
        response: object,
        *,
        deps: Any = None,
        user: str | None = None,
        approve: Approver | None = None,
        on_event: Listener | None = None,
        run_id: str | None = None,
    ) -> Round:
        """Run the calls of a response, or of a list of items, and return one output for each."""
        require_run_callbacks(approve, on_event)
        reply = Reply.given(response)

        async def fetch(on_call: object) -> Reply:
            return reply

        progress = Progress(request={}, tools=list(self._tools))
        run = self._new_run(run_id or uuid4().hex, progress, Context(deps, user), approve, on_event)
        return await in_own_task(lambda: Conductor(run).one_round(fetch))

    def _new_run(
        self,
        run_id: str,
        progress: Progress,
        ctx: Context[Any],
        approve: Approver | None,
        on_event: Listener | None,
        lease: Lease | None = None,
    ) -> Run:
        return Run(
            run_id,
            progress,
            tools=self._tools,
            limits=self._limits,
            slots=self._slots,
            trace=self._new_trace(),
            ctx=ctx,
            approve=approve,
            on_event=on_event,
            lease=lease,
        )
